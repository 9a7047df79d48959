//! A run: sorted records that were written together, and which of them still count.
//!
//! The records never change. When a key is written or deleted, its old record's number is taken out of
//! the run's `live` set. So a key is live in one place at most, and a delete leaves nothing that a
//! range would have to read its way past.

use std::{iter, sync::Arc};

use bytes::Bytes;
use nxkv_machine::Direction;
use roaring::RoaringBitmap;

use super::{
    block::{Unpacked, Value},
    sorted::{Reading, Sorted},
};

/// A clone is cheap, and stays as the run was at that moment.
#[derive(Clone)]
pub(super) struct Run {
    /// Rises with the moment at which its records were all live.
    pub id: u64,
    pub sorted: Arc<Sorted>,
    pub live: Arc<RoaringBitmap>,
    pub live_bytes: usize,
}

/// A live record. If its value is large, that has not been read yet.
pub(super) struct Record {
    /// Its run's place among those that were asked for.
    pub run: usize,
    pub number: u32,
    pub key: Bytes,
    pub value: Value<Bytes>,
}

impl Run {
    pub fn new(id: u64, sorted: Sorted) -> Self {
        let live = RoaringBitmap::from_sorted_iter(0..sorted.count).expect("a range is sorted");
        Self { id, live: Arc::new(live), live_bytes: sorted.bytes, sorted: Arc::new(sorted) }
    }

    /// Ends a live record, which counted for so many bytes.
    pub fn kill(&mut self, number: u32, bytes: usize) {
        assert!(Arc::make_mut(&mut self.live).remove(number), "a record dies once");
        self.live_bytes -= bytes;
    }

    fn records(
        &self,
        place: usize,
        reading: Reading,
        direction: Direction,
        from: &Bytes,
        to: Option<&Bytes>,
    ) -> impl Iterator<Item = Record> + use<> {
        let (run, from, to) = (self.clone(), from.clone(), to.cloned());
        let mut left = run.sorted.numbers_around(&from, to.as_deref());
        // The block that is being read, its first number, and its live numbers that are still to come.
        let (mut block, mut first, mut live) = (Unpacked::default(), 0, Vec::new());
        iter::from_fn(move || {
            loop {
                let Some(number) = live.pop() else {
                    let next = direction.through(run.live.range(left.clone())).next()?;
                    let numbers = run.sorted.unpack(next, reading, &mut block);
                    first = numbers.start;
                    live.extend(run.live.range(numbers.clone()));
                    match direction {
                        Direction::Up => {
                            live.reverse();
                            left.start = numbers.end;
                        }
                        Direction::Down => left.end = numbers.start,
                    }
                    continue;
                };
                let (key, value) = block.record(number - first);
                if *from <= *key && to.as_ref().is_none_or(|to| *key < **to) {
                    let (key, value) =
                        (Bytes::copy_from_slice(key), value.map(Bytes::copy_from_slice));
                    return Some(Record { run: place, number, key, value });
                }
            }
        })
    }
}

/// The live records of all `runs` from `from` up to `to` (or the end), as one sequence. It reads a block
/// of each run at once.
pub(super) fn records_of(
    runs: &[Run],
    reading: Reading,
    direction: Direction,
    from: &[u8],
    to: Option<&[u8]>,
) -> impl Iterator<Item = Record> + use<> {
    let (from, to) = (Bytes::copy_from_slice(from), to.map(Bytes::copy_from_slice));
    let records =
        |(place, run): (usize, &Run)| run.records(place, reading, direction, &from, to.as_ref());
    let each: Vec<_> = runs.iter().enumerate().map(records).collect();
    let is_first = move |a: &Record, b: &Record| (a.key < b.key) == (direction == Direction::Up);
    itertools::kmerge_by(each, is_first)
}

impl Record {
    /// Its key and all of its value. `runs` are those that it was found in.
    pub fn whole(self, runs: &[Run]) -> (Bytes, Bytes) {
        (self.key, runs[self.run].sorted.whole(self.value))
    }
}
