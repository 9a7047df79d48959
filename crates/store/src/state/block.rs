//! A block: a few neighbouring records, packed into bytes.
//!
//! ```text
//! record:  shared: varint | suffix length: varint | value length: varint | suffix | value
//! ```
//!
//! A key is stored as all that it has in common with the one before it, and the rest. So `pay/17`
//! after `pay/16` is a 5 and the suffix `7`. A large value lies outside the block, so that nobody reads
//! it on the way to another key. The record has only its start and end.

use std::{cmp::Ordering, iter, ops::Range};

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{decode_varint, encode_varint};

use crate::limits::{BLOCK_BYTES, BLOCK_RECORDS_MAX};

/// A value as its block has it.
#[derive(Clone)]
pub(super) enum Value<B> {
    Small(B),
    Large { bytes: usize, place: Range<u32> },
}

pub(super) fn is_large(value_bytes: usize) -> bool {
    value_bytes > BLOCK_BYTES
}

impl<B: AsRef<[u8]>> Value<B> {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Small(value) => value.as_ref().len(),
            Self::Large { bytes, .. } => *bytes,
        }
    }
}

impl<B> Value<B> {
    pub fn map<C>(self, change: impl FnOnce(B) -> C) -> Value<C> {
        match self {
            Self::Small(value) => Value::Small(change(value)),
            Self::Large { bytes, place } => Value::Large { bytes, place },
        }
    }
}

/// How many bytes two keys have in common at the start.
pub(super) fn shared_bytes(a: &[u8], b: &[u8]) -> usize {
    iter::zip(a, b).take_while(|(a, b)| a == b).count()
}

/// Adds a record whose key has `shared` bytes in common with the block's last.
pub(super) fn push(block: &mut Vec<u8>, shared: usize, key: &[u8], value: Value<&[u8]>) {
    for number in [shared, key.len() - shared, value.bytes()] {
        encode_varint(number as u64, block);
    }
    block.extend_from_slice(&key[shared..]);
    match value {
        Value::Small(value) => block.extend_from_slice(value),
        Value::Large { place, .. } => {
            [place.start, place.end].into_iter().for_each(|it| block.put_u32(it))
        }
    }
}

/// A key's place in a block, and its value.
pub(super) fn find<'a>(block: &'a [u8], key: &[u8]) -> Option<(u32, Value<&'a [u8]>)> {
    // What `key` has in common with the last record, which was below it.
    let mut matched = 0;
    for (place, (shared, suffix, value)) in (0..).zip(packed(block)) {
        let order = matched.cmp(&shared).then_with(|| suffix.cmp(&key[matched..]));
        match order {
            Ordering::Less if shared == matched => matched += shared_bytes(suffix, &key[matched..]),
            Ordering::Less => {}
            Ordering::Equal => return Some((place, value)),
            Ordering::Greater => return None,
        }
    }
    None
}

/// Each record's shared length, suffix and value.
fn packed(mut block: &[u8]) -> impl Iterator<Item = (usize, &[u8], Value<&[u8]>)> {
    iter::from_fn(move || {
        if block.is_empty() {
            return None;
        }
        let mut number = || decode_varint(&mut block).expect("a block is whole") as usize;
        let (shared, suffix_bytes, value_bytes) = (number(), number(), number());
        let suffix = block.split_off(..suffix_bytes)?;
        let value = match is_large(value_bytes) {
            true => Value::Large { bytes: value_bytes, place: block.get_u32()..block.get_u32() },
            false => Value::Small(block.split_off(..value_bytes)?),
        };
        Some((shared, suffix, value))
    })
}

/// A block with its keys spelled out, to be read in any order.
#[derive(Default)]
pub(super) struct Unpacked {
    block: Bytes,
    keys: Vec<u8>,
    /// Where each key is in `keys`, and its value in `block`.
    records: Vec<(Range<usize>, Value<Range<usize>>)>,
}

impl Unpacked {
    /// Takes another block, and keeps the allocations.
    pub fn fill(&mut self, block: Bytes) {
        self.keys.clear();
        self.records.clear();
        self.keys.reserve(BLOCK_BYTES);
        self.records.reserve(BLOCK_RECORDS_MAX);
        let mut last = 0;
        for (shared, suffix, value) in packed(&block) {
            let start = self.keys.len();
            self.keys.extend_from_within(last..last + shared);
            self.keys.extend_from_slice(suffix);
            let place = value.map(|value| {
                let offset = value.as_ptr().addr() - block.as_ptr().addr();
                offset..offset + value.len()
            });
            self.records.push((start..self.keys.len(), place));
            last = start;
        }
        self.block = block;
    }

    pub fn key(&self, place: u32) -> &[u8] {
        &self.keys[self.records[place as usize].0.clone()]
    }

    pub fn record(&self, place: u32) -> (&[u8], Value<&[u8]>) {
        let (key, value) = self.records[place as usize].clone();
        (&self.keys[key], value.map(|place| &self.block[place]))
    }
}
