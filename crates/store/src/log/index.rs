//! What the log holds, in memory: the vote, where each entry is, and the newest entries themselves.
//!
//! An entry enters the index when it is appended, and stays in the cache at least until it has a
//! place in a file. Votes, truncations and purges take effect here once they are durable.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use openraft::LogIdOptionExt;

use super::{
    record::{LogRecord, Purge},
    segment::{self, Segment},
};
use crate::{
    Entry, LogId, Vote,
    error::{Error, Result},
};

/// Where a record starts.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct RecordLocation {
    pub segment: u32,
    pub offset: u32,
}

const UNWRITTEN: RecordLocation = RecordLocation { segment: 0, offset: 0 };

/// What the index knows of one entry.
struct IndexedEntry {
    /// The running total of entry bytes, this entry's included.
    total_bytes: u64,
    place: RecordLocation,
}

/// The log's contents, as far as they are kept in memory.
#[derive(Default)]
pub(super) struct LogIndex {
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purge: Option<Purge>,
    pub segments: BTreeMap<u32, Arc<Segment>>,
    /// The index of the first slot, and the running total before it.
    first: u64,
    first_total_bytes: u64,
    slots: VecDeque<IndexedEntry>,
    /// The entries of the last slots.
    cache: VecDeque<Entry>,
}

impl LogIndex {
    /// The indexes of the entries held.
    pub fn span(&self) -> Range<u64> {
        self.first..self.first + self.slots.len() as u64
    }

    pub fn purged(&self) -> Option<LogId> {
        self.purge.map(|purge| purge.through)
    }

    pub fn keep_segment(&self) -> u32 {
        self.purge.map_or(segment::FIRST, |purge| purge.keep_segment)
    }

    /// The size of the entries from `index` on.
    pub fn bytes_from(&self, index: u64) -> u64 {
        let span = self.span();
        self.total_before(span.end) - self.total_before(index.clamp(span.start, span.end))
    }

    /// The last index that has at least `bytes` of entries after it.
    pub fn index_keeping(&self, bytes: u64) -> Option<u64> {
        let limit = self.bytes_from(0).checked_sub(bytes)? + self.first_total_bytes;
        let count = self.slots.partition_point(|slot| slot.total_bytes <= limit);
        Some(self.first + count.checked_sub(1)? as u64)
    }

    /// Adds an entry that has no place yet. False if that would leave a hole or an overlap.
    #[must_use]
    pub fn push(&mut self, entry: Entry, bytes: usize) -> bool {
        let index = entry.log_id.index;
        if self.slots.is_empty() && index >= self.purged().next_index() {
            self.first = index;
        } else if index != self.span().end {
            return false;
        }
        let total_bytes = self.total_before(index) + bytes as u64;
        self.slots.push_back(IndexedEntry { total_bytes, place: UNWRITTEN });
        self.cache.push_back(entry);
        true
    }

    /// Takes note of a record that is in a file. An entry must have been pushed before.
    pub fn written(&mut self, record: &LogRecord, place: RecordLocation) {
        match record {
            LogRecord::Entry(entry) => {
                let position = self.position(entry.log_id.index);
                debug_assert_eq!(
                    self.first + position as u64,
                    entry.log_id.index,
                    "it was not pushed"
                );
                self.slots[position].place = place;
            }
            LogRecord::Vote(vote) => self.vote = Some(*vote),
            LogRecord::Truncate { from } => {
                let kept = self.position(*from);
                self.cache.truncate(self.cache.len().saturating_sub(self.slots.len() - kept));
                self.slots.truncate(kept);
            }
            LogRecord::Purge(purge) => {
                let count = self.position(purge.through.index + 1);
                self.first_total_bytes = self.total_before(self.first + count as u64);
                self.first = self.first.max(purge.through.index + 1);
                self.slots.drain(..count);
                self.cache.drain(..self.cache.len().saturating_sub(self.slots.len()));
                self.purge = Some(*purge);
            }
            LogRecord::Commit(id) => self.committed = Some(*id),
            LogRecord::Seal | LogRecord::Mark => {}
        }
        assert!(self.cache.len() <= self.slots.len(), "the cache has an entry that the log lacks");
    }

