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
//!
//! A transaction of one operation is judged write by write instead, as all are at level 1. There a
//! counter needs no headroom: what it adds is bounded by the counters that exist.

use bytes::Bytes;
use nxkv_proto::state::record::Value;

use super::{
    Keyspace, databases,
    slot::{self, Slot},
};
use crate::{
    command::Refusal,
    level::LEVEL_2,
    limits::{GRACE_BYTES_MAX, GRACE_HEADROOM_BYTES, GRACE_KEYS_MAX, GRACE_TTL_MS_MAX},
};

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
    is_deferred: bool,
    net_bytes: i64,
    waived_bytes: i64,
    /// While the store was full or nearly so: the keys that grew, and some of those that did not.
    grown: Vec<(u32, Bytes)>,
    not_grown: Vec<(u32, Bytes)>,
}

/// What the limit makes of a transaction.
enum GrowthVerdict {
    Passes,
    /// It passes if there is headroom, and each of these keys is gone or will soon be.
    NeedsGrace(Vec<(u32, Bytes)>),
    Refused,
}

impl Growth {
    pub fn deferred() -> Self {
        Self { is_deferred: true, ..Self::default() }
    }

    pub(super) fn note_flush(&mut self, freed_bytes: u64) {
        self.net_bytes -= freed_bytes as i64;
    }

    fn judge(self, is_full: bool) -> GrowthVerdict {
        let held_bytes = self.net_bytes - self.waived_bytes;
        let is_small = held_bytes <= GRACE_BYTES_MAX && self.grown.len() <= GRACE_KEYS_MAX;
        if !is_full || self.net_bytes <= 0 {
            GrowthVerdict::Passes
        } else if held_bytes <= 0 {
            GrowthVerdict::NeedsGrace(Vec::new())
        } else if is_small && self.not_grown.iter().any(|key| !self.grown.contains(key)) {
            GrowthVerdict::NeedsGrace(self.grown)
        } else {
            GrowthVerdict::Refused
        }
    }
}

impl Keyspace<'_> {
    /// From here until [`Self::judge_growth`], no write is refused for want of room.
    pub fn defer_growth(&mut self) {
        self.budget.growth = Growth::deferred();
    }

    /// Whether what was written since [`Self::defer_growth`] may stay.
    pub fn judge_growth(&mut self) -> Result<(), Refusal> {
        let is_full = self.is_over_limit(0);
        let passes = match std::mem::take(&mut self.budget.growth).judge(is_full) {
            GrowthVerdict::Passes => true,
            GrowthVerdict::Refused => false,
            GrowthVerdict::NeedsGrace(grown) => {
                self.has_headroom() && grown.iter().all(|(db, key)| self.ends_soon(*db, key))
            }
        };
        if passes { Ok(()) } else { Err(Refusal::Full) }
    }

    /// Lets a move that is judged by itself make a new key, which takes headroom in a full store.
    pub(super) fn admit_moves_key(&self) -> Result<(), Refusal> {
        let passes = self.budget.growth.is_deferred || self.has_headroom();
        if passes { Ok(()) } else { Err(Refusal::Full) }
    }

    fn has_headroom(&self) -> bool {
        self.bytes_over_limit() <= self.meta.excess_bytes + GRACE_HEADROOM_BYTES
    }

    fn ends_soon(&mut self, db: u32, key: &Bytes) -> bool {
        let slot = self.load(db, key);
        let left_ms = slot.deadline().and_then(|it| self.now().ms_until(it));
        !slot.exists() || left_ms.is_some_and(|left_ms| left_ms <= GRACE_TTL_MS_MAX)
    }

    pub fn set_data_limit(&mut self, bytes: u64) {
        self.meta.data_bytes_max = bytes;
        if self.has_level(LEVEL_2) {
            self.meta.excess_bytes = self.bytes_over_limit();
        }
    }

    /// Lowers the excess as data is freed, so that a store over its limit cannot fill that room again.
    pub fn lower_excess(&mut self) {
        self.meta.excess_bytes = self.meta.excess_bytes.min(self.bytes_over_limit());
    }

    fn bytes_over_limit(&self) -> u64 {
        databases::data_bytes(self.meta).saturating_sub(databases::data_bytes_max(self.meta))
    }

    /// Lets a key take a new size, unless that is refused at once.
    pub(super) fn admit(
        &mut self,
        slot: &Slot,
        size: u64,
        limit: DataLimit,
    ) -> Result<(), Refusal> {
        let growth = size.saturating_sub(slot.size());
        if self.budget.growth.is_deferred {
            // Never the member that is moved: its source has been credited with that.
            let empty_size = slot::size(&slot.key, &Value::String(Bytes::new()));
            let waived = if limit == DataLimit::Waived { growth.min(empty_size) } else { 0 };
            let (bytes, waived_bytes) = (size as i64 - slot.size() as i64, waived as i64);
            self.budget.growth.net_bytes += bytes;
            self.budget.growth.waived_bytes += waived_bytes;
            // Only a store that is full, or nearly so, will ask which keys they were.
            if self.is_over_limit(growth + GRACE_BYTES_MAX as u64) {
                let Growth { grown, not_grown, .. } = &mut self.budget.growth;
                let keys = if bytes > waived_bytes { grown } else { not_grown };
                if keys.len() <= GRACE_KEYS_MAX {
                    keys.push((slot.db, slot.key.clone()));
                }
            }
        } else if limit == DataLimit::Applies && growth > 0 && self.is_over_limit(growth) {
            return Err(Refusal::Full);
        }
        Ok(())
    }

    fn is_over_limit(&self, more_bytes: u64) -> bool {
        databases::data_bytes(self.meta) + more_bytes > databases::data_bytes_max(self.meta)
    }
}
