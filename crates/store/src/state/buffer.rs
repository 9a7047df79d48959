//! The write buffer: the records that were written last. A key that comes and goes while it is here
//! leaves nothing behind.

use std::collections::BTreeMap;

use bytes::Bytes;
use nxkv_machine::Key;

/// What a record costs beyond its key and value: its share of a B-tree node, and its allocations.
const OVERHEAD_BYTES: usize = 200;

/// None of its keys is live in a run.
#[derive(Default)]
pub(super) struct WriteBuffer {
    pub records: BTreeMap<Key, Bytes>,
    pub bytes: usize,
}

impl WriteBuffer {
    /// Stores or deletes a record.
    pub fn write(&mut self, key: Key, value: Option<Bytes>) {
        let key_bytes = key.len();
        let cost = |value: &Bytes| OVERHEAD_BYTES + key_bytes + value.len();
        self.bytes += value.as_ref().map_or(0, cost);
        let old = match value {
            Some(value) => self.records.insert(key, value),
            None => self.records.remove(&key),
        };
        self.bytes -= old.as_ref().map_or(0, cost);
    }
}
