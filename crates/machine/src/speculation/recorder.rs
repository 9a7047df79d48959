//! The view that a speculation reads through, which turns each read into a guard.
//!
//! It goes by the table that is read, not by the operation that reads. A table that it knows no finer
//! guard for is guarded by the version of the whole store: slow under load, but never wrong.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use bytes::Bytes;
use nxkv_proto::state::{Meta, Queue, Record};

use super::framed_bytes;
use crate::{
    Direction, Glob, Key, Records, View,
    command::{Guard, Listed, guard::Kind},
    keyspace::{databases, deadlines::Now, digest::KeyDigest, slot},
    level::LEVEL_2,
    limits::{DATABASES, LISTED_KEYS_MAX, PATTERN_PLACE_WORK_BYTES, TXN_OPS_MAX},
    op,
    storage::{
        decode,
        layout::{self, CURSORS, DELETES, MEMBERS, QUEUES, RECORDS, SCRIPTS, WAITERS},
    },
};

/// What a speculation has read.
pub struct Recorder {
    now: Now,
    /// The store's version and each database's space, at the start.
    version: u64,
    spaces: [u64; DATABASES as usize],
    has_range_guards: bool,
    reads: RefCell<Reads>,
}

#[derive(Default)]
struct Reads {
    guards: Vec<Guard>,
    guard_bytes: usize,
    /// What no record shows: the keys in `first`, and the patterns that the commit must compile.
    work_bytes: usize,
    /// Records and queues as they were first read, and as they are read from then on.
    first: BTreeMap<Key, Option<Bytes>>,
    /// The large collections among them, by id: each one's storage key and revision.
    large: BTreeMap<u64, (Key, u64)>,
    guarded_lines: BTreeSet<(u32, Bytes)>,
    /// The keys in the ranges that are guarded.
    listed_keys: usize,
    /// One guard covers the whole store, so only keys that can expire need their own.
    guards_everything: bool,
    /// Only the log may say that a key has expired.
    has_met_overdue: bool,
}

impl Reads {
    fn add(&mut self, guard: Guard) {
        self.guard_bytes += framed_bytes(&guard);
        self.guards.push(guard);
    }
}

impl Recorder {
    pub fn new(meta: &Meta) -> Self {
        Self {
            now: Now::of(meta),
            version: databases::store_version(meta),
            spaces: std::array::from_fn(|db| databases::get(meta, db as u32).space),
            has_range_guards: meta.level >= LEVEL_2,
            reads: RefCell::default(),
        }
    }

    /// With `names`, the reader of a range looks only at the names that match, and not at values.
    pub fn over<'a>(&'a self, view: &'a dyn View, names: Option<&'a Glob>) -> impl View + 'a {
        Recorded { recorder: self, view, names }
    }

    pub fn add(&self, guard: Guard) {
        self.reads.borrow_mut().add(guard);
    }

    pub fn guard_everything(&self) {
        let mut reads = self.reads.borrow_mut();
        if !std::mem::replace(&mut reads.guards_everything, true) {
            reads.add(op::guard(0, Bytes::new(), Kind::StoreVersion(self.version)));
        }
    }

    /// Guards the line of a key that was freed, which decided who has it now. One that was not read
    /// was taken to be empty.
    pub fn guard_line(&self, db: u32, key: Bytes) {
        let version =
            self.first_read(&layout::queue(db, &key)).map_or(0, |it| decode::<Queue>(it).version);
        let mut reads = self.reads.borrow_mut();
        if !reads.guards_everything && reads.guarded_lines.insert((db, key.clone())) {
            reads.add(op::guard(db, key, Kind::QueueVersion(version)));
        }
    }

    /// Whether a large collection has changed since it was first read. Its members are too many to
    /// keep as they were, and would no longer fit its header.
    pub fn has_torn_collection(&self, view: &dyn View) -> bool {
        self.reads.borrow().large.values().any(|(stored, revision)| {
            view.get(stored).is_none_or(|record| decode::<Record>(record).revision != *revision)
        })
    }

    /// The guard of a collection's record covers its members. Any other id is the speculation's own.
    fn has_read_header(&self, member: &[u8]) -> bool {
        self.reads.borrow().large.contains_key(&layout::split_member(member).0)
    }

    fn first_read(&self, stored: &[u8]) -> Option<Bytes> {
        self.reads.borrow().first.get(stored).cloned().flatten()
    }

    /// How many guards there are, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        let reads = self.reads.borrow();
        (reads.guards.len(), reads.guard_bytes)
    }

    pub fn work_bytes(&self) -> usize {
        self.reads.borrow().work_bytes
    }

    pub fn has_met_overdue(&self) -> bool {
        self.reads.borrow().has_met_overdue
    }

    pub fn guards(&self) -> Vec<Guard> {
        self.reads.borrow().guards.clone()
    }

    pub fn into_guards(self) -> Vec<Guard> {
        self.reads.into_inner().guards
    }

    /// The database and key of a record's storage key. `None` in a space that the speculation's own
    /// flush has made, which is empty, whatever the view has under that number.
    fn locate(&self, stored: &[u8]) -> Option<(u32, Bytes)> {
        let (space, key) = layout::split_record(&Bytes::copy_from_slice(stored));
        Some((self.spaces.iter().position(|&it| it == space)? as u32, key))
    }

    fn guard_record(&self, db: u32, key: Bytes, stored: &[u8], record: Option<Record>) {
        let mut reads = self.reads.borrow_mut();
        let is_overdue = record.as_ref().is_some_and(|record| self.now.is_past(record));
        if let Some(record) = record.as_ref().filter(|_| !is_overdue)
            && let Some(id) = slot::members_id(slot::value(record))
        {
            reads.large.insert(id, (Key::from_slice(stored), record.revision));
        }
        // Time alone does not move the store's version.
        let can_expire = record.as_ref().is_some_and(|record| record.deadline.is_some());
        reads.has_met_overdue |= is_overdue;
        if can_expire || !reads.guards_everything {
            let revision = record.filter(|_| !is_overdue).map_or(0, |record| record.revision);
            reads.add(op::guard(db, key, Kind::Revision(revision)));
        }
    }
}

