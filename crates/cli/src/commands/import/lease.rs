//! The lock that lets one import run at a time, and what is done under its guard.
//!
//! This goes over gRPC, which shows a key's revision. Unlike the value, that tells a lock which was
//! renewed, or released and taken again, from one that nobody has touched.

use anyhow::{Result, ensure};
use nxkv_client::{Client, Guard, LockGuard, Op, Reply, Scan, Txn};
use redis::cmd;

use super::{
    entry::Entry,
    link::{Link, failure},
    read,
};
use crate::{connect::Options, limits::IMPORT_LEASE_TTL, print::text::escaped};

const KEY: &str = "nxkv-import:lease";

pub struct Lease {
    client: Client,
    pub lock: LockGuard,
}

/// A sign that an application or another import is using the keys in nxkv. Nothing may be undone then.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OtherWriter(pub String);

impl OtherWriter {
    pub fn wrote(db: u32, key: &[u8]) -> anyhow::Error {
        let key = escaped(key);
        Self(format!("something else wrote '{key}' of database {db} in nxkv during the import"))
            .into()
    }
}

impl Lease {
    /// `port` is the Redis port that the keys will go through.
    pub async fn take(options: &Options, port: &mut Link) -> Result<Self> {
        let client = options.client()?;
        let lock = client.lock(KEY, IMPORT_LEASE_TTL).try_acquire(Default::default()).await?;
        let lock = lock.map_err(|_| {
            failure(format!(
                "another import is running; if it was killed, its key {KEY} expires within {} s",
                IMPORT_LEASE_TTL.as_secs()
            ))
        })?;
        let owner: Option<String> = port.call(cmd("GET").arg(KEY)).await?;
        let lease = Self { client, lock };
        if owner.as_deref() != Some(lease.lock.owner()) {
            lease.release().await;
            anyhow::bail!("{} is not of the cluster in --endpoints", port.server);
        }
        Ok(lease)
    }

    pub async fn release(self) {
        // If this fails, it expires.
        _ = self.lock.release().await;
    }

    /// Fails if it is no longer held.
    pub async fn confirm(&self) -> Result<()> {
        self.read(Txn::new()).await.map(drop)
    }

    /// Fails if one of these keys, which this run has not written, has changed since the run began.
    pub async fn ensure_older(&self, db: u32, mut entries: &[&Entry]) -> Result<()> {
        while !entries.is_empty() {
            let length = read::group_length(entries.iter().map(|entry| entry.stored_bytes()));
            let group;
            (group, entries) = entries.split_at(length);
            let keys: Vec<_> = group.iter().map(|entry| &entry.key[..]).collect();
            for (key, revision) in keys.iter().zip(self.revisions(db, &keys).await?) {
                if revision > Some(self.lock.token()) {
                    return Err(OtherWriter::wrote(db, key));
                }
            }
        }
        Ok(())
    }

    /// Of each key's last change, or `None` if it is absent.
    pub async fn revisions(&self, db: u32, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        // Only a scan shows a collection's. A key comes first among those that start with it.
        let scans = keys.iter().map(|key| Op::from(Scan::prefix(key).limit(1).keys_only()));
        let replies = self.read(scans.fold(Txn::new(), |txn, scan| txn.then(scan.in_db(db))));
        let revision = |(key, reply): (&&[u8], Reply)| match reply {
            Reply::Scan(page) => {
                page.items.first().filter(|item| item.key == **key).map(|item| item.revision)
            }
            _ => None,
        };
        Ok(keys.iter().zip(replies.await?).map(revision).collect())
    }

    /// Deletes all of the keys if each still has its revision, and else none.
    pub async fn delete(&self, db: u32, keys: &[(&[u8], u64)]) -> Result<bool> {
        let guards = keys.iter().map(|(key, revision)| Guard::revision(key, *revision).in_db(db));
        let txn = guards.fold(Txn::new().when(self.lock.fence()), Txn::when);
        let delete = Op::del(keys.iter().map(|(key, _)| key)).in_db(db);
        Ok(self.client.txn(txn.then(delete)).await?.succeeded)
    }

    async fn read(&self, txn: Txn) -> Result<Vec<Reply>> {
        let reply = self.client.txn(txn.when(self.lock.fence())).await?;
        let lost = format!("this run has lost its key {KEY}, so another import may have run");
        ensure!(reply.succeeded, OtherWriter(lost));
        Ok(reply.replies)
    }
}
