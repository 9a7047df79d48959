//! What must be true of a whole state between any two entries. It reads every record, so it is for tests.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use nxkv_proto::state::{CacheEntry, Meta, Queue, Record, Waiter, record::Value};

use crate::{
    Key, View,
    command::ValueType,
    keyspace::{databases, deadlines::Timeline, members, slot},
    level::LEVEL_2,
    limits::DATABASES,
    storage::{decode, layout, stored_meta},
    tables::{sessions, users::users},
};

/// Panics if the counters or indexes of a state disagree with its records.
pub fn check_invariants(view: &dyn View) {
    let meta = stored_meta(view);
    check_keys(view, &meta);
    check_collections(view, &meta);
    check_deadlines(view, &meta);
    check_queues(view, &meta);

    let users = users(view);
    let next_end = users.iter().flat_map(|user| &user.old_tokens).map(|old| old.until_ms).min();
    assert_eq!((users.len(), next_end), (meta.users as usize, meta.old_token_until_ms));

    assert_eq!(table(view, layout::SESSIONS).count(), meta.sessions as usize);
    let reply_bytes: u64 = table(view, layout::REPLIES).map(|(_, it)| sessions::size(&it)).sum();
    assert_eq!(reply_bytes, meta.reply_bytes);
    for (name, size) in [(layout::SCRIPTS, meta.scripts), (layout::CURSORS, meta.cursors)] {
        let bodies = table(view, name).map(|(_, it)| decode::<CacheEntry>(it).body.len() as u64);
        let (bodies, size) = (bodies.collect::<Vec<_>>(), size.unwrap_or_default());
        assert_eq!((bodies.len(), bodies.iter().sum()), (size.entries as usize, size.bytes));
    }
}

fn table(view: &dyn View, table: u8) -> impl Iterator<Item = (Bytes, Bytes)> {
    view.range(&[table], &[table + 1])
}

fn keys_of(view: &dyn View, name: u8) -> BTreeSet<Key> {
    table(view, name).map(|(stored, _)| Key::from_slice(&stored)).collect()
}

fn check_keys(view: &dyn View, meta: &Meta) {
    let mut spaces = BTreeMap::<u64, (u64, u64, u64)>::new();
    for (stored, record) in table(view, layout::RECORDS) {
        let ((space, key), record) = (layout::split_record(&stored), decode::<Record>(record));
        assert!(
            0 < record.token && record.token <= record.revision && record.revision <= meta.revision
        );
        let (keys, bytes, expiring) = spaces.entry(space).or_default();
        *keys += 1;
        *expiring += u64::from(record.deadline.is_some() && meta.level >= LEVEL_2);
        *bytes += slot::size(&key, slot::value(&record));
    }
    for database in (0..DATABASES).map(|db| databases::get(meta, db)) {
        assert_eq!(
            spaces.remove(&database.space).unwrap_or_default(),
            (database.keys, database.bytes, database.expiring.unwrap_or(0))
        );
    }
    let is_discarded =
        |space: &u64| meta.discarded.iter().any(|it| layout::split_record(it).0 == *space);
    assert!(spaces.keys().all(is_discarded), "a flushed space would never be cleared");
}

fn check_collections(view: &dyn View, meta: &Meta) {
    let mut stored = BTreeMap::<u64, Vec<(Bytes, Bytes)>>::new();
    for (key, value) in table(view, layout::MEMBERS) {
        let (id, subkey) = layout::split_member(&key);
        stored.entry(id).or_default().push((key.slice_ref(subkey), value));
    }
    let mut ids = BTreeSet::new();
    for (_, record) in table(view, layout::RECORDS) {
        let Some(Value::Collection(it)) = decode::<Record>(record).value else { continue };
        assert!(it.id == 0 || ids.insert(it.id), "two keys share their members");
        let mut entries = stored.remove(&it.id).unwrap_or_default();
        entries.extend(it.inline.iter().map(|entry| (entry.subkey.clone(), entry.value.clone())));
        let bytes: u64 =
            entries.iter().map(|(subkey, value)| members::entry_bytes(subkey, value)).sum();
        let (by_score, others): (Vec<_>, Vec<_>) =
            entries.iter().map(|it| &it.0).partition(|it| it[0] == members::BY_SCORE);
        assert!(it.count > 0 && (it.count, it.bytes) == (others.len() as u64, bytes), "{it:?}");
        assert_eq!(
            by_score.len(),
            if it.r#type() == ValueType::SortedSet { others.len() } else { 0 }
        );
        if let (Some(first), Some(last), true) = (by_score.first(), by_score.last(), it.id != 0) {
            assert!(first.starts_with(&it.lowest) && last.starts_with(&it.highest), "{it:?}");
        }
    }
    let garbage: Vec<_> =
        table(view, layout::GARBAGE).map(|(_, from)| layout::split_member(&from).0).collect();
    assert_eq!(garbage.len() as u64, meta.garbage_end - meta.garbage_first);
    assert!(stored.keys().all(|id| garbage.contains(id)), "members would never be cleared out");
    assert!(garbage.iter().all(|id| !ids.contains(id)), "a live collection would be cleared out");
}

fn check_deadlines(view: &dyn View, meta: &Meta) {
    let indexes =
        [(meta.deadlines, &meta.sweep_from), (meta.unix_deadlines, &meta.unix_sweep_from)];
    for (timeline, (count, first)) in Timeline::BOTH.into_iter().zip(indexes) {
        let entries = table(view, layout::RECORDS).filter_map(|(stored, record)| {
            let at_ms = timeline.time_of(decode::<Record>(record).deadline)?;
            Some(layout::deadline(timeline.table(), at_ms, &stored))
        });
        let entries: BTreeSet<_> = entries.collect();
        assert_eq!(entries, keys_of(view, timeline.table()));
        assert_eq!((entries.len() as u64, entries.is_empty()), (count, first.is_empty()));
        assert!(entries.iter().all(|entry| entry[..] >= *first), "the sweep would miss a deadline");
    }
}

fn check_queues(view: &dyn View, meta: &Meta) {
    let (mut lines, mut positions) = (BTreeMap::<(u32, Bytes), u32>::new(), BTreeSet::new());
    for (stored, waiter) in table(view, layout::WAITERS) {
        let ((db, key), waiter) = (layout::split_waiter(&stored), decode::<Waiter>(waiter));
        let is_leased = |origin| meta.leases.iter().any(|lease| lease.origin == origin);
        assert!(!waiter.calls.is_empty() && waiter.calls.iter().all(|call| is_leased(call.origin)));
        positions.insert(layout::in_line(layout::POSITIONS, db, &key, &waiter.owner));
        *lines.entry((db, key)).or_default() += 1;
    }
    assert_eq!(positions, keys_of(view, layout::POSITIONS));
    assert_eq!(lines.values().sum::<u32>(), meta.waiters);
    assert_eq!(lines.len(), table(view, layout::QUEUES).count());

    let mut awaited = BTreeSet::new();
    for ((db, key), waiters) in lines {
        let queue: Queue = decode(view.get(&layout::queue(db, &key)).expect("a line has a queue"));
        let holder = view.get(&layout::record(databases::get(meta, db).space, &key));
        let holder: Record = decode(holder.expect("a key with waiters is never absent"));
        let until_ms = holder.deadline.map(|it| it.at_ms).filter(|_| meta.level >= LEVEL_2);
        assert_eq!((queue.waiters, queue.holder_until_ms), (waiters, until_ms));
        awaited.extend(until_ms.map(|until_ms| layout::awaited(until_ms, db, &key)));
    }
    assert_eq!(awaited, keys_of(view, layout::AWAITED));
}
