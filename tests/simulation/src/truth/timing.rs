//! The promises that only the true time can judge: a key expires neither early nor much late, and no
//! write lands late.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use nxkv_tests::{
    checks::{Verdict, Violation},
    history::{History, Operation, Request, Via, Way},
};

use crate::paths::RarePath;

/// What an election may add to a TTL, beyond the time without a leader.
const ELECTION_US: i64 = 250_000;
/// What a stamp may take to be committed. A leader commits one every 150 ms while a key has a TTL, so among
/// faults a silence of this long is time without one.
const COMMIT_US: i64 = 250_000;

/// The stamp that ends a key may wait for the one before it to be committed.
const SWEEP_US: i64 = 2 * COMMIT_US;

const WAIT_US: i64 = 2_500_000;
const SCRIPT_WAIT_US: i64 = 5_000_000;
/// A request's way to its node, and a pause too short for the node to notice.
const ARRIVAL_US: i64 = 50_000 + 150_000;

/// What a cluster did, by when its first node applied it.
#[derive(Default)]
pub struct Timeline {
    pub changes: Vec<KeyChange>,
    pub commits: Vec<Commit>,
    /// When there were faults, or the cluster was healing.
    pub troubled_us: Vec<Range<i64>>,
    /// When faults were slowing the way from a stamp to its commit.
    pub slowed_us: Vec<Range<i64>>,
    /// When each machine was out of the clients' reach, in the order in which that ended.
    pub silent_us: Vec<(usize, Range<i64>)>,
}

pub struct KeyChange {
    pub at_us: i64,
    pub key: Bytes,
    /// The integer that was stored, if one was.
    pub value: Option<i64>,
    pub is_expiry: bool,
}

pub struct Commit {
    pub at_us: i64,
    pub term: u64,
}

/// The requests that may have stored each value in each key, in the order in which they were sent.
type Writers<'a> = BTreeMap<(Bytes, i64), Vec<&'a Operation>>;

pub fn check(history: &History, timeline: &Timeline) -> Verdict {
    let mut writers = Writers::new();
    for op in history.operations.iter().filter(|op| !op.outcome.is_not_applied()) {
        let renewed =
            if let Request::SetIfEqual { value, .. } = op.request { Some(value) } else { None };
        if let Some(value) = op.request.new_value().or(renewed) {
            writers.entry((op.key.to_string().into(), value)).or_default().push(op);
        }
    }
    check_expiries(&writers, timeline)?;
    check_late_writes(history, &writers, timeline)
}

fn check_expiries(writers: &Writers, timeline: &Timeline) -> Verdict {
    let (mut puts, mut living) = (BTreeMap::new(), BTreeMap::new());
    for &KeyChange { at_us, ref key, value, is_expiry } in &timeline.changes {
        if let Some((op, put_us)) = living.remove(key) {
            check_life(op, put_us..at_us, is_expiry, timeline)?;
        }
        let Some(ops) = value.and_then(|value| writers.get(&(key.clone(), value))) else {
            continue;
        };
        // All have one TTL. The nth to be stored was sent no sooner than the nth to be sent.
        let count: &mut usize = puts.entry((key, value)).or_default();
        living.insert(key, (ops[(*count).min(ops.len() - 1)], at_us));
        *count += 1;
    }
    let end_us = timeline.commits.last().map_or(0, |last| last.at_us);
    living
        .into_values()
        .try_for_each(|(op, put_us)| check_life(op, put_us..end_us, false, timeline))
}

/// `life` is from when `op` stored its value until the key next changed.
fn check_life(op: &Operation, life: Range<i64>, has_expired: bool, timeline: &Timeline) -> Verdict {
    let ttl_ms = match op.request {
        Request::SetNx { ttl_ms, .. } | Request::SetIfEqual { ttl_ms, .. } => ttl_ms,
        Request::Acquire { ttl_ms, .. } => Some(ttl_ms),
        _ => None,
    };
    let ttl_us = ttl_ms.map_or(i64::MAX, |ttl_ms| ttl_ms.cast_signed() * 1000);
    if has_expired && life.end - op.call_us < ttl_us {
        return Err(Violation::of(&format!("a key expired early, at {}", life.end), &[op]));
    }
    let late_us = (life.end - life.start).saturating_sub(ttl_us);
    if late_us > SWEEP_US && late_us > SWEEP_US + excused_us(&life, timeline) {
        let what =
            format!("a key was stored at {}, and outlived its TTL by {late_us} µs", life.start);
        return Err(Violation::of(&what, &[op]));
    }
    Ok(())
}

