//! What may enter the log. `apply` trusts that every transaction has passed [`check`], or was made by
//! a speculation from operations that have passed [`check_op`].

use prost::Message;

use crate::{
    command::{Condition, Expiry, Op, Refusal, Txn, expiry, guard, op::Kind},
    limits::*,
};

/// Why a transaction is not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("key of {0} bytes is over the limit of 4 KiB")]
    Key(usize),
    #[error("value of {0} bytes is over the limit of 1 MiB")]
    Value(usize),
    #[error("request of {0} bytes is over the limit of 4 MiB")]
    Size(usize),
    #[error("request of {0} operations is over the limit of 10,000")]
    Operations(usize),
    #[error("there is no database {0}; they are numbered 0 to 15")]
    Database(u32),
    #[error("the TTL must be at least 1 ms")]
    ZeroTtl,
    #[error("TTL of {0} ms is over the limit of 100 years")]
    Ttl(u64),
    #[error("the owner must have 1 to 1,024 bytes, not {0}")]
    Owner(usize),
    #[error("a scan's limit must be 1 to 10,000, not {0}")]
    ScanLimit(u32),
    #[error("pattern is longer than the limit of {GLOB_BYTES_MAX} bytes from its first wildcard")]
    Pattern,
    #[error("an operation or guard is empty")]
    Empty,
}

/// A refusal in words.
pub fn explain(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::None => "nothing was refused",
        Refusal::NotAnInteger => "value is not an integer or out of range",
        Refusal::Overflow => "increment or decrement would overflow",
        Refusal::NoSuchKey => "no such key",
        Refusal::ValueTooLarge => "the value would be over the limit of 1 MiB",
        Refusal::ReplyTooLarge => "the reply would be over the limit of 16 MiB",
        Refusal::Full => "the store is at its data limit; delete keys or raise the limit",
        Refusal::TooManyWaiters => {
            "too many waiters; the limits are 10,000 for a lock, 50,000 in all and 16 calls an owner"
        }
        Refusal::UnknownCursor => "invalid cursor",
        Refusal::SessionExpired => {
            "the session is not known: it was evicted, or is of another cluster"
        }
        Refusal::StaleRequest => "the request's sequence is below its session's done_below",
        Refusal::TooMuchData => "the request would read and rewrite more than the limit of 64 MiB",
        Refusal::TtlTooLong => "invalid expire time",
    }
}

/// Whether a transaction can be answered without the log.
pub fn is_read(txn: &Txn) -> bool {
    txn.reserve_ms == 0
        && txn.ops.iter().chain(&txn.otherwise).all(|op| match &op.kind {
            Some(Kind::Get(_) | Kind::Count(_) | Kind::Time(_) | Kind::GetScript(_)) => true,
            Some(Kind::Scan(scan)) => scan.cursor.is_none(),
            _ => false,
        })
}

pub fn check(txn: &Txn) -> Result<(), Invalid> {
    let ops = || txn.ops.iter().chain(&txn.otherwise);
    let count = ops().map(steps).sum::<usize>().max(txn.guards.len());
    ensure(count <= TXN_OPS_MAX, Invalid::Operations(count))?;
    ops().try_for_each(check_op)?;
    for guard in &txn.guards {
        check_key(guard.db, &guard.key)?;
        if let guard::Kind::Value(condition) = guard.kind.as_ref().ok_or(Invalid::Empty)? {
            check_value(&condition.value)?;
        }
    }
    let size = txn.encoded_len();
    ensure(size <= TXN_BYTES_MAX, Invalid::Size(size))
}

pub fn check_op(op: &Op) -> Result<(), Invalid> {
    check_key(op.db, &op.key)?;
    match op.kind.as_ref().ok_or(Invalid::Empty)? {
        Kind::Set(set) => check_write(&set.value, &set.when, set.expiry),
        Kind::SetMany(many) => many.pairs.iter().try_for_each(|pair| {
            check_key(op.db, &pair.key)?;
            check_write(&pair.value, &many.when, many.expiry)
        }),
        Kind::Del(when) => check_value(&when.value),
        Kind::Expire(expire) => check_expiry(expire.expiry),
        Kind::Append(value) => check_value(value),
        Kind::Rename(rename) => check_key(op.db, &rename.to),
        Kind::Scan(scan) => {
            check_key(op.db, scan.after.as_deref().unwrap_or_default())?;
            let limit = scan.limit as usize;
            ensure((1..=TXN_OPS_MAX).contains(&limit), Invalid::ScanLimit(scan.limit))
        }
        Kind::Acquire(acquire) => {
            let owner = acquire.owner.len();
            ensure((1..=OWNER_BYTES_MAX).contains(&owner), Invalid::Owner(owner))?;
            ensure(acquire.ttl_ms > 0, Invalid::ZeroTtl)?;
            ensure(acquire.ttl_ms <= TTL_MS_MAX, Invalid::Ttl(acquire.ttl_ms))
        }
        Kind::LoadScript(script) => check_value(&script.body),
        _ => Ok(()),
    }
}

/// How much of the limit on operations one uses. A scan counts half the keys that it may look at, so
/// that a transaction has room for one full page but cannot hold up a node with many.
fn steps(op: &Op) -> usize {
    match &op.kind {
        Some(Kind::SetMany(many)) => many.pairs.len(),
        Some(Kind::Scan(scan)) => (scan.limit as usize).min(TXN_OPS_MAX) / 2 + 1,
        _ => 1,
    }
}

fn check_write(
    value: &[u8],
    when: &Option<Condition>,
    expiry: Option<Expiry>,
) -> Result<(), Invalid> {
    check_value(value)?;
    when.iter().try_for_each(|when| check_value(&when.value))?;
    check_expiry(expiry)
}

fn check_expiry(expiry: Option<Expiry>) -> Result<(), Invalid> {
    let kind = expiry.and_then(|expiry| expiry.kind);
    ensure(kind != Some(expiry::Kind::AfterMs(0)), Invalid::ZeroTtl)
}

fn check_key(db: u32, key: &[u8]) -> Result<(), Invalid> {
    ensure(db < DATABASES, Invalid::Database(db))?;
    ensure(key.len() <= KEY_BYTES_MAX, Invalid::Key(key.len()))
}

fn check_value(value: &[u8]) -> Result<(), Invalid> {
    ensure(value.len() <= VALUE_BYTES_MAX, Invalid::Value(value.len()))
}

fn ensure(holds: bool, otherwise: Invalid) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(otherwise) }
}
