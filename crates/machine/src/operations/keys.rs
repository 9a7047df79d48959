//! Operations on keys, whatever they hold.

use nxkv_proto::state::{Deadline, record::Value};

use super::{done, number, token};
use crate::{
    command::{Condition, CopyTo, Expire, Expiry, Op, Refusal, Rename, Reply, expiry},
    keyspace::{Keyspace, deadlines::Now, members, slot::Slot, sweep},
};

pub fn del(keys: &mut Keyspace, op: &Op, when: &Condition) -> Result<Reply, Refusal> {
    let slot = keys.load(op.db, &op.key);
    Ok(done(slot.allows(when)? && keys.delete(slot)))
}

pub fn expire(keys: &mut Keyspace, op: &Op, expire: &Expire) -> Result<Reply, Refusal> {
    let (slot, now) = (keys.load(op.db, &op.key), keys.now());
    let new = now.lifetime(expire.expiry, slot.deadline())?.deadline;
    match slot.value().cloned().filter(|_| !expire.if_string || slot.string().is_ok()) {
        Some(value) if allows(expire, slot.deadline(), new, now) => {
            Ok(token(assign(keys, slot, value, expire.expiry)?))
        }
        _ => Ok(done(false)),
    }
}

/// EXPIRE's NX, XX, GT and LT, and that PERSIST needs a deadline to remove.
fn allows(expire: &Expire, old: Option<Deadline>, new: Option<Deadline>, now: Now) -> bool {
    let has_right_presence = match old {
        Some(_) => !expire.if_none,
        None => !expire.if_some && new.is_some(),
    };
    // Compare on the clock that the caller spoke of, as the offset between the two drifts.
    let is_unix = matches!(expire.expiry.and_then(|it| it.kind), Some(expiry::Kind::AtUnixMs(_)));
    let [was, will_be] = [old, new].map(|deadline| match deadline {
        Some(deadline) if is_unix => i128::from(deadline.unix_ms),
        Some(deadline) => now.ms_until(deadline).map_or(-1, i128::from),
        None => i128::MAX,
    });
    let is_late_enough = !expire.if_later || will_be > was;
    let is_soon_enough = !expire.if_sooner || will_be < was;
    has_right_presence && is_late_enough && is_soon_enough
}

pub fn rename(keys: &mut Keyspace, op: &Op, rename: &Rename) -> Result<Reply, Refusal> {
    let source = keys.load(op.db, &op.key);
    if !source.exists() {
        return Err(Refusal::NoSuchKey);
    }
    if rename.to == op.key {
        return Ok(done(!rename.if_absent));
    }
    let target = keys.load(op.db, &rename.to);
    if rename.if_absent && target.exists() {
        return Ok(done(false));
    }
    transfer(keys, source, target)
}

pub fn move_to(keys: &mut Keyspace, op: &Op, db: u32) -> Result<Reply, Refusal> {
    let source = keys.load(op.db, &op.key);
    if !source.exists() {
        return Ok(done(false));
    }
    let target = keys.load(db, &op.key);
    if target.exists() { Ok(done(false)) } else { transfer(keys, source, target) }
}

/// It may be refused after the source has gone.
fn transfer(keys: &mut Keyspace, source: Slot, target: Slot) -> Result<Reply, Refusal> {
    let deadline = source.deadline();
    let value = keys.take(source).expect("it exists");
    keys.put(target, value, deadline)?;
    Ok(done(true))
}

pub fn copy(keys: &mut Keyspace, op: &Op, to: &CopyTo) -> Result<Reply, Refusal> {
    // Whoever reads the copy learns the value.
    let source = keys.load_to_show(op.db, &op.key);
    if !source.exists() || (to.db, &to.key) == (op.db, &op.key) {
        return Ok(done(false));
    }
    let target = keys.load(to.db, &to.key);
    if target.exists() && !to.replace {
        return Ok(done(false));
    }
    members::copy(keys, source, target)?;
    Ok(done(true))
}

/// Overdue keys that one sweep does not reach are counted, as in Redis.
pub fn count(keys: &mut Keyspace, db: u32) -> Reply {
    sweep::expire_for_read(keys);
    number(keys.database(db).keys as i64)
}

/// Stores a value. Returns its fencing token, or 0 if the expiry has already come and the key is gone.
pub(super) fn assign(
    keys: &mut Keyspace,
    slot: Slot,
    value: Value,
    expiry: Option<Expiry>,
) -> Result<u64, Refusal> {
    let lifetime = keys.now().lifetime(expiry, slot.deadline())?;
    if lifetime.is_over {
        keys.delete(slot);
        return Ok(0);
    }
    keys.put(slot, value, lifetime.deadline)
}
