//! Reading the state as it was at one moment, while writes go on.
//!
//! The resident records and the write buffer are copied. The runs are only held: their records never
//! change, and one that is merged away meanwhile keeps its pages until it is let go.

use std::{iter::Peekable, vec};

use bytes::Bytes;
use nxkv_machine::{Direction, Summary, between, summary};

use super::{
    layers::Layers,
    scan::{Record, Scan},
    sorted::Reading,
};
use crate::SnapshotMeta;

/// The records of a range, in key order, as they were at one applied entry. It blocks, and holds
/// up neither writes nor the install of a snapshot.
pub struct Frozen {
    position: SnapshotMeta,
    summary: Summary,
    unsealed: Peekable<vec::IntoIter<(Bytes, Bytes)>>,
    in_runs: Scan,
}

impl Frozen {
    pub(super) fn new(layers: &Layers, from: &[u8], to: Option<&[u8]>) -> Self {
        let to = to.map(|to| to.max(from));
        let resident = between(&layers.resident, from, to);
        let unsealed: Vec<_> = resident.chain(between(&layers.buffer.records, from, to)).collect();
        Self {
            position: layers.position.clone(),
            summary: summary(layers),
            unsealed: unsealed.into_iter().peekable(),
            in_runs: Scan::new(&layers.runs, Reading::InBulk, Direction::Up, from, to),
        }
    }

    /// Lends the next key and value, which spares the copies that [`Iterator::next`] makes.
    pub(crate) fn lend_next<T>(&mut self, to: impl FnOnce(&[u8], &[u8]) -> T) -> Option<T> {
        match self.next_if_unsealed() {
            Some((key, value)) => Some(to(&key, &value)),
            None => self.in_runs.next().map(|record| record.lend(to)),
        }
    }

    fn next_if_unsealed(&mut self) -> Option<(Bytes, Bytes)> {
        self.unsealed.next_if(|(key, _)| self.in_runs.peek().is_none_or(|other| key[..] < *other))
    }

    /// The point in the log that this reflects.
    pub fn position(&self) -> &SnapshotMeta {
        &self.position
    }

    /// The whole state in figures, with the feature level of its records.
    pub fn summary(&self) -> Summary {
        self.summary
    }
}

impl Iterator for Frozen {
    type Item = (Bytes, Bytes);

    fn next(&mut self) -> Option<Self::Item> {
        self.next_if_unsealed().or_else(|| self.in_runs.next().map(Record::copied))
    }
}
