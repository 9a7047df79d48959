//! A script's commit does what the script saw, or nothing.

use nxkv_machine::{
    Conclusion, Glob, Speculation,
    command::{Leader, Op, Reply, Txn, guard, outcome::Kind},
    held_back_ms, op,
};
use proptest::{collection::vec, prelude::*};

use crate::{
    properties::{any_history, any_op, play},
    replica::{Replica, bytes, parse},
};

fn speculate(replica: &Replica, lines: &[&str]) -> (Vec<Reply>, Speculation) {
    let mut speculation = Speculation::new(&replica.state, replica.clock());
    (lines.iter().map(|line| speculation.run(&replica.state, &parse(line))).collect(), speculation)
}

fn commit(speculation: Speculation, replica: &Replica) -> Txn {
    match speculation.finish(&replica.state) {
        Conclusion::Commit(txn) => txn.into_inner(),
        other => panic!("expected a commit: {other:?}"),
    }
}

/// What a script can see of replies. The revisions of its own writes are not final.
pub fn visible(mut replies: Vec<Reply>) -> Vec<Reply> {
    for reply in &mut replies {
        reply.token = 0;
        let paged = reply.page.iter_mut().flat_map(|page| &mut page.items);
        for item in reply.item.iter_mut().chain(paged) {
            (item.revision, item.token, item.waiters) = (0, 0, 0);
        }
    }
    replies
}

#[test]
fn a_ttl_counts_from_the_commit() {
    let mut replica = Replica::new();
    let (_, speculation) = speculate(&replica, &["set job 1 ttl=10", "incr job 1"]);
    let txn = commit(speculation, &replica);
    replica.now_ms += 500;
    replica.txn(txn);
    let job = replica.run("get job").item.unwrap();
    assert_eq!((job.value, job.ttl_ms), (bytes("2"), Some(10)));
}

#[test]
fn a_key_that_expires_before_the_commit_fails_it() {
    let mut replica = Replica::new();
    replica.run("set job ann ttl=10");
    let (_, speculation) = speculate(&replica, &["get job", "set proof 1"]);
    let txn = commit(speculation, &replica);
    replica.now_ms += 11;
    assert_eq!(replica.txn(txn).kind(), Kind::GuardFailed);
}

#[test]
fn only_the_log_may_tell_a_script_that_a_key_has_expired() {
    for script in [["get other", "get job"], ["count db=1", "get job"], ["count", "get job"]] {
        let mut replica = Replica::new();
        replica.run("set job ann ttl=10");
        replica.now_ms += 11;
        let (replies, speculation) = speculate(&replica, &script);
        assert_eq!(replies[1].item, None);
        let txn = commit(speculation, &replica);
        // The next leader's clock is behind.
        replica.now_ms -= 5;
        assert_eq!(replica.txn(txn).kind(), Kind::GuardFailed, "{script:?}");
    }
}

#[test]
fn a_losing_setnx_goes_through_the_log_too() {
    let mut replica = Replica::new();
    replica.run("set job ann");
    let (replies, speculation) = speculate(&replica, &["set job bob nx"]);
    assert!(!replies[0].done);
    assert_eq!(commit(speculation, &replica).guards.len(), 1);
}

#[test]
fn a_release_sees_its_hand_over_and_guards_the_line() {
    let mut replica = Replica::new();
    replica.run("set job ann");
    replica.run("acquire job bob ttl=5 ticket=1 wait");
    let (replies, speculation) = speculate(&replica, &["del job", "get job"]);
    assert_eq!(replies[1].item.as_ref().unwrap().value, "bob");
    let txn = commit(speculation, &replica);
    replica.run("cancel job bob ticket=1");
    assert_eq!(replica.txn(txn).kind(), Kind::GuardFailed);
}

