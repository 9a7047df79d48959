//! The memory that clients share for their requests and unsent replies.
//!
//! Each share has a little for free, so small requests are served however much others hoard.

use std::sync::Arc;

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use crate::limits::CLIENT_BYTES_MAX;

pub const EXHAUSTED: &str = "this node's clients are over their limit of 256 MiB";

#[derive(Clone)]
pub struct MemoryBudget {
    bytes: Arc<Semaphore>,
    free_bytes: usize,
}

impl MemoryBudget {
    pub fn new(free_bytes: usize) -> Self {
        Self { bytes: Arc::new(Semaphore::new(CLIENT_BYTES_MAX)), free_bytes }
    }

    pub fn share(&self) -> MemoryPermit {
        let held = self.bytes.clone().try_acquire_many_owned(0).expect("the room is never closed");
        MemoryPermit { held, free_bytes: self.free_bytes }
    }
}

/// A part of the room.
pub struct MemoryPermit {
    held: OwnedSemaphorePermit,
    free_bytes: usize,
}

impl MemoryPermit {
    pub fn is_free(&self) -> bool {
        self.held.num_permits() == 0
    }

    /// Grows or shrinks to `bytes`, waiting for room. False if there is none by the deadline.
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

    /// As [`Self::try_hold`], leaving half of the room for requests that need it.
    pub fn hold_spare(&mut self, bytes: usize) -> bool {
        self.hold_leaving(bytes, CLIENT_BYTES_MAX / 2)
    }

    fn hold_leaving(&mut self, bytes: usize, spare_bytes: usize) -> bool {
        let Some(lacking) = self.shrink_to(bytes) else { return true };
        let room = self.held.semaphore().clone();
        room.available_permits() >= spare_bytes + lacking as usize
            && room.try_acquire_many_owned(lacking).map(|more| self.held.merge(more)).is_ok()
    }

    /// Gives back what `bytes` does not need, or tells how much more it does.
    fn shrink_to(&mut self, bytes: usize) -> Option<u32> {
        let (needed, held) = (bytes.saturating_sub(self.free_bytes), self.held.num_permits());
        if needed < held {
            drop(self.held.split(held - needed));
        }
        (needed > held).then(|| (needed - held) as u32)
    }
}
