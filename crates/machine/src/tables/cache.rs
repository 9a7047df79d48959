//! Scripts and SCAN cursors: what every node must know, but may forget.
//!
//! An entry is named after its content, so storing it twice is harmless. A cache that overflows drops
//! its oldest entries, the unpinned ones first.

use bytes::Bytes;
use nxkv_proto::state::{CacheEntry, CacheSize, Meta};

use crate::{
    limits::CACHE_BYTES_MAX,
    rights::USER_SCRIPTS,
    storage::{
        Counts, decode,
        layout::{self, CURSORS, SCRIPTS},
        overlay::Overlay,
    },
};

/// One bounded table of named bodies.
pub struct Cache<'a> {
    store: Overlay<'a>,
    table: u8,
    entries_max: u32,
    size: &'a mut Option<CacheSize>,
    counts: Counts,
}

impl<'a> Cache<'a> {
    pub fn of_scripts(
        store: Overlay<'a>,
        meta: &'a mut Meta,
        counts: Counts,
        entries_max: u32,
    ) -> Self {
        Self { store, table: SCRIPTS, entries_max, size: &mut meta.scripts, counts }
    }

    pub fn get(&self, name: &[u8]) -> Option<CacheEntry> {
        self.store.fetch(&layout::join(&[&[self.table], name]))
    }

    /// Drops the entries whose names start with `prefix`. An empty one leaves users' scripts.
    pub fn clear(&mut self, prefix: &[u8]) {
        let mut is_emptied = prefix.is_empty();
        for (stored, entry) in self.store.all(&layout::join(&[&[self.table], prefix])) {
            if prefix.is_empty() && stored.get(1) == Some(&USER_SCRIPTS) {
                is_emptied = false;
                continue;
            }
            let size = self.size.get_or_insert_default();
            self.counts.lower(&mut size.entries, 1);
            self.counts.lower(&mut size.bytes, decode::<CacheEntry>(entry).body.len() as u64);
            self.store.erase(&stored);
        }
        if is_emptied {
            *self.size = None;
        }
    }

    pub fn insert(&mut self, name: &[u8], body: Bytes, pinned: bool) {
        let stored = layout::join(&[&[self.table], name]);
        let size = self.size.get_or_insert_default();
        size.added += 1;
        if self.store.get(&stored).is_none() {
            size.entries += 1;
            size.bytes += body.len() as u64;
        }
        self.store.store(&stored, &CacheEntry { body, pinned, order: size.added });

        let is_within = |size: &CacheSize, eighths: u32| {
            size.entries <= self.entries_max / 8 * eighths
                && size.bytes <= CACHE_BYTES_MAX / 8 * u64::from(eighths)
        };
        if is_within(size, 8) {
            return;
        }
        // Make room for many at once, so that the table is seldom read through.
        let others =
            self.store.all(&[self.table]).into_iter().filter(|(key, _)| *key != stored[..]);
        let mut others: Vec<_> = others.map(|(key, it)| (key, decode::<CacheEntry>(it))).collect();
        others.sort_by_key(|(_, entry)| (entry.pinned, entry.order));
        for (key, entry) in others {
            // A pinned entry goes only if the cache is really full.
            if is_within(size, if entry.pinned { 8 } else { 7 }) {
                break;
            }
            self.counts.lower(&mut size.entries, 1);
            self.counts.lower(&mut size.bytes, entry.body.len() as u64);
            self.store.erase(&key);
        }
    }
}

/// Redis's cursors are numbers. These say which key each stands for, so that any node can go on.
pub struct Cursors<'a>(Cache<'a>);

impl<'a> Cursors<'a> {
    pub fn new(store: Overlay<'a>, meta: &'a mut Meta, counts: Counts, entries_max: u32) -> Self {
        Self(Cache { store, table: CURSORS, entries_max, size: &mut meta.cursors, counts })
    }

    /// The key after which a scan goes on.
    pub fn place(&self, cursor: u64) -> Option<Bytes> {
        Some(self.0.get(&cursor.to_be_bytes())?.body)
    }

    pub fn save(&mut self, db: u32, after: &Bytes) -> u64 {
        // Not 0, which ends a scan, and below 2^46: Lua prints only 14 digits of a number.
        let mut cursor = (layout::hash(db, after) >> 18).max(1);
        while self.place(cursor).is_some_and(|taken| taken != after) {
            cursor += 1;
        }
        self.0.insert(&cursor.to_be_bytes(), after.clone(), false);
        cursor
    }
}
