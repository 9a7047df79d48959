//! Taking a lock, and giving up on one. To release it is to delete its key.

use nxkv_proto::state::record::Value;

use super::{done, token};
use crate::{
    command::{Acquire, Cancel, Op, Refusal, Reply},
    keyspace::Keyspace,
    level::LEVEL_2,
};

/// `origin` is the process that holds the call.
pub fn acquire(keys: &mut Keyspace, op: &Op, ask: &Acquire, origin: u64) -> Result<Reply, Refusal> {
    let (mut slot, now) = (keys.load(op.db, &op.key), keys.now());
    let (owner, deadline) = (Value::String(ask.owner.clone()), Some(now.after(ask.ttl_ms)));
    let Some(record) = &slot.record else {
        return keys.put_grant(slot, owner, deadline, vec![ask.ticket]).map(token);
    };
    if slot.string()? == Some(&ask.owner) {
        // Another call may have been told of the longer TTL, or of the grant itself, so the TTL
        // never shrinks and no other call's cancel may release the lock.
        let longer = record.deadline.filter(|&old| now.ms_until(old) > Some(ask.ttl_ms));
        let is_only_call = record.tickets == [ask.ticket];
        let tickets = if is_only_call { vec![ask.ticket] } else { Vec::new() };
        // A SET may have taken it, or an Acquire at level 1.
        slot.record.iter_mut().for_each(|record| record.acquired = true);
        return keys.put_grant(slot, owner, longer.or(deadline), tickets).map(token);
    }
    if ask.wait {
        keys.queues().join(op.db, &op.key, ask, origin)?;
        keys.queues().index_holder(op.db, &op.key, slot.deadline());
    }
    Ok(Reply { item: keys.item(&slot, true), ..done(false) })
}

/// Withdraws a call. It is done if that released a grant that no call is left to hear of.
///
/// A caller whose wait has run out may have asked before, through a node that has since died. That call must
/// not bring it the lock once it has heard "busy". So earlier calls through other nodes go too, and any that still
/// waits asks again. If one has been granted the lock already, the reply has the token.
pub fn cancel(keys: &mut Keyspace, op: &Op, cancel: &Cancel) -> Result<Reply, Refusal> {
    let has_timed_out = cancel.has_timed_out && keys.has_level(LEVEL_2);
    if has_timed_out {
        let dropped = keys.queues().drop_earlier(op.db, &op.key, &cancel.owner, cancel.ticket);
        keys.wake(dropped);
    }
    keys.queues().leave(op.db, &op.key, &cancel.owner, cancel.ticket);
    let slot = keys.load(op.db, &op.key);
    let Some(record) = &slot.record else { return Ok(done(false)) };
    if !record.tickets.contains(&cancel.ticket) {
        let is_settled = record.tickets.is_empty() && slot.holds(&cancel.owner);
        let token = if is_settled && keys.has_level(LEVEL_2) { record.token } else { 0 };
        return Ok(Reply { token, ..done(false) });
    }
    let others: Vec<_> = record.tickets.iter().copied().filter(|&it| it != cancel.ticket).collect();
    if others.is_empty() {
        return Ok(done(keys.delete(slot)));
    }
    let deadline = slot.deadline();
    let token = keys.put_grant(slot, Value::String(cancel.owner.clone()), deadline, others)?;
    Ok(Reply { token: if has_timed_out { token } else { 0 }, ..done(false) })
}
