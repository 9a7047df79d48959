//! Reads that skip the log.
//!
//! The leader's present clock can show that a key is still alive, but not that it is gone: the next
//! leader's clock may be a little behind, and the key would return. So a read that meets an overdue key
//! gives no answer, and must go through the log.

use bytes::Bytes;
use nxkv_proto::state::Record;

use crate::{
    command::{Clock, Item, Outcome, Txn},
    deadlines::Now,
    draft::{Work, decode, stored_meta},
    keys, layout,
    view::{Key, View},
};

/// Answers reads from one view.
pub struct Reader<'a> {
    view: &'a dyn View,
    clock: Clock,
    work: Work,
}

impl<'a> Reader<'a> {
    /// The view must hold all that was committed when the leader read `clock`.
    pub fn new(view: &'a dyn View, clock: Clock) -> Self {
        Self { view, clock, work: Work::new(view, clock) }
    }

    /// `None` if the transaction must go through the log.
    pub fn read(&mut self, txn: &Txn) -> Option<Outcome> {
        let revision = self.work.meta.revision;
        let outcome = self.work.over(self.view).transact(txn);
        if self.work.writes.is_empty() && self.work.meta.revision == revision {
            return Some(outcome);
        }
        self.work = Work::new(self.view, self.clock);
        None
    }
}

/// How to read all the keys with a prefix from a frozen copy of the state, as of its last entry.
pub struct Listing {
    /// The range of storage keys to read.
    pub from: Key,
    pub to: Key,
    pub revision: u64,
    now: Now,
}

impl Listing {
    /// Lists `key`, or with `as_prefix` every key that starts with it.
    pub fn new(view: &dyn View, db: u32, key: &[u8], as_prefix: bool) -> Self {
        let meta = stored_meta(view);
        let from = layout::record(keys::database(&meta, db).space, key);
        let to =
            if as_prefix { layout::end_of(&from).into() } else { layout::join(&[&from, &[0]]) };
        Self { from, to, revision: meta.revision, now: Now::of(&meta) }
    }

    /// A record of the range as an item, unless it is overdue.
    pub fn item(&self, stored: &Bytes, record: Bytes, with_value: bool) -> Option<Item> {
        let record: Record = decode(record);
        let key = layout::split_record(stored).1;
        let live = !self.now.is_past(&record);
        live.then(|| Item { key, ..keys::item(&record, self.now, with_value) })
    }
}
