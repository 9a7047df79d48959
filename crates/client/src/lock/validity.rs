//! How long a holder may still trust its lock.

use std::{fmt, time::Duration};

use tokio::sync::watch;

use crate::limits::CLOCK_CHECK_INTERVAL;

/// Why a lock can no longer be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// No renewal was confirmed in time.
    Unrenewed,
    /// The cluster says that this owner does not hold it: it was deleted, overwritten or expired.
    Gone,
    /// Its guard was released or dropped.
    Released,
}

/// A reading of two monotonic clocks, of which the one that has gone further counts. On Linux, one keeps
/// counting while the machine is suspended, and NTP cannot slow the other down.
#[derive(Clone, Copy, Debug)]
pub struct Moment([Duration; 2]);

#[derive(Clone, Copy, Debug)]
pub enum Validity {
    Since { sent: Moment, ttl: Duration },
    Lost(Loss),
}

impl Moment {
    #[cfg(target_os = "linux")]
    pub fn now() -> Self {
        use nix::time::ClockId;
        let read = |clock: ClockId| clock.now().expect("Linux has had both since 2.6.39").into();
        Self([ClockId::CLOCK_BOOTTIME, ClockId::CLOCK_MONOTONIC_RAW].map(read))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn now() -> Self {
        use std::{sync::LazyLock, time::Instant};
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self([START.elapsed(); 2])
    }

    pub fn elapsed(self) -> Duration {
        let ([one, other], [one_now, other_now]) = (self.0, Self::now().0);
        one_now.saturating_sub(one).max(other_now.saturating_sub(other))
    }
}

impl Validity {
    /// The time left. A tenth of the TTL is held back, for clocks that run at different rates and
    /// for the holder to act.
    pub fn left(self) -> Result<Duration, Loss> {
        match self {
            Self::Since { sent, ttl } => {
                (ttl - ttl / 10).checked_sub(sent.elapsed()).ok_or(Loss::Unrenewed)
            }
            Self::Lost(loss) => Err(loss),
        }
    }
}

/// Waits until no more than `margin` is left.
pub async fn lapse(mut validity: watch::Receiver<Validity>, margin: Duration) -> Loss {
    loop {
        let left = validity.borrow_and_update().left();
        let spare = match left {
            Ok(left) if left > margin => left - margin,
            Ok(_) => return Loss::Unrenewed,
            Err(loss) => return loss,
        };
        // The guard keeps the sender until it has announced the release.
        let _ = tokio::time::timeout(spare.min(CLOCK_CHECK_INTERVAL), validity.changed()).await;
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unrenewed => "it could not be renewed in time",
            Self::Gone => "it was deleted or taken over",
            Self::Released => "it was released",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_lapses_by_whichever_clock_has_gone_further() {
        let ttl = Duration::from_secs(1);
        for ahead in 0..2 {
            let mut sent = Moment::now();
            sent.0[ahead] = sent.0[ahead].saturating_sub(ttl);
            assert_eq!(Validity::Since { sent, ttl }.left(), Err(Loss::Unrenewed));
        }
    }
}
