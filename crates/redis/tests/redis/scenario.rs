//! Reads and checks the files in `scenarios/`. The tests on real processes use this module too.
//!
//! `## title` starts a scenario, on an empty store and a new connection. Then each line is one of:
//!
//! - `COMMAND ARG... => REPLY`, split as a shell would;
//! - `lua CODE => REPLY`, which is EVAL with no keys;
//! - `pass MS`, which lets time pass.
//!
//! A reply is written as `nil`, `7`, `OK`, `"bulk"`, `(ERR error)`, `[a, b]`, `>[a push]` or `{key: value}`. In an
//! expected one, `...` stands for any text, and `LOW..HIGH` for an integer in that range.

use std::{io::BufRead, time::Duration};

/// The scenarios that Redis passes too.
pub const COMMON: [&str; 13] = [
    include_str!("../scenarios/strings.txt"),
    include_str!("../scenarios/bits.txt"),
    include_str!("../scenarios/hashes.txt"),
    include_str!("../scenarios/lists.txt"),
    include_str!("../scenarios/sets.txt"),
    include_str!("../scenarios/sorted_sets.txt"),
    include_str!("../scenarios/keys.txt"),
    include_str!("../scenarios/transactions.txt"),
    include_str!("../scenarios/scripts.txt"),
    include_str!("../scenarios/lua_libraries.txt"),
    include_str!("../scenarios/connection.txt"),
    include_str!("../scenarios/pubsub.txt"),
    include_str!("../scenarios/blocking.txt"),
];

/// A connection to a server.
pub trait Subject {
    /// Gives the reply as [`read_reply`] writes it.
    fn send(&mut self, args: &[&str]) -> String;
    fn pass(&mut self, time: Duration);
}

/// Runs each scenario of a file on what `start` gives.
pub fn run<S: Subject>(file: &str, mut start: impl FnMut() -> S) {
    let mut wrong = Vec::new();
    for scenario in file.split("## ").skip(1) {
        let (title, lines) = scenario.split_once('\n').unwrap();
        let mut subject = start();
        for line in lines.lines().filter(|line| !line.is_empty()) {
            if let Some(ms) = line.strip_prefix("pass ") {
                subject.pass(Duration::from_millis(ms.parse().unwrap()));
                continue;
            }
            let (request, expected) = line.rsplit_once(" => ").unwrap();
            let args = match request.strip_prefix("lua ") {
                Some(code) => vec!["EVAL".into(), code.into(), "0".into()],
                None => shell_words::split(request).unwrap(),
            };
            let reply = subject.send(&args.iter().map(String::as_str).collect::<Vec<_>>());
            if !fits(expected, &reply) {
                wrong.push(format!("{title}\n  {line}\n  got {reply}"));
            }
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

fn fits(expected: &str, reply: &str) -> bool {
    if let Some((head, tail)) = expected.split_once("...") {
        let Some(rest) = reply.strip_prefix(head) else { return false };
        return (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| fits(tail, rest));
    }
    match expected.split_once("..").map(|(low, high)| (low.parse::<i64>(), high.parse())) {
        Some((Ok(low), Ok(high))) => reply.parse().is_ok_and(|got| (low..=high).contains(&got)),
        _ => expected == reply,
    }
}

pub fn encode(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", arg.len()).as_bytes(), arg, b"\r\n"].concat());
    }
    bytes
}

/// Reads one reply in either protocol. It shares no code with the encoder that it checks.
pub fn read_reply(input: &mut dyn BufRead) -> String {
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line).expect("a reply");
    let line = String::from_utf8_lossy(line.strip_suffix(b"\r\n").expect("a whole line"));
    let (kind, text) = line.split_at(1);
    let mut list = |each: fn(&mut dyn BufRead) -> String| {
        (0..text.parse().unwrap()).map(|_: usize| each(input)).collect::<Vec<_>>().join(", ")
    };
    match (kind, text) {
        ("_", "") | ("$" | "*", "-1") => "nil".into(),
        ("+" | ":" | "," | "(", _) => text.into(),
        ("#", _) => (text == "t").to_string(),
        ("-", _) => format!("({text})"),
        ("*" | "~", _) => format!("[{}]", list(read_reply)),
        (">", _) => format!(">[{}]", list(read_reply)),
        ("%", _) => format!("{{{}}}", list(|input| read_reply(input) + ": " + &read_reply(input))),
        ("$" | "=", _) => {
            let mut bytes = vec![0; text.parse::<usize>().unwrap() + 2];
            input.read_exact(&mut bytes).unwrap();
            format!("\"{}\"", String::from_utf8_lossy(bytes.strip_suffix(b"\r\n").unwrap()))
        }
        _ => panic!("not a reply: {line}"),
    }
}
