//! Operations on string values.

use bytes::Bytes;
use nxkv_proto::state::record::Value;

use super::{done, integer, keys::assign, number, token};
use crate::{
    command::{Condition, Get, Op, Refusal, Reply, Set, SetMany, SetRange},
    keyspace::{Keyspace, slot::Slot},
    limits::VALUE_BYTES_MAX,
};

pub fn get(keys: &mut Keyspace, op: &Op, get: &Get) -> Result<Reply, Refusal> {
    let slot = load(keys, op, !get.without_value)?;
    Ok(Reply { item: keys.item(&slot, !get.without_value), ..done(false) })
}

pub fn set(keys: &mut Keyspace, op: &Op, set: &Set) -> Result<Reply, Refusal> {
    let slot = load(keys, op, set.return_previous)?;
    let item = if set.return_previous { keys.item(&slot, true) } else { None };
    if !allows(&set.when, &slot)? {
        // As in Redis, a TTL that overflows is an error even if nothing would be stored.
        keys.now().lifetime(set.expiry, None)?;
        return Ok(Reply { item, ..done(false) });
    }
    Ok(Reply { item, ..token(assign(keys, slot, Value::String(set.value.clone()), set.expiry)?) })
}

pub fn set_many(keys: &mut Keyspace, db: u32, many: &SetMany) -> Result<Reply, Refusal> {
    keys.now().lifetime(many.expiry, None)?;
    for pair in &many.pairs {
        keys.budget.check()?;
        if !allows(&many.when, &keys.load(db, &pair.key))? {
            return Ok(done(false));
        }
    }
    for pair in &many.pairs {
        keys.budget.check()?;
        let slot = keys.load(db, &pair.key);
        assign(keys, slot, Value::String(pair.value.clone()), many.expiry)?;
    }
    Ok(done(true))
}

pub fn incr(keys: &mut Keyspace, op: &Op, by: i64) -> Result<Reply, Refusal> {
    let slot = keys.load(op.db, &op.key);
    let old = slot.string()?.map_or(Some(0), |value| integer(value));
    let sum = old.ok_or(Refusal::NotAnInteger)?.checked_add(by).ok_or(Refusal::Overflow)?;
    keys.put_counter(slot, sum.to_string().into())?;
    Ok(number(sum))
}

pub fn append(keys: &mut Keyspace, op: &Op, tail: &[u8]) -> Result<Reply, Refusal> {
    let slot = keys.load(op.db, &op.key);
    let head = slot.string()?.cloned().unwrap_or_default();
    let length = head.len() + tail.len();
    if length > VALUE_BYTES_MAX {
        return Err(Refusal::ValueTooLarge);
    }
    rewrite(keys, slot, [&head, tail].concat().into())?;
    Ok(number(length as i64))
}

pub fn set_range(keys: &mut Keyspace, op: &Op, range: &SetRange) -> Result<Reply, Refusal> {
    let slot = keys.load(op.db, &op.key);
    let old = slot.string()?.cloned().unwrap_or_default();
    if range.value.is_empty() {
        return Ok(Reply { done: false, ..number(old.len() as i64) });
    }
    let mut new = padded(&old, range.offset.saturating_add(range.value.len() as u64))?;
    new[range.offset as usize..][..range.value.len()].copy_from_slice(&range.value);
    let length = new.len();
    rewrite(keys, slot, new.into())?;
    Ok(number(length as i64))
}

/// A copy of a value, with zeros added until it has at least this length.
pub(super) fn padded(value: &[u8], length: u64) -> Result<Vec<u8>, Refusal> {
    if length > VALUE_BYTES_MAX as u64 {
        return Err(Refusal::ValueTooLarge);
    }
    let mut padded = vec![0; value.len().max(length as usize)];
    padded[..value.len()].copy_from_slice(value);
    Ok(padded)
}

fn load(keys: &mut Keyspace, op: &Op, shows_value: bool) -> Result<Slot, Refusal> {
    if !shows_value {
        return Ok(keys.load(op.db, &op.key));
    }
    let slot = keys.load_to_show(op.db, &op.key);
    slot.string()?;
    Ok(slot)
}

fn allows(when: &Option<Condition>, slot: &Slot) -> Result<bool, Refusal> {
    when.as_ref().map_or(Ok(true), |when| slot.allows(when))
}

/// Changes a value and keeps its deadline.
pub(super) fn rewrite(keys: &mut Keyspace, slot: Slot, value: Bytes) -> Result<u64, Refusal> {
    let deadline = slot.deadline();
    keys.put(slot, Value::String(value), deadline)
}
