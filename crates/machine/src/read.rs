//! Reads that skip the log.
//!
//! The leader's present clock can show that a key is still alive, but not that it is gone: the next
//! leader's clock may be a little behind, and the key would return. So a read that meets an overdue key
//! gives no answer, and must go through the log.

use bytes::Bytes;
use nxkv_proto::state::{Meta, Record};

use crate::{
    CheckedTxn, Key, Summary, View,
    command::{Clock, Item, Outcome, Txn},
    executor::Pending,
    keyspace::{
        GiveUp, databases,
        deadlines::{self, Now},
        slot,
    },
    level,
    limits::BRIEF_ENTRIES_MAX,
    storage::{decode, layout, stored_meta},
};

/// Answers reads from one view.
pub struct Reader<'a> {
    view: &'a dyn View,
    clock: Clock,
    pending: Pending,
}

/// A transaction goes through more than [`BRIEF_ENTRIES_MAX`] members or keys.
#[derive(Debug, PartialEq, Eq)]
pub struct Long;

impl<'a> Reader<'a> {
    /// The view must hold all that was committed when the leader read `clock`.
    pub fn new(view: &'a dyn View, clock: Clock) -> Self {
        Self { view, clock, pending: Pending::new(view, clock) }
    }

    /// `None` if the transaction must go through the log.
    pub fn read(&mut self, txn: &Txn) -> Option<Outcome> {
        let revision = self.pending.meta.revision;
        let outcome = self.pending.over(self.view).transact(txn);
        self.unless_changed(outcome, revision)
    }

    fn unless_changed(&mut self, outcome: Outcome, revision: u64) -> Option<Outcome> {
        if self.pending.changes.writes.is_empty() && self.pending.meta.revision == revision {
            return Some(outcome);
        }
        self.pending = Pending::new(self.view, self.clock);
        None
    }

    /// As [`Self::read`], but it gives up once the transaction proves long.
    pub fn read_briefly(&mut self, txn: &Txn) -> Result<Option<Outcome>, Long> {
        self.pending.budget.give_up = GiveUp::IfLong;
        let revision = self.pending.meta.revision;
        let outcome = self.pending.over(self.view).transact(txn);
        let is_long = self.pending.budget.has_given_up();
        self.pending.budget.give_up = GiveUp::Never;
        let outcome = self.unless_changed(outcome, revision);
        if is_long { Err(Long) } else { Ok(outcome) }
    }

    /// Tries writes, to learn whether they would be long together. It gives up as soon as they are.
    pub fn finds_long<'t>(mut self, txns: impl IntoIterator<Item = &'t CheckedTxn>) -> bool {
        self.pending.budget.give_up = GiveUp::IfLongTogether;
        let mut entries = 0;
        txns.into_iter().any(|txn| {
            self.pending.over(self.view).transact(txn);
            entries += self.pending.budget.entries;
            entries > BRIEF_ENTRIES_MAX || self.pending.budget.has_given_up()
        })
    }
}

/// How to read all the keys with a prefix from a frozen copy of the state, as of its last entry.
pub struct ListingRange {
    /// The range of storage keys to read.
    pub from: Key,
    pub to: Key,
    pub revision: u64,
    now: Now,
}

impl ListingRange {
    /// Lists `key`, or with `as_prefix` every key that starts with it.
    pub fn new(view: &dyn View, db: u32, key: &[u8], as_prefix: bool) -> Self {
        let meta = stored_meta(view);
        let (from, end) = layout::records_in(databases::get(&meta, db).space, key, None);
        let to = if as_prefix { end } else { layout::successor(&from) };
        Self { from, to, revision: meta.revision, now: Now::of(&meta) }
    }

    /// The live keys among the records of the range, which a frozen copy may fail to read.
    pub fn items<E>(
        &self,
        records: impl Iterator<Item = Result<(Bytes, Bytes), E>>,
        with_values: bool,
    ) -> impl Iterator<Item = Result<Item, E>> {
        records.filter_map(move |it| {
            it.map(|(key, record)| self.item(&key, record, with_values)).transpose()
        })
    }

    /// A record of the range as an item, unless it is overdue.
    pub fn item(&self, stored: &Bytes, record: Bytes, with_value: bool) -> Option<Item> {
        let record: Record = decode(record);
        let key = layout::split_record(stored).1;
        let live = !self.now.is_past(&record);
        live.then(|| Item { key, ..slot::item(&record, self.now, with_value) })
    }
}

/// The size of one database. Overdue keys count until they are swept.
pub struct KeyCounts {
    pub db: u32,
    pub keys: u64,
    /// Those with a TTL. Level 1 counts them only for all databases together.
    pub expiring: Option<u64>,
}

/// Each database that has keys.
pub fn key_counts(view: &dyn View) -> Vec<KeyCounts> {
    let meta = stored_meta(view);
    let used = (0..).zip(&meta.databases).filter(|(_, it)| it.keys > 0);
    let counts = used.map(|(db, it)| {
        let expiring = it.expiring.or(databases::expiring_by_total(&meta));
        KeyCounts { db, keys: it.keys, expiring }
    });
    counts.collect()
}

pub fn summary(view: &dyn View) -> Summary {
    summary_of(&stored_meta(view))
}

pub(crate) fn summary_of(meta: &Meta) -> Summary {
    let leases = meta.leases.iter().map(|lease| lease.until_ms + 1);
    let garbage = (!meta.discarded.is_empty() || meta.garbage_first < meta.garbage_end)
        .then_some(meta.now_ms);
    let old_token = meta.old_token_until_ms.map(|until_ms| until_ms + 1);
    Summary {
        level: level::of(meta),
        is_new: meta.term == 0,
        now_ms: meta.now_ms,
        revision: meta.revision,
        keys: meta.databases.iter().map(|db| db.keys).sum(),
        data_bytes: databases::data_bytes(meta),
        data_bytes_max: databases::data_bytes_max(meta),
        garbage_collections: meta.garbage_end - meta.garbage_first,
        waiters: meta.waiters,
        sessions: meta.sessions,
        users: meta.users,
        reservations: meta.reservations.iter().map(|it| it.until_ms).sum(),
        due_ms: leases.chain(deadlines::next_due_ms(meta)).chain(garbage).chain(old_token).min(),
    }
}
