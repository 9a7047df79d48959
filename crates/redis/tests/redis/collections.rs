//! What a comparison with Redis cannot show of collections: pages, draws and limits.

use std::collections::BTreeSet;

use crate::{rig::Rig, scenario::Subject};

/// The command that adds to a type, what it takes before and after a member, and the type's letter.
const KEYED: [[&str; 4]; 3] =
    [["HSET", "", "1", "H"], ["SADD", "", "", "S"], ["ZADD", "1", "", "Z"]];

fn send(rig: &mut Rig, line: &str) -> String {
    rig.send(&line.split_whitespace().collect::<Vec<_>>())
}

fn names(count: usize) -> BTreeSet<String> {
    (0..count).map(|number| format!("m{number}")).collect()
}

fn filled([add, before, after, _]: [&str; 4], members: &BTreeSet<String>) -> Rig {
    let mut rig = Rig::new();
    for member in members {
        assert_eq!(send(&mut rig, &format!("{add} k {before} {member} {after}")), "1");
    }
    rig
}

fn members_in(reply: &str) -> Vec<String> {
    reply.split('"').filter(|text| text.starts_with('m')).map(String::from).collect()
}

#[test]
fn a_scan_gives_each_member_that_stays_once_while_others_come_and_go() {
    for family @ [add, before, after, letter] in KEYED {
        let mut rig = filled(family, &names(300));
        let (mut cursor, mut seen, mut pages) = ("0".to_owned(), Vec::new(), 0);
        while pages == 0 || cursor != "0" {
            let page = send(&mut rig, &format!("{letter}SCAN k {cursor} MATCH m*"));
            cursor = page.split('"').nth(1).unwrap().into();
            seen.extend(members_in(&page));
            pages += 1;
            send(&mut rig, &format!("{add} k {before} other{pages} {after}"));
            let remove = if letter == "H" { "DEL" } else { "REM" };
            send(&mut rig, &format!("{letter}{remove} k other{}", pages / 2));
        }
        seen.sort();
        assert_eq!(seen, Vec::from_iter(names(300)));
        assert!(pages >= 30, "{pages} pages of ten");
    }
}

#[test]
fn draws_reach_every_member_and_repeat_only_if_asked() {
    for (family, draw) in KEYED.into_iter().zip(["HRANDFIELD", "SRANDMEMBER", "ZRANDMEMBER"]) {
        for all in [names(6), names(100)] {
            let mut rig = filled(family, &all);
            let mut draw = |count: &str| members_in(&send(&mut rig, &format!("{draw} k {count}")));
            assert_eq!(BTreeSet::from_iter((0..2_000).flat_map(|_| draw(""))), all);
            assert_eq!(BTreeSet::from_iter(draw("-2000")), all);
            assert_eq!(BTreeSet::from_iter(draw("5")).intersection(&all).count(), 5);
            assert_eq!(draw("2000").len(), all.len());
        }
    }
}

#[test]
fn pops_take_each_member_of_a_set_once() {
    let mut rig = filled(KEYED[1], &names(100));
    let pops = ["SPOP k", "SPOP k 9"].repeat(10).into_iter();
    let mut taken: Vec<_> = pops.flat_map(|pop| members_in(&send(&mut rig, pop))).collect();
    taken.sort();
    assert_eq!(taken, Vec::from_iter(names(100)));
    assert_eq!(send(&mut rig, "EXISTS k"), "0");
}

#[test]
fn a_reply_past_the_limit_is_refused_whole_and_names_the_way_round() {
    let cases = [
        ("HSET k _ 1", "HGETALL k", "HLEN k", "use HSCAN"),
        ("RPUSH k _", "LPOP k 99", "LLEN k", "use LRANGE in pages"),
        ("SADD k _", "SPOP k 99", "SCARD k", "use SSCAN"),
        ("ZADD k 1 _", "ZRANGE k 0 -1", "ZCARD k", "use ZSCAN"),
    ];
    for (add, take_all, size, advice) in cases {
        let mut rig = Rig::new();
        for name in names(18) {
            let member = name + &"x".repeat(1_000_000);
            rig.send(
                &add.split(' ').map(|it| if it == "_" { &member } else { it }).collect::<Vec<_>>(),
            );
        }
        let error = send(&mut rig, take_all);
        assert!(error.starts_with("(ERR ") && error.contains(advice), "{error:.300}");
        assert_eq!(send(&mut rig, size), "18");
    }
}

#[test]
fn a_script_whose_pops_together_pass_the_limit_takes_nothing() {
    let mut rig = Rig::new();
    for _ in 0..18 {
        rig.send(&["RPUSH", "k", &"x".repeat(1_000_000)]);
    }
    let error = rig.send(&["EVAL", "while redis.call('lpop', KEYS[1]) do end", "1", "k"]);
    assert!(error.starts_with("(ERR ") && error.contains("MiB"), "{error:.300}");
    assert_eq!(send(&mut rig, "LLEN k"), "18");
}
