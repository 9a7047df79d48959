//! The work that each entry does besides its batch: clearing away, up to a bound, what time has ended,
//! what flushes have left, and the members of large collections that are gone. The leader keeps entries
//! coming while any is left over.
//!
//! The entry that raises the level also brings old keys into the index and the counts that level 2 adds.

use bytes::Bytes;
use nxkv_proto::state::Record;

use super::{Keyspace, databases, deadlines::Timeline};
use crate::{
    level::LEVEL_2,
    limits::{READ_SWEEP_RECORDS_MAX, SWEEP_RECORD_BYTES, SWEEP_RECORDS},
    storage::{decode, layout},
};

/// How many small records one of this size is worth.
pub fn weight(record_bytes: usize) -> usize {
    1 + record_bytes / SWEEP_RECORD_BYTES
}

/// Expires and clears out about `records` small records. The locks that somebody waits for always get
/// [`SWEEP_RECORDS`], so that no hand-over is held up by a small share.
pub fn pass_time(keys: &mut Keyspace, records: usize) {
    // First, so that an expired lock does not pass to a dead waiter.
    let dropped = keys.queues().drop_unleased();
    keys.wake(dropped);
    expire_awaited(keys);
    expire_overdue(keys, records);
    collect_flushed(keys, records);
}

/// Sweeps on until the entry, which began with `share`, has swept as much as it has stored. Otherwise
/// writers of many or large keys could outrun the sweep, and flushed keys count against no limit.
pub fn keep_up(keys: &mut Keyspace, share: usize) {
    let owed = keys.budget.records_written.saturating_sub(share);
    if owed > 0 && keys.has_level(LEVEL_2) {
        expire_overdue(keys, owed);
        collect_flushed(keys, owed);
    }
}

/// Indexes the deadlines of the locks that had waiters before level 2.
pub fn index_all_holders(keys: &mut Keyspace) {
    for (db, key) in keys.queues().awaited(None) {
        let deadline = keys.load(db, &key).deadline();
        keys.queues().index_holder(db, &key, deadline);
    }
}

/// Counts each database's keys with a deadline, which level 1 did not. With several databases it reads
/// the whole index, once.
pub fn count_expiring(keys: &mut Keyspace) {
    let spaces: Vec<_> = keys.meta.databases.iter().map(|db| db.space).collect();
    let by_total = databases::expiring_by_total(keys.meta);
    let mut counts = vec![by_total.unwrap_or(0); spaces.len()];
    if by_total.is_none() {
        for entry in keys.index(Timeline::Cluster).entries() {
            let space = layout::split_record(&layout::split_deadline(&entry).1).0;
            if let Some(db) = spaces.iter().position(|&it| it == space) {
                counts[db] += 1;
            }
        }
    }
    for (database, count) in keys.meta.databases.iter_mut().zip(counts) {
        database.expiring = Some(count.min(database.keys));
    }
}

fn expire_awaited(keys: &mut Keyspace) {
    let mut spent = 0;
    while spent < SWEEP_RECORDS
        && let Some((db, key)) = keys.queues().first_overdue()
    {
        let before = keys.budget.spent;
        keys.load(db, &key);
        spent += weight(keys.budget.spent - before);
    }
}

/// Sweeps for an operation whose reply would show overdue keys that it does not load.
pub fn expire_for_read(keys: &mut Keyspace) {
    if keys.budget.swept_for_reads < READ_SWEEP_RECORDS_MAX || !keys.has_level(LEVEL_2) {
        keys.budget.swept_for_reads += expire_overdue(keys, SWEEP_RECORDS);
    }
}

/// Expires overdue keys, soonest first, and returns their weight.
fn expire_overdue(keys: &mut Keyspace, records: usize) -> usize {
    let spent = Timeline::BOTH.map(|timeline| expire_by(keys, timeline, records));
    let now = keys.now();
    let left_some = keys.index(Timeline::Unix).may_have_due(Timeline::Unix.now_ms(now));
    keys.meta.unix_passed_ms = if left_some { now.passed_unix_ms } else { 0 };
    spent.iter().sum()
}

fn expire_by(keys: &mut Keyspace, timeline: Timeline, records: usize) -> usize {
    let now_ms = timeline.now_ms(keys.now());
    let is_due = |entry: &Bytes| layout::split_deadline(entry).0 < now_ms;
    let index = keys.index(timeline);
    if !index.may_have_due(now_ms) {
        return 0;
    }
    // Take one entry more than will be swept, to start from next time.
    let mut entries = Vec::new();
    for entry in index.entries() {
        let is_last = !is_due(&entry) || entries.len() == records;
        entries.push(entry);
        if is_last {
            break;
        }
    }

    let (wakes_before, mut spent) = (keys.report.wakes.len(), 0);
    for mut entry in entries {
        if !is_due(&entry) || spent >= records {
            // A hand-over makes a new deadline, which may come before `entry`.
            if keys.report.wakes.len() > wakes_before {
                entry =
                    entry.min(layout::deadline(timeline.table(), now_ms, b"").into_vec().into());
            }
            keys.index(timeline).start_at(entry);
            break;
        }
        let stored = layout::split_deadline(&entry).1;
        let Some(record) = keys.store.get(&stored) else { continue };
        spent += weight(record.len());
        let (space, key) = layout::split_record(&stored);
        match keys.meta.databases.iter().position(|db| db.space == space) {
            Some(db) => drop(keys.load(db as u32, &key)),
            None => discard(keys, &stored, record),
        }
    }
    spent
}

/// Clears records out of the spaces that flushes have left.
fn collect_flushed(keys: &mut Keyspace, records: usize) {
    let mut spent = 0;
    while spent < records
        && let Some(from) = keys.meta.discarded.pop()
    {
        let (_, end) = layout::records_in(layout::split_record(&from).0, b"", None);
        let (mut garbage, mut rest) = (Vec::new(), None);
        for (stored, record) in keys.records(&from, &end) {
            if spent >= records {
                rest = Some(stored);
                break;
            }
            spent += weight(record.len());
            garbage.push((stored, record));
        }
        spent += 1;
        keys.meta.discarded.extend(rest);
        garbage.into_iter().for_each(|(stored, record)| discard(keys, &stored, record));
    }
}

/// Erases a record of a flushed space, which no count includes any more.
fn discard(keys: &mut Keyspace, stored: &[u8], record: Bytes) {
    let record: Record = decode(record);
    keys.move_deadline(stored, record.deadline, None);
    keys.discard_members(record.value.as_ref());
    keys.store.erase(stored);
}

/// Clears out about `records` entries of large collections that are gone, and as many more as this
/// entry has stored, so that writers cannot outrun it.
pub fn collect_members(keys: &mut Keyspace, records: usize) {
    let mut left = records + keys.budget.entries_written;
    while left > 0 && keys.meta.garbage_first < keys.meta.garbage_end {
        let row = layout::garbage(keys.meta.garbage_first);
        let from = keys.store.get(&row).expect("the queue of garbage has no gaps");
        let end = layout::member(layout::split_member(&from).0 + 1, b"");
        let (mut garbage, mut rest) = (Vec::new(), None);
        for (stored, value) in keys.records(&from, &end) {
            if left == 0 {
                rest = Some(stored);
                break;
            }
            left = left.saturating_sub(weight(stored.len() + value.len()));
            garbage.push(stored);
        }
        garbage.iter().for_each(|stored| keys.store.erase(stored));
        keys.meta.garbage_first += u64::from(rest.is_none());
        keys.store.write(&row, rest);
        left = left.saturating_sub(1);
    }
}
