//! Keeping large writes from filling the way to the log.
//!
//! Nothing can overtake in the log, or in the streams that lead to it and from it. So a large write
//! waits here, before the proposer, until little of its kind is under way. A claim waits for no window,
//! and finds at most a window of each kind ahead of it.
//!
//! Under overload, the first in line is always nearly out of time. To send it would make its outcome
//! unknown, and the next one's too. So one that has waited too long is refused: see [`last_start`].

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use crate::limits::{HEAVY_TIME_LEFT_MIN, LIGHT_WRITE_BYTES, WRITE_WINDOW_BYTES};

/// The least mean weight of a transaction in each window: pipelines of small ones, middling ones, large ones.
const KIND_BYTES: [usize; 3] = [0, LIGHT_WRITE_BYTES / 4, WRITE_WINDOW_BYTES / 8];

/// The weight that may be under way, of each kind of write.
pub struct Windows([Semaphore; KIND_BYTES.len()]);

/// A write's part of its window.
pub struct Place<'a> {
    _permit: SemaphorePermit<'a>,
    pub has_waited: bool,
}

/// The last moment at which a write that must queue from now is still worth sending.
pub fn last_start(deadline: Instant) -> Instant {
    deadline - (deadline.saturating_duration_since(Instant::now()) / 2).min(HEAVY_TIME_LEFT_MIN)
}

impl Windows {
    pub fn new() -> Self {
        Self(KIND_BYTES.map(|_| Semaphore::new(WRITE_WINDOW_BYTES)))
    }

    /// Waits for room for `txns` transactions, which weigh `bytes` together.
    pub async fn enter(&self, txns: usize, bytes: usize) -> Place<'_> {
        let window = &self.0[KIND_BYTES.partition_point(|&least| least <= bytes / txns) - 1];
        let bytes = bytes.min(WRITE_WINDOW_BYTES) as u32;
        match window.try_acquire_many(bytes) {
            Ok(permit) => Place { _permit: permit, has_waited: false },
            Err(_) => {
                let permit = window.acquire_many(bytes).await.expect("a window is never closed");
                Place { _permit: permit, has_waited: true }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::{FutureExt, future::poll_immediate};

    use super::*;
    use crate::limits::MIB;

    #[tokio::test]
    async fn a_large_write_waits_for_its_like_and_holds_up_no_other_kind() {
        let windows = Windows::new();
        let first = windows.enter(1, 4 * MIB).await;
        let (mut second, mut third) = (pin!(windows.enter(1, MIB)), pin!(windows.enter(1, MIB)));
        assert!(poll_immediate(&mut second).await.is_none());
        assert!(poll_immediate(&mut third).await.is_none());
        for (txns, bytes) in [(1_000, 300_000), (1, 50_000)] {
            assert!(windows.enter(txns, bytes).now_or_never().is_some(), "{txns} of {bytes}");
        }

        drop(first);
        assert!(poll_immediate(&mut third).await.is_none());
        assert!(second.await.has_waited);
    }
}
