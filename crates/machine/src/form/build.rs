//! Constructors for the command form. Start from one and change its fields for the rest.

use bytes::Bytes;

use crate::command::{
    CollectionOp, Condition, Expire, Expiry, Get, Guard, Op, Set, Txn, Unit, ValueType,
    collection_op::Action, condition, expiry, guard, op::Kind,
};

pub fn new(db: u32, key: Bytes, kind: Kind) -> Op {
    Op { db, key, kind: Some(kind) }
}

/// An operation that concerns no key or database.
pub fn global(kind: Kind) -> Op {
    new(0, Bytes::new(), kind)
}

pub fn get(db: u32, key: Bytes) -> Op {
    new(db, key, Kind::Get(Get { without_value: false }))
}

/// Reads all about a key but its value.
pub fn inspect(db: u32, key: Bytes) -> Op {
    new(db, key, Kind::Get(Get { without_value: true }))
}

pub fn set(db: u32, key: Bytes, value: Bytes, when: Condition, expiry: Expiry) -> Op {
    let set = Set { value, when: Some(when), expiry: Some(expiry), return_previous: false };
    new(db, key, Kind::Set(set))
}

pub fn del(db: u32, key: Bytes, when: Condition) -> Op {
    new(db, key, Kind::Del(when))
}

pub fn expire(db: u32, key: Bytes, expiry: Expiry) -> Op {
    new(db, key, Kind::Expire(Expire { expiry: Some(expiry), ..Expire::default() }))
}

/// An operation on a collection, and on the `others` that its action names.
pub fn collection(db: u32, key: Bytes, others: Vec<Bytes>, of: ValueType, action: Action) -> Op {
    let op = CollectionOp { r#type: of.into(), others, action: Some(action) };
    new(db, key, Kind::Collection(op.into()))
}

pub fn flush(db: u32) -> Op {
    new(db, Bytes::new(), Kind::Flush(Unit {}))
}

pub fn guard(db: u32, key: Bytes, kind: guard::Kind) -> Guard {
    Guard { db, key, kind: Some(kind) }
}

/// A transaction with no guards.
pub fn txn(ops: Vec<Op>) -> Txn {
    Txn { ops, ..Txn::default() }
}

fn condition(kind: condition::Kind, value: Bytes) -> Condition {
    Condition { kind: kind.into(), value }
}

pub fn always() -> Condition {
    Condition::default()
}

pub fn absent() -> Condition {
    condition(condition::Kind::Absent, Bytes::new())
}

pub fn present() -> Condition {
    condition(condition::Kind::Present, Bytes::new())
}

pub fn no_collection() -> Condition {
    condition(condition::Kind::NoCollection, Bytes::new())
}

pub fn equal(value: Bytes) -> Condition {
    condition(condition::Kind::Equal, value)
}

pub fn not_equal(value: Bytes) -> Condition {
    condition(condition::Kind::NotEqual, value)
}

pub fn never() -> Expiry {
    Expiry { kind: None }
}

pub fn keep_ttl() -> Expiry {
    Expiry { kind: Some(expiry::Kind::Keep(Unit {})) }
}

pub fn after_ms(ttl_ms: u64) -> Expiry {
    Expiry { kind: Some(expiry::Kind::AfterMs(ttl_ms)) }
}

pub fn at_unix_ms(unix_ms: i64) -> Expiry {
    Expiry { kind: Some(expiry::Kind::AtUnixMs(unix_ms)) }
}
