//! The loads that are all scripts: a rate limiter, and a reentrant lock in a hash.

use anyhow::Result;

use super::connection::Connection;
use crate::commands::bench::{
    keys::{Batch, KeyNames},
    worker::{Plan, Worker, expect},
};

/// Counts a request in a window that starts with the first one.
const COUNT: &str = "
local requests = redis.call('incr', KEYS[1])
if requests == 1 then redis.call('pexpire', KEYS[1], ARGV[1]) end
return requests";

/// The lock's one field counts its owner's holds. Returns nil, or how long another owner has left.
const TAKE: &str = "
local lock, owner, ttl_ms = KEYS[1], ARGV[1], ARGV[2]
if redis.call('exists', lock) == 1 and redis.call('hexists', lock, owner) == 0 then
  return redis.call('pttl', lock)
end
redis.call('hincrby', lock, owner, 1)
redis.call('pexpire', lock, ttl_ms)
return nil";

/// Returns 1 if the lock is now free, and tells waiters so on the channel of the same name.
const RELEASE: &str = "
local lock, owner, ttl_ms = KEYS[1], ARGV[1], ARGV[2]
if redis.call('hexists', lock, owner) == 0 then return nil end
if redis.call('hincrby', lock, owner, -1) > 0 then
  redis.call('pexpire', lock, ttl_ms)
  return 0
end
redis.call('del', lock)
redis.call('publish', lock, 0)
return 1";

pub struct RateLimiter {
    connection: Connection,
    count: Vec<u8>,
}

impl RateLimiter {
    pub async fn new(mut connection: Connection) -> Result<Self> {
        Ok(Self { count: connection.load_script(COUNT).await?, connection })
    }
}

impl Worker for RateLimiter {
    async fn operate(&mut self, plan: &Plan, batch: Batch) -> Result<()> {
        let mut digits = itoa::Buffer::new();
        let ttl_ms = digits.format(plan.ttl_or_default().as_millis() as u64).as_bytes();
        for number in batch.clone() {
            self.connection.push(&[b"EVALSHA", &self.count, b"1", &plan.keys.key(number), ttl_ms]);
        }
        let first = self.connection.exchange(batch, |_, reply| reply == b":1").await?;
        expect(first, "a fresh key did not count 1")
    }

    async fn clean_up(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        self.connection.delete(keys, batch).await
    }
}

pub struct HashLocker {
    connection: Connection,
    take: Vec<u8>,
    release: Vec<u8>,
}

impl HashLocker {
    pub async fn new(mut connection: Connection) -> Result<Self> {
        let take = connection.load_script(TAKE).await?;
        Ok(Self { take, release: connection.load_script(RELEASE).await?, connection })
    }
}

impl Worker for HashLocker {
    async fn operate(&mut self, plan: &Plan, batch: Batch) -> Result<()> {
        let mut digits = itoa::Buffer::new();
        let ttl_ms = digits.format(plan.ttl_or_default().as_millis() as u64).as_bytes();
        for (script, expected, otherwise) in [
            (&self.take, &b"$-1"[..], "a fresh key was taken"),
            (&self.release, b":1", "a lock was gone before its release"),
        ] {
            for number in batch.clone() {
                let (lock, owner) = (&plan.keys.key(number), &plan.keys.value(number));
                self.connection.push(&[b"EVALSHA", script, b"1", lock, owner, ttl_ms]);
            }
            let good =
                self.connection.exchange(batch.clone(), |_, reply| reply == expected).await?;
            expect(good, otherwise)?;
        }
        Ok(())
    }

    async fn clean_up(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        self.connection.delete(keys, batch).await
    }
}
