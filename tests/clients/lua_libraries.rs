//! `struct`, `bit` and `cmsgpack` must give what they give in a real Redis, byte for byte.

use nxkv_tests::Cluster;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{differential::start_redis, scenario::Subject, wire::Wire};

const CALLS: usize = 3000;

/// Spells out the results of a call, or its error without the place. Keys are sorted, as their
/// order is not promised.
const SHOW: &str = r"
    local function show(v)
      if type(v) == 'string' then
        return '<' .. v:gsub('[^%w ]', function(c) return '\\' .. c:byte() end) .. '>'
      elseif type(v) == 'number' then
        return v ~= v and 'nan' or ('%.17g'):format(v)
      elseif type(v) ~= 'table' then
        return tostring(v)
      end
      local items = {}
      for key, item in pairs(v) do items[#items + 1] = show(key) .. '=' .. show(item) end
      table.sort(items)
      return '{' .. table.concat(items, ',') .. '}'
    end
    local function all(...) return select('#', ...) .. show({...}) end
    local function cycle() local t = {1} t[2] = t return t end
    local function run(call) return (select(2, pcall(call)):gsub('^@?user_script:%d+: ', '')) end
";

#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "0", "1", "2", "3", "-1", "31", "32", "-32", "-33", "127", "128", "-128", "-129", "255", "256", "65535",
    "65536", "-32768", "-32769", "2^31", "-2^31", "-2^31-1", "2^32-1", "2^32", "2^53+2", "2^63", "-2^63",
    "2^64-2048", "0.5", "-1.5", "2.5", "0.1", "1e30", "-1e300", "1/0", "tonumber('-0')", "'12'", "'0x10'",
];
#[rustfmt::skip]
const OTHERS: &[&str] = &[
    "''", "'abc'", r"'a\0b'", "('x'):rep(31)", "('x'):rep(32)", "('x'):rep(256)", "true", "false", "nil", "{}",
    "{1, 'a', {2}}", "{a = {b = 1}}", "{[2] = 1}", "{1, nil, 3}", "{[0] = 1}", "{[1.5] = 1}", "cycle()",
    "{('x'):rep(16):byte(1, -1)}", "cjson.null", "type",
];
#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "b", "B", "h", "H", "l", "L", "T", "i", "I", "i1", "i3", "I6", "i8", "i16", "f", "d", "x", "c", "c2", "Bc0",
    "s", " ", "<", ">", ">", "!", "!2", "!4", "!3", "i33", "y",
];
#[rustfmt::skip]
const BIT: &[&str] = &[
    "tobit", "bnot", "bswap", "band", "bor", "bxor", "lshift", "rshift", "arshift", "rol", "ror", "tohex",
];
/// Every kind of MessagePack marker, and small lengths to follow them.
#[rustfmt::skip]
const BYTES: &[u8] = &[
    0, 0, 0, 0, 0, 1, 1, 1, 2, 3, 0x7f, 0x80, 0x81, 0x90, 0x92, 0xa0, 0xa2, 0xc0, 0xc1, 0xc2, 0xc3, 0xc4, 0xca,
    0xcb, 0xcc, 0xcd, 0xce, 0xcf, 0xd0, 0xd1, 0xd2, 0xd3, 0xd4, 0xd9, 0xda, 0xdb, 0xdc, 0xdd, 0xde, 0xdf, 0xff,
];

fn some(rng: &mut StdRng, from: &[&'static str], most: usize) -> Vec<&'static str> {
    (0..rng.random_range(1..=most)).map(|_| *from.choose(rng).unwrap()).collect()
}

fn call(rng: &mut StdRng) -> String {
    let format = some(rng, OPTIONS, 5).concat();
    let numbers = [some(rng, NUMBERS, 3), some(rng, NUMBERS, 3)].concat().join(", ");
    let values = some(rng, &[NUMBERS, OTHERS].concat(), 3).join(", ");
    let data: String =
        (0..rng.random_range(0..24)).map(|_| format!("\\{}", BYTES.choose(rng).unwrap())).collect();
    let (small, other) = (rng.random_range(0..4), rng.random_range(0..4));
    match rng.random_range(0..12) {
        0 | 1 => format!("struct.pack('{format}', {numbers})"),
        2 => format!("struct.pack('{format}', {values})"),
        3 | 4 => format!("struct.unpack('{format}', '{data}xyz', {small})"),
        5 => format!("struct.size('{format}')"),
        6 => format!("bit.{}({numbers})", BIT.choose(rng).unwrap()),
        7 => format!("cmsgpack.pack({values})"),
        8 => format!("cmsgpack.unpack(cmsgpack.pack({values}))"),
        9 => format!("cmsgpack.unpack('{data}')"),
        10 => format!("cmsgpack.unpack_one('{data}', {small})"),
        _ => format!("cmsgpack.unpack_limit('{data}', {small}, {other})"),
    }
}

#[tokio::test]
async fn random_calls_of_lua_libraries_give_the_same_results() {
    let seed = std::env::var("NXKV_SEED").map_or_else(|_| rand::random(), |s| s.parse().unwrap());
    println!("NXKV_SEED={seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let (_redis, theirs) = start_redis().await;
    let cluster = Cluster::solo().await;
    let mut wires = [cluster.node(1).redis_address(), theirs].map(Wire::to);
    let mut wrong = Vec::new();
    for call in (0..CALLS).map(|_| call(&mut rng)) {
        let script = format!("{SHOW} return run(function() return all({call}) end)");
        let [ours, theirs] = wires.each_mut().map(|wire| wire.send(&["EVAL_RO", &script, "0"]));
        assert!(theirs.starts_with('"'), "{call}: {theirs}");
        if ours != theirs {
            wrong.push(format!("{call}\n  nxkv:  {ours}\n  Redis: {theirs}"));
        }
    }
    assert!(
        wrong.is_empty(),
        "{} differ:\n{}",
        wrong.len(),
        wrong[..wrong.len().min(20)].join("\n")
    );
}
