//! What a run asks of whatever does its operations.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{
    Load,
    keys::{Batch, KeyNames},
};
use crate::exit::{Exit, Failure};

const TTL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Plan {
    pub load: Load,
    pub keys: KeyNames,
    pub ttl: Option<Duration>,
}

impl Plan {
    /// For keys that always have one: locks and a rate limiter's counters.
    pub fn ttl_or_default(&self) -> Duration {
        self.ttl.unwrap_or(TTL)
    }
}

pub trait Worker: 'static {
    /// Does one operation for each number of the batch. A wrong reply is an error.
    async fn operate(&mut self, plan: &Plan, batch: Batch) -> Result<()>;

    /// Deletes whichever of the keys exist.
    async fn clean_up(&mut self, keys: KeyNames, batch: Batch) -> Result<()>;
}

pub fn wrong_reply(what: &str) -> Failure {
    Failure(Exit::NO, format!("wrong reply: {what}"))
}

pub fn expect(good: bool, otherwise: &str) -> Result<()> {
    ensure!(good, wrong_reply(otherwise));
    Ok(())
}
