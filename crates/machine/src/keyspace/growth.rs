//! Holding writes to the data limit.
//!
//! A full store refuses growth, but whoever holds a lock must still be able to renew and release it,
//! and a consumer to pop. So a transaction is judged as a whole, once it has run. It passes if the store
//! is within its limit, or no larger than before. It also passes if it grew only by:
//!
//! - a counter's digits, or the key that a member was moved to; or
//! - a little in keys that will soon expire, while it shrank or rewrote another key that was there.
//!   Redisson and python-redis-lock leave such a marker as they release.
//!
//! Those two use up a fixed headroom above the limit, so that no caller can grow the store without end.

use bytes::Bytes;

use crate::limits::{GRACE_BYTES_MAX, GRACE_KEYS_MAX};

/// Whether a change is held to the data limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataLimit {
    Applies,
    /// It is a counter's, or moves a member that was counted already.
    Waived,
}

/// What the present transaction has done to the size of the store.
#[derive(Default)]
pub struct Growth {
    /// Whether the transaction is judged at its end. If not, each write is judged by itself.
    pub is_deferred: bool,
    net_bytes: i64,
    waived_bytes: i64,
    /// While the store was full or nearly so: the keys that grew, and some of those that did not.
    grown: Vec<(u32, Bytes)>,
    spared: Vec<(u32, Bytes)>,
}

/// What the limit makes of a transaction.
pub enum GrowthVerdict {
    Passes,
    /// It passes if there is headroom, and each of these keys is gone or will soon be.
    NeedsGrace(Vec<(u32, Bytes)>),
    Refused,
}

impl Growth {
    pub fn deferred() -> Self {
        Self { is_deferred: true, ..Self::default() }
    }

    /// Notes that a key grew by `bytes`, or shrank, of which `waived_bytes` are not held to the limit.
    pub fn note(&mut self, db: u32, key: &Bytes, [bytes, waived_bytes]: [i64; 2], is_tight: bool) {
        self.net_bytes += bytes;
        self.waived_bytes += waived_bytes;
        let keys = if bytes > waived_bytes { &mut self.grown } else { &mut self.spared };
        if is_tight && keys.len() <= GRACE_KEYS_MAX {
            keys.push((db, key.clone()));
        }
    }

    pub fn judge(self, is_full: bool) -> GrowthVerdict {
        let held_bytes = self.net_bytes - self.waived_bytes;
        let is_small = held_bytes <= GRACE_BYTES_MAX && self.grown.len() <= GRACE_KEYS_MAX;
        if !is_full || self.net_bytes <= 0 {
            GrowthVerdict::Passes
        } else if held_bytes <= 0 {
            GrowthVerdict::NeedsGrace(Vec::new())
        } else if is_small && self.spared.iter().any(|key| !self.grown.contains(key)) {
            GrowthVerdict::NeedsGrace(self.grown)
        } else {
            GrowthVerdict::Refused
        }
    }
}
