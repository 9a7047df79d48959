//! Progress for scripts on busy keys.
//!
//! A script commits only if what it read is unchanged, so steady writes to its keys could starve it
//! for ever. After losing, it may reserve them for a moment, and other writers of those keys are
//! deferred. Reservations rank by age, so two can never wait for each other.

use nxkv_proto::state::Reservation;

use crate::{
    command::{Op, Txn, guard, op::Kind},
    draft::Draft,
    layout::hash,
    limits::{RESERVATIONS_MAX, RESERVE_MS_MAX, RESERVED_KEYS_MAX},
};

/// The hashes of the keys that a transaction guards; empty for every key.
fn guarded(txn: &Txn) -> Vec<u64> {
    let mut keys: Vec<_> = txn.guards.iter().map(|guard| hash(guard.db, &guard.key)).collect();
    keys.sort_unstable();
    keys.dedup();
    let whole = |kind: &guard::Kind| matches!(kind, guard::Kind::StoreVersion(_));
    if keys.len() > RESERVED_KEYS_MAX || txn.guards.iter().flat_map(|guard| &guard.kind).any(whole)
    {
        keys.clear();
    }
    keys
}

fn covers(reservation: &Reservation, key: u64) -> bool {
    reservation.keys.is_empty() || reservation.keys.binary_search(&key).is_ok()
}

fn disturbs(op: &Op, reservation: &Reservation) -> bool {
    let reserved = |key: &[u8]| covers(reservation, hash(op.db, key));
    match &op.kind {
        Some(Kind::Set(_) | Kind::Del(_) | Kind::Expire(_) | Kind::Incr(_) | Kind::Append(_))
        | Some(Kind::Acquire(_) | Kind::Cancel(_)) => reserved(&op.key),
        Some(Kind::Rename(rename)) => reserved(&op.key) || reserved(&rename.to),
        Some(Kind::SetMany(many)) => many.pairs.iter().any(|pair| reserved(&pair.key)),
        Some(Kind::Flush(_)) => true,
        _ => false,
    }
}

impl Draft<'_> {
    pub fn end_reservations(&mut self) {
        let now_ms = self.now_ms();
        self.work.meta.reservations.retain(|reservation| now_ms <= reservation.until_ms);
    }

    pub fn must_wait(&self, txn: &Txn) -> bool {
        let is_ours = |other: &Reservation| txn.reserve_ms > 0 && other.origin == self.work.origin;
        let mut older = self.work.meta.reservations.iter().take_while(|other| !is_ours(other));
        older.any(|other| txn.ops.iter().chain(&txn.otherwise).any(|op| disturbs(op, other)))
    }

    /// Reserves the keys of a reserving transaction that lost, or frees those of one that passed.
    pub fn settle_reservation(&mut self, txn: &Txn, lost: bool) {
        let (origin, keys) = (self.work.origin, guarded(txn));
        let until_ms = self.now_ms() + u64::from(txn.reserve_ms.min(RESERVE_MS_MAX));
        let overlaps = |old: &Reservation| {
            old.origin == origin && (keys.is_empty() || keys.iter().any(|&key| covers(old, key)))
        };
        let reservations = &mut self.work.meta.reservations;
        if !lost {
            reservations.retain(|old| !overlaps(old));
        } else if let Some(rank) = reservations.iter().position(overlaps) {
            reservations[rank] = Reservation { origin, until_ms, keys };
        } else if reservations.len() < RESERVATIONS_MAX {
            reservations.push(Reservation { origin, until_ms, keys });
        }
    }
}
