//! Guarding what a script's KEYS or SCAN found.
//!
//! The guard holds a digest of the keys in the range that match the pattern. Any other key may come
//! and go without failing it.

use bytes::Bytes;
use nxkv_proto::state::Record;
use xxhash_rust::xxh3::Xxh3Default;

use crate::{
    Glob,
    command::{Listed, guard::Kind},
    draft::{Draft, decode},
    keys, layout,
    limits::{LISTED_KEYS_MAX, TXN_OPS_MAX},
    view::Key,
};

/// The stored records of a range.
struct Found {
    matching: Vec<(Bytes, Record)>,
    /// All that were read, matching or not.
    keys: usize,
    bytes: usize,
}

/// `None` if there are more than `keys_max`.
fn find(
    records: impl Iterator<Item = (Bytes, Bytes)>,
    pattern: &[u8],
    keys_max: usize,
) -> Option<Found> {
    let glob = Glob::new(pattern).ok()?;
    let mut found = Found { matching: Vec::new(), keys: 0, bytes: 0 };
    for (stored, record) in records {
        found.keys += 1;
        found.bytes += record.len();
        if found.keys > keys_max || found.bytes > 2 * crate::limits::PAGE_READ_BYTES {
            return None;
        }
        let key = layout::split_record(&stored).1;
        if glob.matches(&key) {
            found.matching.push((key, decode(record)));
        }
    }
    Some(found)
}

fn digest(live: impl Iterator<Item = (Bytes, Record)>, with_values: bool) -> u64 {
    let mut hash = Xxh3Default::new();
    for (key, record) in live {
        hash.update(&(key.len() as u64).to_be_bytes());
        hash.update(&key);
        hash.update(&if with_values { record.revision } else { 0 }.to_be_bytes());
    }
    hash.digest()
}

impl Draft<'_> {
    /// In a speculation, guards a range as the view has it, without the speculation's own writes.
    pub fn guard_range(&mut self, db: u32, prefix: &Bytes, listed: Listed) {
        let ((from, to), now) = (self.bounds(db, prefix, &listed), self.now());
        let Some(journal) = self.work.journal.as_mut().filter(|it| !it.guards_everything) else {
            return;
        };
        let keys_left = LISTED_KEYS_MAX - journal.listed_keys;
        let Some(found) = find(self.view.range(&from, &to), &listed.pattern, keys_left) else {
            return self.depend_on_everything();
        };
        journal.listed_keys += found.keys;
        let live = found.matching.into_iter().filter(|(_, record)| !now.is_past(record));
        let digest = digest(live, listed.with_values);
        let keys_max = (found.keys + TXN_OPS_MAX) as u32;
        journal.guard(db, prefix, Kind::Listed(Listed { digest, keys_max, ..listed }));
    }

    pub fn is_still_listed(&mut self, db: u32, prefix: &[u8], listed: &Listed) -> bool {
        let (from, to) = self.bounds(db, prefix, listed);
        let Some(found) = find(self.range(&from, &to), &listed.pattern, listed.keys_max as usize)
        else {
            return false;
        };
        self.work.record_bytes += found.bytes;
        let now = self.now();
        // Loading an overdue key expires it, so that it cannot return once the script has missed it.
        let live = found.matching.into_iter().filter_map(|(key, record)| {
            let record = if now.is_past(&record) { self.load(db, &key).record? } else { record };
            Some((key, record))
        });
        digest(live, listed.with_values) == listed.digest
    }

    fn bounds(&self, db: u32, prefix: &[u8], listed: &Listed) -> (Key, Key) {
        let space = keys::database(&self.work.meta, db).space;
        layout::records_in(space, prefix, listed.after.as_deref(), listed.through.as_deref())
    }
}
