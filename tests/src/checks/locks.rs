//! Fair locks exclude, and their fences hold.
//!
//! A call that waits is no single step: it can be granted the lock and lose it again without its
//! caller ever hearing. So this check reasons only from the grants that callers did hear of. Each is
//! certainly held from its reply until its release is sent, or its TTL has passed since it was asked for.

use std::collections::BTreeMap;

use super::{Verdict, Violation, by_key};
use crate::history::{History, Operation, Reply, Request, Workload};

struct Grant<'a> {
    acquire: &'a Operation,
    owner: i64,
    held_until_us: i64,
}

pub fn check(history: &History) -> Verdict {
    let mut locks = by_key(history).into_iter().filter(|(key, _)| key.workload == Workload::Fair);
    locks.try_for_each(|(_, operations)| {
        let grants = grants(&operations);
        check_exclusion(&grants)?;
        operations.iter().try_for_each(|op| check_against(op, &grants))?;
        check_resource(&operations)
    })
}

/// By token.
fn grants<'a>(operations: &[&'a Operation]) -> BTreeMap<u64, Grant<'a>> {
    let grant = |acquire: &'a Operation| {
        let Request::Acquire { owner, ttl_ms, .. } = acquire.request else { return None };
        let releases = operations
            .iter()
            .filter(|op| op.request == Request::Release { owner } && !op.outcome.is_not_applied());
        let expiry_us = acquire.call_us + ttl_ms.cast_signed() * 1000;
        let held_until_us = releases.map(|op| op.call_us).fold(expiry_us, i64::min);
        Some((acquire.token()?, Grant { acquire, owner, held_until_us }))
    };
    operations.iter().copied().filter_map(grant).collect()
}

fn check_exclusion(grants: &BTreeMap<u64, Grant>) -> Verdict {
    for (token, earlier) in grants {
        let mut later = grants.range(token + 1..).map(|(_, grant)| grant.acquire);
        if let Some(later) = later.find(|later| later.return_us < earlier.held_until_us) {
            return Err(Violation::of("two owners held one lock", &[earlier.acquire, later]));
        }
    }
    Ok(())
}

fn check_against(op: &Operation, grants: &BTreeMap<u64, Grant>) -> Verdict {
    let Some(reply) = op.reply() else { return Ok(()) };
    for (&token, grant) in grants.iter().filter(|(_, grant)| grant.acquire.return_us < op.call_us) {
        let held = op.return_us < grant.held_until_us;
        let what = match (op.request, reply) {
            (Request::Fenced { token: used }, Reply::Value(_)) if used < token => {
                "a stale holder's write passed the fence"
            }
            (Request::Fenced { token: used }, Reply::No) if used == token && held => {
                "the holder's write was fenced off"
            }
            (Request::Get, _) if held && reply != Reply::Value(Some(grant.owner)) => {
                "a held lock was read as free or another's"
            }
            _ => continue,
        };
        return Err(Violation::of(what, &[grant.acquire, op]));
    }
    Ok(())
}

/// Each holder writes its token once, so it must find the token of the last holder that wrote.
fn check_resource(operations: &[&Operation]) -> Verdict {
    let mut writes = BTreeMap::new();
    for &op in operations {
        if let Request::Fenced { token } = op.request {
            writes.insert(token.cast_signed(), op);
        }
    }
    let mut possible = vec![None];
    for (token, op) in writes {
        match op.reply() {
            Some(Reply::Value(found)) if possible.contains(&found) => possible = vec![Some(token)],
            Some(Reply::Value(_)) => {
                return Err(Violation::of("fenced writes were lost or out of order", &[op]));
            }
            _ if op.is_in_doubt() => possible.push(Some(token)),
            _ => {}
        }
    }
    Ok(())
}
