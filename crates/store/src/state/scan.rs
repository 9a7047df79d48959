//! Going through the live records of several runs in key order, or its reverse.
//!
//! Each run has a cursor, which holds one block. Records are lent from there, so a merge or a snapshot
//! allocates nothing for each.

use std::ops::Range;

use bytes::Bytes;
use nxkv_machine::{Direction, Key};

use super::{
    block::{Unpacked, Value},
    run::Run,
    sorted::{Reading, Sorted},
};

/// The live records of some runs, as they were when it was made.
pub(super) struct Scan {
    request: Request,
    cursors: Vec<Cursor>,
    /// The places of the cursors that have yet to move to their next record.
    behind: Vec<usize>,
    /// The places of those that are at a record. The last one's comes first.
    waiting: Vec<usize>,
}

struct Request {
    reading: Reading,
    direction: Direction,
    from: Key,
    to: Option<Key>,
}

struct Cursor {
    /// Its run's place among those that were asked for.
    place: usize,
    run: Run,
    /// The numbers in the blocks that are still to be read.
    left: Range<u32>,
    block: Unpacked,
    /// The block's first number, and its live ones that are still to come, with the next one last.
    first: u32,
    live: Vec<u32>,
    number: u32,
}

/// A live record. If its value is large, that has not been read yet.
pub(super) struct Record<'a> {
    /// Its run's place among those that were asked for.
    pub run: usize,
    pub number: u32,
    pub key: &'a [u8],
    pub value: Value<&'a [u8]>,
    sorted: &'a Sorted,
}

impl Scan {
    /// From `from` up to `to` (or the end). It reads nothing until a record is asked for, by when a lock
    /// may be free, and then a block of each run that the indexes do not rule out.
    pub fn new(
        runs: &[Run],
        reading: Reading,
        direction: Direction,
        from: &[u8],
        to: Option<&[u8]>,
    ) -> Self {
        let cursor = |(place, run): (usize, &Run)| {
            let left = run.sorted.numbers_around(from, to);
            run.live.range(left.clone()).next()?;
            let (block, first, live, number) = Default::default();
            Some(Cursor { place, run: run.clone(), left, block, first, live, number })
        };
        let cursors: Vec<_> = runs.iter().enumerate().filter_map(cursor).collect();
        let (from, to) = (Key::from_slice(from), to.map(Key::from_slice));
        Self {
            request: Request { reading, direction, from, to },
            behind: (0..cursors.len()).collect(),
            waiting: Vec::with_capacity(cursors.len()),
            cursors,
        }
    }

    /// The key of the record that [`Self::next`] will give.
    pub fn peek(&mut self) -> Option<&[u8]> {
        self.catch_up();
        Some(self.cursors[*self.waiting.last()?].key())
    }

    pub fn next(&mut self) -> Option<Record<'_>> {
        self.catch_up();
        let cursor = self.waiting.pop()?;
        self.behind.push(cursor);
        let Cursor { place, run, block, first, number, .. } = &self.cursors[cursor];
        let (key, value) = block.record(number - first);
        Some(Record { run: *place, number: *number, key, value, sorted: &run.sorted })
    }

    fn catch_up(&mut self) {
        while let Some(moved) = self.behind.pop() {
            if !self.cursors[moved].advance(&self.request) {
                continue;
            }
            let (key, is_up) = (self.cursors[moved].key(), self.request.direction == Direction::Up);
            let comes_later = |other: &usize| (key < self.cursors[*other].key()) == is_up;
            // Runs of deadlines seldom overlap, so one cursor often stays ahead.
            let at = match self.waiting.split_last() {
                Some((next, rest)) if !comes_later(next) => rest.partition_point(comes_later),
                _ => self.waiting.len(),
            };
            self.waiting.insert(at, moved);
        }
    }
}

impl Cursor {
    fn key(&self) -> &[u8] {
        self.block.key(self.number - self.first)
    }

    /// Moves to the next live record within the bounds, if there is one.
    fn advance(&mut self, request: &Request) -> bool {
        loop {
            let Some(number) = self.live.pop() else {
                if !self.read_block(request) {
                    return false;
                }
                continue;
            };
            self.number = number;
            let (key, Request { from, to, .. }) = (self.key(), request);
            if (from.is_empty() || from[..] <= *key) && to.as_ref().is_none_or(|to| *key < to[..]) {
                return true;
            }
        }
    }

    /// Reads the next block that has a live record, if there is one.
    fn read_block(&mut self, &Request { reading, direction, .. }: &Request) -> bool {
        let Run { sorted, live, .. } = &self.run;
        let Some(next) = direction.through(live.range(self.left.clone())).next() else {
            return false;
        };
        let numbers = sorted.unpack(next, reading, &mut self.block);
        self.first = numbers.start;
        self.live.extend(live.range(numbers.clone()));
        match direction {
            Direction::Up => {
                self.live.reverse();
                self.left.start = numbers.end;
            }
            Direction::Down => self.left.end = numbers.start,
        }
        true
    }
}

impl Record<'_> {
    /// Lends its key and all of its value.
    pub fn lend<T>(self, to: impl FnOnce(&[u8], &[u8]) -> T) -> T {
        match self.value {
            Value::Small(value) => to(self.key, value),
            large => to(self.key, &self.sorted.whole(large.map(Bytes::copy_from_slice))),
        }
    }

    pub fn copied(self) -> (Bytes, Bytes) {
        let value = self.sorted.whole(self.value.map(Bytes::copy_from_slice));
        (Bytes::copy_from_slice(self.key), value)
    }
}
