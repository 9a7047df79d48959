//! The one budget of memory for the requests and unsent replies of all clients, on both ports.
//!
//! Whoever keeps bytes for a client holds a [`MemoryPermit`] of that size. The first few kilobytes of
//! a permit are free, so locks, SETNXs and renewals are served however much others hoard. Memory is
//! bounded all the same, because calls and connections are limited in number.
//!
//! What can best do without memory is refused first:
//!
//! | Use | Method | Refused once the budget is |
//! |---|---|---|
//! | reading ahead of a Redis client that takes no replies; a watcher's longer responses | `hold_spare` | half used |
//! | the copy of a published message that its subscribers share | `hold_spare` | half used |
//! | the gRPC reply to a request that changed nothing | `hold_reply` | seven eighths used |
//! | a large event for watchers; a subscriber's queue | `hold_reply` | seven eighths used |
//! | a request | `try_hold`, `hold` | used up |
//! | the gRPC reply to a write, before the write runs | `reserve` | used up |
//! | the Redis reply to a write, before the write runs | `set_aside_if_short` | used up |

use std::sync::Arc;

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use crate::{
    error::{Error, Reason},
    limits::CLIENT_BYTES_MAX,
};

pub const EXHAUSTED: &str = "this node's clients are over their limit of 256 MiB";

/// What all reservations may take together. Each is for the largest reply possible, which is seldom
/// the real one, so without this a burst of small writes could use up the budget.
pub const RESERVED_BYTES_MAX: usize = CLIENT_BYTES_MAX / 2;

/// The failure of a request that there is no memory for.
pub fn over_budget() -> Error {
    Error::not_applied(Reason::Overloaded, EXHAUSTED)
}

/// A handle on the node's budget.
#[derive(Clone)]
pub struct MemoryBudget {
    bytes: Arc<Semaphore>,
    /// Counts the reservations a second time, against [`RESERVED_BYTES_MAX`].
    reservable_bytes: Arc<Semaphore>,
}

/// A part of the budget, which is given back when this is dropped.
pub struct MemoryPermit {
    held: OwnedSemaphorePermit,
    free_bytes: usize,
}

/// Memory set aside for a reply whose size is not known yet.
pub struct ReplyReservation {
    permit: MemoryPermit,
    _reserved: OwnedSemaphorePermit,
}

impl MemoryBudget {
    pub fn new() -> Self {
        Self {
            bytes: Arc::new(Semaphore::new(CLIENT_BYTES_MAX)),
            reservable_bytes: Arc::new(Semaphore::new(RESERVED_BYTES_MAX)),
        }
    }

    /// An empty permit, which can hold `free_bytes` without drawing on the budget.
    pub fn permit(&self, free_bytes: usize) -> MemoryPermit {
        let held = self.bytes.clone().try_acquire_many_owned(0).expect("a budget is never closed");
        MemoryPermit { held, free_bytes }
    }

    /// Sets `bytes` aside. It waits for earlier reservations, which end when their writes do. It does
    /// not wait for memory that clients hold, since they may never give it back.
    pub async fn reserve(&self, bytes: usize, deadline: Instant) -> Option<ReplyReservation> {
        assert!(bytes <= RESERVED_BYTES_MAX, "a reservation of {bytes} bytes can never be met");
        let reserved = self.reservable_bytes.clone().acquire_many_owned(bytes as u32);
        let reserved = timeout_at(deadline, reserved).await.ok()?.ok()?;
        let mut permit = self.permit(0);
        permit.try_hold(bytes).then_some(ReplyReservation { permit, _reserved: reserved })
    }

    /// Whether more than half of it is in use.
    pub fn is_short(&self) -> bool {
        self.bytes.available_permits() < CLIENT_BYTES_MAX / 2
    }

    /// Sets `bytes` aside if memory is short, and otherwise nothing: a pop's reply could take a megabyte,
    /// and to reserve that for each would limit how many can share a commit. `None` if there is no room.
    pub fn set_aside_if_short(&self, bytes: usize) -> Option<MemoryPermit> {
        let mut permit = self.permit(0);
        (!self.is_short() || permit.try_hold(bytes)).then_some(permit)
    }
}

impl ReplyReservation {
    /// Keeps what the real reply needs, and gives back the rest.
    pub fn shrink_to(mut self, bytes: usize) -> MemoryPermit {
        self.permit.shrink_to(bytes);
        self.permit
    }
}

impl MemoryPermit {
    /// Whether it takes nothing from the budget.
    pub fn is_free(&self) -> bool {
        self.held.num_permits() == 0
    }

    /// Takes over what `other` holds.
    pub fn merge(&mut self, other: MemoryPermit) {
        self.held.merge(other.held);
    }

    /// Moves `bytes` of what it holds, or all if that is less, to a permit of their own.
    pub fn split(&mut self, bytes: usize) -> MemoryPermit {
        let held = self.held.split(bytes.min(self.held.num_permits())).expect("it holds that much");
        MemoryPermit { held, free_bytes: 0 }
    }

    /// Grows or shrinks to `bytes`, waiting for memory. False if there is none by the deadline.
    pub async fn hold(&mut self, bytes: usize, deadline: Instant) -> bool {
        let Some(lacking) = self.shrink_to(bytes) else { return true };
        let more = self.held.semaphore().clone().acquire_many_owned(lacking);
        let more = timeout_at(deadline, more).await;
        more.ok().and_then(Result::ok).map(|more| self.held.merge(more)).is_some()
    }

    /// As [`Self::hold`], without waiting.
    pub fn try_hold(&mut self, bytes: usize) -> bool {
        self.hold_leaving(bytes, 0)
    }

    /// As [`Self::try_hold`], leaving an eighth of the budget, so that unread replies stop no write.
    pub fn hold_reply(&mut self, bytes: usize) -> bool {
        self.hold_leaving(bytes, CLIENT_BYTES_MAX / 8)
    }

    /// As [`Self::try_hold`], leaving half of the budget for those that need it.
    pub fn hold_spare(&mut self, bytes: usize) -> bool {
        self.hold_leaving(bytes, CLIENT_BYTES_MAX / 2)
    }

    fn hold_leaving(&mut self, bytes: usize, spare_bytes: usize) -> bool {
        let Some(lacking) = self.shrink_to(bytes) else { return true };
        let budget = self.held.semaphore().clone();
        budget.available_permits() >= spare_bytes + lacking as usize
            && budget.try_acquire_many_owned(lacking).map(|more| self.held.merge(more)).is_ok()
    }

    /// Gives back what `bytes` does not need. Returns how much it lacks for them, if anything.
    fn shrink_to(&mut self, bytes: usize) -> Option<u32> {
        let (needed, held) = (bytes.saturating_sub(self.free_bytes), self.held.num_permits());
        if needed < held {
            drop(self.held.split(held - needed));
        }
        (needed > held).then(|| (needed - held) as u32)
    }
}
