//! The sandbox's pattern functions against Lua's own, which are safe on inputs this small.

use proptest::{collection::vec, prelude::*, sample::select};

use crate::{rig::Rig, scenario::Subject};

const PIECES: &[&str] = &[
    "a", "b", "1", " ", ".", "%a", "%d", "%S", "%", "[ab]", "[^a]", "[a-", "[%d-]", "[]", "]", "*",
    "+", "-", "?", "(", ")", "()", "(a*)", "(.)", "%1", "%2", "%b()", "%f[%w]", "^", "$", "\0",
];

/// Describes what each function gives or raises. The places that errors name are left out.
const PROBE: &str = r#"
    local text, pattern, from = ARGV[1], ARGV[2], tonumber(ARGV[3])
    local seen = {}
    local function note(ok, ...)
      local values = {...}
      for i = 1, select('#', ...) do values[i] = type(values[i]) .. ' ' .. tostring(values[i]) end
      seen[#seen + 1] = ok and table.concat(values, ',') or values[1]:match('[^:]*$'):sub(-12)
    end
    note(pcall(string.find, text, pattern, from))
    note(pcall(string.find, text, pattern, from, true))
    note(pcall(string.match, text, pattern, from))
    note(pcall(string.gsub, text, pattern, '<%0%1%%>'))
    note(pcall(string.gsub, text, pattern, function(a, b) return b end, from))
    note(pcall(function() for a, b in text:gmatch(pattern) do note(true, a, b) end end))
    return table.concat(seen, ';')
"#;

#[test]
fn pattern_functions_agree_with_lua() {
    let rig = std::cell::RefCell::new(Rig::new());
    let lua = mlua::Lua::new();
    let probe = lua.load(PROBE).into_function().unwrap();
    let config = ProptestConfig::with_cases(3000);
    proptest!(config, |(text in "[ab1 ()]{0,8}", pieces in vec(select(PIECES), 0..6), from in -9..9i32)| {
        let (pattern, from) = (pieces.concat(), from.to_string());
        lua.globals().set("ARGV", [&*text, &pattern, &from]).unwrap();
        let expected = format!("\"{}\"", probe.call::<String>(()).unwrap());
        prop_assert_eq!(rig.borrow_mut().send(&["EVAL", PROBE, "0", &text, &pattern, &from]), expected);
    });
}

#[test]
fn a_glob_of_many_stars_does_not_backtrack() {
    let mut rig = Rig::new();
    let key = "a".repeat(4000);
    rig.send(&["SET", &key, "v"]);
    assert_eq!(rig.send(&["KEYS", &("*a".repeat(200) + "b")]), "[]");
    assert_eq!(rig.send(&["KEYS", &"*a".repeat(200)]), format!("[\"{key}\"]"));
    assert!(rig.send(&["KEYS", &"*a".repeat(300)]).contains("limit of 512 bytes"));
}
