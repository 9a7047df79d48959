//! What the loads need of a protocol.

use std::time::Duration;

use anyhow::Result;

use super::keys::{Batch, KeyNames};

/// Each method is one round trip, and says whether every reply was the expected one.
pub trait Caller: 'static {
    /// Sets each key if it is absent.
    async fn claim(&mut self, keys: KeyNames, batch: Batch, ttl: Option<Duration>) -> Result<bool>;

    /// Deletes each key if it holds its value.
    async fn release(&mut self, keys: KeyNames, batch: Batch) -> Result<bool>;

    /// Reads each key, which should hold its value.
    async fn read(&mut self, keys: KeyNames, batch: Batch) -> Result<bool>;

    /// Waits for a lock, in as many round trips as that takes.
    async fn lock(&mut self, key: &[u8], owner: &[u8], ttl: Duration) -> Result<bool>;

    async fn unlock(&mut self, key: &[u8], owner: &[u8]) -> Result<bool>;

    /// Deletes whichever of the keys exist.
    async fn delete(&mut self, keys: KeyNames, batch: Batch) -> Result<()>;
}

/// How long a contender waits in line before the run counts as stuck.
pub const LOCK_WAIT: Duration = Duration::from_secs(60);
