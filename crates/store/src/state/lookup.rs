//! Finding a key's live record among the runs.

use std::cell::RefCell;

use bytes::Bytes;
use foldhash::HashMap;
use nxkv_machine::{Key, is_resident};

use super::{
    block::Value,
    run::Run,
    scan::Record,
    sorted::{self, Probe},
};
use crate::limits::SEEN_RECORDS_MAX;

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
    pub fn get(&self, key: &[u8]) -> Option<Found> {
        self.0.borrow().get(key).cloned()
    }

    pub fn take(&mut self, key: &[u8]) -> Option<Found> {
        let seen = self.0.get_mut();
        if seen.is_empty() { None } else { seen.remove(key) }
    }

    pub fn note(&self, key: &[u8], found: &Found) {
        self.0.borrow_mut().insert(Key::from_slice(key), found.clone());
    }

    /// The scan must be of all the runs, so that the record's `run` is its place among them. A sweep or a pop
    /// goes on to delete what it has come to, but a long range is seldom written.
    pub fn note_scanned(&self, record: &Record) {
        if self.0.borrow().len() < SEEN_RECORDS_MAX {
            let &Record { run, number, key, ref value, .. } = record;
            let (bytes, value) = (sorted::size(key, value.bytes()), value.clone());
            self.note(key, &Found { run, number, bytes, value: value.map(Bytes::copy_from_slice) });
        }
    }
}
