//! Each check rejects a history that breaks it, and passes the nearest one that does not.
//!
//! Times here are in milliseconds.

use std::time::Duration;

use nxkv_tests::{
    checks::{check, linearizable},
    evidence::leave_evidence,
    history::{Reply::*, Request::*, *},
};

fn op(call_ms: i64, return_ms: i64, request: Request, outcome: impl Into<Outcome>) -> Operation {
    let (call_us, return_us, outcome) = (call_ms * 1000, return_ms * 1000, outcome.into());
    let key = Key { workload: Workload::Race, number: 0 };
    Operation { worker: 0, via: Via::Client, key, request, outcome, call_us, return_us }
}

fn history(operations: &[Operation]) -> History {
    History { operations: operations.to_vec(), ..History::default() }
}

fn setnx(value: i64) -> Request {
    SetNx { value, ttl_ms: None }
}

fn lease(value: i64) -> Request {
    SetNx { value, ttl_ms: Some(100) }
}

fn won(token: u64) -> Outcome {
    Outcome::Answered { reply: Yes, token: Some(token) }
}

fn unknown() -> Outcome {
    Outcome::Unknown(String::new())
}

fn not_applied() -> Outcome {
    Outcome::NotApplied(String::new())
}

#[track_caller]
fn assert_tells_apart(good: History, bad: History, words: &str) {
    check(&good).unwrap();
    let violation = check(&bad).unwrap_err().to_string();
    assert!(violation.contains(words), "no {words:?} in {violation:?}");
}

/// After `start`, `good` passes and `bad` is not linearizable.
#[track_caller]
fn assert_next(start: &[Operation], good: Operation, bad: Operation) {
    let then = |last| history(&[start, &[last]].concat());
    assert_tells_apart(then(good), then(bad), "not linearizable");
}

#[test]
fn a_double_winner() {
    assert_next(&[op(0, 9, setnx(1), Yes)], op(1, 8, setnx(2), No), op(1, 8, setnx(2), Yes));
}

#[test]
fn a_winner_that_is_told_it_lost() {
    assert_next(&[], op(0, 1, setnx(1), Yes), op(0, 1, setnx(1), HeldBy(1)));
}

#[test]
fn a_stale_read() {
    let writes = [op(0, 1, Set(1), Yes), op(2, 4, Set(2), Yes)];
    assert_next(&writes, op(3, 6, Get, Value(Some(1))), op(5, 6, Get, Value(Some(1))));
}

#[test]
fn a_lost_link_of_a_chain() {
    let chain = [op(0, 1, GetSet(1), Value(None)), op(2, 5, GetSet(2), Value(Some(1)))];
    assert_next(&chain, op(3, 4, GetSet(3), Value(Some(2))), op(3, 4, GetSet(3), Value(Some(1))));
}

#[test]
fn an_unknown_write_may_happen_late_or_never_but_only_once() {
    let incr = Incr(Way::Command);
    let start =
        [op(0, 1, incr, unknown()), op(2, 3, Get, Value(None)), op(4, 5, incr, Value(Some(1)))];
    for count in [1, 2] {
        assert_next(&start, op(6, 7, Get, Value(Some(count))), op(6, 7, Get, Value(Some(3))));
    }
}

#[test]
fn a_write_that_was_not_applied_and_is_read() {
    let reads = [op(0, 1, Get, Value(None)), op(4, 5, Get, Value(Some(1)))];
    assert_next(&reads, op(2, 3, Set(1), unknown()), op(2, 3, Set(1), not_applied()));
}

#[test]
fn a_lost_update() {
    let start = [op(0, 3, Incr(Way::Script), Value(Some(1)))];
    let guarded = Incr(Way::Guarded);
    assert_next(&start, op(1, 2, guarded, No), op(1, 2, guarded, Value(Some(1))));
}

#[test]
fn half_a_transfer() {
    let start = [op(0, 9, Transfer { from: 0, to: 1, amount: 5 }, Reply::Balances([-5, 5, 0]))];
    let read = |balances| op(1, 2, Request::Balances, Reply::Balances(balances));
    assert_next(&start, read([0, 0, 0]), read([-5, 0, 0]));
}

