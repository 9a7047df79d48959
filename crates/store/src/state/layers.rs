//! The places a record can be, and the one map that they make together.

use std::{
    collections::BTreeMap,
    iter, mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use itertools::Itertools;
use nxkv_machine::{Direction, Key, Records, View, Writes, between, is_resident};

use super::{
    buffer::WriteBuffer,
    extent::Extent,
    lookup::{self, Found, Seen},
    pages::Pages,
    run::Run,
    scan::{Record, Scan},
    sorted::{Home, Reading, SortedWriter},
};
use crate::{SnapshotMeta, error::Result, limits::Limits, snapshot::format::SnapshotReader};

/// Every place that a record can be in, and the entry that they reflect together.
#[derive(Default)]
pub(super) struct Layers {
    pub position: SnapshotMeta,
    /// The machine's small, busy tables, which sort before all else and never go to sled.
    pub resident: BTreeMap<Key, Bytes>,
    pub buffer: WriteBuffer,
    /// In the order of their ids.
    pub runs: Vec<Run>,
    pub steps: Steps,
}

/// How often the state has taken each of its background steps since it was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Steps {
    /// Of the write buffer into a run in memory.
    pub seals: u64,
    /// Of runs in memory into one in sled.
    pub moves: u64,
    /// Of runs in sled into a new one, or of one into a copy.
    pub merges: u64,
}

/// For layers that are in use, take it with them locked, so that ids follow the order of their changes.
pub(super) fn next_run_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed)
}

impl Layers {
    /// The state of a snapshot. Its records are in key order already, and so go straight into runs.
    pub fn load(
        pages: &Arc<Pages>,
        limits: &Limits,
        mut snapshot: SnapshotReader,
        mut progress: impl FnMut(&SnapshotReader),
    ) -> Result<Self> {
        let mut layers = Self { position: snapshot.meta.clone(), ..Self::default() };
        let mut next = snapshot.next()?;
        while let Some((key, value)) = next.take_if(|(key, _)| is_resident(key)) {
            layers.resident.insert(Key::from_slice(&key), Bytes::copy_from_slice(&value));
            next = snapshot.next()?;
        }
        while next.is_some() {
            let id = next_run_id();
            let mut writer =
                SortedWriter::new(Home::Sled(Extent::new(pages, id)), limits.loaded_records);
            while (writer.count() as usize) < limits.loaded_records
                && writer.bytes() < 2 * limits.large_run_bytes
                && let Some((key, value)) = &next
            {
                writer.push(key, value);
                progress(&snapshot);
                next = snapshot.next()?;
            }
            layers.runs.extend(writer.finish().map(|sorted| Run::new(id, sorted)));
        }
        Ok(layers)
    }

    /// `replaced` has, for each write in turn, the record that its key has in a run.
    pub fn write(&mut self, writes: Writes, replaced: Vec<Option<Found>>) {
        for ((key, value), found) in writes.into_iter().zip_eq(replaced) {
            if let Some(found) = found {
                found.kill(&mut self.runs);
                if value.is_none() {
                    continue;
                }
            }
            match (is_resident(&key), value) {
                (true, Some(value)) => drop(self.resident.insert(key, value)),
                (true, None) => drop(self.resident.remove(&key)),
                (false, value) => self.buffer.write(key, value),
            }
        }
    }

    /// Packs the write buffer into a run in memory.
    pub fn seal(&mut self) {
        let buffer = mem::take(&mut self.buffer);
        let mut writer = SortedWriter::new(Home::Memory(Vec::new()), buffer.records.len());
        buffer.records.iter().for_each(|(key, value)| writer.push(key, value));
        self.runs.extend(writer.finish().map(|sorted| Run::new(next_run_id(), sorted)));
        self.steps.seals += u64::from(!buffer.records.is_empty());
    }

    /// The size of what is on its way to sled.
    pub fn buffered_bytes(&self) -> usize {
        let in_memory = self.runs.iter().filter(|run| run.sorted.is_in_memory());
        self.buffer.bytes + in_memory.map(|run| run.sorted.bytes).sum::<usize>()
    }

    /// A record that is in no run.
    fn get_unsealed(&self, key: &[u8]) -> Option<Bytes> {
        if is_resident(key) { &self.resident } else { &self.buffer.records }.get(key).cloned()
    }

    /// [`View::range_going`], which shows `on_scanned` each record that it takes from a run.
    fn range_showing<'a>(
        &'a self,
        direction: Direction,
        from: &[u8],
        to: &[u8],
        on_scanned: impl Fn(&Record) + 'a,
    ) -> Records<'a> {
        let resident = direction.through(between(&self.resident, from, Some(to)));
        if is_resident(to) {
            return Box::new(resident);
        }
        let buffered = direction.through(between(&self.buffer.records, from, Some(to)));
        let mut scan = Scan::new(&self.runs, Reading::ForCommand, direction, from, Some(to));
        let in_runs = iter::from_fn(move || scan.next().inspect(&on_scanned).map(Record::copied));
        let others = direction.merge(in_runs, buffered.map(|(key, value)| (key, Some(value))));
        match direction {
            Direction::Up => Box::new(resident.chain(others)),
            Direction::Down => Box::new(others.chain(resident)),
        }
    }

    pub fn run(&self, id: u64) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == id)
    }
}

/// [`Layers`] as one entry reads them.
pub(super) struct ApplyView<'a> {
    layers: &'a Layers,
    seen: Seen,
}

impl<'a> ApplyView<'a> {
    pub fn new(layers: &'a Layers) -> Self {
        Self { layers, seen: Seen::default() }
    }

    /// For each write in turn, the record in a run that it replaces.
    pub fn replaced_by(mut self, writes: &Writes) -> Vec<Option<Found>> {
        let Layers { runs, buffer, .. } = self.layers;
        let look_up = |key: &Key| {
            // The filters are quicker to ask than the buffer, and turn nearly every new key away.
            let may_be_in_runs = lookup::may_find(runs, key) && !buffer.records.contains_key(key);
            may_be_in_runs.then(|| lookup::find(runs, key))?
        };
        writes.keys().map(|key| self.seen.take(key).or_else(|| look_up(key))).collect()
    }
}

impl View for ApplyView<'_> {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        let runs = &self.layers.runs;
        if let Some(found) = self.seen.get(key) {
            return Some(found.value(runs));
        }
        self.layers.get_unsealed(key).or_else(|| {
            let found = lookup::find(runs, key)?;
            self.seen.note(key, &found);
            Some(found.value(runs))
        })
    }

    fn range_going(&self, direction: Direction, from: &[u8], to: &[u8]) -> Records<'_> {
        self.layers.range_showing(direction, from, to, |record| self.seen.note_scanned(record))
    }
}

impl View for Layers {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.get_unsealed(key).or_else(|| Some(lookup::find(&self.runs, key)?.value(&self.runs)))
    }

    fn range_going(&self, direction: Direction, from: &[u8], to: &[u8]) -> Records<'_> {
        self.range_showing(direction, from, to, |_| {})
    }
}
