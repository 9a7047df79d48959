//! The three places a record can be, and the one map that they make together.

use std::{collections::BTreeMap, ops::Bound, path::Path, sync::Arc};

use bytes::Bytes;
use nxkv_machine::{Direction, Key, Records, View, Writes, is_resident};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{buffer::WriteBuffer, filter::KeyFilter, frozen::SledTier, tree::Tree};
use crate::{
    SnapshotMeta, error::Result, limits::Limits, progress::ProgressLog,
    snapshot::format::SnapshotReader,
};

/// Every place that a record can be in, and the entry that they reflect together.
pub(super) struct Layers {
    pub position: SnapshotMeta,
    /// The machine's small, busy tables, which sort before all else and never go to sled.
    pub resident: BTreeMap<Key, Bytes>,
    pub buffer: WriteBuffer,
    pub sled_tier: Arc<SledTier>,
    /// The keys in sled, and a sum of the hashes of its records. Both lag behind a write to sled
    /// for as long as the buffer hides it.
    pub filter: KeyFilter,
    pub digest: u64,
    /// The size of sled's records, and of those that it has lost since a rewrite last began.
    pub live_bytes: u64,
    pub dead_bytes: u64,
}

impl Layers {
    pub fn over(tree: Tree) -> Self {
        Self {
            position: SnapshotMeta::default(),
            resident: BTreeMap::new(),
            buffer: WriteBuffer::default(),
            sled_tier: Arc::new(SledTier::new(tree)),
            filter: KeyFilter::new(),
            digest: 0,
            live_bytes: 0,
            dead_bytes: 0,
        }
    }

    /// Builds a state from a snapshot, with a new sled database in `dir`.
    pub fn build(
        dir: &Path,
        limits: &Limits,
        snapshot: Option<SnapshotReader>,
        progress: impl FnMut(&SnapshotReader),
    ) -> Result<Self> {
        let mut layers = Self::over(Tree::open(dir, limits)?);
        if let Some(snapshot) = snapshot {
            layers.load(snapshot, progress)?;
        }
        Ok(layers)
    }

    /// Takes the position and the records of a snapshot. None of its keys may be here already.
    pub fn load(
        &mut self,
        mut snapshot: SnapshotReader,
        mut progress: impl FnMut(&SnapshotReader),
    ) -> Result<()> {
        while let Some((key, value)) = snapshot.next()? {
            if is_resident(&key) {
                self.resident.insert(Key::from_slice(&key), Bytes::copy_from_slice(&value));
            } else {
                self.sled_tier.tree.write(&key, Some(&value));
                self.account(&key, None, Some(&value));
            }
            progress(&snapshot);
        }
        self.position = snapshot.meta;
        Ok(())
    }

    pub fn write(&mut self, writes: Writes) {
        for (key, value) in writes {
            match (is_resident(&key), value) {
                (true, Some(value)) => drop(self.resident.insert(key, value)),
                (true, None) => drop(self.resident.remove(&key)),
                (false, value) => self.buffer.write(key, value, &self.filter),
            }
        }
    }

    /// Brings the filter, the digest and the sizes up to date with a change to sled.
    pub fn account(&mut self, key: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) {
        match (old, new) {
            (None, Some(_)) => self.filter.insert(key),
            (Some(_), None) => self.filter.remove(key),
            _ => {}
        }
        let seed = xxh3_64(key);
        let hash = |value: Option<&[u8]>| value.map_or(0, |value| xxh3_64_with_seed(value, seed));
        self.digest = self.digest.wrapping_add(hash(new)).wrapping_sub(hash(old));
        let size = |value: Option<&[u8]>| value.map_or(0, |value| key.len() + value.len()) as u64;
        self.live_bytes = self.live_bytes + size(new) - size(old);
        self.dead_bytes += size(old);
    }

    pub fn resident_range<'a>(
        &'a self,
        from: &[u8],
        to: Bound<&[u8]>,
    ) -> impl DoubleEndedIterator<Item = (Bytes, Bytes)> + use<'a> {
        let records = self.resident.range::<[u8], _>((Bound::Included(from), to));
        records.map(|(key, value)| (Bytes::copy_from_slice(key), value.clone()))
    }
}

impl View for Layers {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        if is_resident(key) {
            return self.resident.get(key).cloned();
        }
        match self.buffer.get(key) {
            Some(value) => value,
            None if self.filter.may_hold(key) => self.sled_tier.tree.get(key),
            None => None,
        }
    }

    fn range_going(&self, direction: Direction, from: &[u8], to: &[u8]) -> Records<'_> {
        let resident = direction.through(self.resident_range(from, Bound::Excluded(to)));
        if is_resident(to) {
            return Box::new(resident);
        }
        let buffered = direction.through(self.buffer.range(from, Bound::Excluded(to)));
        let in_sled = (!self.filter.is_empty())
            .then(|| direction.through(self.sled_tier.tree.range(from, Some(to))));
        let others = direction.merge(in_sled.into_iter().flatten(), buffered.map(as_change));
        match direction {
            Direction::Up => Box::new(resident.chain(others)),
            Direction::Down => Box::new(others.chain(resident)),
        }
    }
}

/// In the form that `merge` takes.
pub(super) fn as_change((key, value): (Key, Option<Bytes>)) -> (Bytes, Option<Bytes>) {
    (key.into_vec().into(), value)
}

/// Logs how far a long load has come, every few seconds.
pub(super) fn log_progress(task: &'static str) -> impl FnMut(&SnapshotReader) {
    let mut progress = ProgressLog::new(task);
    move |snapshot| progress.report(snapshot.read_bytes, snapshot.size_bytes)
}
