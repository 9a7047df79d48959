//! The promises that only the true time can judge: a key expires neither early nor much late, and no
//! write lands late.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use nxkv_machine::Change;
use nxkv_tests::{
    checks::{Verdict, Violation},
    history::{History, Operation, Request, Via},
};

use super::{Truth, stored};
use crate::paths::Path;

/// What an election may add to a TTL, beyond the time without a leader.
const ELECTION_US: i64 = 250_000;
/// What a stamp may take to be committed. A leader commits one every 150 ms while a key has a TTL, so a
/// silence of this long is time without one.
const COMMIT_US: i64 = 250_000;

const WAIT_US: i64 = 2_500_000;
/// A request's way to its node, a pause too short for the node to notice, and timers that run a twelfth slow.
const WAIT_MARGIN_US: i64 = 50_000 + 150_000 + WAIT_US / 12;

/// The requests that may have stored each value in each key, in the order in which they were sent.
type Writers<'a> = BTreeMap<(Bytes, i64), Vec<&'a Operation>>;

pub fn check(history: &History, truth: &Truth) -> Verdict {
    let mut writers = Writers::new();
    for op in history.operations.iter().filter(|op| !op.outcome.is_not_applied()) {
        let renewed =
            if let Request::SetIfEqual { value, .. } = op.request { Some(value) } else { None };
        if let Some(value) = op.request.new_value().or(renewed) {
            writers.entry((op.key.to_string().into(), value)).or_default().push(op);
        }
    }
    check_expiries(&writers, truth)?;
    check_late_writes(&writers, truth)
}

fn check_expiries(writers: &Writers, truth: &Truth) -> Verdict {
    let (mut puts, mut living) = (BTreeMap::new(), BTreeMap::new());
    for (at_us, event) in truth.events() {
        if let Some((op, put_us)) = living.remove(&event.key) {
            let has_expired = event.change == Change::Expire;
            check_life(op, put_us..at_us, has_expired, truth)?;
        }
        let Some((value, _)) = stored(event) else { continue };
        let Some(ops) = writers.get(&(event.key.clone(), value)) else { continue };
        // All have one TTL. The nth to be stored was sent no sooner than the nth to be sent.
        let count: &mut usize = puts.entry((event.key.clone(), value)).or_default();
        living.insert(event.key.clone(), (ops[(*count).min(ops.len() - 1)], at_us));
        *count += 1;
    }
    let end_us = truth.entries.last_key_value().map_or(0, |(_, last)| last.at_us);
    living.into_values().try_for_each(|(op, put_us)| check_life(op, put_us..end_us, false, truth))
}

/// `life` is from when `op` stored its value until the key next changed.
fn check_life(op: &Operation, life: Range<i64>, has_expired: bool, truth: &Truth) -> Verdict {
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
    if late_us > COMMIT_US && late_us > COMMIT_US + excused_us(&life, truth) {
        let what =
            format!("a key was stored at {}, and outlived its TTL by {late_us} µs", life.start);
        return Err(Violation::of(&what, &[op]));
    }
    Ok(())
}

/// By how much elections, and the lack of a leader that could commit, may have stretched a life.
fn excused_us(life: &Range<i64>, truth: &Truth) -> i64 {
    let entries = truth.entries.values().filter(|it| (life.start..=life.end).contains(&it.at_us));
    let entries: Vec<_> = entries.collect();
    let mut excused_us = 0;
    for (before, after) in entries.iter().zip(&entries[1..]) {
        let silence_us = after.at_us - before.at_us;
        let is_slowed = |it: &Range<i64>| it.start <= after.at_us && before.at_us <= it.end;
        if before.term != after.term {
            Path::ExpiryAcrossElection.take();
            excused_us += silence_us + ELECTION_US;
        } else if silence_us > COMMIT_US || truth.slowed_us.iter().any(is_slowed) {
            excused_us += silence_us;
        }
    }
    excused_us
}

fn check_late_writes(writers: &Writers, truth: &Truth) -> Verdict {
    // Of the writes that have been applied so far, the one that was sent last.
    let mut latest: Option<&Operation> = None;
    for (_, event) in truth.events() {
        let Some((value, _)) = stored(event).filter(|&(_, token)| token == event.revision) else {
            continue;
        };
        let Some(&op) = writers.get(&(event.key.clone(), value)).and_then(|ops| ops.first()) else {
            continue;
        };
        // The Rust client sends again by itself, and a waiter is meant to wait.
        let is_bound = op.via != Via::Client && !matches!(op.request, Request::Acquire { .. });
        match latest {
            Some(later) if is_bound && later.call_us > op.call_us + WAIT_US + WAIT_MARGIN_US => {
                let what = "a write was applied after one that was sent past its wait limit";
                return Err(Violation::of(what, &[later, op]));
            }
            Some(later) if later.call_us >= op.call_us => {}
            _ => latest = Some(op),
        }
    }
    Ok(())
}
