//! The Redis that is copied: whether it is one that can be, and a walk through its keys.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use nxkv_client::{KEY_BYTES_MAX, VALUE_BYTES_MAX};
use redis::cmd;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    entry::{Entry, Kind},
    link::{Info, Link, Server},
    read::{self, Head, Pages, UnsupportedKey},
    target::DATABASES,
};
use crate::limits::{IMPORT_BATCH_KEYS, IMPORT_PAGE_MEMBERS_MAX};

/// The keys to copy.
pub struct Source {
    pub server: Server,
    pub pattern: Option<Vec<u8>>,
    pub only_db: Option<u32>,
}

/// Some keys of one database.
pub struct Batch {
    pub db: u32,
    pub entries: Vec<Entry>,
    pub unsupported: Vec<UnsupportedKey>,
}

/// Gives each key that stays in the source exactly once.
pub struct Walk<'a> {
    source: &'a Source,
    link: Link,
    /// Those that are left, the present one last.
    databases: Vec<SourceDatabase>,
    /// `None` once the present database has been listed.
    cursor: Option<u64>,
    /// SCAN may give a key twice.
    seen: HashSet<u128>,
    unread: Vec<Head>,
}

struct SourceDatabase {
    db: u32,
    /// Some hash there has a field that expires.
    has_field_ttls: bool,
}

impl Source {
    /// Fails for a server that does not have the latest of all keys.
    pub async fn inspect(&self) -> Result<Info> {
        let (server, info) = (&self.server, self.server.connect().await?.info().await?);
        // Valkey has its own name for the field.
        let mode = info.get("redis_mode").or(info.get("server_mode"));
        ensure!(
            mode != Some("sentinel"),
            "{server} is a Sentinel; give the address of the master, which SENTINEL MASTERS shows"
        );
        ensure!(
            mode != Some("cluster") && info.get("cluster_enabled") != Some("1"),
            "{server} is in Cluster mode, which import does not support"
        );
        if let Some((host, port)) = info.get("master_host").zip(info.get("master_port")) {
            bail!("{server} is a replica, and may lack writes; give its master, {host}:{port}");
        }
        Ok(info)
    }

    pub fn is_all_keys(&self) -> bool {
        self.pattern.is_none() && self.only_db.is_none()
    }

    pub fn includes(&self, db: u32) -> bool {
        self.only_db.is_none_or(|only| only == db)
    }

    pub async fn walk(&self) -> Result<Walk<'_>> {
        let mut link = self.server.connect().await?;
        let info = link.info().await?;
        let included = info.numbered("db").filter(|(db, _)| self.includes(*db));
        let mut databases: Vec<_> = included
            .map(|(db, counts)| {
                let hashes =
                    counts.number("subexpiry").or(counts.number("keys_with_volatile_items"));
                SourceDatabase { db, has_field_ttls: hashes.is_some_and(|hashes| hashes > 0) }
            })
            .collect();
        databases.reverse();
        let (seen, unread) = Default::default();
        Ok(Walk { source: self, link, databases, cursor: Some(0), seen, unread })
    }
}

impl Walk<'_> {
    /// Hands over each batch, and reads the next meanwhile.
    pub async fn each(mut self, mut take: impl AsyncFnMut(Batch) -> Result<()>) -> Result<()> {
        let mut next = self.next().await?;
        while let Some(batch) = next {
            (next, ()) = tokio::try_join!(self.next(), take(batch))?;
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Batch>> {
        if self.cursor.is_none() && self.unread.is_empty() {
            self.databases.pop();
            (self.cursor, self.seen) = (Some(0), HashSet::new());
        }
        let Some(&SourceDatabase { db, has_field_ttls }) = self.databases.last() else {
            return Ok(None);
        };
        let mut batch = Batch { db, entries: Vec::new(), unsupported: Vec::new() };
        if let (Some(cursor), true) = (self.cursor, self.unread.is_empty()) {
            self.link.select(db).await?;
            self.list(cursor, &mut batch).await?;
        }

        let length = read::group_length(self.unread.iter().map(|head| head.bytes));
        let group = self.unread.drain(..length).collect();
        for entry in read::entries(&mut self.link, group).await?.into_iter().flatten() {
            let why = if entry.content.longest_word_bytes > VALUE_BYTES_MAX {
                "it has a member or value over the limit of 1 MiB"
            } else if has_field_ttls && self.has_field_ttl(&entry).await? {
                "it has a field with a TTL, and in nxkv only keys have one"
            } else {
                batch.entries.push(entry);
                continue;
            };
            batch.unsupported.push(UnsupportedKey { key: entry.key, why: why.to_owned() });
        }
        Ok(Some(batch))
    }

    async fn list(&mut self, cursor: u64, batch: &mut Batch) -> Result<()> {
        let mut scan = cmd("SCAN");
        // SCAN gives a few more than it is asked for, and they should still make one group.
        scan.arg(cursor).arg("COUNT").arg(IMPORT_BATCH_KEYS * 9 / 10);
        if let Some(pattern) = &self.source.pattern {
            scan.arg("MATCH").arg(pattern);
        }
        let (cursor, mut keys): (u64, Vec<Vec<u8>>) = self.link.call(&scan).await?;
        self.cursor = (cursor != 0).then_some(cursor);
        keys.retain(|key| self.seen.insert(xxh3_128(key)));

        let mut heads;
        (heads, batch.unsupported) = read::heads(&mut self.link, keys).await?;
        read::weigh(&mut self.link, &mut heads).await?;
        for head in heads {
            let why = if batch.db >= DATABASES {
                "nxkv has only databases 0 to 15"
            } else if head.key.len() > KEY_BYTES_MAX {
                "its name is over the limit of 4 KiB"
            } else if head.kind == Kind::String && head.bytes > VALUE_BYTES_MAX as u64 {
                "its value is over the limit of 1 MiB"
            } else {
                self.unread.push(head);
                continue;
            };
            batch.unsupported.push(UnsupportedKey { key: head.key, why: why.to_owned() });
        }
        Ok(())
    }

    async fn has_field_ttl(&mut self, entry: &Entry) -> Result<bool> {
        if entry.content.kind != Kind::Hash {
            return Ok(false);
        }
        if let Some(words) = &entry.words {
            return self.any_field_expires(&entry.key, words).await;
        }
        let mut pages = Pages::new(&entry.key, Kind::Hash);
        while let Some(words) = pages.next(&mut self.link).await? {
            if self.any_field_expires(&entry.key, &words).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn any_field_expires(&mut self, key: &[u8], words: &[Vec<u8>]) -> Result<bool> {
        for pairs in words.chunks(2 * IMPORT_PAGE_MEMBERS_MAX as usize) {
            let fields: Vec<_> = pairs.iter().step_by(2).collect();
            let ask = cmd("HPTTL").arg(key).arg("FIELDS").arg(fields.len()).arg(fields).take();
            if self.link.call::<Vec<i64>>(&ask).await?.iter().any(|&ttl_ms| ttl_ms >= 0) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
