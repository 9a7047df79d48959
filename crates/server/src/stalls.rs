//! Knowing that this process has not been running, and so that what it reads next may be old.
//!
//! A request's wait limit counts from when it reached this machine, which a socket does not tell.
//! While the process runs, it reads each request as it comes. So a task beats at a steady pace, and a
//! long gap between two beats is a stall: a SIGSTOP, a frozen VM, swapping, or overload. Whatever is
//! read until a few beats after the stall counts as having arrived when the stall began.
//!
//! The same beats tell `starvation` for how much of the time this process is late.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::limits::LATENESS_PERIOD;

const BEAT: Duration = Duration::from_millis(40);
/// A longer gap between two beats is a stall.
const GAP_MAX: Duration = Duration::from_millis(150);
/// How many beats it takes to accept the connections that waited out a stall, and to read them.
const BEATS_TO_CATCH_UP: u64 = 5;

/// A handle on the record of beats. Clones share it.
#[derive(Clone)]
pub struct Stalls(Arc<Mutex<Beats>>);

struct Beats {
    count: u64,
    last: Instant,
    /// When each recent stall began, and the count at its end.
    stalls: VecDeque<(Instant, u64)>,
    /// When the present period began, and by how much its beats were late in all.
    period: (Instant, Duration),
    late_percent: u32,
}

impl Stalls {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Beats::new(Instant::now()))))
    }

    /// Must run on the runtime that reads the sockets.
    pub async fn beat(self) -> anyhow::Result<()> {
        loop {
            sleep(BEAT).await;
            self.0.lock().beat(Instant::now());
        }
    }

    /// The earliest that a request may have arrived, if it has just been read.
    pub fn arrival(&self) -> Instant {
        self.0.lock().arrival(Instant::now())
    }

    /// For how much of the last period a beat was overdue.
    pub fn late_percent(&self) -> u32 {
        self.0.lock().late_percent
    }
}

impl Beats {
    fn new(now: Instant) -> Self {
        Self {
            count: 0,
            last: now,
            stalls: VecDeque::new(),
            period: (now, Duration::ZERO),
            late_percent: 0,
        }
    }

    fn beat(&mut self, now: Instant) {
        self.count += 1;
        if now - self.last > GAP_MAX {
            self.stalls.push_back((self.last, self.count));
        }
        let (began, late) = &mut self.period;
        *late += (now - self.last).saturating_sub(BEAT);
        if now - *began >= LATENESS_PERIOD {
            self.late_percent = (100 * late.as_micros() / (now - *began).as_micros()) as u32;
            self.period = (now, Duration::ZERO);
        }
        self.last = now;
        self.stalls.pop_front_if(|(_, ended)| self.count - *ended >= BEATS_TO_CATCH_UP);
    }

    fn arrival(&self, now: Instant) -> Instant {
        match self.stalls.front() {
            Some(&(began, _)) => began,
            // The process has only just woken, and has not yet had its beat.
            None if now - self.last > GAP_MAX => self.last,
            None => now,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lateness_is_that_of_the_last_period() {
        let mut now = Instant::now();
        let mut beats = Beats::new(now);
        for (gap_ms, late_percent) in [(100, 60), (40, 0)] {
            for _ in 0..30 {
                now += Duration::from_millis(gap_ms);
                beats.beat(now);
            }
            assert_eq!(beats.late_percent, late_percent);
        }
    }

    #[test]
    fn what_is_read_soon_after_a_stall_is_as_old_as_the_stall() {
        let start = Instant::now();
        let mut beats = Beats::new(start);
        assert_eq!(beats.arrival(start + BEAT), start + BEAT);

        let mut now = start + Duration::from_secs(6);
        for _ in 0..=BEATS_TO_CATCH_UP {
            assert_eq!(beats.arrival(now), start);
            beats.beat(now);
            now += BEAT;
        }
        assert_eq!(beats.arrival(now), now);
    }
}
