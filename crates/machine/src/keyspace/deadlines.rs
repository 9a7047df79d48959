//! When keys end: working a deadline out, telling whether it has passed, and indexing it.
//!
//! Every deadline is on the cluster clock, which stands still while all nodes are down. One that was
//! given as a Unix time (EXAT) is *absolute*: it also passes when that time does, and has a second index.

use bytes::Bytes;
use nxkv_proto::state::{Deadline, Meta, Record};

use crate::{
    command::{Expiry, Refusal, expiry::Kind},
    level::LEVEL_2,
    storage::{
        Counts,
        layout::{self, DEADLINES, UNIX_DEADLINES},
        overlay::Overlay,
    },
};

/// The moment of an entry or a read, on both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub ms: u64,
    pub unix_ms: i64,
    /// By which absolute deadlines are judged: `unix_ms`, unless that has just been set back.
    pub passed_unix_ms: i64,
    is_level_2: bool,
}

/// An expiry, worked out.
pub struct Lifetime {
    pub deadline: Option<Deadline>,
    /// It names a Unix time that has already come.
    pub is_over: bool,
}

impl Now {
    pub fn of(meta: &Meta) -> Self {
        let unix_ms = meta.wall_offset_ms.saturating_add_unsigned(meta.now_ms);
        let passed_unix_ms = unix_ms.max(meta.unix_passed_ms);
        Self { ms: meta.now_ms, unix_ms, passed_unix_ms, is_level_2: meta.level >= LEVEL_2 }
    }

    /// `None` once it has passed. A key lives through its last millisecond, since stamps are rounded
    /// down, and equality may be up to a millisecond early.
    pub fn ms_until(self, deadline: Deadline) -> Option<u64> {
        let left_ms = deadline.at_ms.checked_sub(self.ms)?;
        if !deadline.absolute {
            return Some(left_ms);
        }
        Some(left_ms.min(deadline.unix_ms.saturating_sub(self.passed_unix_ms).try_into().ok()?))
    }

    /// The time to store as that since which a key is held or waited for. Level 1 stores none.
    pub fn since_unix_ms(self) -> Option<u64> {
        self.unix_ms.try_into().ok().filter(|_| self.is_level_2)
    }

    pub fn is_past(self, record: &Record) -> bool {
        record.deadline.is_some_and(|deadline| self.ms_until(deadline).is_none())
    }

    pub fn after(self, ttl_ms: u64) -> Deadline {
        let unix_ms = self.unix_ms.saturating_add_unsigned(ttl_ms);
        Deadline { at_ms: self.ms + ttl_ms, unix_ms, absolute: false }
    }

    /// What `expiry` means for a key whose deadline is `current`.
    pub fn lifetime(
        self,
        expiry: Option<Expiry>,
        current: Option<Deadline>,
    ) -> Result<Lifetime, Refusal> {
        // A script's deadline may have passed before its commit, which must still find the key there.
        let may_be_absolute = |unix_ms| self.is_level_2 && unix_ms >= self.passed_unix_ms;
        let mut is_over = false;
        let deadline = match expiry.and_then(|expiry| expiry.kind) {
            None => None,
            Some(Kind::Keep(_)) => current,
            Some(Kind::AfterMs(ttl_ms)) => {
                self.unix_ms.checked_add_unsigned(ttl_ms).ok_or(Refusal::TtlTooLong)?;
                Some(self.after(ttl_ms))
            }
            Some(Kind::AtUnixMs(unix_ms)) => {
                let ttl_ms = unix_ms.saturating_sub(self.unix_ms);
                is_over = ttl_ms <= 0;
                let at_ms = self.ms.saturating_add_signed(ttl_ms);
                Some(Deadline { at_ms, unix_ms, absolute: may_be_absolute(unix_ms) })
            }
            Some(Kind::Resolved(given)) => Some(Deadline {
                unix_ms: given.unix_ms,
                absolute: given.absolute && may_be_absolute(given.unix_ms),
                ..self.after(given.ttl_ms)
            }),
        };
        Ok(Lifetime { deadline, is_over })
    }
}

/// The clock by which an index is ordered.
#[derive(Clone, Copy)]
pub enum Timeline {
    Cluster,
    Unix,
}

impl Timeline {
    pub const BOTH: [Self; 2] = [Self::Cluster, Self::Unix];

    pub fn table(self) -> u8 {
        match self {
            Self::Cluster => DEADLINES,
            Self::Unix => UNIX_DEADLINES,
        }
    }

    /// Where a deadline stands on it, if it does.
    pub fn time_of(self, deadline: Option<Deadline>) -> Option<u64> {
        match self {
            Self::Cluster => Some(deadline?.at_ms),
            Self::Unix => deadline.filter(|it| it.absolute)?.unix_ms.try_into().ok(),
        }
    }

    pub fn now_ms(self, now: Now) -> u64 {
        match self {
            Self::Cluster => now.ms,
            Self::Unix => now.passed_unix_ms.try_into().unwrap_or(0),
        }
    }
}

/// The storage keys of the records that have deadlines, soonest first.
pub struct DeadlineIndex<'a> {
    store: Overlay<'a>,
    table: u8,
    count: &'a mut u64,
    /// At or before the first entry, and empty if there is none. Without it, each look would have to
    /// step over all the entries that were deleted lately.
    first: &'a mut Bytes,
}

impl<'a> DeadlineIndex<'a> {
    pub fn new(store: Overlay<'a>, meta: &'a mut Meta, timeline: Timeline) -> Self {
        let (count, first) = match timeline {
            Timeline::Cluster => (&mut meta.deadlines, &mut meta.sweep_from),
            Timeline::Unix => (&mut meta.unix_deadlines, &mut meta.unix_sweep_from),
        };
        Self { store, table: timeline.table(), count, first }
    }

    pub fn remove(&mut self, at_ms: u64, record: &[u8], counts: Counts) {
        self.store.erase(&layout::deadline(self.table, at_ms, record));
        counts.lower(self.count, 1);
        if *self.count == 0 {
            *self.first = Bytes::new();
        }
    }

    pub fn insert(&mut self, at_ms: u64, record: &[u8]) {
        let entry = layout::deadline(self.table, at_ms, record);
        if *self.count == 0 || entry[..] < *self.first {
            *self.first = Bytes::copy_from_slice(&entry);
        }
        *self.count += 1;
        self.store.write(&entry, Some(Bytes::new()));
    }

    pub fn may_have_due(&self, now_ms: u64) -> bool {
        !self.first.is_empty() && layout::split_deadline(self.first).0 < now_ms
    }

    pub fn entries(&self) -> impl Iterator<Item = Bytes> {
        self.store.range(self.first, &[self.table + 1]).map(|(entry, _)| entry)
    }

    /// There must be no entry before `first`.
    pub fn start_at(&mut self, first: Bytes) {
        *self.first = first;
    }
}

/// The time on the cluster clock before which no key is overdue.
pub fn next_due_ms(meta: &Meta) -> Option<u64> {
    let first_due = |from: &Bytes| layout::split_deadline(from).0 + 1;
    let by_cluster = (meta.deadlines > 0).then(|| first_due(&meta.sweep_from));
    let by_unix = (meta.unix_deadlines > 0).then(|| {
        let unix_ms = Timeline::Unix.now_ms(Now::of(meta));
        meta.now_ms.saturating_add(first_due(&meta.unix_sweep_from).saturating_sub(unix_ms))
    });
    by_cluster.into_iter().chain(by_unix).min()
}
