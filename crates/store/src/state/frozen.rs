//! Reading the state as it was at one moment, while writes go on.
//!
//! The resident records and the write buffer are copied. The runs are only held: their records never
//! change, and one that is merged away meanwhile keeps its pages until it is let go.

use bytes::Bytes;
use nxkv_machine::{Direction, merge, summary};

use super::{
    layers::{Layers, between},
    run::records_of,
    sorted::Reading,
};
use crate::SnapshotMeta;

/// The records of a range, in key order, as they were at one applied entry. It blocks, and holds
/// up neither writes nor the install of a snapshot.
pub struct Frozen {
    position: SnapshotMeta,
    level: u32,
    records: Box<dyn Iterator<Item = (Bytes, Bytes)> + Send + Sync>,
}

impl Frozen {
    pub(super) fn new(layers: &Layers, from: &[u8], to: Option<&[u8]>) -> Self {
        let to = to.map(|to| to.max(from));
        let resident: Vec<_> = between(&layers.resident, from, to).collect();
        let buffered = between(&layers.buffer.records, from, to);
        let buffered: Vec<_> = buffered.map(|(key, value)| (key, Some(value))).collect();
        // Nothing is read from sled until the first record is asked for, by when the lock is free.
        let held = [(layers.runs.clone(), from.to_vec(), to.map(<[u8]>::to_vec))].into_iter();
        let in_runs = held.flat_map(|(runs, from, to)| {
            let records = records_of(&runs, Reading::InBulk, Direction::Up, &from, to.as_deref());
            records.map(move |record| record.whole(&runs))
        });
        Self {
            position: layers.position.clone(),
            level: summary(layers).level,
            records: Box::new(resident.into_iter().chain(merge(in_runs, buffered.into_iter()))),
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
    type Item = (Bytes, Bytes);

    fn next(&mut self) -> Option<Self::Item> {
        self.records.next()
    }
}