    /// The segment that holds an entry, if one does.
    pub fn segment_of(&self, index: u64) -> Option<u32> {
        let place = self.slots.get(self.position(index))?.place;
        (place != UNWRITTEN).then_some(place.segment)
    }

    /// Forgets the oldest cached entries that are in a file, down to `bytes_max`.
    pub fn trim_cache(&mut self, bytes_max: usize) {
        while self.segment_of(self.first_cached()).is_some() {
            let overhead = self.cache.len() * size_of::<Entry>();
            if self.bytes_from(self.first_cached()) as usize + overhead <= bytes_max {
                break;
            }
            self.cache.pop_front();
        }
    }

    /// Plans to read what the log holds in `range`, stopping short of `bytes_max` after one entry.
    pub fn plan(&self, range: Range<u64>, bytes_max: u64) -> ReadPlan {
        let start = range.start.clamp(self.first, self.span().end);
        let limit = self.total_before(start).saturating_add(bytes_max);
        let first_cached = self.first_cached();
        let mut plan = ReadPlan { on_disk: Vec::new(), cached: Vec::new() };
        for index in start..range.end.min(self.span().end) {
            let slot = &self.slots[self.position(index)];
            if slot.total_bytes > limit && index > start {
                break;
            }
            if index >= first_cached {
                plan.cached.push(self.cache[(index - first_cached) as usize].clone());
                continue;
            }
            assert!(slot.place != UNWRITTEN, "entry {index} is neither cached nor in a file");
            let offset = slot.place.offset as usize;
            let record = offset..offset + (slot.total_bytes - self.total_before(index)) as usize;
            match plan.on_disk.last_mut() {
                Some(read) if read.segment.number == slot.place.segment => {
                    read.records.push(record)
                }
                _ => {
                    let segment = self.segments[&slot.place.segment].clone();
                    plan.on_disk.push(SegmentRead { segment, first: index, records: vec![record] });
                }
            }
        }
        plan
    }

    fn first_cached(&self) -> u64 {
        self.span().end - self.cache.len() as u64
    }

    /// How many slots come before `index`.
    fn position(&self, index: u64) -> usize {
        index.saturating_sub(self.first).min(self.slots.len() as u64) as usize
    }

    fn total_before(&self, index: u64) -> u64 {
        let previous = self.position(index).checked_sub(1);
        previous.map_or(self.first_total_bytes, |position| self.slots[position].total_bytes)
    }
}

/// A read that can go ahead without the index's lock. Written bytes never change and its files stay
/// open, so it gives the log as it was when planned.
pub(super) struct ReadPlan {
    on_disk: Vec<SegmentRead>,
    cached: Vec<Entry>,
}

/// Consecutive entries in one segment.
struct SegmentRead {
    segment: Arc<Segment>,
    first: u64,
    records: Vec<Range<usize>>,
}

impl ReadPlan {
    pub fn needs_disk(&self) -> bool {
        !self.on_disk.is_empty()
    }

    pub fn read(self) -> Result<Vec<Entry>> {
        if !self.needs_disk() {
            return Ok(self.cached);
        }
        let mut entries = Vec::new();
        for SegmentRead { segment, first, records } in self.on_disk {
            let (start, end) = (records[0].start, records[records.len() - 1].end);
            let bytes = Bytes::from(segment.file.read(start as u64, end - start)?);
            for (index, record) in (first..).zip(records) {
                match LogRecord::decode(&mut bytes.slice(record.start - start..record.end - start))
                {
                    Some(LogRecord::Entry(entry)) if entry.log_id.index == index => {
                        entries.push(entry)
                    }
                    _ => {
                        let detail = format!("entry {index} does not match its checksum");
                        return Err(Error::damaged(&segment.file.path, detail));
                    }
                }
            }
        }
        entries.extend(self.cached);
        Ok(entries)
    }
}
