//! Deadlines: working them out, indexing them, and sweeping what is overdue or flushed.
//!
//! Sweeping only frees space and wakes waiters. It decides no reply, since loading an overdue key
//! expires it anyway, and so it can be bounded.
//!
//! Every deadline is on the cluster clock, which stands still while all nodes are down. One that was
//! given as a Unix time (EXAT) is *absolute*: it also passes when that time does, and has a second index.

use bytes::Bytes;
use nxkv_proto::state::{Deadline, Meta, Record};

use crate::{
    command::{Expiry, Refusal, expiry::Kind},
    draft::{Draft, decode},
    layout::{self, DEADLINES, UNIX_DEADLINES},
    level::LEVEL_2,
    limits::SWEEP_RECORDS,
};

/// An expiry, worked out.
pub(crate) struct Lifetime {
    pub deadline: Option<Deadline>,
    /// It names a Unix time that has already come.
    pub over: bool,
}

/// The moment of an entry or a read, on both clocks.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub ms: u64,
    unix_ms: i64,
}

impl Now {
    pub fn of(meta: &Meta) -> Self {
        let unix_ms = meta.wall_offset_ms.saturating_add_unsigned(meta.now_ms);
        Self { ms: meta.now_ms, unix_ms: unix_ms.max(meta.unix_passed_ms) }
    }

    /// `None` once it has passed. A key lives through its last millisecond, since stamps are rounded
    /// down, and equality may be up to a millisecond early.
    pub fn ms_until(self, deadline: Deadline) -> Option<u64> {
        let left_ms = deadline.at_ms.checked_sub(self.ms)?;
        if !deadline.absolute {
            return Some(left_ms);
        }
        Some(left_ms.min(deadline.unix_ms.saturating_sub(self.unix_ms).try_into().ok()?))
    }

    pub fn is_past(self, record: &Record) -> bool {
        record.deadline.is_some_and(|deadline| self.ms_until(deadline).is_none())
    }
}

/// One of the two indexes of deadlines.
#[derive(Clone, Copy)]
enum Index {
    Cluster,
    Unix,
}

impl Index {
    fn table(self) -> u8 {
        match self {
            Index::Cluster => DEADLINES,
            Index::Unix => UNIX_DEADLINES,
        }
    }

    /// Where a deadline stands in this index, if it does.
    fn time_of(self, deadline: Option<Deadline>) -> Option<u64> {
        match self {
            Index::Cluster => Some(deadline?.at_ms),
            Index::Unix => deadline.filter(|it| it.absolute)?.unix_ms.try_into().ok(),
        }
    }

    fn now_ms(self, now: Now) -> u64 {
        match self {
            Index::Cluster => now.ms,
            Index::Unix => now.unix_ms.try_into().unwrap_or(0),
        }
    }

    /// How many entries it has, and a storage key at or before the first.
    fn state(self, meta: &mut Meta) -> (&mut u64, &mut Bytes) {
        match self {
            Index::Cluster => (&mut meta.deadlines, &mut meta.sweep_from),
            Index::Unix => (&mut meta.unix_deadlines, &mut meta.unix_sweep_from),
        }
    }
}

/// The time on the cluster clock before which no key is overdue.
pub(crate) fn next_due_ms(meta: &Meta) -> Option<u64> {
    let first_due = |from: &Bytes| layout::split_deadline(from).0 + 1;
    let by_cluster = (meta.deadlines > 0).then(|| first_due(&meta.sweep_from));
    let by_unix = (meta.unix_deadlines > 0).then(|| {
        let unix_ms = Index::Unix.now_ms(Now::of(meta));
        meta.now_ms.saturating_add(first_due(&meta.unix_sweep_from).saturating_sub(unix_ms))
    });
    by_cluster.into_iter().chain(by_unix).min()
}

/// How many small records a record of this size is worth when sweeping.
pub(crate) fn weight(record_bytes: usize) -> usize {
    1 + record_bytes / 4096
}

