//! Claims, locks and reads of plain keys.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use crate::commands::bench::{
    caller::{Caller, LOCK_WAIT},
    keys::{Batch, KeyNames},
};

const RELEASE_SCRIPT: &str =
    "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0";
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub struct RedisCaller {
    connection: Connection,
    /// The digest of the release script, if locks are released by it.
    script: Option<Vec<u8>>,
}

impl RedisCaller {
    pub fn new(connection: Connection) -> Self {
        Self { connection, script: None }
    }

    pub async fn with_script(mut connection: Connection) -> Result<Self> {
        Ok(Self { script: Some(connection.load_script(RELEASE_SCRIPT).await?), connection })
    }
}

impl Caller for RedisCaller {
    async fn claim(&mut self, keys: KeyNames, batch: Batch, ttl: Option<Duration>) -> Result<bool> {
        let ttl_ms = ttl.map(|ttl| ttl.as_millis().to_string());
        for number in batch.clone() {
            let (key, value) = (&keys.key(number), &keys.value(number));
            match &ttl_ms {
                Some(ms) => {
                    self.connection.push(&[b"SET", key, value, b"NX", b"PX", ms.as_bytes()])
                }
                None => self.connection.push(&[b"SET", key, value, b"NX"]),
            }
        }
        self.connection.exchange(batch, |_, reply| reply == b"+OK").await
    }

    async fn release(&mut self, keys: KeyNames, batch: Batch) -> Result<bool> {
        for number in batch.clone() {
            let (key, value) = (&keys.key(number), &keys.value(number));
            match &self.script {
                Some(script) => self.connection.push(&[b"EVALSHA", script, b"1", key, value]),
                None => self.connection.push(&[b"DELEX", key, b"IFEQ", value]),
            }
        }
        self.connection.exchange(batch, |_, reply| reply == b":1").await
    }

    async fn read(&mut self, keys: KeyNames, batch: Batch) -> Result<bool> {
        for number in batch.clone() {
            self.connection.push(&[b"GET", &keys.key(number)]);
        }
        self.connection.exchange(batch, |number, reply| reply == keys.value(number)).await
    }

    async fn lock(&mut self, key: &[u8], owner: &[u8], ttl: Duration) -> Result<bool> {
        let (ttl_ms, deadline) = (ttl.as_millis().to_string(), Instant::now() + LOCK_WAIT);
        while Instant::now() < deadline {
            if self.connection.call(&[b"SET", key, owner, b"NX", b"PX", ttl_ms.as_bytes()]).await?
                == b"+OK"
            {
                return Ok(true);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(false)
    }

    async fn unlock(&mut self, key: &[u8], owner: &[u8]) -> Result<bool> {
        Ok(self.connection.call(&[b"DELEX", key, b"IFEQ", owner]).await? == b":1")
    }

    async fn delete(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        self.connection.delete(keys, batch).await
    }
}
