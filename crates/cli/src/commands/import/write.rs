//! Writing keys to nxkv.
//!
//! A key appears whole and with its TTL, or not at all, and takes the place of another only if asked
//! to. SET NX does that for a string. A collection is built under another name, in as many transactions
//! as it needs, and gets its own by RENAMENX.

use anyhow::Result;
use redis::{Pipeline, cmd};

use super::{
    entry::{Entry, Kind},
    ledger::{Creation, Fate, Ledger, Record},
    link::{Link, failure},
    read::Pages,
    target::{Comparison, PARTIAL_PREFIX},
    verify,
};
use crate::{
    limits::{IMPORT_BATCH_BYTES, IMPORT_PARTIAL_TTL, IMPORT_TRANSACTION_WORDS},
    print::text::escaped,
};

/// Writes keys of the database that both links have selected.
pub struct Writer<'a> {
    db: u32,
    source: &'a mut Link,
    target: &'a mut Link,
    ledger: &'a mut Ledger,
    transaction: Transaction,
}

#[derive(Default)]
struct Transaction {
    commands: Pipeline,
    words: usize,
    bytes: u64,
    creations: Vec<Creation>,
}

impl<'a> Writer<'a> {
    pub fn new(
        db: u32,
        source: &'a mut Link,
        target: &'a mut Link,
        ledger: &'a mut Ledger,
    ) -> Self {
        Self { db, source, target, ledger, transaction: Transaction::default() }
    }

    /// Adds a key to the transaction, which may wait until [`Self::commit`]. A collection that is too large
    /// to have come with its words is first copied in pages.
    pub async fn write(&mut self, mut entry: Entry, comparison: Comparison) -> Result<()> {
        let (kind, words) = (entry.content.kind, entry.words.take());
        let mut fate = match comparison {
            Comparison::Absent => Fate::Created,
            Comparison::Same => Fate::Present,
            Comparison::Different => Fate::Overwritten,
        };
        let mut partial = String::new();
        if kind != Kind::String && fate != Fate::Present {
            partial = format!("{PARTIAL_PREFIX}{:016x}", rand::random::<u64>());
        }
        if words.is_none() && fate != Fate::Present && !self.write_pages(&entry, &partial).await? {
            fate = Fate::Expired;
        }
        let words = words.unwrap_or_default();
        self.make_room(&words, entry.key.len()).await?;

        let ttl_ms = entry.expiry.map(|expiry| expiry.ttl_ms());
        if fate == Fate::Created && ttl_ms.is_some_and(|ms| ms <= 0) && !words.is_empty() {
            fate = Fate::Expired;
        }
        let (key, ttl_ms) = (&entry.key, ttl_ms.map(|ms| ms.max(1)));
        let Transaction { commands, creations, .. } = &mut self.transaction;
        match (fate, kind, ttl_ms) {
            (Fate::Expired, ..) | (Fate::Present, _, None) => {}
            // The source's may have been renewed since an earlier run.
            (Fate::Present, _, Some(ms)) => _ = commands.cmd("PEXPIRE").arg(key).arg(ms).arg("GT"),
            (_, Kind::String, _) => {
                commands.cmd("SET").arg(key).arg(&words[0]).arg(ttl_ms.map(|ms| ("PX", ms)));
                commands.arg((fate == Fate::Created).then_some("NX"));
            }
            _ => {
                if !words.is_empty() {
                    add_members(commands, &partial, kind, &words);
                }
                match ttl_ms {
                    Some(ms) => _ = commands.cmd("PEXPIRE").arg(&partial).arg(ms),
                    None if words.is_empty() => _ = commands.cmd("PERSIST").arg(&partial),
                    None => {}
                }
                let rename = if fate == Fate::Created { "RENAMENX" } else { "RENAME" };
                commands.cmd(rename).arg(&partial).arg(key);
            }
        }
        if fate == Fate::Created {
            creations
                .push(Creation { command: commands.len() - 1, record: self.ledger.records.len() });
        }
        self.ledger.records.push(Record { db: self.db, entry, fate, created_by: None });
        Ok(())
    }

    /// Builds a large collection. Returns false, and leaves nothing, if it expired meanwhile.
    async fn write_pages(&mut self, entry: &Entry, partial: &str) -> Result<bool> {
        self.commit().await?;
        let kind = entry.content.kind;
        let mut pages = Pages::new(&entry.key, kind);
        while let Some(page) = pages.next(self.source).await? {
            for piece in pieces(&page, kind) {
                let commands = &mut self.transaction.commands;
                add_members(commands, partial, kind, piece);
                // If this process is killed and never runs again, the part goes by itself.
                commands.cmd("EXPIRE").arg(partial).arg(IMPORT_PARTIAL_TTL.as_secs());
                self.commit().await?;
            }
        }
        if pages.content() != entry.content {
            if !entry.may_have_expired() {
                return Err(verify::source_changed(Some((self.db, &entry.key))));
            }
            self.target.call::<u64>(cmd("DEL").arg(partial)).await?;
            return Ok(false);
        }
        let members: u64 = self.target.call(cmd(kind.length_command()).arg(partial)).await?;
        if members != entry.content.members {
            let key = escaped(&entry.key);
            return Err(failure(format!(
                "part of '{key}' was deleted from nxkv before it was whole"
            )));
        }
        Ok(true)
    }

    async fn make_room(&mut self, words: &[Vec<u8>], key_bytes: usize) -> Result<()> {
        // A key takes up to three commands of its own.
        let count = words.len() + 3;
        let bytes = (key_bytes + words.iter().map(Vec::len).sum::<usize>()) as u64;
        let Transaction { words: held_words, bytes: held_bytes, .. } = self.transaction;
        if held_words + count > IMPORT_TRANSACTION_WORDS || held_bytes + bytes > IMPORT_BATCH_BYTES
        {
            self.commit().await?;
        }
        self.transaction.words += count;
        self.transaction.bytes += bytes;
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        let Transaction { commands, creations, .. } = std::mem::take(&mut self.transaction);
        self.ledger.commit(self.target, commands, creations).await
    }
}

fn add_members(commands: &mut Pipeline, key: &str, kind: Kind, words: &[Vec<u8>]) {
    match kind {
        Kind::Hash => commands.cmd("HSET").arg(key).arg(words),
        Kind::Set => commands.cmd("SADD").arg(key).arg(words),
        Kind::List | Kind::String => commands.cmd("RPUSH").arg(key).arg(words),
        Kind::SortedSet => {
            let scores_first: Vec<_> = words.chunks(2).map(|pair| (&pair[1], &pair[0])).collect();
            commands.cmd("ZADD").arg(key).arg(scores_first)
        }
    };
}

/// Cuts a page into parts that each fit a transaction. A server may give more than it was asked for.
fn pieces(mut words: &[Vec<u8>], kind: Kind) -> impl Iterator<Item = &[Vec<u8>]> {
    std::iter::from_fn(move || {
        let (mut length, mut bytes) = (0, 0);
        for member in words.chunks(kind.words_per_member()) {
            if length >= IMPORT_TRANSACTION_WORDS || bytes >= IMPORT_BATCH_BYTES {
                break;
            }
            length += member.len();
            bytes += member.iter().map(|word| word.len() as u64).sum::<u64>();
        }
        words.split_off(..length).filter(|piece| !piece.is_empty())
    })
}
