//! How large a transaction's reply may be, before it has run.
//!
//! A connection with no memory for its reply is closed, which after a write would leave the client not
//! knowing of it. So when memory is short, room for the largest reply is taken first, and a write that
//! gets none is refused. It also shares its commit with nothing whose reply might not fit before its own.

use nxkv_machine::{
    CheckedTxn,
    command::{CollectionOp, Op, collection_op::Action, condition, op::Kind, range::Use},
    limits::{KEY_BYTES_MAX, REPLY_BYTES_MAX, VALUE_BYTES_MAX},
};

use crate::limits::REDIS_REPLY_OVERHEAD_BYTES;

/// Which transactions may run together when memory is short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyKind {
    Read,
    WriteWithoutValues,
    /// A write that may return values. It runs alone.
    WriteWithValues,
}

pub fn reply_kind(txn: &CheckedTxn) -> ReplyKind {
    match txn.ops.iter().any(|op| values(op) > 0) {
        _ if txn.changes_nothing() => ReplyKind::Read,
        true => ReplyKind::WriteWithValues,
        false => ReplyKind::WriteWithoutValues,
    }
}

/// The largest reply that it can have after changing something.
pub fn reply_bytes_max(txn: &CheckedTxn) -> usize {
    let values = match &txn.ops[..] {
        _ if txn.changes_nothing() => return 0,
        [only] if is_claim(only) => 0,
        ops => ops.iter().map(values).fold(0, u64::saturating_add),
    };
    let value_bytes = (values as usize).saturating_mul(VALUE_BYTES_MAX + KEY_BYTES_MAX);
    value_bytes.min(REPLY_BYTES_MAX) + txn.ops.len() * REDIS_REPLY_OVERHEAD_BYTES
}

/// `SET NX GET` returns a value only if it has lost.
fn is_claim(op: &Op) -> bool {
    let Some(Kind::Set(set)) = &op.kind else { return false };
    set.when.as_ref().is_some_and(|when| when.kind() == condition::Kind::Absent)
}

/// How many values or members an operation may return.
fn values(op: &Op) -> u64 {
    match &op.kind {
        Some(Kind::Get(get)) => (!get.without_value).into(),
        Some(Kind::Set(set)) => set.return_previous.into(),
        Some(Kind::Scan(_)) => u64::MAX,
        Some(Kind::Collection(collection)) => members(collection),
        _ => 0,
    }
}

fn members(op: &CollectionOp) -> u64 {
    match &op.action {
        Some(Action::Pop(pop)) => pop.count,
        // A hash's field comes with its value.
        Some(Action::Sample(sample)) => sample.count.saturating_mul(2),
        Some(Action::LookUp(asked)) => asked.members.len() as u64,
        Some(Action::Range(range)) if range.r#use() == Use::Read => u64::MAX,
        Some(Action::Combine(combine)) if combine.r#use() == Use::Read => u64::MAX,
        Some(Action::Scan(_) | Action::Find(_)) => u64::MAX,
        _ => 0,
    }
}
