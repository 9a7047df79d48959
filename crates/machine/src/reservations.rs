//! Progress for scripts on busy keys.
//!
//! A script commits only if what it read is unchanged, so steady writes to its keys could starve it
//! for ever. After losing, it may reserve them for a moment, and other writers of those keys are
//! deferred. Reservations rank by age, so two can never wait for each other.

use nxkv_proto::state::{Reservation, reservation::Pattern};

use crate::{
    Access, Glob, Keys, OpInfo,
    command::{Op, Txn, guard},
    describe,
    draft::{Draft, stored_meta},
    layout::hash,
    level::LEVEL_2,
    limits::*,
    view::View,
};

/// How long a reservation may still hold back a transaction of this origin; `None` if none does. It
/// lets a node wait for that without sending the transaction through the log again and again.
pub fn held_back_ms(view: &dyn View, origin: u64, txn: &Txn) -> Option<u64> {
    let meta = stored_meta(view);
    in_the_way(&meta.reservations, origin, txn)
        .map(|it| it.until_ms.saturating_sub(meta.now_ms) + 1)
}

fn in_the_way<'a>(all: &'a [Reservation], origin: u64, txn: &Txn) -> Option<&'a Reservation> {
    let is_ours = |other: &Reservation| txn.reserve_ms > 0 && other.origin == origin;
    let mut older = all.iter().take_while(|other| !is_ours(other));
    older.find(|other| txn.ops.iter().chain(&txn.otherwise).any(|op| disturbs(op, other)))
}

fn covers_everything(reservation: &Reservation) -> bool {
    reservation.keys.is_empty() && reservation.patterns.is_empty()
}

fn covers(reservation: &Reservation, db: u32, key: &[u8]) -> bool {
    let matches = |pattern: &Pattern| {
        pattern.db == db
            && key.starts_with(&pattern.prefix)
            && Glob::new(&pattern.glob).is_ok_and(|glob| glob.matches(key))
    };
    covers_everything(reservation)
        || reservation.keys.binary_search(&hash(db, key)).is_ok()
        || reservation.patterns.iter().any(matches)
}

/// Whether two reservations are for the same script's keys.
fn overlaps(old: &Reservation, new: &Reservation) -> bool {
    old.origin == new.origin
        && (covers_everything(old)
            || covers_everything(new)
            || new.keys.iter().any(|key| old.keys.binary_search(key).is_ok())
            || new.patterns.iter().any(|pattern| old.patterns.contains(pattern)))
}

fn disturbs(op: &Op, reservation: &Reservation) -> bool {
    let OpInfo { access, keys, .. } = describe(op);
    let is_covered = || keys.named().any(|key| covers(reservation, op.db, key));
    access == Access::Write && (matches!(keys, Keys::Database) || is_covered())
}

impl Draft<'_> {
    pub fn end_reservations(&mut self) {
        let now_ms = self.now_ms();
        self.work.meta.reservations.retain(|reservation| now_ms <= reservation.until_ms);
    }

    pub fn must_wait(&self, txn: &Txn) -> bool {
        in_the_way(&self.work.meta.reservations, self.work.origin, txn).is_some()
    }

    /// Reserves the keys of a reserving transaction that lost, or frees those of one that passed.
    pub fn settle_reservation(&mut self, txn: &Txn, lost: bool) {
        let (new, is_level_2) = (self.reservation_for(txn), self.has_level(LEVEL_2));
        let reservations = &mut self.work.meta.reservations;
        let rank = reservations.iter().position(|old| overlaps(old, &new));
        // One of every key is never renewed, so that all the writers that it held back get a turn.
        let has_had_its_turn = is_level_2 && covers_everything(&new) && rank.is_some();
        if !lost || has_had_its_turn {
            return reservations.retain(|old| !overlaps(old, &new));
        }
        let others = reservations.iter().enumerate().filter(|(at, _)| Some(*at) != rank);
        if others.map(|(_, it)| it.keys.len()).sum::<usize>() + new.keys.len() > RESERVED_KEYS_MAX {
            return;
        }
        match rank {
            Some(rank) => reservations[rank] = new,
            None if reservations.len() < RESERVATIONS_MAX => reservations.push(new),
            None => {}
        }
    }

    /// A reservation of what a transaction guards.
    fn reservation_for(&self, txn: &Txn) -> Reservation {
        let (mut keys, mut patterns, mut is_wide) = (Vec::new(), Vec::new(), false);
        for guard in &txn.guards {
            match &guard.kind {
                Some(guard::Kind::StoreVersion(_)) => is_wide = true,
                Some(guard::Kind::Listed(listed)) => patterns.push(Pattern {
                    db: guard.db,
                    prefix: guard.key.clone(),
                    glob: listed.pattern.clone(),
                }),
                _ => keys.push(hash(guard.db, &guard.key)),
            }
        }
        keys.sort_unstable();
        keys.dedup();
        // The pages of one scan share their pattern.
        patterns.dedup();

        let mut reserve_ms = txn.reserve_ms.min(RESERVE_MS_MAX);
        if !self.has_level(LEVEL_2) {
            is_wide |= keys.len() > LEVEL_1_RESERVED_KEYS_MAX;
        } else if is_wide || patterns.len() > RESERVED_PATTERNS_MAX {
            (is_wide, reserve_ms) = (true, reserve_ms.min(RESERVE_ALL_MS_MAX));
        }
        if is_wide {
            (keys, patterns) = (Vec::new(), Vec::new());
        }
        let until_ms = self.now_ms() + u64::from(reserve_ms);
        Reservation { origin: self.work.origin, until_ms, keys, patterns }
    }
}
