//! The part of a run that never changes: its records in key order, as blocks, and how to find them.
//!
//! Records are numbered from 0. An index in memory tells which block a key or a number would be in,
//! and a Bloom filter spares the read for nearly every key that is not there.
//!
//! ```text
//! bound         "ann"              "c"             "do"
//! first number  0                  3               5
//! block         ann, bea, bob      cal, dan        don, eve
//! ```

use std::ops::Range;

use bytes::Bytes;
use nxkv_machine::Key;
use sbbf_rs_safe::Filter;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    block::{self, Unpacked, Value},
    pages::Extent,
};
use crate::limits::{
    BLOCK_RECORDS_MAX, FILTER_BITS, INDEX_SHARE, PAGE_BYTES, RECORD_OVERHEAD_BYTES,
};

/// Records in key order.
pub(super) struct Sorted {
    home: Home,
    /// An entry for each block.
    index: Vec<IndexEntry>,
    pub count: u32,
    last_key: Vec<u8>,
    /// Of the split-block kind, which touches one cache line for a key.
    filter: Filter,
    /// The sum of [`size`] over the records.
    pub bytes: usize,
}

/// Where the blocks and large values are kept.
pub(super) enum Home {
    /// Here each is one page, whatever its size.
    Memory(Vec<Bytes>),
    Sled(Extent),
}

/// Whether blocks that are read from sled are worth keeping.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    ForCommand,
    InBulk,
}

/// Where a block is: among the keys, the records and the pages.
struct IndexEntry {
    /// Above all earlier keys, and not above the block's first.
    bound: Key,
    number: u32,
    pages: Range<u32>,
}

/// What the filters are asked. It is worked out once for all runs.
#[derive(Clone, Copy)]
pub(super) struct KeyHash(u64);

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(xxh3_64(key))
    }
}

/// What a record counts for in the size of a run.
pub(super) fn size(key: &[u8], value_bytes: usize) -> usize {
    RECORD_OVERHEAD_BYTES + key.len() + value_bytes
}

impl Home {
    fn append(&mut self, bytes: &[u8]) -> Range<u32> {
        match self {
            Self::Memory(pages) => {
                pages.push(Bytes::copy_from_slice(bytes));
                pages.len() as u32 - 1..pages.len() as u32
            }
            Self::Sled(extent) => extent.append(bytes),
        }
    }

    fn read(&self, pages: Range<u32>, reading: Reading) -> Bytes {
        match (self, reading) {
            (Self::Memory(all), _) => all[pages.start as usize].clone(),
            (Self::Sled(extent), Reading::ForCommand) => extent.read_cached(pages),
            (Self::Sled(extent), Reading::InBulk) => extent.read(pages),
        }
    }
}

impl Sorted {
    pub fn is_in_memory(&self) -> bool {
        matches!(self.home, Home::Memory(_))
    }

    /// A key's number and value. That is a copy, so whoever keeps it does not keep its whole block.
    pub fn find(&self, key: &[u8], hash: KeyHash) -> Option<(u32, Value<Bytes>)> {
        if !self.filter.contains_hash(hash.0) {
            return None;
        }
        let entry = &self.index[self.block_for(key)];
        let block = self.home.read(entry.pages.clone(), Reading::ForCommand);
        let (place, value) = block::find(&block, key)?;
        Some((entry.number + place, value.map(Bytes::copy_from_slice)))
    }

    /// All of a value that was found here.
    pub fn whole(&self, value: Value<Bytes>) -> Bytes {
        match value {
            Value::Small(value) => value,
            Value::Large { pages, .. } => self.home.read(pages, Reading::InBulk),
        }
    }

    /// The numbers of the keys from `from` up to `to`, and of others in the same blocks.
    pub fn numbers_around(&self, from: &[u8], to: Option<&[u8]>) -> Range<u32> {
        if from > &self.last_key[..] || to.is_some_and(|to| to <= &self.index[0].bound[..]) {
            return 0..0;
        }
        let end = to.map_or(self.count, |to| self.numbers_in(self.block_for(to)).end);
        self.index[self.block_for(from)].number..end
    }

