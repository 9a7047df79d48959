//! The four things that can happen to a key: load, put, delete, flush.
//!
//! Every command is made of these, so this is the only place that hands out revisions and fencing
//! tokens, keeps the counts, emits events, and passes a freed lock on. A lock is an ordinary key whose
//! value is its owner, and a key with waiters is never absent. Say that `job` holds `ann` until 900 ms,
//! bob waits for it, and something loads it at 901:
//!
//! ```text
//! revision 8   job expires           its record and deadline are erased
//! revision 9   job is put: "bob"     his token is 9, and the report wakes his call
//! ```
//!
//! The load returns bob's record. So nobody ever sees an overdue key, and the `sweep`, which finds
//! those that nobody loads, decides no reply and can be bounded.

mod budget;
pub mod databases;
pub mod deadlines;
pub mod digest;
pub mod growth;
pub mod members;
mod queues;
pub mod slot;
pub mod sweep;

use bytes::Bytes;
use nxkv_proto::state::{Database, Deadline, Meta, Record, record::Value};
use prost::Message;

pub use self::budget::{Budget, GiveUp};
use self::{
    deadlines::{DeadlineIndex, Now, Timeline},
    growth::DataLimit,
    queues::WaitQueues,
    slot::Slot,
};
use crate::{
    Change, Direction, Event, Report, Wake,
    command::{Item, Refusal},
    level::LEVEL_2,
    limits::DATABASES,
    storage::{Counts, decode, layout, overlay::Overlay},
};

/// The keys of all databases, as the operations see them.
pub struct Keyspace<'a> {
    store: Overlay<'a>,
    meta: &'a mut Meta,
    report: &'a mut Report,
    pub budget: &'a mut Budget,
    counts: Counts,
    inline_entries_max: usize,
}

impl<'a> Keyspace<'a> {
    pub fn new(
        store: Overlay<'a>,
        meta: &'a mut Meta,
        report: &'a mut Report,
        budget: &'a mut Budget,
        counts: Counts,
        inline_entries_max: usize,
    ) -> Self {
        Self { store, meta, report, budget, counts, inline_entries_max }
    }

    pub fn now(&self) -> Now {
        Now::of(self.meta)
    }

    pub fn has_level(&self, level: u32) -> bool {
        self.meta.level >= level
    }

    pub fn database(&self, db: u32) -> Database {
        databases::get(self.meta, db)
    }

