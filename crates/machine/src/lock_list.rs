//! Describing locks for people: since when each is held, and who waits. It changes nothing, and leaves
//! out the keys that are overdue as of the view's last entry.

use std::cmp::Reverse;

use bytes::Bytes;
use nxkv_proto::state::{Meta, Queue, Record, Waiter};

use crate::{
    View,
    command::Item,
    keyspace::{databases, deadlines::Now, slot},
    level::LEVEL_2,
    limits::{LOCK_LINES_READ_MAX, LOCK_SLICE_BYTES, LOCK_SLICE_KEYS, WAITERS_SHOWN_MAX},
    storage::{decode, layout, stored_meta},
};

/// A key, as a lock.
pub struct ListedLock {
    pub db: u32,
    pub item: Item,
    /// When it took its token. `None` if that was at level 1.
    pub since_unix_ms: Option<u64>,
    /// The first in line.
    pub waiting: Vec<ListedWaiter>,
}

/// An owner in a lock's line.
pub struct ListedWaiter {
    pub owner: Bytes,
    pub since_unix_ms: Option<u64>,
}

/// What a short stretch of the keys holds.
#[derive(Default)]
pub struct LockSlice {
    pub locks: Vec<ListedLock>,
    pub passed_over: u64,
    /// `None` at the end of the keys.
    pub next_after: Option<Bytes>,
}

/// Goes on through the keys that start with one of `prefixes`, which are in order, for so short a time
/// that the view may be held meanwhile.
pub fn lock_slice(
    view: &dyn View,
    db: u32,
    prefixes: &[Bytes],
    after: Option<&[u8]>,
    only_acquired: bool,
) -> LockSlice {
    let meta = stored_meta(view);
    let records = prefixes.iter().flat_map(|prefix| {
        let (from, to) = layout::records_in(databases::get(&meta, db).space, prefix, after);
        view.range(&from, &to)
    });
    let (mut slice, mut last, mut read_bytes) = (LockSlice::default(), None, 0);
    for (count, (stored, record)) in records.enumerate() {
        if count == LOCK_SLICE_KEYS || read_bytes >= LOCK_SLICE_BYTES {
            slice.next_after = last;
            break;
        }
        read_bytes += stored.len() + record.len();
        let (key, record) =
            (last.insert(layout::split_record(&stored).1), decode::<Record>(record));
        let queue = (meta.waiters > 0).then(|| view.get(&layout::queue(db, key))).flatten();
        let waiters = queue.map_or(0, |queue| decode::<Queue>(queue).waiters);
        if only_acquired && meta.level >= LEVEL_2 && !record.acquired && waiters == 0 {
            slice.passed_over += 1;
        } else if let Some(lock) = listed(view, &meta, db, key.clone(), &record, waiters) {
            read_bytes += lock.waiting.iter().map(|it| it.owner.len()).sum::<usize>();
            slice.locks.push(lock);
        }
    }
    slice
}

/// The `count` locks with the longest lines, among the first [`LOCK_LINES_READ_MAX`] that have one.
pub fn contended_locks(view: &dyn View, count: usize) -> Vec<ListedLock> {
    let meta = stored_meta(view);
    let lines = view.range(&[layout::QUEUES], &[layout::QUEUES + 1]).take(LOCK_LINES_READ_MAX);
    let mut lines: Vec<_> = lines.map(|(at, line)| (at, decode::<Queue>(line).waiters)).collect();
    lines.sort_by_key(|&(_, waiters)| Reverse(waiters));
    let locks = lines.into_iter().take(count).filter_map(|(stored, waiters)| {
        let (db, key) = (stored[1].into(), stored.slice(2..));
        let record = decode(view.get(&layout::record(databases::get(&meta, db).space, &key))?);
        listed(view, &meta, db, key, &record, waiters)
    });
    locks.collect()
}

fn listed(
    view: &dyn View,
    meta: &Meta,
    db: u32,
    key: Bytes,
    record: &Record,
    waiters: u32,
) -> Option<ListedLock> {
    let now = Now::of(meta);
    if now.is_past(record) {
        return None;
    }
    let mut waiting = Vec::new();
    if waiters > 0 {
        let line = layout::in_line(layout::WAITERS, db, &key, b"");
        let first = view.range(&line, &layout::end_of(&line)).take(WAITERS_SHOWN_MAX);
        waiting.extend(first.map(|(_, waiter)| {
            let Waiter { owner, since_unix_ms, .. } = decode(waiter);
            ListedWaiter { owner, since_unix_ms }
        }));
    }
    let item = Item { key, waiters, ..slot::item(record, now, true) };
    Some(ListedLock { db, item, since_unix_ms: record.since_unix_ms, waiting })
}
