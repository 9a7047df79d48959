//! Reading many keys as they were at one revision, for KEYS, a user's DBSIZE and a watch's initial state.

use std::sync::Arc;

use bytes::Bytes;
use nxkv_machine::{CheckedTxn, ListingRange, command::Item, summary};
use nxkv_store::Threads;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::{execute::Submitter, replica::Replica};
use crate::{
    error::{Error, Reason},
    limits::{LISTING_BYTES_MAX, LISTINGS_MAX, MIB},
};

/// Keys as they were at one revision.
pub struct Listing {
    pub revision: u64,
    pub items: Vec<Item>,
    /// The memory that the items take. Whoever keeps them for a client charges it to the budget.
    pub bytes: usize,
}

/// Makes listings, and bounds how many are being made.
pub struct Listings {
    submitter: Arc<Submitter>,
    replica: Replica,
    threads: Threads,
    /// A permit for each listing that is being made.
    under_way: Semaphore,
}

impl Listings {
    pub fn new(submitter: Arc<Submitter>, replica: Replica, threads: Threads) -> Self {
        Self { submitter, replica, threads, under_way: Semaphore::new(LISTINGS_MAX) }
    }

    /// Reads `keys`, or with `as_prefixes` every key that starts with one, without stopping writes.
    pub async fn list(
        &self,
        db: u32,
        keys: &[Bytes],
        as_prefixes: bool,
        with_values: bool,
        deadline: Instant,
    ) -> Result<Listing, Error> {
        let collect = |revision, found: FoundItems| {
            let (mut items, mut bytes) = (Vec::new(), 0);
            for item in found {
                bytes += size_of::<Item>() + item.key.len() + item.value.len();
                if bytes > LISTING_BYTES_MAX {
                    return Err(Error::invalid(format!(
                        "the keys are over the limit of {} MiB; scan them instead",
                        LISTING_BYTES_MAX / MIB
                    )));
                }
                items.push(item);
            }
            Ok(Listing { revision, items, bytes })
        };
        self.read(db, keys, as_prefixes, with_values, deadline, collect).await
    }

    /// How many keys start with one of `prefixes`, which must not overlap.
    pub async fn count(
        &self,
        db: u32,
        prefixes: &[Bytes],
        deadline: Instant,
    ) -> Result<u64, Error> {
        let count = |_, found: FoundItems| Ok(found.count() as u64);
        self.read(db, prefixes, true, false, deadline, count).await
    }

    /// Gives `consume` a revision and the items as they were then, on a thread that may block.
    async fn read<T: Send + 'static>(
        &self,
        db: u32,
        keys: &[Bytes],
        as_prefixes: bool,
        with_values: bool,
        deadline: Instant,
        consume: fn(u64, FoundItems) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let busy = || Error::not_applied(Reason::Overloaded, "too many listings are under way");
        let _permit = timeout_at(deadline, self.under_way.acquire()).await.map_err(|_| busy())?;
        // Only a time in the log may decide that a key has expired.
        self.submitter.transact(CheckedTxn::tick(), deadline).await?;
        let (revision, ranges) = {
            let view = self.replica.view();
            let freeze = |key: &Bytes| {
                let range = ListingRange::new(&view, db, key, as_prefixes);
                (view.freeze(&range.from, Some(&range.to)), range)
            };
            (summary(&view).revision, keys.iter().map(freeze).collect::<Vec<_>>())
        };
        let read = self.threads.blocking(move || {
            let mut items = ranges.into_iter().flat_map(|(records, range)| {
                records.filter_map(move |(stored, record)| range.item(&stored, record, with_values))
            });
            consume(revision, &mut items)
        });
        read.await.map_err(|_| Error::stopping())?
    }
}

type FoundItems<'a> = &'a mut dyn Iterator<Item = Item>;
