//! Which keys sled may hold, so that looking for an absent key, as every winning SETNX does, almost
//! never touches it.
//!
//! This is a multiset of 32-bit hashes: half of each picks a bucket, and the other half is kept
//! there in order. Unlike a Bloom filter it forgets exactly and needs no size in advance. A key takes
//! two to four bytes, and the share of false hits is the number of keys divided by 2^32.

use std::hash::{BuildHasher, RandomState};

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Tells that a key is certainly not in sled, which spares the lookup.
pub(super) struct KeyFilter {
    buckets: Vec<Vec<u16>>,
    /// Random, so that nobody can choose keys that crowd one bucket.
    seed: u64,
    keys: u64,
}

impl KeyFilter {
    pub fn new() -> Self {
        Self { buckets: vec![Vec::new(); 1 << 16], seed: RandomState::new().hash_one(()), keys: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.keys == 0
    }

    pub fn may_hold(&self, key: &[u8]) -> bool {
        let (bucket, print) = self.locate(key);
        self.buckets[bucket].binary_search(&print).is_ok()
    }

    /// The key must not be in the filter already.
    pub fn insert(&mut self, key: &[u8]) {
        let (bucket, print) = self.locate(key);
        let bucket = &mut self.buckets[bucket];
        bucket.insert(bucket.partition_point(|&other| other < print), print);
        self.keys += 1;
    }

    /// The key must be in the filter.
    pub fn remove(&mut self, key: &[u8]) {
        let (bucket, print) = self.locate(key);
        let bucket = &mut self.buckets[bucket];
        bucket.remove(bucket.binary_search(&print).expect("sled held a key that the filter lacks"));
        self.keys -= 1;
    }

    fn locate(&self, key: &[u8]) -> (usize, u16) {
        let hash = xxh3_64_with_seed(key, self.seed);
        ((hash >> 48) as usize, hash as u16)
    }
}
