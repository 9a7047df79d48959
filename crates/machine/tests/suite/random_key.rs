//! A random key is live, and no key is much favoured.

use std::collections::BTreeMap;

use nxkv_machine::{
    Reader,
    command::{Refusal, Reply},
    op,
};

use crate::replica::{Replica, parse, text};

fn fill(replica: &mut Replica, count: usize, options: &str) {
    let sets = (0..count).map(|n| parse(&format!("set user:{n} 1 {options}")));
    replica.txn(op::txn(sets.collect()));
}

fn name(reply: &Reply) -> Option<String> {
    reply.item.as_ref().map(|item| text(&item.key))
}

#[test]
fn draws_are_spread_though_names_are_not() {
    let mut replica = Replica::new();
    fill(&mut replica, 96, "");
    for key in ["''", "config", "user:", "zone"] {
        replica.run(&format!("set {key} 1"));
    }
    let (mut reader, mut counts) = (Reader::new(&replica.state, replica.clock()), BTreeMap::new());
    for seed in 0..1_000 {
        let draw = op::txn(vec![parse(&format!("randomkey '' seed={seed}"))]);
        *counts.entry(name(&reader.read(&draw).unwrap().replies[0]).unwrap()).or_insert(0) += 1;
    }
    // An even share is 10.
    assert!(counts.len() > 95 && counts.values().all(|count| *count < 40), "{counts:?}");
}

#[test]
fn a_crowd_of_overdue_keys_gives_a_refusal_and_never_a_wrong_answer() {
    for live in [None, Some("user:25x")] {
        let mut replica = Replica::new();
        fill(&mut replica, 5_000, "ttl=10");
        live.iter().for_each(|key| drop(replica.run(&format!("set {key} 1"))));
        replica.now_ms += 11;
        let mut replies = (0..10).map(|seed| replica.run(&format!("randomkey '' seed={seed}")));
        if live.is_none() {
            assert_eq!(replies.next().unwrap().refusal(), Refusal::TooManyOverdue);
        }
        let answers: Vec<_> = replies.filter(|it| it.refusal() == Refusal::None).collect();
        assert!(!answers.is_empty());
        assert!(answers.iter().all(|reply| name(reply).as_deref() == live), "{answers:?}");
    }
}
