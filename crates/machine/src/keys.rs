//! The four things that can happen to a key: load, put, delete, flush.
//!
//! Every command is made of these, so this is the only place that hands out revisions and tokens,
//! keeps the counts, emits events, and passes a freed lock on.
//!
//! Counts are lowered with saturation. A speculation reads a state that moves under it, and may see
//! a record that its counts do not include; its guards then fail.

use bytes::Bytes;
use nxkv_proto::state::{Database, Deadline, Meta, Record, record::Value};
use prost::Message;

use crate::{
    command::{Item, Refusal},
    deadlines::Now,
    draft::{Draft, Work, decode},
    layout,
    level::LEVEL_2,
    limits::{DATA_BYTES_DEFAULT, DATABASES, KEY_OVERHEAD_BYTES},
    op,
    report::{Change, Event},
    view::Key,
};

/// A key, and what it held when it was loaded. A change uses it up, so it is never out of date.
pub(crate) struct Slot {
    pub db: u32,
    pub key: Bytes,
    stored: Key,
    pub record: Option<Record>,
}

impl Slot {
    pub fn value(&self) -> Option<&Bytes> {
        self.record.as_ref().map(value)
    }

    pub fn deadline(&self) -> Option<Deadline> {
        self.record.as_ref()?.deadline
    }

    fn size_with(&self, value: &[u8]) -> u64 {
        (self.key.len() + value.len()) as u64 + KEY_OVERHEAD_BYTES
    }

    fn size(&self) -> u64 {
        self.value().map_or(0, |value| self.size_with(value))
    }
}

pub(crate) fn value(record: &Record) -> &Bytes {
    let Value::String(value) = record.value.as_ref().expect("this release knows the record's type");
    value
}

/// A live record as replies show it, without its key or waiters.
pub(crate) fn item(record: &Record, now: Now, with_value: bool) -> Item {
    Item {
        value: if with_value { value(record).clone() } else { Bytes::new() },
        value_bytes: value(record).len() as u32,
        ttl_ms: record.deadline.map(|deadline| now.ms_until(deadline).expect("the key is live")),
        expires_unix_ms: record.deadline.map_or(0, |deadline| deadline.unix_ms),
        revision: record.revision,
        token: record.token,
        ..Item::default()
    }
}

pub(crate) fn database(meta: &Meta, db: u32) -> Database {
    let unused = Database { space: db.into(), ..Database::default() };
    meta.databases.get(db as usize).copied().unwrap_or(unused)
}

pub(crate) fn data_bytes(meta: &Meta) -> u64 {
    meta.databases.iter().map(|db| db.bytes).sum()
}

pub(crate) fn data_bytes_max(meta: &Meta) -> u64 {
    if meta.data_bytes_max == 0 { DATA_BYTES_DEFAULT } else { meta.data_bytes_max }
}