#[test]
fn an_early_expiry() {
    let start = [op(0, 50, lease(1), Yes)];
    assert_next(&start, op(60, 100, Get, Value(None)), op(60, 99, Get, Value(None)));
    assert_next(&start, op(60, 100, lease(2), Yes), op(60, 99, lease(2), Yes));
}

#[test]
fn an_early_expiry_that_an_unknown_write_might_seem_to_explain() {
    let start = [op(0, 1, lease(1), Yes), op(2, 3, lease(2), unknown())];
    assert_next(&start, op(4, 100, Get, Value(Some(2))), op(4, 99, Get, Value(Some(2))));
}

#[test]
fn a_renewal_that_is_ignored() {
    let renew = SetIfEqual { old: 1, value: 1, ttl_ms: Some(100) };
    let start = [op(0, 1, lease(1), Yes), op(80, 81, renew, Yes)];
    assert_next(&start, op(180, 181, Get, Value(None)), op(150, 151, Get, Value(None)));
}

#[test]
fn an_expired_key_that_returns() {
    let start = [op(0, 1, lease(1), Yes), op(200, 210, Get, Value(None))];
    assert_next(&start, op(205, 230, Get, Value(Some(1))), op(220, 230, Get, Value(Some(1))));
}

#[test]
fn a_token_that_falls_or_repeats_on_another_key() {
    let other = Key { workload: Workload::Race, number: 1 };
    let with = |call_ms, token| {
        history(&[
            op(0, 2, Set(1), won(7)),
            Operation { key: other, ..op(call_ms, 4, Set(2), won(token)) },
        ])
    };
    assert_tells_apart(with(1, 6), with(3, 6), "a token fell");
    assert_tells_apart(with(1, 8), with(1, 7), "given twice");
}

/// Owner 1 holds a fair lock with token 10 from 1 ms, for 100 ms. Then come `more`.
fn fair(more: &[Operation]) -> History {
    let mut history = history(&[&[op(0, 1, acquire(1), won(10))], more].concat());
    history.operations.iter_mut().for_each(|op| op.key.workload = Workload::Fair);
    history
}

fn acquire(owner: i64) -> Request {
    Acquire { owner, ttl_ms: 100, wait_ms: 500 }
}

#[test]
fn two_holders_of_a_fair_lock() {
    let second = |return_ms| op(2, return_ms, acquire(2), won(20));
    assert_tells_apart(fair(&[second(100)]), fair(&[second(99)]), "two owners");
    let release = |outcome| op(40, 60, Release { owner: 1 }, outcome);
    let (good, bad) = ([release(unknown()), second(50)], [release(not_applied()), second(50)]);
    assert_tells_apart(fair(&good), fair(&bad), "two owners");
}

#[test]
fn a_fence_that_fails_either_way() {
    let late =
        |reply| fair(&[op(2, 110, acquire(2), won(20)), op(120, 121, Fenced { token: 10 }, reply)]);
    assert_tells_apart(late(No), late(Value(None)), "stale holder");
    let refused = |return_ms| fair(&[op(2, return_ms, Fenced { token: 10 }, No)]);
    assert_tells_apart(refused(100), refused(99), "fenced off");
}

#[test]
fn a_fenced_write_that_is_lost() {
    let finding = |found| {
        fair(&[
            op(2, 3, Fenced { token: 10 }, Value(None)),
            op(4, 110, acquire(2), won(20)),
            op(111, 112, Fenced { token: 20 }, Value(found)),
        ])
    };
    assert_tells_apart(finding(Some(10)), finding(None), "lost or out of order");
}

/// A watcher that was promised revisions 1 to 3, and saw `race/0` take these values at these revisions.
fn stream(prefix: &str, puts: &[(u64, i64)]) -> Stream {
    let put =
        |&(revision, value)| Event { revision, key: "race/0".into(), put: Some((value, revision)) };
    Stream { prefix: prefix.into(), after: 0, through: 3, events: puts.iter().map(put).collect() }
}

