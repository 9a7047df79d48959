//! The loads through the Rust client. A batch is one key, except to delete.

use std::time::Duration;

use anyhow::Result;
use nxkv_client::Client;

use super::{
    caller::{Caller, LOCK_WAIT},
    keys::{Batch, KeyNames},
};
use crate::connect::Options;

/// Connects now, so that the first requests do not pay for it.
pub async fn connect(options: &Options) -> Result<Client> {
    let client = options.client()?;
    client.del([KeyNames::random().key(0)]).await?;
    Ok(client)
}

impl Caller for Client {
    async fn claim(&mut self, keys: KeyNames, batch: Batch, ttl: Option<Duration>) -> Result<bool> {
        Ok(self.set_nx(keys.key(batch.start), keys.value(batch.start), ttl).await?.set)
    }

    async fn release(&mut self, keys: KeyNames, batch: Batch) -> Result<bool> {
        Ok(self.del_if_equal([keys.key(batch.start)], keys.value(batch.start)).await? == 1)
    }

    async fn read(&mut self, keys: KeyNames, batch: Batch) -> Result<bool> {
        let item = self.get(keys.key(batch.start)).await?;
        Ok(item.is_some_and(|item| item.value == keys.value(batch.start)[..]))
    }

    async fn lock(&mut self, key: &[u8], owner: &[u8], ttl: Duration) -> Result<bool> {
        Ok(self.acquire_lock(key, owner, ttl, LOCK_WAIT).await?.acquired)
    }

    async fn unlock(&mut self, key: &[u8], owner: &[u8]) -> Result<bool> {
        Ok(self.release_lock(key, owner, 0).await?)
    }

    async fn delete(&mut self, keys: KeyNames, batch: Batch) -> Result<()> {
        self.del(batch.map(|number| keys.key(number))).await?;
        Ok(())
    }
}
