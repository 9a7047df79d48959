//! Each check of queues, the hash lock and subscribers rejects a history that breaks it, and passes the
//! nearest one that does not.
//!
//! Times here are in milliseconds, and a call takes 5 unless it is told otherwise.

use nxkv_tests::{
    checks::{
        self, Verdict,
        collections::{hash_lock, queues, subscribers},
    },
    history::{
        self, Outcome, Reply, Via,
        collections::{
            Action::{Lock, Publish, Push, Token, Unlock},
            Take::*,
            *,
        },
    },
};

fn call(at_ms: i64, action: Action, value: impl Into<Option<i64>>) -> Call {
    let (call_us, outcome) = (at_ms * 1000, Reply::Value(value.into()).into());
    Call { via: Via::Redis(1), action, outcome, call_us, return_us: call_us + 5000 }
}

fn in_doubt(call: Call) -> Call {
    Call { outcome: Outcome::Unknown(String::new()), ..call }
}

fn not_applied(call: Call) -> Call {
    Call { outcome: Outcome::NotApplied(String::new()), ..call }
}

#[track_caller]
fn assert_tells_apart(good: Verdict, bad: Verdict, words: &str) {
    good.unwrap();
    let violation = bad.unwrap_err().to_string();
    assert!(violation.contains(words), "no {words:?} in {violation:?}");
}

fn push(at_ms: i64, element: i64) -> Call {
    call(at_ms, Push { queue: 0, element }, 1)
}

fn take(at_ms: i64, way: Take, element: impl Into<Option<i64>>) -> Call {
    call(at_ms, Action::Take { queue: 0, way }, element)
}

fn queue(calls: &[Call], waiting: &[i64], moved: &[i64]) -> Verdict {
    let remains = [(0, Remains { waiting: waiting.to_vec(), moved: moved.to_vec() })].into();
    queues::check(&History { calls: calls.to_vec(), remains, ..History::default() })
}

#[test]
fn a_doubled_pop() {
    let then =
        |element| queue(&[push(0, 1), take(10, Lpop, 1), take(11, Blpop, element)], &[], &[]);
    assert_tells_apart(then(None), then(Some(1)), "element 1 was doubled");
    let leaving = |waiting| queue(&[push(0, 1), take(10, Blpop, 1)], waiting, &[]);
    assert_tells_apart(leaving(&[]), leaving(&[1]), "element 1 was doubled");
    let moves =
        |element| queue(&[push(0, 1), take(10, Blmove, 1), take(11, Blmove, element)], &[], &[1]);
    assert_tells_apart(moves(None), moves(Some(1)), "moved twice");
}

#[test]
fn a_lost_element() {
    let leaving = |waiting| queue(&[push(0, 1)], waiting, &[]);
    assert_tells_apart(leaving(&[1]), leaving(&[]), "were lost");
    let after = |take| queue(&[push(0, 1), take], &[], &[]);
    let excused = || after(in_doubt(take(10, Blpop, None)));
    assert_tells_apart(excused(), after(not_applied(take(10, Blpop, None))), "were lost");
    assert_tells_apart(excused(), after(in_doubt(take(10, Blmove, None))), "were lost");
    let two =
        |waiting| queue(&[push(0, 1), push(1, 2), in_doubt(take(10, Lpop, None))], waiting, &[]);
    assert_tells_apart(two(&[2]), two(&[]), "were lost");
}

#[test]
fn an_element_that_was_not_pushed_or_not_asked_for() {
    let after = |push| queue(&[push, take(10, Lpop, 1)], &[], &[]);
    assert_tells_apart(after(in_doubt(push(0, 1))), after(not_applied(push(0, 1))), "never pushed");
    assert_tells_apart(after(push(12, 1)), after(push(20, 1)), "before it was pushed");
    let moved_by = |take| queue(&[push(0, 1), take], &[], &[1]);
    let timed_out = take(1, Blmove, None);
    assert_tells_apart(moved_by(in_doubt(timed_out.clone())), moved_by(timed_out), "for nobody");
}

#[test]
fn a_queue_out_of_order() {
    let second_at = |at_ms| {
        queue(&[push(0, 1), push(at_ms, 2), take(20, Lpop, 2), take(30, Lpop, 1)], &[], &[])
    };
    assert_tells_apart(second_at(4), second_at(10), "overtook");
    let empty_at = |at_ms| queue(&[push(0, 1), take(at_ms, Blpop, None)], &[1], &[]);
    assert_tells_apart(empty_at(4), empty_at(10), "found empty");
}

fn lock(at_ms: i64, owner: i64) -> Call {
    call(at_ms, Lock { owner, ttl_ms: 100 }, None)
}

fn token(at_ms: i64, owner: i64, token: impl Into<Option<i64>>) -> Call {
    call(at_ms, Token { owner }, token)
}

fn locks(calls: &[Call]) -> Verdict {
    hash_lock::check(&History { calls: calls.to_vec(), ..History::default() })
}