struct Recorded<'a> {
    recorder: &'a Recorder,
    view: &'a dyn View,
    names: Option<&'a Glob>,
}

impl Recorded<'_> {
    /// Reads the same each time, and calls `first_time` the first.
    fn get_once(&self, stored: &[u8], first_time: impl FnOnce(&Option<Bytes>)) -> Option<Bytes> {
        if let Some(first) = self.recorder.reads.borrow().first.get(stored) {
            return first.clone();
        }
        let value = self.view.get(stored);
        first_time(&value);
        let mut reads = self.recorder.reads.borrow_mut();
        reads.work_bytes += stored.len();
        reads.first.insert(Key::from_slice(stored), value.clone());
        value
    }
}

impl View for Recorded<'_> {
    fn get(&self, stored: &[u8]) -> Option<Bytes> {
        match stored[0] {
            RECORDS => {
                let (db, key) = self.recorder.locate(stored)?;
                self.get_once(stored, |it| {
                    self.recorder.guard_record(db, key, stored, it.clone().map(decode))
                })
            }
            MEMBERS => {
                self.recorder.has_read_header(stored).then(|| self.view.get(stored)).flatten()
            }
            // A script is not shown who waits. The line matters once it frees the key: see `guard_line`.
            QUEUES => self.get_once(stored, |_| {}),
            // These are named after their content, and the last only serves a guard that is kept.
            SCRIPTS | CURSORS | DELETES => self.view.get(stored),
            _ => {
                self.recorder.guard_everything();
                self.view.get(stored)
            }
        }
    }

    fn range_going(&self, direction: Direction, from: &[u8], to: &[u8]) -> Records<'_> {
        let recorder = self.recorder;
        let needs_own_guard =
            recorder.has_range_guards && !recorder.reads.borrow().guards_everything;
        match from[0] {
            RECORDS => {
                let Some((db, first)) = recorder.locate(from) else {
                    return Box::new(std::iter::empty());
                };
                if needs_own_guard && direction == Direction::Up && from < to {
                    let space = layout::record(recorder.spaces[db as usize], b"");
                    return Box::new(RecordedRange {
                        recorded: self,
                        records: self.view.range(from, to),
                        db,
                        first,
                        end: to.strip_prefix(&space[..]).map(Bytes::copy_from_slice),
                        last_read: None,
                        digest: KeyDigest::new(self.names.is_none()),
                        keys: 0,
                    });
                } else if from < to {
                    recorder.guard_everything();
                }
            }
            MEMBERS if !recorder.has_read_header(from) => return Box::new(std::iter::empty()),
            MEMBERS | WAITERS | SCRIPTS | CURSORS => {}
            _ => recorder.guard_everything(),
        }
        self.view.range_going(direction, from, to)
    }
}

/// A range of records. When it is dropped, it guards as much as was read.
struct RecordedRange<'a> {
    recorded: &'a Recorded<'a>,
    records: Records<'a>,
    db: u32,
    first: Bytes,
    end: Option<Bytes>,
    /// `None` before the first record and after the last.
    last_read: Option<Bytes>,
    digest: KeyDigest,
    keys: usize,
}

impl Iterator for RecordedRange<'_> {
    type Item = (Bytes, Bytes);

    fn next(&mut self) -> Option<Self::Item> {
        self.last_read = None;
        let (stored, encoded) = self.records.next()?;
        let (key, record) = (layout::split_record(&stored).1, decode(encoded.clone()));
        let is_wanted = self.recorded.names.is_none_or(|glob| glob.matches(&key));
        if is_wanted && !self.recorded.recorder.now.is_past(&record) {
            self.digest.add(&key, &record);
        }
        self.keys += 1;
        self.last_read = Some(key);
        Some((stored, encoded))
    }
}

impl Drop for RecordedRange<'_> {
    fn drop(&mut self) {
        let Recorded { recorder, names, .. } = self.recorded;
        recorder.reads.borrow_mut().listed_keys += self.keys;
        if recorder.reads.borrow().listed_keys > LISTED_KEYS_MAX {
            return recorder.guard_everything();
        }
        let after_last =
            self.last_read.as_ref().map(|last| layout::successor(last).into_vec().into());
        let listed = Listed {
            to: after_last.or(self.end.take()),
            pattern: names.map_or("*".into(), |glob| glob.source().clone()),
            with_values: names.is_none(),
            digest: self.digest.finish(),
            keys_max: (self.keys + TXN_OPS_MAX) as u32,
        };
        recorder.reads.borrow_mut().work_bytes +=
            names.map_or(0, Glob::places) * PATTERN_PLACE_WORK_BYTES;
        recorder.add(op::guard(self.db, self.first.clone(), Kind::Listed(listed)));
    }
}
