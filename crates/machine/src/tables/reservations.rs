//! Progress for scripts on busy keys.
//!
//! A script commits only if what it read is unchanged, so steady writes to its keys could starve it
//! for ever. After losing, it may reserve them for a moment, and other writers of those keys are
//! *deferred*: they do not run, and their node sends them again. Reservations rank by age, so two can
//! never wait for each other.
//!
//! A *wide* reservation covers keys that its script never named: a range that it listed, or all of
//! them. That is short and never renewed, so that the writers that it held back always get a turn.

use nxkv_proto::state::{Meta, Reservation, reservation::Pattern};

use crate::{
    Access, Glob, Keys, OpInfo, View,
    command::{Op, Txn, guard},
    describe,
    level::{self, LEVEL_2},
    limits::*,
    storage::{layout::hash, stored_meta},
};

/// The reservations, oldest first, as the transactions of one batch meet them.
pub struct Reservations<'a> {
    all: &'a mut Vec<Reservation>,
    /// The process that sent the batch.
    origin: u64,
    now_ms: u64,
    level: u32,
}

/// Patterns that have been compiled, which is costly, for as long as one entry is applied.
#[derive(Default)]
pub struct Globs(Vec<Glob>);

impl Globs {
    fn matches(&mut self, pattern: &[u8], key: &[u8]) -> bool {
        let at = self.0.iter().position(|glob| glob.source() == pattern).unwrap_or_else(|| {
            self.0.push(Glob::new(pattern).expect("a speculation has compiled it before"));
            self.0.len() - 1
        });
        self.0[at].matches(key)
    }
}

/// How long a reservation may still hold back a transaction of this origin; `None` if none does. It
/// lets a node wait for that without sending the transaction through the log again and again.
pub fn held_back_ms(view: &dyn View, origin: u64, txn: &Txn) -> Option<u64> {
    let mut meta = stored_meta(view);
    let now_ms = meta.now_ms;
    let until_ms =
        Reservations::new(&mut meta, origin).holds_back_until_ms(txn, &mut Globs::default());
    until_ms.map(|until_ms| until_ms.saturating_sub(now_ms) + 1)
}

impl<'a> Reservations<'a> {
    pub fn new(meta: &'a mut Meta, origin: u64) -> Self {
        Self { now_ms: meta.now_ms, level: level::of(meta), all: &mut meta.reservations, origin }
    }

    pub fn drop_ended(&mut self) {
        self.all.retain(|reservation| self.now_ms <= reservation.until_ms);
    }

    /// The end of the oldest reservation that a transaction must wait for, if there is one.
    pub fn holds_back_until_ms(&self, txn: &Txn, globs: &mut Globs) -> Option<u64> {
        let is_ours = |other: &Reservation| txn.reserve_ms > 0 && other.origin == self.origin;
        let mut older = self.all.iter().take_while(|other| !is_ours(other));
        let ops = || txn.ops.iter().chain(&txn.otherwise);
        older.find(|other| ops().any(|op| disturbs(op, other, globs))).map(|it| it.until_ms)
    }

    /// Frees the keys of a reserving transaction that has passed.
    pub fn release(&mut self, txn: &Txn) {
        let passed = self.of_guards(txn);
        self.all.retain(|old| !overlaps(old, &passed));
    }

    /// Reserves the keys of a reserving transaction that has lost, if there is room.
    pub fn reserve(&mut self, txn: &Txn) {
        let new = self.of_guards(txn);
        let rank = self.all.iter().position(|old| overlaps(old, &new));
        // A wide one is not renewed, so that the writers that it held back get their turn.
        if self.level >= LEVEL_2 && is_wide(&new) && rank.is_some() {
            return self.release(txn);
        }
        let others = self.all.iter().enumerate().filter(|(at, _)| Some(*at) != rank);
        if others.map(|(_, it)| it.keys.len()).sum::<usize>() + new.keys.len() > RESERVED_KEYS_MAX {
            return;
        }
        match rank {
            Some(rank) => self.all[rank] = new,
            None if self.all.len() < RESERVATIONS_MAX => self.all.push(new),
            None => {}
        }
    }

    /// Whether its reservation would span the store, or a whole database.
    pub fn would_cover_everything(&self, txn: &Txn) -> bool {
        let new = self.of_guards(txn);
        covers_everything(&new)
            || new.patterns.iter().any(|it| it.from.is_empty() && it.to.is_none())
    }

    /// A reservation of what a transaction guards.
    fn of_guards(&self, txn: &Txn) -> Reservation {
        let mut new = Reservation { origin: self.origin, ..Reservation::default() };
        let mut needs_everything = false;
        for guard in &txn.guards {
            match &guard.kind {
                Some(guard::Kind::StoreVersion(_)) => needs_everything = true,
                Some(guard::Kind::Listed(listed)) => new.patterns.push(Pattern {
                    db: guard.db,
                    from: guard.key.clone(),
                    to: listed.to.clone(),
                    glob: listed.pattern.clone(),
                }),
                _ => new.keys.push(hash(guard.db, &guard.key)),
            }
        }
        new.keys.sort_unstable();
        new.keys.dedup();
        // The pages of one scan make one range. A gap between two may hold other users' keys.
        new.patterns.dedup_by(|next, first| {
            let follows = (next.db, &next.glob) == (first.db, &first.glob)
                && first.from <= next.from
                && first.to.as_ref().is_none_or(|to| next.from <= to);
            if follows {
                first.to = first.to.take().zip(next.to.take()).map(|(one, other)| one.max(other));
            }
            follows
        });

        needs_everything |= new.patterns.len() > RESERVED_PATTERNS_MAX;
        needs_everything |= self.level < LEVEL_2 && new.keys.len() > LEVEL_1_RESERVED_KEYS_MAX;
        if needs_everything {
            (new.keys, new.patterns) = (Vec::new(), Vec::new());
        }
        let is_short = self.level >= LEVEL_2 && is_wide(&new);
        let longest_ms = if is_short { RESERVE_WIDE_MS_MAX } else { RESERVE_MS_MAX };
        Reservation { until_ms: self.now_ms + u64::from(txn.reserve_ms.min(longest_ms)), ..new }
    }
}

fn covers_everything(reservation: &Reservation) -> bool {
    reservation.keys.is_empty() && reservation.patterns.is_empty()
}

fn is_wide(reservation: &Reservation) -> bool {
    covers_everything(reservation) || !reservation.patterns.is_empty()
}

/// Whether two reservations are for the same script's keys.
fn overlaps(old: &Reservation, new: &Reservation) -> bool {
    let is_listed = |new: &Pattern| old.patterns.iter().any(|old| old.glob == new.glob);
    old.origin == new.origin
        && (covers_everything(old)
            || covers_everything(new)
            || new.keys.iter().any(|key| old.keys.binary_search(key).is_ok())
            || new.patterns.iter().any(is_listed))
}

fn disturbs(op: &Op, reservation: &Reservation, globs: &mut Globs) -> bool {
    let OpInfo { access, keys, .. } = describe(op);
    let is_covered = |(db, key): (u32, &[u8])| {
        let mut ranges = reservation.patterns.iter().filter(|it| {
            it.db == db && *it.from <= *key && it.to.as_deref().is_none_or(|to| key < to)
        });
        covers_everything(reservation)
            || reservation.keys.binary_search(&hash(db, key)).is_ok()
            || ranges.any(|range| globs.matches(&range.glob, key))
    };
    access == Access::Write && (matches!(keys, Keys::Database) || keys.named(op.db).any(is_covered))
}
