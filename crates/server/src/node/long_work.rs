//! Spacing out the transactions that go through many members or keys.
//!
//! A SUNIONSTORE or a large page of SCAN is one atomic step, during which its node does nothing else. It
//! cannot be cut up. So a node runs such steps one at a time, and rests between them:
//!
//! ```text
//! long work   |--A--|           |--B--|           |--C--|
//! all else           -----------       -----------       ------
//! ```

use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep_until, timeout_at},
};

use crate::{
    error::{Error, Reason},
    limits::{LONG_REST_FACTOR, LONG_REST_MAX},
};

/// The line for long steps.
#[derive(Default)]
pub struct LongWork {
    rests_until: Mutex<Option<Instant>>,
}

/// The right to run one step. The rest begins when it is dropped.
pub struct LongStep<'a> {
    rests_until: MutexGuard<'a, Option<Instant>>,
    began: Instant,
}

impl LongWork {
    /// Waits for the steps ahead, and for the rest after them. It fails at `give_up`.
    pub async fn begin(&self, give_up: Instant) -> Result<LongStep<'_>, Error> {
        let rested = async {
            let rests_until = self.rests_until.lock().await;
            if let Some(until) = rests_until.filter(|until| *until > Instant::now()) {
                sleep_until(until).await;
            }
            LongStep { rests_until, began: Instant::now() }
        };
        timeout_at(give_up, rested).await.map_err(|_| {
            let busy = "too many requests that go through many members or keys are waiting";
            Error::not_applied(Reason::Overloaded, busy)
        })
    }
}

impl Drop for LongStep<'_> {
    fn drop(&mut self) {
        let rest = (self.began.elapsed() * LONG_REST_FACTOR).min(LONG_REST_MAX);
        *self.rests_until = Some(Instant::now() + rest);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;
    use crate::error::Effect;

    #[tokio::test(start_paused = true)]
    async fn steps_run_in_order_with_rests_between_and_the_late_are_refused() {
        let (work, start) = (LongWork::default(), Instant::now());
        let step = async |_| {
            let step = work.begin(start + Duration::from_millis(100)).await;
            let step = step.map_err(|error| error.effect())?;
            sleep(Duration::from_millis(15)).await;
            Ok((step.began - start).as_millis())
        };
        let began = join_all((0..4).map(step)).await;
        assert_eq!(began, [Ok(0), Ok(45), Ok(90), Err(Effect::NotApplied)]);
    }
}
