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

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use nxkv_machine::Key;
use sbbf_rs_safe::Filter;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    block::{self, Unpacked, Value},
    extent::Extent,
};
use crate::limits::{
    BLOCK_BYTES, BLOCK_RECORDS_MAX, FILTER_BITS, INDEX_SHARE, RECORD_OVERHEAD_BYTES,
};

/// Records in key order.
pub(super) struct Sorted {
    home: Home,
    /// An entry for each block.
    index: Vec<IndexEntry>,
    pub count: u32,
    last_key: Vec<u8>,
    /// The [`head`] of the first key and of the last.
    heads: RangeInclusive<u128>,
    /// Of the split-block kind, which touches one cache line for a key.
    filter: Filter,
    /// The sum of [`size`] over the records.
    pub bytes: usize,
}

/// Where the blocks and large values are kept.
pub(super) enum Home {
    /// Here the place of each is its index.
    Memory(Vec<Bytes>),
    Sled(Extent),
}

/// Whether blocks that are read from sled are worth keeping.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    ForCommand,
    InBulk,
}

/// Where a block is: among the keys, among the records, and in its home.
struct IndexEntry {
    /// Above all earlier keys, and not above the block's first.
    bound: Key,
    number: u32,
    place: Range<u32>,
}

/// What tells whether a run may have a key. It is worked out once for all runs.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    head: u128,
    hash: u64,
}

impl Probe {
    pub fn of(key: &[u8]) -> Self {
        Self { head: head(key), hash: xxh3_64(key) }
    }
}

/// A key's first bytes as a number, which never falls as keys rise.
fn head(key: &[u8]) -> u128 {
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..key.len()].copy_from_slice(key);
        padded
    }))
}

/// What a record counts for in the size of a run.
pub(super) fn size(key: &[u8], value_bytes: usize) -> usize {
    RECORD_OVERHEAD_BYTES + key.len() + value_bytes
}

impl Home {
    fn append(&mut self, bytes: &[u8]) -> Range<u32> {
        match self {
            Self::Memory(all) => {
                all.push(Bytes::copy_from_slice(bytes));
                all.len() as u32 - 1..all.len() as u32
            }
            Self::Sled(extent) => extent.append(bytes),
        }
    }

    fn read(&self, place: Range<u32>, reading: Reading) -> Bytes {
        match (self, reading) {
            (Self::Memory(all), _) => all[place.start as usize].clone(),
            (Self::Sled(extent), Reading::ForCommand) => extent.read_cached(place),
            (Self::Sled(extent), Reading::InBulk) => extent.read(place),
        }
    }
}

impl Sorted {
    pub fn is_in_memory(&self) -> bool {
        matches!(self.home, Home::Memory(_))
    }

    /// The filter costs a cache miss, which a new deadline is spared by being later than all others.
    pub fn may_have(&self, probe: Probe) -> bool {
        self.heads.contains(&probe.head) && self.filter.contains_hash(probe.hash)
    }

    /// A key's number and value. That is a copy, so whoever keeps it does not keep its whole block.
    pub fn find(&self, key: &[u8], probe: Probe) -> Option<(u32, Value<Bytes>)> {
        if !self.may_have(probe) {
            return None;
        }
        let entry = &self.index[self.block_for(key)];
        let block = self.home.read(entry.place.clone(), Reading::ForCommand);
        let (place, value) = block::find(&block, key)?;
        Some((entry.number + place, value.map(Bytes::copy_from_slice)))
    }

    /// All of a value that was found here.
    pub fn whole(&self, value: Value<Bytes>) -> Bytes {
        match value {
            Value::Small(value) => value,
            Value::Large { place, .. } => self.home.read(place, Reading::InBulk),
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
        into.fill(self.home.read(self.index[at].place.clone(), reading));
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
    /// The last entry of its index has no place yet.
    sorted: Sorted,
    block: Vec<u8>,
    /// The length of that block's keys, spelled out.
    key_bytes: usize,
    /// They go into the filter many at a time, so that their cache misses overlap.
    hashes: Vec<u64>,
}

impl SortedWriter {
    /// With more than `count_max` records, the filter would tell less.
    pub fn new(home: Home, count_max: usize) -> Self {
        let filter = Filter::new(FILTER_BITS, count_max);
        let (index, last_key) = Default::default();
        let sorted = Sorted { home, index, count: 0, last_key, heads: 0..=0, filter, bytes: 0 };
        Self { sorted, block: Vec::new(), key_bytes: 0, hashes: Vec::new() }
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
            true => Value::Large { bytes, place: self.sorted.home.append(value) },
            false => Value::Small(value),
        };
        block::push(&mut self.block, shared, key, value);
        self.key_bytes += key.len();
        self.sorted.count += 1;
        self.sorted.bytes += size(key, bytes);
        self.hashes.push(xxh3_64(key));
        self.sorted.last_key.truncate(shared);
        self.sorted.last_key.extend_from_slice(&key[shared..]);
    }

    /// `None` if there are no records.
    pub fn finish(mut self) -> Option<Sorted> {
        self.end_block();
        if let Home::Sled(extent) = &mut self.sorted.home {
            extent.finish();
        }
        self.sorted.index.shrink_to_fit();
        self.sorted.heads = head(&self.sorted.index.first()?.bound)..=head(&self.sorted.last_key);
        Some(self.sorted)
    }

    /// Whether a record of this size should begin a new block, which would have a bound of this length.
    fn is_block_over(&self, bound_bytes: usize, record_bytes: usize) -> bool {
        let records = self.sorted.numbers_in(self.sorted.index.len() - 1).len();
        let is_full = records >= BLOCK_RECORDS_MAX || self.block.len() + record_bytes > BLOCK_BYTES;
        // Long keys that differ only at their ends would otherwise all be in memory, as bounds.
        is_full && bound_bytes * INDEX_SHARE <= self.key_bytes.max(BLOCK_BYTES)
    }

    fn start_block(&mut self, bound: &[u8]) {
        let (bound, number) = (Key::from_slice(bound), self.count());
        self.sorted.index.push(IndexEntry { bound, number, place: 0..0 });
    }

    fn end_block(&mut self) {
        if let Some(entry) = self.sorted.index.last_mut() {
            entry.place = self.sorted.home.append(&self.block);
        }
        for hash in self.hashes.drain(..) {
            self.sorted.filter.insert_hash(hash);
        }
        self.block.clear();
        self.key_bytes = 0;
    }
}