/// By how much elections, and the lack of a leader that could commit, may have stretched a life.
fn excused_us(life: &Range<i64>, timeline: &Timeline) -> i64 {
    let entries = timeline.commits.iter().filter(|it| (life.start..=life.end).contains(&it.at_us));
    let entries: Vec<_> = entries.collect();
    let mut excused_us = 0;
    for (before, after) in entries.iter().zip(entries.iter().skip(1)) {
        let silence_us = after.at_us - before.at_us;
        let overlaps = |it: &Range<i64>| it.start <= after.at_us && before.at_us <= it.end;
        if before.term != after.term {
            RarePath::ExpiryAcrossElection.take();
            excused_us += silence_us + ELECTION_US;
        } else if (silence_us > COMMIT_US && timeline.troubled_us.iter().any(overlaps))
            || timeline.slowed_us.iter().any(overlaps)
        {
            excused_us += silence_us;
        }
    }
    excused_us
}

/// A change that does not name its writer, such as a delete, is late if it is so for all that may have made it.
fn check_late_writes(history: &History, writers: &Writers, timeline: &Timeline) -> Verdict {
    let mut by_key = BTreeMap::<Bytes, Vec<&Operation>>::new();
    let writes = history.operations.iter().filter(|op| !op.request.is_read());
    for op in writes.filter(|op| !op.outcome.is_not_applied()) {
        by_key.entry(op.key.to_string().into()).or_default().push(op);
    }
    // Of the writes that have been applied so far, the one that was sent last.
    let mut latest: Option<&Operation> = None;
    for KeyChange { at_us, key, value, .. } in timeline.changes.iter().filter(|it| !it.is_expiry) {
        let named = value.and_then(|value| writers.get(&(key.clone(), value)));
        let suspects = named.or(by_key.get(key)).into_iter().flatten();
        let suspects = suspects.filter(|op| op.call_us <= *at_us);
        let Some(&op) = suspects.max_by_key(|op| due_us(op, timeline)) else { continue };
        if let Some(later) = latest.filter(|later| later.call_us > due_us(op, timeline)) {
            let what = "a write was applied after one that was sent past its wait limit";
            return Err(Violation::of(what, &[later, op]));
        }
        latest = named.map(|ops| ops[0]).into_iter().chain(latest).max_by_key(|op| op.call_us);
    }
    Ok(())
}

/// No write that is sent after this may be applied ahead of `op`.
fn due_us(op: &Operation, timeline: &Timeline) -> i64 {
    // The Rust client sends again by itself.
    let (Via::Grpc(node) | Via::Redis(node)) = op.via else { return i64::MAX };
    let wait_us = match op.request {
        // One is two requests, and the other is meant to wait.
        Request::Incr(Way::Guarded) | Request::Acquire { .. } => return i64::MAX,
        Request::Incr(Way::Script) => SCRIPT_WAIT_US,
        _ => WAIT_US,
    };
    // The limit counts from when the request reached the node's machine.
    let mut arrival_us = op.call_us + ARRIVAL_US;
    for (_, silence) in timeline.silent_us.iter().filter(|(machine, _)| *machine == node) {
        if silence.start <= arrival_us && op.call_us <= silence.end {
            arrival_us = arrival_us.max(silence.end + ARRIVAL_US);
        }
    }
    // The leader's timers may run a twelfth slow, and a follower's have run as much too fast.
    arrival_us + wait_us + wait_us / 5
}

#[cfg(test)]
mod tests {
    use nxkv_tests::history::{Key, Outcome, Workload};

    use super::*;

    const KEY: Key = Key { workload: Workload::Lease, number: 0 };

