//! The loads of plain keys and locks, and what they need of a protocol.

use std::time::Duration;

use anyhow::Result;

use super::{
    Load,
    keys::{Batch, KeyNames},
    worker::{Plan, Worker, expect},
};

pub const READ_KEYS: u64 = 10_000;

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

impl<C: Caller> Worker for C {
    async fn operate(&mut self, plan: &Plan, batch: Batch) -> Result<()> {
        let (keys, lock_ttl) = (plan.keys, plan.ttl_or_default());
        match plan.load {
            Load::Claims => {
                expect(self.claim(keys, batch, plan.ttl).await?, "a fresh key was taken")
            }
            Load::Cycles | Load::ScriptCycles => {
                let claimed = self.claim(keys, batch.clone(), Some(lock_ttl)).await?;
                expect(claimed, "a fresh key was taken")?;
                expect(self.release(keys, batch).await?, "a lock was gone before its release")
            }
            Load::Reads => {
                let size = batch.end - batch.start;
                let first = batch.start % (READ_KEYS - size + 1);
                expect(self.read(keys, first..first + size).await?, "a key had another value")
            }
            Load::Contended => {
                let (key, owner) = (keys.key(0), keys.value(batch.start));
                expect(self.lock(&key, &owner, lock_ttl).await?, "no turn came in a minute")?;
                expect(self.unlock(&key, &owner).await?, "the lock was gone before its release")
            }
            Load::RateLimits | Load::HashLocks | Load::Queue | Load::Publish => {
                unreachable!("these loads have workers of their own")
            }
        }
    }

    async fn clean_up(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        self.delete(keys, batch).await
    }
}
