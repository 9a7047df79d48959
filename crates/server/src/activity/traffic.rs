//! The node's rates and latencies over the last minutes.

use std::{
    array,
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Protocol;
use crate::limits::PLOT_STEPS;

/// Four for each doubling of the microseconds, up to a minute: they start at 4, 5, 6, 7, 8, 10, 12, 14, 16...
const TIMED_BUCKETS: usize = 100;
/// The last one is for the requests that are not timed.
const BUCKETS: usize = TIMED_BUCKETS + 1;

/// Counts requests by how long they took, at one atomic addition each.
pub struct Traffic {
    /// For each protocol, since the start.
    answered: [[AtomicU64; BUCKETS]; 2],
    /// In the present step.
    failed: AtomicU64,
    redis_per_second: AtomicU64,
    history: Mutex<History>,
}

struct History {
    /// `answered` as it was at the last step.
    before: [[u64; BUCKETS]; 2],
    samples: VecDeque<Sample>,
}

/// The rates and latencies of one step.
#[derive(Clone, Copy)]
pub struct Sample {
    pub ended: Instant,
    pub redis_per_second: f64,
    pub grpc_per_second: f64,
    /// For want of a leader, a quorum or room in the queue.
    pub failed_per_second: f64,
    /// At most a quarter too high. `None` if no request was timed.
    pub median: Option<Duration>,
    pub p99: Option<Duration>,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            answered: array::from_fn(|_| array::from_fn(|_| AtomicU64::new(0))),
            failed: AtomicU64::new(0),
            redis_per_second: AtomicU64::new(0),
            history: Mutex::new(History { before: [[0; BUCKETS]; 2], samples: VecDeque::new() }),
        }
    }
}

impl Traffic {
    /// `took` is `None` for a request whose time says nothing of the node's speed.
    pub fn answered(&self, protocol: Protocol, took: Option<Duration>) {
        self.answered[protocol as usize][took.map_or(TIMED_BUCKETS, bucket)].fetch_add(1, Relaxed);
    }

    pub fn failed(&self) {
        self.failed.fetch_add(1, Relaxed);
    }

    pub fn total(&self, protocol: Protocol) -> u64 {
        self.answered[protocol as usize].iter().map(|count| count.load(Relaxed)).sum()
    }

    pub fn redis_per_second(&self) -> u64 {
        self.redis_per_second.load(Relaxed)
    }

    /// Oldest first.
    pub fn samples(&self) -> Vec<Sample> {
        self.history.lock().samples.iter().copied().collect()
    }

    pub(super) fn note_redis_rate(&self, commands: u64, lasted: Duration) {
        self.redis_per_second
            .store((commands as f64 / lasted.as_secs_f64()).round() as u64, Relaxed);
    }

    pub(super) fn step(&self, lasted: Duration) {
        let mut history = self.history.lock();
        let now = self.answered.each_ref().map(|it| it.each_ref().map(|count| count.load(Relaxed)));
        let before = std::mem::replace(&mut history.before, now);
        let [redis, grpc]: [[u64; BUCKETS]; 2] =
            array::from_fn(|it| array::from_fn(|bucket| now[it][bucket] - before[it][bucket]));
        let timed: [u64; TIMED_BUCKETS] = array::from_fn(|bucket| redis[bucket] + grpc[bucket]);
        let rate = |count: u64| count as f64 / lasted.as_secs_f64();
        if history.samples.len() == PLOT_STEPS {
            history.samples.pop_front();
        }
        history.samples.push_back(Sample {
            ended: Instant::now(),
            redis_per_second: rate(redis.iter().sum()),
            grpc_per_second: rate(grpc.iter().sum()),
            failed_per_second: rate(self.failed.swap(0, Relaxed)),
            median: percentile(&timed, 50),
            p99: percentile(&timed, 99),
        });
    }
}

fn bucket(took: Duration) -> usize {
    let micros = took.as_micros().max(4);
    let doublings = micros.ilog2() - 2;
    (4 * doublings as usize + (micros >> doublings) as usize - 4).min(TIMED_BUCKETS - 1)
}

fn end_of(bucket: usize) -> Duration {
    Duration::from_micros((bucket as u64 % 4 + 5) << (bucket / 4))
}

fn percentile(counts: &[u64], percent: u64) -> Option<Duration> {
    let (rank, mut seen) = ((counts.iter().sum::<u64>() * percent).div_ceil(100).max(1), 0);
    let reached = counts.iter().position(|count| {
        seen += count;
        seen >= rank
    });
    reached.map(end_of)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_ends_at_most_a_quarter_above_its_times() {
        for took in (4..50_000_000).step_by(997).map(Duration::from_micros) {
            let end = end_of(bucket(took));
            assert!(took < end && end <= took * 5 / 4, "{took:?} and {end:?}");
        }
    }

    #[test]
    fn a_step_has_only_its_own_requests_and_does_not_time_those_that_waited() {
        let (traffic, ms) = (Traffic::default(), Duration::from_millis);
        (0..97).for_each(|_| traffic.answered(Protocol::Redis, Some(ms(1))));
        (0..3).for_each(|_| traffic.answered(Protocol::Redis, Some(ms(500))));
        (0..400).for_each(|_| traffic.answered(Protocol::Grpc, None));
        traffic.step(ms(5_000));
        let first = traffic.samples()[0];
        assert_eq!((first.redis_per_second, first.grpc_per_second), (20.0, 80.0));
        assert_eq!(first.median.unwrap().as_millis(), 1);
        assert_eq!(first.p99.unwrap().as_millis(), 524);

        (0..PLOT_STEPS).for_each(|_| traffic.step(ms(5_000)));
        let samples = traffic.samples();
        assert_eq!(samples.len(), PLOT_STEPS);
        assert!(samples.iter().all(|it| it.redis_per_second == 0.0 && it.p99.is_none()));
    }
}