fn watched(write: Operation, streams: &[Stream]) -> History {
    let operations = vec![op(0, 1, Get, Value(None)), op(2, 3, Get, Value(None)), write];
    History { operations, streams: streams.to_vec(), ..History::default() }
}

const PUTS: [(u64, i64); 3] = [(1, 11), (2, 12), (3, 13)];

#[test]
fn an_event_that_is_missed_doubled_out_of_order_or_disputed() {
    let [a, b, c] = PUTS;
    let seeing = |streams: &[Stream]| watched(op(4, 5, Set(11), won(1)), streams);
    let whole = stream("", &PUTS);
    let good = || seeing(&[whole.clone(), stream("race/", &PUTS), stream("lease/", &[])]);
    assert_tells_apart(good(), seeing(&[stream("", &[a, c])]), "missed");
    assert_tells_apart(good(), seeing(&[stream("", &[a, b])]), "missed");
    assert_tells_apart(good(), seeing(&[whole.clone(), stream("race/", &[a, c])]), "missed");
    assert_tells_apart(good(), seeing(&[stream("", &[a, b, b, c])]), "again or out of order");
    assert_tells_apart(good(), seeing(&[stream("", &[a, c, b])]), "again or out of order");
    assert_tells_apart(good(), seeing(&[stream("lease/", &PUTS)]), "should not have");
    assert_tells_apart(
        good(),
        seeing(&[whole.clone(), stream("", &[a, (2, 99), c])]),
        "two events",
    );
}

#[test]
fn a_write_that_only_watchers_saw_go_wrong() {
    let with =
        |outcome, puts: &[(u64, i64)]| watched(op(4, 5, Set(11), outcome), &[stream("", puts)]);
    assert_tells_apart(
        with(unknown(), &PUTS),
        with(not_applied(), &PUTS),
        "not applied took effect",
    );
    assert_tells_apart(
        with(unknown(), &PUTS),
        with(unknown(), &[(1, 11), (2, 12), (3, 11)]),
        "twice",
    );
    assert_tells_apart(with(won(1), &PUTS), with(won(2), &PUTS), "no watcher saw");
}

#[test]
fn a_run_in_which_little_was_answered_or_something_odd_was() {
    let (read, refused) = (op(0, 1, Get, Value(None)), op(0, 1, Get, not_applied()));
    let good = || history(&[read.clone(), read.clone(), refused.clone()]);
    assert_tells_apart(good(), history(&[read.clone(), refused.clone()]), "only 1 of 2");
    assert_tells_apart(good(), history(&[]), "only 0 of 0");
    let odd = op(0, 1, Get, Outcome::Nonsense("WRONGTYPE".into()));
    assert_tells_apart(good(), history(&[read.clone(), read.clone(), odd]), "WRONGTYPE");
}

#[test]
fn a_search_that_times_out_has_not_passed() {
    let mut operations: Vec<_> = (1..=60).map(|value| op(0, 1, Set(value), unknown())).collect();
    operations.push(op(2, 3, Get, Value(Some(0))));
    let violation =
        linearizable::check(&history(&operations), Some(Duration::from_millis(20))).unwrap_err();
    assert!(violation.what.contains("timed out"), "{violation}");
}

#[test]
fn a_violation_leaves_its_history_and_a_picture() {
    let mut bad = history(&[op(0, 9, setnx(1), Yes), op(1, 8, setnx(2), Yes)]);
    bad.notes.push((500, "Kill node1".to_owned()));
    let dir = tempfile::tempdir().unwrap();
    leave_evidence(dir.path(), &bad, check(&bad).unwrap_err().key);
    for name in ["history.txt", "history.html"] {
        let content = std::fs::read_to_string(dir.path().join(name)).unwrap();
        assert!(
            content.contains("SetNx { value: 2") && content.contains("Kill node1"),
            "in {name}"
        );
    }
}