    /// Unpacks the block that has a number, and returns all its numbers.
    pub fn unpack(&self, number: u32, reading: Reading, into: &mut Unpacked) -> Range<u32> {
        let at = self.index.partition_point(|entry| entry.number <= number) - 1;
        into.fill(self.home.read(self.index[at].pages.clone(), reading));
        self.numbers_in(at)
    }

    fn numbers_in(&self, at: usize) -> Range<u32> {
        self.index[at].number..self.index.get(at + 1).map_or(self.count, |next| next.number)
    }

    /// The only block that can have `key`.
    fn block_for(&self, key: &[u8]) -> usize {
        self.index[1..].partition_point(|entry| entry.bound[..] <= *key)
    }
}

/// Makes a [`Sorted`] of records that are given in key order.
pub(super) struct SortedWriter {
    /// The last entry of its index has no pages yet.
    sorted: Sorted,
    block: Vec<u8>,
    /// The length of that block's keys, spelled out.
    key_bytes: usize,
}

impl SortedWriter {
    /// With more than `count_max` records, the filter would tell less.
    pub fn new(home: Home, count_max: usize) -> Self {
        let filter = Filter::new(FILTER_BITS, count_max);
        let (index, last_key) = Default::default();
        let sorted = Sorted { home, index, count: 0, last_key, filter, bytes: 0 };
        Self { sorted, block: Vec::new(), key_bytes: 0 }
    }

    pub fn count(&self) -> u32 {
        self.sorted.count
    }

    pub fn bytes(&self) -> usize {
        self.sorted.bytes
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        assert!(self.count() == 0 || self.sorted.last_key[..] < *key, "keys must rise");
        let (bytes, is_large) = (value.len(), block::is_large(value.len()));
        let mut shared = block::shared_bytes(&self.sorted.last_key, key);
        let packed_bytes =
            size(&key[shared..], if is_large { size_of::<Range<u32>>() } else { bytes });
        if self.count() == 0 {
            self.start_block(key);
        } else if self.is_block_over(shared + 1, packed_bytes) {
            self.end_block();
            self.start_block(&key[..=shared]);
            shared = 0;
        }
        let value = match is_large {
            true => Value::Large { bytes, pages: self.sorted.home.append(value) },
            false => Value::Small(value),
        };
        block::push(&mut self.block, shared, key, value);
        self.key_bytes += key.len();
        self.sorted.count += 1;
        self.sorted.bytes += size(key, bytes);
        self.sorted.filter.insert_hash(KeyHash::of(key).0);
        self.sorted.last_key.truncate(shared);
        self.sorted.last_key.extend_from_slice(&key[shared..]);
    }

    /// `None` if there are no records.
    pub fn finish(mut self) -> Option<Sorted> {
        self.end_block();
        self.sorted.index.shrink_to_fit();
        (self.count() > 0).then_some(self.sorted)
    }

    /// Whether a record of this size should begin a new block, which would have a bound of this length.
    fn is_block_over(&self, bound_bytes: usize, record_bytes: usize) -> bool {
        let records = self.sorted.numbers_in(self.sorted.index.len() - 1).len();
        let is_full = records >= BLOCK_RECORDS_MAX || self.block.len() + record_bytes > PAGE_BYTES;
        // Long keys that differ only at their ends would otherwise all be in memory, as bounds.
        is_full && bound_bytes * INDEX_SHARE <= self.key_bytes.max(PAGE_BYTES)
    }

    fn start_block(&mut self, bound: &[u8]) {
        let (bound, number) = (Key::from_slice(bound), self.count());
        self.sorted.index.push(IndexEntry { bound, number, pages: 0..0 });
    }

    fn end_block(&mut self) {
        if let Some(entry) = self.sorted.index.last_mut() {
            entry.pages = self.sorted.home.append(&self.block);
        }
        self.block.clear();
        self.key_bytes = 0;
    }
}
