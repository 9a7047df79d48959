//! Holding writes to the data limit.
//!
//! A full store refuses growth, but whoever holds a lock must still be able to renew and release it,
//! and a consumer to pop. So a transaction is judged as a whole, once it has run, and passes if:
//!
//! - the store is within its limit, or no larger than before; or
//! - it also shrank or rewrote a key that was there, it grew by little, and only in keys that will soon
//!   expire. Redisson and python-redis-lock leave such a marker as they release.
//!
//! Counters, and moves between collections, never count as growth: they can add only a little for each
//! key or member that is there already.

use bytes::Bytes;

use crate::limits::GRACE_BYTES_MAX;

/// What the present transaction has done to the size of the store.
#[derive(Default)]
pub struct Growth {
    /// Whether the transaction is judged at its end. If not, each write is judged by itself.
    pub is_deferred: bool,
    net_bytes: i64,
    has_spared_a_key: bool,
    /// The keys that grew while the store was full.
    grown: Vec<(u32, Bytes)>,
}

/// What the limit makes of a transaction.
pub enum Admission {
    Passes,
    /// It passes if each of these keys is gone, or will soon be.
    PassesIfBrief(Vec<(u32, Bytes)>),
    Refused,
}

impl Growth {
    pub fn deferred() -> Self {
        Self { is_deferred: true, ..Self::default() }
    }

    /// Notes that a key went from one size to another, where 0 is absent.
    pub fn note(&mut self, db: u32, key: &Bytes, [old, new]: [u64; 2], is_full: bool) {
        self.net_bytes += new as i64 - old as i64;
        // A key that grew, and is then only given its TTL, was not spared.
        let is_ours =
            || self.grown.iter().rev().take(MARKERS_MAX).any(|it| (it.0, &it.1) == (db, key));
        if new <= old {
            self.has_spared_a_key = self.has_spared_a_key || !is_ours();
        } else if is_full {
            self.grown.push((db, key.clone()));
        }
    }

    pub fn judge(self, is_full: bool) -> Admission {
        if !is_full || self.net_bytes <= 0 {
            return Admission::Passes;
        }
        let is_small = self.net_bytes <= GRACE_BYTES_MAX && self.grown.len() <= MARKERS_MAX;
        if is_small && self.has_spared_a_key {
            Admission::PassesIfBrief(self.grown)
        } else {
            Admission::Refused
        }
    }
}

/// More writes that grow than this are no release.
const MARKERS_MAX: usize = 16;
