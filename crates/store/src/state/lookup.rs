//! Finding a key's live record among the runs.

use std::{cell::RefCell, collections::HashMap};

use bytes::Bytes;
use nxkv_machine::{Key, is_resident};

use super::{
    block::Value,
    run::Run,
    sorted::{self, Probe},
};

/// A live record. It holds only for as long as the runs do not change.
#[derive(Clone)]
pub(super) struct Found {
    /// Its run's place among the runs.
    run: usize,
    number: u32,
    /// What it counts for in that run's size.
    bytes: usize,
    value: Value<Bytes>,
}

/// The newest run that has the key at all decides: when that record was live, all older ones were dead.
pub(super) fn find(runs: &[Run], key: &[u8]) -> Option<Found> {
    if is_resident(key) {
        return None;
    }
    let (probe, mut newest_first) = (Probe::of(key), runs.iter().enumerate().rev());
    let (run, (number, value)) =
        newest_first.find_map(|(at, run)| Some((at, run.sorted.find(key, probe)?)))?;
    let bytes = sorted::size(key, value.bytes());
    runs[run].live.contains(number).then_some(Found { run, number, bytes, value })
}

/// Whether [`find`] would have a block to read.
pub(super) fn may_find(runs: &[Run], key: &[u8]) -> bool {
    if is_resident(key) {
        return false;
    }
    let probe = Probe::of(key);
    runs.iter().any(|run| run.sorted.may_have(probe))
}

impl Found {
    pub fn value(self, runs: &[Run]) -> Bytes {
        runs[self.run].sorted.whole(self.value)
    }

    pub fn kill(self, runs: &mut [Run]) {
        runs[self.run].kill(self.number, self.bytes);
    }
}

/// What one entry has found in the runs. It nearly always reads a key before it writes it, and may read
/// it more than once, so this spares most of its look-ups.
#[derive(Default)]
pub(super) struct Seen(RefCell<HashMap<Key, Found>>);

impl Seen {
    pub fn find(&self, runs: &[Run], key: &[u8]) -> Option<Found> {
        let mut seen = self.0.borrow_mut();
        seen.get(key).cloned().or_else(|| {
            find(runs, key).inspect(|found| drop(seen.insert(Key::from_slice(key), found.clone())))
        })
    }

    /// [`Self::find`], for the last time.
    pub fn take(&self, runs: &[Run], key: &[u8]) -> Option<Found> {
        self.0.borrow_mut().remove(key).or_else(|| find(runs, key))
    }
}
