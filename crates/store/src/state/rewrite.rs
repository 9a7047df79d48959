//! Copying sled's records to a new database, once the old one is mostly waste.
//!
//! sled does not get back all the space of what is deleted. Keys that come and go, as those with a TTL
//! do, would fill the disk in the end, however few there are at a time.
//!
//! The drainer is sled's only writer, and does the copying between its own chunks. It repeats in the
//! copy each change to a key that has been copied already, so the two are equal when it reaches the end.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use bytes::Bytes;

use super::{DrainerShared, buffer::SledWrite, frozen::SledTier, tree::Tree, unused_dir};
use crate::{
    error::stop,
    limits::{REWRITE_BYTES_MAX, REWRITE_RECORDS_MAX, SLED_SIZE_FACTOR_MAX},
};

/// Decides when sled has wasted enough disk to be copied, and drives the copy.
pub(super) struct Rewriter {
    under_way: Option<Rewrite>,
    /// When sled's files were last measured.
    measured: Instant,
}

/// A copy that is under way.
struct Rewrite {
    of: Arc<SledTier>,
    copy: Tree,
    /// The first key not yet copied.
    cursor: Bytes,
}

impl Rewriter {
    pub fn new() -> Self {
        Self { under_way: None, measured: Instant::now() }
    }

    pub fn is_busy(&self) -> bool {
        self.under_way.is_some()
    }

    /// Begins a rewrite if one is due. That takes as many bytes replaced or deleted as there are to copy,
    /// so rewrites add no more to the writing than the changes that led to them.
    pub fn consider(&mut self, shared: &DrainerShared) {
        if self.is_busy() || self.measured.elapsed() < shared.limits.buffer_age {
            return;
        }
        self.measured = Instant::now();
        let layers = shared.layers.read();
        let (of, live, dead) = (layers.sled_tier.clone(), layers.live_bytes, layers.dead_bytes);
        drop(layers);
        let bytes_max = live * SLED_SIZE_FACTOR_MAX + shared.limits.sled_slack_bytes;
        if dead >= live && of.tree.disk_bytes() > bytes_max {
            shared.layers.write().dead_bytes = 0;
            let copy = Tree::open(&unused_dir(&shared.dir), &shared.limits);
            let copy = copy.unwrap_or_else(|error| stop(error));
            self.under_way = Some(Rewrite { of, copy, cursor: Bytes::new() });
        }
    }

    /// Follows the changes that have just been written to sled, and copies the next chunk. At the end, or if a
    /// snapshot or a stop has made it pointless, it returns the tree that is no longer needed.
    pub fn step(&mut self, shared: &DrainerShared, written: &[SledWrite]) -> Option<Tree> {
        let rewrite = self.under_way.take()?;
        let is_replaced = !Arc::ptr_eq(&rewrite.of, &shared.layers.read().sled_tier);
        if is_replaced || shared.closing.load(Ordering::Relaxed) {
            return Some(rewrite.copy);
        }
        for change in written.iter().filter(|change| change.key[..] < rewrite.cursor) {
            rewrite.copy.write(&change.key, change.value.as_deref());
        }
        if let Some(cursor) = rewrite.copy_chunk() {
            self.under_way = Some(Rewrite { cursor, ..rewrite });
            return None;
        }
        // Under this lock no reader is half way through a range of the old one.
        let _layers = shared.layers.write();
        Some(rewrite.of.replace_tree(rewrite.copy))
    }

    /// Gives up, and returns what there is of a copy.
    pub fn abandon(self) -> Option<Tree> {
        self.under_way.map(|rewrite| rewrite.copy)
    }
}

impl Rewrite {
    /// Returns the key to go on from, if any is left.
    fn copy_chunk(&self) -> Option<Bytes> {
        let mut bytes = 0;
        for (count, (key, value)) in self.of.tree.range(&self.cursor, None).enumerate() {
            if count == REWRITE_RECORDS_MAX || bytes >= REWRITE_BYTES_MAX {
                return Some(key);
            }
            bytes += key.len() + value.len();
            self.copy.write(&key, Some(&value));
        }
        None
    }
}