impl Draft<'_> {
    /// Looks a key up. If it is overdue it expires first, and so may pass to a waiter.
    pub fn load(&mut self, db: u32, key: &Bytes) -> Slot {
        let stored = layout::record(database(&self.work.meta, db).space, key);
        let now = self.now();
        let Work { writes, journal, record_bytes, .. } = &mut *self.work;
        let mut fetch = || self.view.get(&stored).inspect(|record| *record_bytes += record.len());
        let raw = match (writes.get(&stored), journal) {
            (Some(written), _) => written.clone(),
            (None, Some(journal)) => journal.read(db, key, &stored, now, fetch),
            (None, None) => fetch(),
        };
        let slot = Slot { db, key: key.clone(), stored, record: raw.map(decode) };
        if slot.record.as_ref().is_some_and(|record| now.is_past(record)) {
            self.remove(slot, Change::Expire);
            return self.load(db, key);
        }
        slot
    }

    /// [`Self::load`] for a caller who will learn the value. If that is the owner of a lock, the caller
    /// may be that owner, and go on to use it: from now on no cancel may take the grant back.
    pub fn load_to_show(&mut self, db: u32, key: &Bytes) -> Slot {
        let mut slot = self.load(db, key);
        if let Some(record) = slot.record.as_mut().filter(|record| self.is_revocable(record)) {
            record.tickets.clear();
            self.store(&slot.stored, record);
        }
        slot
    }

    /// A script's commit guards what it read, and that is when it settles a grant.
    fn is_revocable(&self, record: &Record) -> bool {
        let has_call = record.tickets.iter().any(|&ticket| ticket != 0);
        has_call && self.has_level(LEVEL_2) && self.work.journal.is_none()
    }

    pub fn item(&self, slot: &Slot, with_value: bool) -> Option<Item> {
        let item = item(slot.record.as_ref()?, self.now(), with_value);
        Some(Item { waiters: self.queue(slot.db, &slot.key).waiters, ..item })
    }

    /// Stores a value and returns its token. Refused only if it would grow a full store.
    pub fn put(
        &mut self,
        slot: Slot,
        value: Bytes,
        deadline: Option<Deadline>,
        tickets: Vec<u64>,
    ) -> Result<u64, Refusal> {
        let growth = slot.size_with(&value).saturating_sub(slot.size());
        if growth > 0 && data_bytes(&self.work.meta) + growth > data_bytes_max(&self.work.meta) {
            return Err(Refusal::Full);
        }
        let now = self.now();
        if let Some(journal) = &mut self.work.journal {
            journal.put(&slot, &value, deadline, now);
        }
        Ok(self.place(slot, value, deadline, tickets))
    }

    /// [`Self::put`] for what follows from another change, and so is neither refused nor journaled.
    pub fn place(
        &mut self,
        slot: Slot,
        value: Bytes,
        deadline: Option<Deadline>,
        tickets: Vec<u64>,
    ) -> u64 {
        let revision = self.next_revision();
        let renewed = slot.record.as_ref().filter(|_| slot.value() == Some(&value));
        let token = renewed.map_or(revision, |record| record.token);

        let database = self.database_mut(slot.db);
        database.keys += u64::from(slot.record.is_none());
        database.bytes = database.bytes.saturating_sub(slot.size()) + slot.size_with(&value);
        self.move_deadline(&slot.stored, slot.deadline(), deadline);
        self.index_holder(slot.db, &slot.key, deadline);

        let value = Some(Value::String(value));
        let record =
            Bytes::from(Record { value, revision, token, deadline, tickets }.encode_to_vec());
        self.work.record_bytes += record.len();
        self.write(&slot.stored, Some(record.clone()));
        let (db, key) = (slot.db, slot.key);
        self.work.report.events.push(Event { revision, change: Change::Put, db, key, record });
        token
    }

    /// Deletes a key, and tells whether it was there.
    pub fn delete(&mut self, slot: Slot) -> bool {
        if slot.record.is_none() {
            return false;
        }
        if let Some(journal) = &mut self.work.journal {
            journal.effects.push(op::del(slot.db, slot.key.clone(), op::always()));
        }
        self.remove(slot, Change::Delete);
        true
    }

    /// Empties a database at once by moving it to a new space. Later entries clear out the old one.
    pub fn flush(&mut self, db: u32) {
        self.depend_on_everything();
        if let Some(journal) = &mut self.work.journal {
            journal.effects.push(op::flush(db));
        }
        let old = database(&self.work.meta, db);
        if old.keys == 0 {
            return;
        }
        let revision = self.next_revision();
        let space = u64::from(DATABASES) + self.work.meta.spaces_made;
        self.work.meta.spaces_made += 1;
        self.work.meta.discarded.push(layout::record(old.space, b"").into_vec().into());
        *self.database_mut(db) = Database { space, keys: 0, bytes: 0, flushed_revision: revision };
        self.announce(revision, Change::Flush, db, Bytes::new());
        self.hand_over_all(db);
    }

    /// The revision of the key's last change. For an absent key it may be too high, never too low.
    pub fn changed_at(&self, slot: &Slot) -> u64 {
        if let Some(record) = &slot.record {
            return record.revision;
        }
        let deleted = self.raw(&layout::last_delete(slot.db, &slot.key));
        let flushed = database(&self.work.meta, slot.db).flushed_revision;
        deleted.map_or(0, |revision| layout::last_number(&revision)).max(flushed)
    }

    fn remove(&mut self, slot: Slot, change: Change) {
        let revision = self.next_revision();
        let database = self.database_mut(slot.db);
        database.keys = database.keys.saturating_sub(1);
        database.bytes = database.bytes.saturating_sub(slot.size());
        self.move_deadline(&slot.stored, slot.deadline(), None);
        self.erase(&slot.stored);

        let stamp = Bytes::copy_from_slice(&revision.to_be_bytes());
        self.write(&layout::last_delete(slot.db, &slot.key), Some(stamp));
        self.announce(revision, change, slot.db, slot.key.clone());
        self.hand_over(slot.db, &slot.key);
    }

    fn announce(&mut self, revision: u64, change: Change, db: u32, key: Bytes) {
        self.work.report.events.push(Event { revision, change, db, key, record: Bytes::new() });
    }

    fn next_revision(&mut self) -> u64 {
        self.work.meta.revision += 1;
        self.work.meta.revision
    }

    fn database_mut(&mut self, db: u32) -> &mut Database {
        let meta = &mut self.work.meta;
        for unused in meta.databases.len() as u32..=db {
            meta.databases.push(database(meta, unused));
        }
        &mut meta.databases[db as usize]
    }
}
