//! The memory that all connections share for their requests, open transactions and unsent replies.
//!
//! Each connection has a little for free, so small requests are served however much others hoard.

use std::sync::Arc;

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::limits::{REDIS_BYTES_FREE, REDIS_BYTES_MAX, WAIT};

#[derive(Clone)]
pub struct Room(Arc<Semaphore>);

impl Room {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(REDIS_BYTES_MAX)))
    }

    pub fn share(&self) -> Share {
        let held = self.0.clone().try_acquire_many_owned(0).expect("the room is never closed");
        Share { held }
    }
}

/// One connection's part of the room.
pub struct Share {
    held: OwnedSemaphorePermit,
}

impl Share {
    /// Grows or shrinks to `bytes`, waiting a while for room. False if there is none.
    pub async fn hold(&mut self, bytes: usize) -> bool {
        let Some(lacking) = self.shrink_to(bytes) else { return true };
        let more = timeout(WAIT, self.held.semaphore().clone().acquire_many_owned(lacking)).await;
        more.ok().and_then(Result::ok).map(|more| self.held.merge(more)).is_some()
    }

    /// As [`Self::hold`], without waiting.
    pub fn try_hold(&mut self, bytes: usize) -> bool {
        self.hold_leaving(bytes, 0)
    }

    /// As [`Self::try_hold`], leaving half of the room for requests that need it.
    pub fn hold_spare(&mut self, bytes: usize) -> bool {
        self.hold_leaving(bytes, REDIS_BYTES_MAX / 2)
    }

    fn hold_leaving(&mut self, bytes: usize, spare_bytes: usize) -> bool {
        let Some(lacking) = self.shrink_to(bytes) else { return true };
        let room = self.held.semaphore().clone();
        room.available_permits() >= spare_bytes + lacking as usize
            && room.try_acquire_many_owned(lacking).map(|more| self.held.merge(more)).is_ok()
    }

    /// Gives back what `bytes` does not need, or tells how much more it does.
    fn shrink_to(&mut self, bytes: usize) -> Option<u32> {
        let (needed, held) = (bytes.saturating_sub(REDIS_BYTES_FREE), self.held.num_permits());
        if needed < held {
            drop(self.held.split(held - needed));
        }
        (needed > held).then(|| (needed - held) as u32)
    }
}