impl Draft<'_> {
    pub fn unix_ms(&self) -> i64 {
        self.work.meta.wall_offset_ms.saturating_add_unsigned(self.now_ms())
    }

    pub fn deadline_after(&self, ttl_ms: u64) -> Deadline {
        let unix_ms = self.unix_ms().saturating_add_unsigned(ttl_ms);
        Deadline { at_ms: self.now_ms() + ttl_ms, unix_ms, absolute: false }
    }

    pub fn lifetime(
        &self,
        expiry: Option<Expiry>,
        current: Option<Deadline>,
    ) -> Result<Lifetime, Refusal> {
        // A script's deadline may have passed before its commit, which must still find the key there.
        let may_be_absolute = |unix_ms| self.has_level(LEVEL_2) && unix_ms >= self.now().unix_ms;
        let mut over = false;
        let deadline = match expiry.and_then(|expiry| expiry.kind) {
            None => None,
            Some(Kind::Keep(_)) => current,
            Some(Kind::AfterMs(ttl_ms)) => {
                self.unix_ms().checked_add_unsigned(ttl_ms).ok_or(Refusal::TtlTooLong)?;
                Some(self.deadline_after(ttl_ms))
            }
            Some(Kind::AtUnixMs(unix_ms)) => {
                let ttl_ms = unix_ms.saturating_sub(self.unix_ms());
                over = ttl_ms <= 0;
                let at_ms = self.now_ms().saturating_add_signed(ttl_ms);
                Some(Deadline { at_ms, unix_ms, absolute: may_be_absolute(unix_ms) })
            }
            Some(Kind::Resolved(given)) => Some(Deadline {
                unix_ms: given.unix_ms,
                absolute: given.absolute && may_be_absolute(given.unix_ms),
                ..self.deadline_after(given.ttl_ms)
            }),
        };
        Ok(Lifetime { deadline, over })
    }

    /// Keeps the indexes in step with a record whose deadline goes from `old` to `new`.
    pub fn move_deadline(&mut self, record: &[u8], old: Option<Deadline>, new: Option<Deadline>) {
        if old != new {
            for index in [Index::Cluster, Index::Unix] {
                self.move_entry(index, record, index.time_of(old), index.time_of(new));
            }
        }
    }

    fn move_entry(&mut self, index: Index, record: &[u8], old: Option<u64>, new: Option<u64>) {
        if let Some(old) = old {
            self.erase(&layout::deadline(index.table(), old, record));
        }
        let (count, sweep_from) = index.state(&mut self.work.meta);
        *count = count.saturating_sub(old.is_some().into());
        if *count == 0 {
            *sweep_from = Bytes::new();
        }
        if let Some(new) = new {
            let entry = layout::deadline(index.table(), new, record);
            if *count == 0 || entry[..] < *sweep_from {
                *sweep_from = Bytes::copy_from_slice(&entry);
            }
            *count += 1;
            self.write(&entry, Some(Bytes::new()));
        }
    }

    /// Expires overdue keys, soonest first, up to a bound.
    pub fn sweep(&mut self) {
        self.sweep_index(Index::Cluster);
        self.sweep_index(Index::Unix);

        let (now, from) = (self.now(), &self.work.meta.unix_sweep_from);
        let left_some =
            !from.is_empty() && layout::split_deadline(from).0 < Index::Unix.now_ms(now);
        self.work.meta.unix_passed_ms = if left_some { now.unix_ms } else { 0 };
    }

    fn sweep_index(&mut self, index: Index) {
        let now_ms = index.now_ms(self.now());
        let from = index.state(&mut self.work.meta).1.clone();
        let is_due = |entry: &Bytes| layout::split_deadline(entry).0 < now_ms;
        if from.is_empty() || !is_due(&from) {
            return;
        }

        // Take one entry more than will be swept, to start from next time.
        let mut entries = Vec::new();
        for (entry, _) in self.range(&from, &[index.table() + 1]) {
            let last = !is_due(&entry) || entries.len() == SWEEP_RECORDS;
            entries.push(entry);
            if last {
                break;
            }
        }

        let handed_over = self.work.report.wakes.len();
        let mut spent = 0;
        for entry in entries {
            if !is_due(&entry) || spent >= SWEEP_RECORDS {
                // A hand-over makes a new deadline, which may come before `entry`.
                let made_one = self.work.report.wakes.len() > handed_over;
                let soonest_new = made_one
                    .then(|| layout::deadline(index.table(), now_ms, b"").into_vec().into());
                *index.state(&mut self.work.meta).1 =
                    soonest_new.filter(|new: &Bytes| *new < entry).unwrap_or(entry);
                break;
            }
            let stored = layout::split_deadline(&entry).1;
            let Some(record) = self.raw(&stored) else { continue };
            spent += weight(record.len());
            let (space, key) = layout::split_record(&stored);
            match self.work.meta.databases.iter().position(|db| db.space == space) {
                Some(db) => drop(self.load(db as u32, &key)),
                None => self.discard(stored, record),
            }
        }
    }

    /// Clears records out of flushed spaces, up to a bound.
    pub fn collect_garbage(&mut self) {
        let mut spent = 0;
        while spent < SWEEP_RECORDS
            && let Some(from) = self.work.meta.discarded.pop()
        {
            let end = layout::end_of(&layout::record(layout::split_record(&from).0, b""));
            let mut garbage = Vec::new();
            let mut rest = None;
            for (stored, record) in self.range(&from, &end) {
                if spent >= SWEEP_RECORDS {
                    rest = Some(stored);
                    break;
                }
                spent += weight(record.len());
                garbage.push((stored, record));
            }
            spent += 1;
            self.work.meta.discarded.extend(rest);
            for (stored, record) in garbage {
                self.discard(stored, record);
            }
        }
    }

    fn discard(&mut self, stored: Bytes, record: Bytes) {
        self.move_deadline(&stored, decode::<Record>(record).deadline, None);
        self.erase(&stored);
    }
}