    fn sent(call_ms: i64, request: Request) -> Operation {
        let (outcome, call_us) = (Outcome::Unknown(String::new()), call_ms * 1000);
        Operation {
            worker: 1,
            via: Via::Redis(1),
            key: KEY,
            request,
            outcome,
            call_us,
            return_us: call_us,
        }
    }

    /// Without a value the key expires. An entry commits every 100 ms, in the term that `term_at` gives.
    fn judge(
        operations: Vec<Operation>,
        changes: &[(i64, Option<i64>)],
        term_at: fn(i64) -> Option<u64>,
    ) -> Result<(), String> {
        let change = |&(at_ms, value): &(i64, Option<i64>)| KeyChange {
            at_us: at_ms * 1000,
            key: KEY.to_string().into(),
            value,
            is_expiry: value.is_none(),
        };
        let commit = |at_ms| Some(Commit { at_us: at_ms * 1000, term: term_at(at_ms)? });
        let timeline = Timeline {
            changes: changes.iter().map(change).collect(),
            commits: (0..10_000).step_by(100).filter_map(commit).collect(),
            ..Timeline::default()
        };
        check(&History { operations, ..History::default() }, &timeline).map_err(|it| it.what)
    }

    fn expires_at(at_ms: i64, term_at: fn(i64) -> Option<u64>) -> Result<(), String> {
        let set = sent(0, Request::SetNx { value: 1, ttl_ms: Some(3_000) });
        judge(vec![set], &[(100, Some(1)), (at_ms, None)], term_at)
    }

    #[test]
    fn a_key_lives_its_ttl_from_when_it_was_sent() {
        assert_eq!(expires_at(3_000, |_| Some(1)), Ok(()));
        assert!(expires_at(2_999, |_| Some(1)).unwrap_err().contains("expired early"));
    }

    #[test]
    fn an_election_excuses_its_own_time_and_no_new_countdown() {
        assert!(expires_at(3_700, |_| Some(1)).unwrap_err().contains("outlived"));
        let leaderless_for_a_while = |at_ms| match at_ms {
            ..=2_000 => Some(1),
            2_500.. => Some(2),
            _ => None,
        };
        assert_eq!(expires_at(4_000, leaderless_for_a_while), Ok(()));
        assert!(expires_at(5_500, leaderless_for_a_while).unwrap_err().contains("outlived"));
    }

    #[test]
    fn a_silent_leader_has_no_excuse_without_a_fault() {
        let silent = |at_ms| (!(200..5_000).contains(&at_ms)).then_some(1);
        assert!(expires_at(5_000, silent).unwrap_err().contains("outlived"));
    }

    #[test]
    fn a_key_that_never_expires_is_late() {
        let set = sent(0, Request::SetNx { value: 1, ttl_ms: Some(3_000) });
        assert!(judge(vec![set], &[(100, Some(1))], |_| Some(1)).unwrap_err().contains("outlived"));
    }

    #[test]
    fn the_wait_limit_counts_from_when_the_request_could_reach_its_machine() {
        let set = sent(1_000, Request::Set(1));
        let delay_us = |machine, silence| {
            let timeline = Timeline { silent_us: vec![(machine, silence)], ..Timeline::default() };
            due_us(&set, &timeline) - due_us(&set, &Timeline::default())
        };
        assert_eq!(delay_us(1, 0..4_000_000), 3_000_000);
        assert_eq!(delay_us(2, 0..4_000_000), 0);
        assert_eq!(delay_us(1, 2_000_000..4_000_000), 0);
    }

    #[test]
    fn a_write_may_follow_only_those_sent_within_its_wait_limit() {
        let overtaken_by = |call_ms| {
            let operations = vec![sent(0, Request::Set(1)), sent(call_ms, Request::Set(2))];
            judge(operations, &[(4_000, Some(2)), (4_100, Some(1))], |_| Some(1))
        };
        assert_eq!(overtaken_by(2_500), Ok(()));
        assert!(overtaken_by(3_300).unwrap_err().contains("past its wait limit"));
    }
}