#[test]
fn a_watch_is_checked_again_at_the_commit() {
    let mut replica = Replica::new();
    let (_, mut speculation) = speculate(&replica, &[]);
    assert!(
        speculation
            .holds(&replica.state, &op::guard(0, bytes("job"), guard::Kind::UnchangedSince(0)))
    );
    speculation.run(&replica.state, &parse("set job bob"));
    let txn = commit(speculation, &replica);
    replica.txn(op::txn(vec![parse("set job ann"), parse("del job")]));
    assert_eq!(replica.txn(txn).kind(), Kind::GuardFailed);
}

#[test]
fn a_target_in_another_database_is_guarded_and_reserved() {
    for line in ["copy job job to=1", "copy job job to=1 replace", "move job to=1"] {
        let mut replica = Replica::new();
        replica.run("set job ann");
        let txn = speculate(&replica, &[line]).1.finish_reserving(100).into_inner();
        replica.run("set job bob db=1");
        assert_eq!(replica.txn(txn).kind(), Kind::GuardFailed, "{line}");
        let mut kind_of = |line| replica.txn(op::txn(vec![parse(line)])).kind();
        assert_eq!(kind_of("del job db=1"), Kind::Deferred, "{line}");
        assert_eq!(kind_of("del job db=2"), Kind::Done, "{line}");
    }
}

/// A script that deletes what `KEYS *:cache` finds, after it has lost once.
fn purge(replica: &Replica) -> Txn {
    let mut speculation = Speculation::new(&replica.state, replica.clock());
    let (scan, glob) = (parse("scan '' limit=1000"), Glob::new(b"*:cache").unwrap());
    for item in speculation.run_matching(&replica.state, &scan, &glob).page.unwrap().items {
        speculation.run(&replica.state, &op::del(0, item.key, op::always()));
    }
    speculation.finish_reserving(1_000).into_inner()
}

#[test]
fn a_listing_guards_and_reserves_only_the_keys_that_match() {
    let mut replica = Replica::new();
    (0..100).for_each(|n| drop(replica.run(&format!("set {n}:cache 1"))));
    replica.run("set brief 1 ttl=5");

    let txn = purge(&replica);
    replica.run("set new:cache 1");
    assert_eq!(replica.txn(txn).kind(), Kind::GuardFailed);

    let txn = purge(&replica);
    replica.now_ms += 10;
    let mut kind_of = |line| replica.txn(op::txn(vec![parse(line)])).kind();
    assert_eq!(kind_of("set lock ann"), Kind::Done);
    assert_eq!(kind_of("set newer:cache 1"), Kind::Deferred);
    assert_eq!(replica.txn(txn).kind(), Kind::Done);
    assert_eq!(replica.run("count").number, 1);
}

#[test]
fn a_script_that_ends_with_a_flush_guards_no_other_key() {
    let mut replica = Replica::new();
    let (_, speculation) = speculate(&replica, &["get a", "flush"]);
    let txn = commit(speculation, &replica);
    replica.run("set b 1");
    assert_eq!(replica.txn(txn).kind(), Kind::Done);
    assert_eq!(replica.value("b"), None);
}

#[test]
fn a_second_flush_removes_the_lock_that_the_first_handed_over() {
    let mut replica = Replica::new();
    replica.run("set job ann");
    replica.run("acquire job bob ttl=5 ticket=1 wait");
    assert_eq!(speculate(&replica, &["flush", "flush", "get job"]).0[2].item, None);
}

