//! Reading the state as it was at one moment, while writes go on.
//!
//! What is in memory at that moment is copied. sled has no snapshots, so it is scanned live, and
//! the drainer keeps for each scan the old value of every key it changes ahead of that scan's
//! cursor. The two take turns, a chunk at a time, so a scan never meets a change without its old value.

use std::{
    collections::BTreeMap,
    io,
    iter::{self, Peekable},
    mem,
    ops::Bound,
    sync::{Arc, Weak},
    vec,
};

use bytes::Bytes;
use nxkv_machine::{Key, merge, summary};
use parking_lot::Mutex;

use super::{
    buffer::SledWrite,
    layers::{Layers, as_change},
    tree::Tree,
};
use crate::{
    SnapshotMeta,
    limits::{FROZEN_BYTES_MAX, FROZEN_RECORDS_MAX},
};

/// A tree and the scans that are under way in it.
pub(super) struct SledTier {
    pub tree: Tree,
    turn: Mutex<()>,
    scans: Mutex<Vec<Weak<Mutex<FrozenCursor>>>>,
}

/// How far one [`Frozen`] has read sled, and what it must see in place of later writes.
struct FrozenCursor {
    /// The first key not yet read; `None` at the end.
    cursor: Option<Bytes>,
    to: Option<Bytes>,
    /// What the keys that have changed held before.
    originals: BTreeMap<Bytes, Option<Bytes>>,
}

impl SledTier {
    pub fn new(tree: Tree) -> Self {
        Self { tree, turn: Mutex::new(()), scans: Mutex::new(Vec::new()) }
    }

    /// Writes changes to the tree and returns the values that they replaced.
    ///
    /// A scan that begins meanwhile needs none of those: the changes are still in the buffer, so
    /// they are in its copy.
    pub fn write(&self, changes: &[SledWrite]) -> Vec<Option<Bytes>> {
        let _turn = self.turn.lock();
        let scans: Vec<_> = self.scans.lock().iter().filter_map(Weak::upgrade).collect();
        let write = |change: &SledWrite| {
            let old = self.tree.write(&change.key, change.value.as_deref());
            scans.iter().for_each(|scan| scan.lock().preserve(&change.key, &old));
            old
        };
        changes.iter().map(write).collect()
    }

    /// Goes on with a copy of the tree, and returns the original. Scans need only their cursors.
    pub fn replace_tree(&self, mut copy: Tree) -> Tree {
        let _turn = self.turn.lock();
        self.tree.swap(&mut copy);
        copy
    }

    pub fn close(&self) {
        let _turn = self.turn.lock();
        self.tree.close();
    }
}

impl FrozenCursor {
    fn preserve(&mut self, key: &[u8], old: &Option<Bytes>) {
        let ahead = self.cursor.as_ref().is_some_and(|cursor| **cursor <= *key);
        if ahead && self.to.as_ref().is_none_or(|to| *key < **to) {
            self.originals.entry(Bytes::copy_from_slice(key)).or_insert_with(|| old.clone());
        }
    }

    /// The next records as they were when the scan began.
    fn advance(&mut self, tree: &Tree) -> Vec<(Bytes, Bytes)> {
        let Some(from) = self.cursor.take() else { return Vec::new() };
        let (mut records, mut bytes) = (Vec::new(), 0);
        for (key, value) in tree.range(&from, self.to.as_deref()) {
            if records.len() == FROZEN_RECORDS_MAX || bytes >= FROZEN_BYTES_MAX {
                self.cursor = Some(key);
                break;
            }
            bytes += key.len() + value.len();
            records.push((key, value));
        }
        let later =
            self.cursor.as_ref().map_or_else(BTreeMap::new, |at| self.originals.split_off(at));
        let originals = mem::replace(&mut self.originals, later);
        merge(records.into_iter(), originals.into_iter()).collect()
    }
}

/// The records of a range, in key order, as they were at one applied entry. It blocks, and holds
/// up neither writes nor the install of a snapshot. It fails only if the state is closed.
pub struct Frozen {
    position: SnapshotMeta,
    level: u32,
    /// Records that are ready to be returned.
    ready: vec::IntoIter<(Bytes, Bytes)>,
    buffered: Peekable<vec::IntoIter<(Key, Option<Bytes>)>>,
    sled_tier: Arc<SledTier>,
    /// `None` once everything has been made ready.
    scan: Option<Arc<Mutex<FrozenCursor>>>,
}

impl Frozen {
    pub(super) fn new(layers: &Layers, from: &[u8], to: Option<&[u8]>) -> Self {
        let to = to.map(|to| to.max(from));
        let end = to.map_or(Bound::Unbounded, Bound::Excluded);
        let scan = Arc::new(Mutex::new(FrozenCursor {
            cursor: Some(Bytes::copy_from_slice(from)),
            to: to.map(Bytes::copy_from_slice),
            originals: BTreeMap::new(),
        }));
        let mut scans = layers.sled_tier.scans.lock();
        scans.retain(|scan| scan.strong_count() > 0);
        scans.push(Arc::downgrade(&scan));
        drop(scans);
        Self {
            position: layers.position.clone(),
            level: summary(layers).level,
            ready: layers.resident_range(from, end).collect::<Vec<_>>().into_iter(),
            buffered: layers.buffer.range(from, end).collect::<Vec<_>>().into_iter().peekable(),
            sled_tier: layers.sled_tier.clone(),
            scan: Some(scan),
        }
    }

    /// The point in the log that this reflects.
    pub fn position(&self) -> &SnapshotMeta {
        &self.position
    }

    /// The feature level of its records.
    pub fn level(&self) -> u32 {
        self.level
    }
}

impl Iterator for Frozen {
    type Item = io::Result<(Bytes, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.len() == 0 {
            let scan = self.scan.take()?;
            let turn = self.sled_tier.turn.lock();
            if self.sled_tier.tree.is_closed() {
                return Some(Err(super::closed()));
            }
            let records = scan.lock().advance(&self.sled_tier.tree);
            drop(turn);

            let cursor = scan.lock().cursor.clone();
            let passed =
                |(key, _): &(Key, _)| cursor.as_ref().is_none_or(|cursor| **key < **cursor);
            let buffered = iter::from_fn(|| self.buffered.next_if(passed)).map(as_change);
            self.ready = merge(records.into_iter(), buffered).collect::<Vec<_>>().into_iter();
            self.scan = cursor.map(|_| scan);
        }
        self.ready.next().map(Ok)
    }
}
