//! nxkv, as the import reaches it: through the Redis port, which alone has collections.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use redis::cmd;

use super::{
    entry::Entry,
    link::{Link, Server, failure},
    read,
};
use crate::{connect::Options, limits::IMPORT_BATCH_KEYS, redis_port};

pub const DATABASES: u32 = 16;
/// A collection has a name that starts so until it is whole.
pub const PARTIAL_PREFIX: &str = "nxkv-import:partial:";

pub struct Target {
    pub link: Link,
    pub level: u32,
}

/// What nxkv has under the name of one of the source's keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Absent,
    Same,
    Other,
}

impl Target {
    /// `address` is that of the Redis port, if the node's own account of it will not do.
    pub async fn connect(options: &Options, address: Option<&str>) -> Result<Self> {
        let (endpoint, status) = redis_port::leader(options).await?;
        let server = Server {
            title: "nxkv's Redis port",
            address: address.map_or_else(|| redis_port::address(&endpoint, &status), str::to_owned),
            tls: redis_port::tls(options)?,
            authorities: "--tls-ca",
            login: options.token()?.map(String::into_bytes).into_iter().collect(),
            login_advice: "give the token in NXKV_TOKEN or --token-file",
            timeout: options.timeout(),
        };
        let advice = "if the port is mapped to another, give that with --redis";
        let link = server.connect().await;
        let mut link = link.map_err(|error| failure(format!("{error}; {advice}")))?;
        // Behind a port mapping, the port's number may lead to another server, even to the source.
        let node_id = link.info().await?.number("raft_node_id");
        let is_ours = node_id.is_some_and(|id| address.is_some() || id == status.id);
        ensure!(
            is_ours,
            "what answers at {} is not the node at {endpoint}; {advice}",
            server.address
        );
        Ok(Self { link, level: status.level })
    }

    /// How many keys it holds, and how many more bytes it takes.
    pub async fn keys_and_room(&mut self) -> Result<(u64, u64)> {
        let info = self.link.info().await?;
        let keys = info.numbered("db").filter_map(|(_, counts)| counts.number("keys")).sum();
        let [limit, used] = ["maxmemory", "used_memory_dataset"].map(|name| info.number(name));
        Ok((keys, limit.unwrap_or(0).saturating_sub(used.unwrap_or(0))))
    }

    /// Selects `db`, and looks each entry up.
    pub async fn standings(&mut self, db: u32, entries: &[Entry]) -> Result<Vec<Standing>> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        self.link.select(db).await?;
        let keys: Vec<_> = entries.iter().map(|entry| entry.key.clone()).collect();
        let mut found = HashMap::new();
        if self.link.call::<u64>(cmd("EXISTS").arg(&keys)).await? > 0 {
            let (mut heads, _) = read::heads(&mut self.link, keys).await?;
            while !heads.is_empty() {
                let length = read::group_length(heads.iter().map(|head| head.bytes));
                let group = read::entries(&mut self.link, heads.drain(..length).collect()).await?;
                for entry in group.into_iter().flatten() {
                    found.insert(entry.key.clone(), Entry { words: None, ..entry });
                }
            }
        }
        let standing = |entry: &Entry| match found.get(&entry.key) {
            None => Standing::Absent,
            Some(there) if there.is_like(entry) => Standing::Same,
            Some(_) => Standing::Other,
        };
        Ok(entries.iter().map(standing).collect())
    }

    /// Deletes the collections that a run did not finish.
    pub async fn clear_partials(&mut self) -> Result<()> {
        let pattern = format!("{PARTIAL_PREFIX}*");
        for db in 0..DATABASES {
            self.link.select(db).await?;
            let keys: Vec<Vec<u8>> = self.link.call(cmd("KEYS").arg(&pattern)).await?;
            for keys in keys.chunks(IMPORT_BATCH_KEYS) {
                self.link.call::<u64>(cmd("DEL").arg(keys)).await?;
            }
        }
        Ok(())
    }
}
