//! nxkv, as the import reaches it: through the Redis port, which alone has collections.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use redis::cmd;

use super::{
    entry::{Content, Entry, Kind},
    link::{Link, Server, failure},
    read::{self, Head},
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
pub enum Comparison {
    Absent,
    Same,
    Different,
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
    pub async fn compare(&mut self, db: u32, entries: &[Entry]) -> Result<Vec<Comparison>> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        self.link.select(db).await?;
        let keys: Vec<_> = entries.iter().map(|entry| entry.key.clone()).collect();
        if self.link.call::<u64>(cmd("EXISTS").arg(&keys)).await? == 0 {
            return Ok(vec![Comparison::Absent; entries.len()]);
        }
        let (heads, _) = read::heads(&mut self.link, keys).await?;
        let heads: HashMap<_, _> = heads.iter().map(|head| (&head.key, head)).collect();
        let (mut comparisons, mut alike) = (Vec::new(), Vec::new());
        for (place, entry) in entries.iter().enumerate() {
            let Content { kind, members, bytes, .. } = entry.content;
            let head = heads.get(&entry.key).filter(|head| head.members > 0);
            comparisons.push(if head.is_some() {
                Comparison::Different
            } else {
                Comparison::Absent
            });
            let same_shape = head.filter(|head| (head.kind, head.members) == (kind, members));
            if same_shape.is_some_and(|head| kind != Kind::String || head.bytes == bytes) {
                alike.push(place);
            }
        }
        // Only these are read, and are taken to weigh what they do in the source.
        while !alike.is_empty() {
            let length = read::group_length(alike.iter().map(|&at| entries[at].content.bytes));
            let heads = alike[..length].iter().map(|&at| Head::of(&entries[at])).collect();
            let group = read::entries(&mut self.link, heads).await?;
            for (place, found) in alike.drain(..length).zip(group) {
                comparisons[place] = match found {
                    None => Comparison::Absent,
                    Some(found) if found.is_like(&entries[place]) => Comparison::Same,
                    Some(_) => Comparison::Different,
                };
            }
        }
        Ok(comparisons)
    }

    /// The collections that a run did not finish, by database.
    pub async fn partials(&mut self) -> Result<Vec<Vec<Vec<u8>>>> {
        let (pattern, mut partials) = (format!("{PARTIAL_PREFIX}*"), Vec::new());
        for db in 0..DATABASES {
            self.link.select(db).await?;
            partials.push(self.link.call(cmd("KEYS").arg(&pattern)).await?);
        }
        Ok(partials)
    }

    pub async fn clear_partials(&mut self) -> Result<()> {
        for (db, keys) in (0..).zip(self.partials().await?) {
            self.link.select(db).await?;
            for keys in keys.chunks(IMPORT_BATCH_KEYS) {
                self.link.call::<u64>(cmd("DEL").arg(keys)).await?;
            }
        }
        Ok(())
    }
}