    pub fn queues(&mut self) -> WaitQueues<'_> {
        WaitQueues::new(self.store.lend(), self.meta, self.counts)
    }

    pub fn wake(&mut self, wakes: Vec<Wake>) {
        self.report.wakes.extend(wakes);
    }

    /// Looks a key up. If it is overdue it expires first, and so may pass to a waiter.
    pub fn load(&mut self, db: u32, key: &Bytes) -> Slot {
        let stored = layout::record(self.database(db).space, key);
        let record = self.store.get_counting(&stored, &mut self.budget.spent).map(decode);
        let slot = Slot { db, key: key.clone(), stored, record };
        if slot.record.as_ref().is_some_and(|record| self.now().is_past(record)) {
            self.discard_members(slot.value());
            self.remove(slot, Change::Expire);
            return self.load(db, key);
        }
        slot
    }

    /// [`Self::load`] for a caller who will learn the value. If that is the owner of a lock, the caller
    /// may be that owner, and go on to use it: from now on no cancel may take the grant back.
    pub fn load_to_show(&mut self, db: u32, key: &Bytes) -> Slot {
        let mut slot = self.load(db, key);
        // Ticket 0 is that of an Acquire that no cancel will follow.
        let is_revocable = |record: &&mut Record| record.tickets.iter().any(|&ticket| ticket != 0);
        if let Some(record) = slot.record.as_mut().filter(is_revocable)
            && self.has_level(LEVEL_2)
        {
            record.tickets.clear();
            self.store.store(&slot.stored, record);
        }
        slot
    }

    /// The stored records between two storage keys. Overdue ones are among them, until they are loaded.
    pub fn records(
        &self,
        from: &[u8],
        to: &[u8],
    ) -> impl Iterator<Item = (Bytes, Bytes)> + use<'_> {
        self.store.range(from, to)
    }

    /// The storage key of the first of [`Self::records`], from either end.
    pub fn seek(&mut self, direction: Direction, from: &[u8], to: &[u8]) -> Option<Bytes> {
        let (stored, record) = self.store.range_going(direction, from, to).next()?;
        self.budget.spent += stored.len() + record.len();
        Some(stored)
    }

    /// A record from [`Self::records`] if it is live, or else what its expiry leaves.
    pub fn live(&mut self, db: u32, key: &Bytes, record: Record) -> Option<Record> {
        if self.now().is_past(&record) { self.load(db, key).record } else { Some(record) }
    }

    pub fn item(&mut self, slot: &Slot, with_value: bool) -> Option<Item> {
        let item = slot::item(slot.record.as_ref()?, self.now(), with_value);
        Some(Item { waiters: self.queues().queue(slot.db, &slot.key).waiters, ..item })
    }

    /// The revision of the key's last change. For an absent key it may be too high, never too low.
    pub fn changed_at(&self, slot: &Slot) -> u64 {
        if let Some(record) = &slot.record {
            return record.revision;
        }
        let deleted =
            self.store.get(&layout::last_delete(self.meta.delete_salt, slot.db, &slot.key));
        let flushed = self.database(slot.db).flushed_revision;
        // A delete from before the salt was noted in some other bucket.
        let unknown_until = flushed.max(self.meta.salted_revision);
        deleted.map_or(0, |revision| layout::last_number(&revision)).max(unknown_until)
    }

    /// Stores a value and returns its fencing token, which stays the same while the value does. It is
    /// refused only if it would grow a full store.
    pub fn put(
        &mut self,
        slot: Slot,
        value: Value,
        deadline: Option<Deadline>,
    ) -> Result<u64, Refusal> {
        self.put_grant(slot, value, deadline, Vec::new())
    }

    /// [`Self::put`] for the next value of a counter, which from level 2 even a full store takes.
    pub fn put_counter(&mut self, slot: Slot, value: Bytes) -> Result<u64, Refusal> {
        let (value, deadline) = (Value::String(value), slot.deadline());
        if !slot.exists() || !self.has_level(LEVEL_2) {
            return self.put(slot, value, deadline);
        }
        self.admit(&slot, slot::size(&slot.key, &value), DataLimit::Waived)?;
        Ok(self.put_unchecked(slot, value, deadline, Vec::new()))
    }

    /// [`Self::put`] for a lock, which is released if all the calls with these tickets are cancelled.
    pub fn put_grant(
        &mut self,
        slot: Slot,
        value: Value,
        deadline: Option<Deadline>,
        tickets: Vec<u64>,
    ) -> Result<u64, Refusal> {
        self.admit(&slot, slot::size(&slot.key, &value), DataLimit::Applies)?;
        Ok(self.put_unchecked(slot, value, deadline, tickets))
    }

    /// Deletes a key, and tells whether it was there.
    pub fn delete(&mut self, slot: Slot) -> bool {
        self.discard_members(slot.value());
        self.take(slot).is_some()
    }

    /// Deletes a key and returns its value, which must then be put under another. A large collection
    /// moves without its members being touched.
    pub fn take(&mut self, slot: Slot) -> Option<Value> {
        let value = slot.value()?.clone();
        self.admit(&slot, 0, DataLimit::Applies).expect("it does not grow");
        self.remove(slot, Change::Delete);
        Some(value)
    }

    /// Queues the entries of a large collection that is going, for later entries to clear out. Nothing
    /// can reach them meanwhile, as its id is never used again.
    fn discard_members(&mut self, value: Option<&Value>) {
        if let Some(id) = value.and_then(slot::members_id) {
            let first = layout::member(id, b"").into_vec().into();
            self.store.write(&layout::garbage(self.meta.garbage_end), Some(first));
            self.meta.garbage_end += 1;
        }
    }

    /// Empties a database at once by moving it to a new space. Later entries clear out the old one.
    pub fn flush(&mut self, db: u32) {
        let old = self.database(db);
        if old.keys == 0 {
            return;
        }
        let revision = self.announce(Change::Flush, db, Bytes::new());
        self.budget.growth.note_flush(old.bytes);
        let space = u64::from(DATABASES) + self.meta.spaces_made;
        self.meta.spaces_made += 1;
        self.budget.records_written += 1;
        self.meta.discarded.push(layout::record(old.space, b"").into_vec().into());
        *databases::get_mut(self.meta, db) =
            Database { space, flushed_revision: revision, ..Database::default() };
        for (_, key) in self.queues().awaited(Some(db)) {
            self.hand_over(db, &key);
        }
    }

    fn put_unchecked(
        &mut self,
        slot: Slot,
        value: Value,
        deadline: Option<Deadline>,
        tickets: Vec<u64>,
    ) -> u64 {
        let is_renewal = slot.value() == Some(&value);
        self.write_record(slot, value, deadline, tickets, is_renewal)
    }

    fn write_record(
        &mut self,
        slot: Slot,
        value: Value,
        deadline: Option<Deadline>,
        tickets: Vec<u64>,
        keeps_token: bool,
    ) -> u64 {
        self.meta.revision += 1;
        let revision = self.meta.revision;
        let kept = slot.record.as_ref().filter(|_| keeps_token);
        let token = kept.map_or(revision, |it| it.token);
        let since_unix_ms = kept.map_or(self.now().since_unix_ms(), |it| it.since_unix_ms);
        let is_level_2 = self.has_level(LEVEL_2);
        let acquired = is_level_2 && kept.map_or(!tickets.is_empty(), |it| it.acquired);
        if slot.value().and_then(slot::members_id) != slot::members_id(&value) {
            self.discard_members(slot.value());
        }

        let database = databases::get_mut(self.meta, slot.db);
        if is_level_2 && database.keys == 0 {
            database.expiring = Some(0);
        }
        let had_deadline = slot.deadline().is_some();
        databases::recount_expiring(database, had_deadline, deadline.is_some(), self.counts);
        database.keys += u64::from(!slot.exists());
        self.counts.lower(&mut database.bytes, slot.size());
        database.bytes += slot::size(&slot.key, &value);
        self.move_deadline(&slot.stored, slot.deadline(), deadline);
        self.queues().index_holder(slot.db, &slot.key, deadline);

        let value = Some(value);
        let record = Record { value, revision, token, deadline, tickets, since_unix_ms, acquired };
        let record = Bytes::from(record.encode_to_vec());
        self.budget.spent += record.len();
        self.budget.records_written += sweep::weight(record.len());
        self.store.write(&slot.stored, Some(record.clone()));
        let (db, key) = (slot.db, slot.key);
        self.report.events.push(Event { revision, change: Change::Put, db, key, record });
        token
    }

    fn remove(&mut self, slot: Slot, change: Change) {
        let revision = self.announce(change, slot.db, slot.key.clone());
        let database = databases::get_mut(self.meta, slot.db);
        self.counts.lower(&mut database.keys, 1);
        databases::recount_expiring(database, slot.deadline().is_some(), false, self.counts);
        self.counts.lower(&mut database.bytes, slot.size());
        self.move_deadline(&slot.stored, slot.deadline(), None);
        self.store.erase(&slot.stored);

        let stamp = Bytes::copy_from_slice(&revision.to_be_bytes());
        self.store
            .write(&layout::last_delete(self.meta.delete_salt, slot.db, &slot.key), Some(stamp));
        self.hand_over(slot.db, &slot.key);
    }

    /// Grants a key that has just been freed to the first in line. A full store does not stop that.
    fn hand_over(&mut self, db: u32, key: &Bytes) {
        let Some(first) = self.queues().pop_first(db, key) else { return };
        let (slot, waiter) = (self.load(db, key), &first.waiter);
        let (owner, deadline) =
            (Value::String(waiter.owner.clone()), self.now().after(waiter.ttl_ms));
        let tickets = waiter.calls.iter().map(|call| call.ticket).collect();
        let token = self.put_unchecked(slot, owner, Some(deadline), tickets);
        self.report.wakes.extend(waiter.calls.iter().map(|call| first.wake(call, Some(token))));
    }

    /// Takes the next revision for a change that leaves no record.
    fn announce(&mut self, change: Change, db: u32, key: Bytes) -> u64 {
        self.meta.revision += 1;
        let revision = self.meta.revision;
        self.report.events.push(Event { revision, change, db, key, record: Bytes::new() });
        revision
    }

    fn index(&mut self, timeline: Timeline) -> DeadlineIndex<'_> {
        DeadlineIndex::new(self.store.lend(), self.meta, timeline)
    }

    fn move_deadline(&mut self, record: &[u8], old: Option<Deadline>, new: Option<Deadline>) {
        if old == new {
            return;
        }
        for timeline in Timeline::BOTH {
            let counts = self.counts;
            let mut index = self.index(timeline);
            if let Some(old_ms) = timeline.time_of(old) {
                index.remove(old_ms, record, counts);
            }
            if let Some(new_ms) = timeline.time_of(new) {
                index.insert(new_ms, record);
            }
        }
    }
}