#[test]
fn a_reservation_of_every_key_is_short_and_never_renewed() {
    let mut replica = Replica::new();
    let txn = speculate(&replica, &["count", "set a 1"]).1.finish_reserving(1_500).into_inner();
    replica.run("set b 1");
    let write = op::txn(vec![parse("set lock ann")]);
    for held_ms in [Some(201), None] {
        assert_eq!(replica.txn(txn.clone()).kind(), Kind::GuardFailed);
        assert_eq!(held_back_ms(&replica.state, 2, &write), held_ms);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1_000))]

    /// Other writes land between the script's steps. If it is let through all the same, it must look as
    /// if it had run in one piece at the end.
    #[test]
    fn a_script_that_gets_through_ran_as_if_in_one_step(
        history in any_history(),
        steps in vec((any_op(false), prop::option::weighted(0.3, any_op(true))), 1..6),
    ) {
        let mut replica = play(&history, 3);
        let mut speculation = Speculation::new(&replica.state, replica.clock());
        let mut seen = Vec::new();
        for (op, intruder) in &steps {
            seen.push(speculation.run(&replica.state, op));
            intruder.iter().for_each(|op| drop(replica.op(op.clone())));
        }

        let mut direct = replica.clone();
        let got_through = match speculation.finish(&replica.state) {
            Conclusion::Valid => true,
            Conclusion::Stale => false,
            Conclusion::Commit(txn) => replica.txn(txn.into_inner()).kind() == Kind::Done,
        };
        prop_assert!(got_through || steps.iter().any(|(_, intruder)| intruder.is_some()));
        if got_through {
            let ops: Vec<Op> = steps.into_iter().map(|(op, _)| op).collect();
            prop_assert_eq!(visible(seen), visible(direct.txn(op::txn(ops)).replies));
            let everything = op::txn(vec![parse("scan ''"), parse("scan '' db=1")]);
            prop_assert_eq!(replica.txn(everything.clone()), direct.txn(everything));
        }
    }
}

#[test]
fn effects_that_are_only_for_one_leader_run_under_no_other() {
    let mut replica = Replica { term: 2, ..Replica::new() };
    for (term, node, kind, count) in
        [(1, 1, Kind::GuardFailed, 0), (2, 3, Kind::GuardFailed, 0), (2, 1, Kind::Done, 1)]
    {
        let (_, speculation) = speculate(&replica, &["incr runs 1"]);
        let Conclusion::Commit(txn) = speculation.finish(&replica.state) else {
            panic!("it wrote")
        };
        assert_eq!(replica.txn(txn.only_under(Leader { term, node }).into_inner()).kind(), kind);
        assert_eq!(replica.run("count").number, count);
    }
}

#[test]
fn a_key_that_it_wrote_is_known_as_such_when_another_writer_took_the_same_revision() {
    let mut replica = Replica::new();
    let mut speculation = Speculation::new(&replica.state, replica.clock());
    replica.run("set job ann");
    speculation.run(&replica.state, &parse("get job"));
    assert!(!speculation.wrote(0, &bytes("job")));
    speculation.run(&replica.state, &parse("set job bob"));
    assert!(speculation.wrote(0, &bytes("job")));
}

#[test]
fn the_keys_between_two_listed_ranges_are_not_reserved() {
    let mut replica = Replica::new();
    replica.run("set a:old 1");
    let txn = speculate(&replica, &["scan a:", "scan z:"]).1.finish_reserving(100).into_inner();
    replica.run("set a:new 1");
    assert_eq!(replica.txn(txn).kind(), Kind::GuardFailed);
    let is_held = |key| {
        held_back_ms(&replica.state, 2, &op::txn(vec![parse(&format!("set {key} 1"))])).is_some()
    };
    assert_eq!(["a:1", "m:lock", "z:1"].map(is_held), [true, false, true]);
}

#[test]
fn a_listing_of_a_whole_database_would_reserve_everything() {
    let mut replica = Replica::new();
    replica.run("set a:old 1");
    let reserves_all = |line| speculate(&replica, &[line]).1.would_reserve_everything();
    assert_eq!(["scan ''", "scan a:"].map(reserves_all), [true, false]);
}

#[test]
fn the_patterns_that_its_commit_must_compile_count_as_work() {
    let mut replica = Replica::new();
    replica.run("set a 1");
    let glob = Glob::new(format!("none{}", "?".repeat(500)).as_bytes()).unwrap();
    let mut speculation = Speculation::new(&replica.state, replica.clock());
    speculation.run_matching(&replica.state, &parse("scan none"), &glob);
    assert_eq!(speculation.record_bytes(), 500 * 128);
}
