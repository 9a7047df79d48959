//! Deadlines: working them out, indexing them, and sweeping what is overdue or flushed.
//!
//! Sweeping only frees space and wakes waiters. It decides no reply, since loading an overdue key
//! expires it anyway, and so it can be bounded.

use bytes::Bytes;
use nxkv_proto::state::{Deadline, Record};

use crate::{
    command::{Expiry, Refusal, expiry::Kind},
    draft::{Draft, decode},
    layout::{self, DEADLINES},
    limits::SWEEP_RECORDS,
};

/// An expiry, worked out.
pub(crate) struct Lifetime {
    pub deadline: Option<Deadline>,
    /// It names a Unix time that has already come.
    pub over: bool,
}

/// How many small records a record is worth when sweeping.
fn weight(record: &[u8]) -> usize {
    1 + record.len() / 4096
}

impl Draft<'_> {
    pub fn unix_ms(&self) -> i64 {
        self.work.meta.wall_offset_ms.saturating_add_unsigned(self.now_ms())
    }

    pub fn deadline_after(&self, ttl_ms: u64) -> Deadline {
        let unix_ms = self.unix_ms().saturating_add_unsigned(ttl_ms);
        Deadline { at_ms: self.now_ms() + ttl_ms, unix_ms }
    }

    pub fn lifetime(
        &self,
        expiry: Option<Expiry>,
        current: Option<Deadline>,
    ) -> Result<Lifetime, Refusal> {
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
                Some(Deadline { at_ms: self.now_ms().saturating_add_signed(ttl_ms), unix_ms })
            }
            Some(Kind::Resolved(given)) => {
                Some(Deadline { unix_ms: given.unix_ms, ..self.deadline_after(given.ttl_ms) })
            }
        };
        Ok(Lifetime { deadline, over })
    }

    /// Keeps the index in step with a record whose deadline goes from `old` to `new`.
    pub fn move_deadline(&mut self, record: &[u8], old: Option<Deadline>, new: Option<Deadline>) {
        if old == new {
            return;
        }
        if let Some(old) = old {
            self.erase(&layout::deadline(old.at_ms, record));
            self.work.meta.deadlines = self.work.meta.deadlines.saturating_sub(1);
        }
        if self.work.meta.deadlines == 0 {
            self.work.meta.sweep_from = Bytes::new();
        }
        if let Some(new) = new {
            let entry = layout::deadline(new.at_ms, record);
            let meta = &mut self.work.meta;
            if meta.deadlines == 0 || entry[..] < meta.sweep_from {
                meta.sweep_from = Bytes::copy_from_slice(&entry);
            }
            meta.deadlines += 1;
            self.write(&entry, Some(Bytes::new()));
        }
    }

    /// Expires overdue keys, soonest first, up to a bound.
    pub fn sweep(&mut self) {
        let (from, now_ms) = (self.work.meta.sweep_from.clone(), self.now_ms());
        let is_due = |entry: &Bytes| layout::split_deadline(entry).0 < now_ms;
        if from.is_empty() || !is_due(&from) {
            return;
        }

        // Take one entry more than will be swept, to start from next time.
        let mut entries = Vec::new();
        for (entry, _) in self.range(&from, &[DEADLINES + 1]) {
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
                let soonest_new = made_one.then(|| layout::deadline(now_ms, b"").into_vec().into());
                self.work.meta.sweep_from =
                    soonest_new.filter(|new: &Bytes| *new < entry).unwrap_or(entry);
                break;
            }
            let stored = layout::split_deadline(&entry).1;
            let Some(record) = self.raw(&stored) else { continue };
            spent += weight(&record);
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
                spent += weight(&record);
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
