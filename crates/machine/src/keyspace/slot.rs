//! One key and its record.

use bytes::Bytes;
use nxkv_proto::state::{Deadline, Record, record::Value};

use super::deadlines::Now;
use crate::{
    Key,
    command::{Condition, Item, Refusal, ValueType, condition::Kind},
    limits::KEY_OVERHEAD_BYTES,
};

/// A key, and what it held when it was loaded. A change uses it up, so it is never out of date.
pub struct Slot {
    pub db: u32,
    pub key: Bytes,
    pub(super) stored: Key,
    pub record: Option<Record>,
}

impl Slot {
    pub fn exists(&self) -> bool {
        self.record.is_some()
    }

    /// What it holds, of whatever type.
    pub fn value(&self) -> Option<&Value> {
        self.record.as_ref().map(value)
    }

    /// Its value, if it exists, for an operation that works only on strings.
    pub fn string(&self) -> Result<Option<&Bytes>, Refusal> {
        self.record.as_ref().map(|record| string(record).ok_or(Refusal::WrongType)).transpose()
    }

    /// Whether it holds this very string.
    pub fn holds(&self, string: &Bytes) -> bool {
        self.string() == Ok(Some(string))
    }

    pub fn deadline(&self) -> Option<Deadline> {
        self.record.as_ref()?.deadline
    }

    /// Whether a guard's or a write's condition holds. To compare a collection's value is refused.
    pub fn allows(&self, condition: &Condition) -> Result<bool, Refusal> {
        Ok(match condition.kind() {
            Kind::Always => true,
            Kind::Absent => !self.exists(),
            Kind::Present => self.exists(),
            Kind::Equal => self.string()? == Some(&condition.value),
            Kind::NotEqual => self.string()? != Some(&condition.value),
            Kind::NoCollection => self.string().is_ok(),
        })
    }

    /// What it counts against the data limit.
    pub(super) fn size(&self) -> u64 {
        self.value().map_or(0, |value| size(&self.key, value))
    }
}

pub fn value(record: &Record) -> &Value {
    record.value.as_ref().expect("this release knows the record's type")
}

pub fn string(record: &Record) -> Option<&Bytes> {
    match value(record) {
        Value::String(string) => Some(string),
        Value::Collection(_) => None,
    }
}

pub fn type_of(record: &Record) -> ValueType {
    match value(record) {
        Value::String(_) => ValueType::String,
        Value::Collection(collection) => collection.r#type(),
    }
}

/// The id under which a large collection's entries are stored.
pub fn members_id(value: &Value) -> Option<u64> {
    match value {
        Value::String(_) => None,
        Value::Collection(collection) => Some(collection.id).filter(|&id| id != 0),
    }
}

/// What a key counts against the data limit.
pub fn size(key: &[u8], value: &Value) -> u64 {
    let value_bytes = match value {
        Value::String(string) => string.len() as u64,
        Value::Collection(collection) => collection.bytes,
    };
    key.len() as u64 + value_bytes + KEY_OVERHEAD_BYTES
}

/// A live record as replies show it, without its key or waiters.
pub fn item(record: &Record, now: Now, with_value: bool) -> Item {
    let string = string(record);
    Item {
        value: string.filter(|_| with_value).cloned().unwrap_or_default(),
        value_bytes: string.map_or(0, |string| string.len() as u32),
        ttl_ms: record.deadline.map(|deadline| now.ms_until(deadline).expect("the key is live")),
        expires_unix_ms: record.deadline.map_or(0, |deadline| deadline.unix_ms),
        revision: record.revision,
        token: record.token,
        r#type: type_of(record).into(),
        ..Item::default()
    }
}
