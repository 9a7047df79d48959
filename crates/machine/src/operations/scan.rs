//! Reading keys in order, a page at a time.

use bytes::Bytes;

use crate::{
    command::{Item, Op, Page, Scan},
    keyspace::{GiveUp, Keyspace, slot},
    limits::{BRIEF_ENTRIES_MAX, PAGE_BYTES, PAGE_READ_BYTES},
    storage::{decode, layout},
};

/// The prefixes that a scan goes through, in order.
pub fn ranges<'a>(op: &'a Op, scan: &'a Scan) -> impl Iterator<Item = &'a Bytes> {
    scan.within.as_ref().map_or(std::slice::from_ref(&op.key), |within| &within.prefixes).iter()
}

/// The keys in its ranges, after `after`.
pub fn page(keys: &mut Keyspace, op: &Op, scan: &Scan, after: Option<Bytes>) -> Page {
    let space = keys.database(op.db).space;
    // One key more than a brief scan reads is enough to show that this one is long.
    let keys_max =
        if keys.budget.give_up == GiveUp::Never { usize::MAX } else { BRIEF_ENTRIES_MAX + 1 };
    let records = ranges(op, scan).flat_map(|prefix| {
        let (from, to) = layout::records_in(space, prefix, after.as_deref());
        keys.records(&from, &to)
    });
    let (mut page, mut found) = (Page::default(), Vec::new());
    let (mut page_bytes, mut read_bytes) = (0, 0);
    for (stored, record) in records.take(keys_max) {
        let is_large = page_bytes >= PAGE_BYTES || read_bytes >= PAGE_READ_BYTES;
        if found.len() == scan.limit as usize || is_large {
            page.next_after = found.last().map(|(key, _)| Bytes::clone(key));
            break;
        }
        read_bytes += record.len();
        page_bytes += stored.len() + if scan.without_values { 0 } else { record.len() };
        found.push((layout::split_record(&stored).1, decode(record)));
    }
    keys.budget.spent += read_bytes;
    keys.budget.entries += found.len();

    for (key, record) in found {
        let Some(record) = keys.live(op.db, &key, record) else { continue };
        let waiters = keys.queues().queue(op.db, &key).waiters;
        page.items.push(Item {
            key,
            waiters,
            ..slot::item(&record, keys.now(), !scan.without_values)
        });
    }
    page
}
