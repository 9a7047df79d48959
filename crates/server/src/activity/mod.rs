//! How busy this node is, and because of whom. It is kept in memory, and starts afresh with the process.
//!
//! A request only adds to counters. After each *step* of [`ACTIVITY_STEP_S`] seconds, [`sample`] moves
//! what they have gathered into short histories, from which `nxkv clients`, INFO and the status page take
//! their rates.

mod callers;
mod traffic;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

pub use self::{
    callers::{Callers, Tally, busiest_first},
    traffic::{Sample, Traffic},
};
use crate::limits::ACTIVITY_STEP_S;

/// The port that a request came to.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Protocol {
    Redis,
    Grpc,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Grpc => "grpc",
        }
    }
}

/// Runs for ever. INFO's rate of Redis commands is taken each second, and all else each step.
pub async fn sample(traffic: Arc<Traffic>, callers: Arc<Callers>) -> anyhow::Result<()> {
    loop {
        let began = Instant::now();
        for _ in 0..ACTIVITY_STEP_S {
            let (second, before) = (Instant::now(), traffic.total(Protocol::Redis));
            sleep(Duration::from_secs(1)).await;
            traffic.note_redis_rate(traffic.total(Protocol::Redis) - before, second.elapsed());
        }
        traffic.step(began.elapsed());
        callers.step();
    }
}