#[test]
fn two_holders_of_the_hash_lock() {
    let second_at = |at_ms| locks(&[lock(0, 1), lock(at_ms, 2)]);
    assert_tells_apart(second_at(96), second_at(90), "two owners held");
    assert_tells_apart(locks(&[lock(0, 1), lock(1, 1)]), second_at(1), "two owners held");
    let after = |unlock| locks(&[lock(0, 1), unlock, lock(20, 2)]);
    let unlock = || call(10, Unlock { owner: 1 }, 1);
    assert_tells_apart(after(in_doubt(unlock())), after(not_applied(unlock())), "two owners held");
}

#[test]
fn a_hash_lock_that_is_lost_or_has_a_bad_token() {
    let gone_at = |at_ms| locks(&[lock(0, 1), token(at_ms, 1, None)]);
    assert_tells_apart(gone_at(96), gone_at(90), "was lost");
    let again = |new| locks(&[lock(0, 1), token(10, 1, 7), lock(20, 1), token(30, 1, new)]);
    assert_tells_apart(again(7), again(8), "changed its token");
    let next = |new| locks(&[lock(0, 1), token(10, 1, 7), lock(200, 2), token(210, 2, new)]);
    assert_tells_apart(next(8), next(7), "two owners had one token");
    assert_tells_apart(next(8), next(6), "a token fell");
}

/// 1, 2 and 3 follow each other. 4 and 5 are sent together, 6 is in doubt and 7 is not applied.
fn publishes() -> Vec<Call> {
    let publish = |at_ms, message| call(at_ms, Publish { message }, 0);
    let answered = [(10, 1), (20, 2), (30, 3), (40, 4), (40, 5), (70, 8)];
    let failed = [in_doubt(publish(50, 6)), not_applied(publish(60, 7))];
    answered.into_iter().map(|(at_ms, message)| publish(at_ms, message)).chain(failed).collect()
}

fn since(at_ms: i64, messages: &[i64]) -> Subscription {
    Subscription { subscribed_us: at_ms * 1000, messages: messages.to_vec(), ..Default::default() }
}

fn heard(subscriptions: &[Subscription]) -> Verdict {
    let subscriptions = subscriptions.to_vec();
    subscribers::check(&History { calls: publishes(), subscriptions, ..History::default() })
}

#[test]
fn a_missed_message() {
    assert_tells_apart(heard(&[since(0, &[1, 2])]), heard(&[since(0, &[1, 3])]), "missed");
    assert_tells_apart(heard(&[since(11, &[2, 3])]), heard(&[since(9, &[2, 3])]), "missed");
    let silent = Subscription { fell_silent: true, ..since(0, &[1]) };
    assert_tells_apart(heard(&[since(0, &[1])]), heard(&[silent]), "was not disconnected");
    let beside = |other| heard(&[since(39, &[4, 5, 8]), since(39, other)]);
    assert_tells_apart(beside(&[4, 5, 8]), beside(&[4, 5, 6, 8]), "disagree");
}

#[test]
fn a_doubled_or_unpublished_message() {
    assert_tells_apart(heard(&[since(0, &[1, 2])]), heard(&[since(0, &[1, 2, 2])]), "twice");
    assert_tells_apart(heard(&[since(49, &[6])]), heard(&[since(49, &[7])]), "never published");
}

#[test]
fn messages_out_of_order() {
    assert_tells_apart(heard(&[since(0, &[1, 2])]), heard(&[since(0, &[2, 1])]), "out of order");
    let beside = |other| heard(&[since(39, &[5, 4]), since(39, other)]);
    assert_tells_apart(beside(&[5, 4]), beside(&[4, 5]), "disagree");
}

#[test]
fn a_workload_that_did_nothing_or_met_nonsense() {
    let pushes = [push(0, 1), push(0, 2), push(0, 3)];
    let work = [take(10, Lpop, 1), take(10, Blpop, 2), take(10, Blmove, 3), token(10, 1, 7)];
    let busy = History {
        calls: [&work[..], &pushes, &publishes()].concat(),
        remains: [(0, Remains { waiting: Vec::new(), moved: vec![3] })].into(),
        subscriptions: vec![since(0, &[1])],
    };
    let whole =
        |collections| checks::check(&history::History { collections, ..Default::default() });
    for (at, (name, _)) in busy.work().into_iter().enumerate() {
        let mut idle = busy.clone();
        match work.get(at) {
            Some(call) => idle.calls[at] = in_doubt(call.clone()),
            None => idle.subscriptions.clear(),
        }
        let good = checks::collections::check(&busy, false);
        assert_tells_apart(good, whole(Some(idle)), &format!("there were no {name}"));
    }
    let mut odd = busy.clone();
    odd.calls[0].outcome = Outcome::Nonsense("WRONGTYPE".into());
    assert_tells_apart(
        checks::collections::check(&busy, false),
        whole(Some(odd)),
        "no fault excuses",
    );
}
