//! The lock of Redisson's scripts has one owner at a time, and each has a higher token than the last.
//!
//! A grant is certainly held from its reply until its owner next sends an unlock, or its TTL has passed
//! since it was asked for.

use std::collections::BTreeMap;

use super::{Verdict, fail};
use crate::history::collections::{Action, Call, History};

struct Grant<'a> {
    lock: &'a Call,
    owner: i64,
    held_until_us: i64,
}

pub fn check(history: &History) -> Verdict {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for call in history.calls.iter().filter(|call| call.may_have_applied()) {
        if let Action::Lock { owner, .. } | Action::Token { owner } | Action::Unlock { owner } =
            call.action
        {
            by_owner.entry(owner).or_default().push(call);
        }
    }
    let mut grants = Vec::new();
    for calls in by_owner.values() {
        for grant in calls.iter().filter_map(|lock| grant(lock, calls)) {
            check_kept(&grant, calls)?;
            grants.push(grant);
        }
    }
    check_exclusion(grants)?;
    check_tokens(history)
}

/// `calls` are those of the same owner.
fn grant<'a>(lock: &'a Call, calls: &[&Call]) -> Option<Grant<'a>> {
    let Action::Lock { owner, ttl_ms } = lock.action else { return None };
    let unlocks = calls.iter().filter(|call| call.action == Action::Unlock { owner });
    let expiry_us = lock.call_us + ttl_ms.cast_signed() * 1000;
    let held_until_us = unlocks.map(|unlock| unlock.call_us).fold(expiry_us, i64::min);
    lock.is_nil().then_some(Grant { lock, owner, held_until_us })
}

/// While it lasts, its owner is told that it holds the lock, under one token.
fn check_kept(grant: &Grant, calls: &[&Call]) -> Verdict {
    let mut token = None;
    for &call in calls.iter().filter(|call| call.is_answered() && call.call_us > grant.lock.call_us)
    {
        let is_kept = match call.action {
            _ if call.return_us >= grant.held_until_us => true,
            Action::Token { .. } => {
                !call.is_nil() && *token.get_or_insert(call.value()) == call.value()
            }
            _ => call.is_nil(),
        };
        if !is_kept {
            return fail("a held lock was lost, or changed its token", &[grant.lock, call]);
        }
    }
    Ok(())
}

fn check_exclusion(mut grants: Vec<Grant>) -> Verdict {
    grants.sort_by_key(|grant| grant.lock.return_us);
    for (at, first) in grants.iter().enumerate() {
        // Neither can have ended before the other began.
        let rival = (grants[at + 1..].iter())
            .take_while(|other| other.lock.return_us < first.held_until_us)
            .find(|other| other.owner != first.owner && first.lock.return_us < other.held_until_us);
        if let Some(rival) = rival {
            return fail("two owners held one lock", &[first.lock, rival.lock]);
        }
    }
    Ok(())
}

fn check_tokens(history: &History) -> Verdict {
    let is_token =
        |call: &&Call| matches!(call.action, Action::Token { .. }) && call.value().is_some();
    let mut reads: Vec<_> = history.calls.iter().filter(is_token).collect();
    reads.sort_by_key(|read| (read.value(), read.call_us));
    let is_shared =
        |pair: &&[&Call]| pair[0].value() == pair[1].value() && pair[0].action != pair[1].action;
    if let Some(pair) = reads.windows(2).find(is_shared) {
        return fail("two owners had one token", pair);
    }
    // Of the reads so far, whose tokens are no higher, the one that was sent last.
    let mut latest: Option<&Call> = None;
    for read in reads {
        match latest {
            Some(lower) if read.return_us < lower.call_us => {
                return fail("a token fell", &[read, lower]);
            }
            Some(lower) if lower.call_us >= read.call_us => {}
            _ => latest = Some(read),
        }
    }
    Ok(())
}
