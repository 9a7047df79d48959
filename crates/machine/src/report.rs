//! What applying an entry tells the node, besides the writes.

use bytes::{Bytes, BytesMut};
use nxkv_proto::state::{Record, record::Value};

use crate::{
    command::{Outcome, Refusal, User, ValueType},
    storage::decode,
};

/// What the node must tell its callers, waiters and watchers of one entry.
#[derive(Debug, Default)]
pub struct Report {
    /// Unless the entry was a tick.
    pub answer: Option<Answer>,
    /// In revision order, one for each revision.
    pub events: Vec<Event>,
    pub wakes: Vec<Wake>,
    /// What was published, in order.
    pub messages: Vec<Message>,
    /// The names of the digests that were asked for.
    pub checkpoints: Vec<u64>,
    /// All of them, if any has changed.
    pub users: Option<Vec<User>>,
    pub summary: Summary,
}

/// How far a report had come.
pub(crate) struct ReportMark([usize; 4]);

impl Report {
    pub(crate) fn mark(&self) -> ReportMark {
        // Every field is named, so that a new list cannot be left out.
        let Self { events, wakes, messages, checkpoints, answer: _, users: _, summary: _ } = self;
        ReportMark([events.len(), wakes.len(), messages.len(), checkpoints.len()])
    }

    pub(crate) fn roll_back(
        &mut self,
        ReportMark([events, wakes, messages, checkpoints]): ReportMark,
    ) {
        self.events.truncate(events);
        self.wakes.truncate(wakes);
        self.messages.truncate(messages);
        self.checkpoints.truncate(checkpoints);
    }
}

/// What became of a batch.
#[derive(Debug)]
pub struct Answer {
    pub origin: u64,
    pub sequence: u64,
    /// One for each transaction, unless the batch's own request id was refused.
    pub outcomes: Result<Vec<Outcome>, Refusal>,
}

/// One change to the keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub revision: u64,
    pub change: Change,
    pub db: u32,
    /// Empty for a flush.
    pub key: Bytes,
    /// The stored record after a put.
    pub(crate) record: Bytes,
}

/// What happened to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Put,
    Delete,
    Expire,
    Flush,
}

impl Event {
    /// The value and fencing token after a put; otherwise empty and 0.
    pub fn value_and_token(&self) -> (Bytes, u64) {
        let record: Record = decode(self.record.clone());
        let value =
            if let Some(Value::String(value)) = record.value { value } else { Bytes::new() };
        (value, record.token)
    }

    /// What the key holds after a put. A collection's value is empty.
    pub fn value_type(&self) -> ValueType {
        match decode::<Record>(self.record.clone()).value {
            Some(Value::Collection(collection)) => collection.r#type(),
            Some(Value::String(_)) | None => ValueType::String,
        }
    }

    /// The same event, with its bytes in `page`.
    pub fn copy_into(&self, page: &mut BytesMut) -> Self {
        page.extend_from_slice(&self.key);
        page.extend_from_slice(&self.record);
        let mut record = page.split().freeze();
        Self { key: record.split_to(self.key.len()), record, ..*self }
    }

    /// About how much memory the event holds.
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.record.len()
    }
}

/// A message for the subscribers of a channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub channel: Bytes,
    pub payload: Bytes,
}

/// The end of a call's wait for a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wake {
    pub origin: u64,
    pub ticket: u64,
    pub db: u32,
    pub key: Bytes,
    pub owner: Bytes,
    /// The grant's token; `None` if the call lost its place because its node's lease ended.
    pub token: Option<u64>,
}

/// The state in figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub level: u32,
    /// No entry has been applied. A new cluster's first leader starts it at the highest level.
    pub is_new: bool,
    pub now_ms: u64,
    pub revision: u64,
    pub keys: u64,
    pub data_bytes: u64,
    pub data_bytes_max: u64,
    /// Large collections that are gone, and whose members still take room on disk.
    pub garbage_collections: u64,
    pub waiters: u32,
    pub sessions: u32,
    pub users: u32,
    /// Changes when a reservation begins, ends or is renewed.
    pub reservations: u64,
    /// No tick has work to do before this time. `None` if nothing waits on the clock.
    pub due_ms: Option<u64>,
}

/// A type as Redis's TYPE names it.
pub fn type_name(value_type: ValueType) -> &'static str {
    match value_type {
        ValueType::String => "string",
        ValueType::Hash => "hash",
        ValueType::List => "list",
        ValueType::Set => "set",
        ValueType::SortedSet => "zset",
    }
}
