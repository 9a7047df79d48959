//! Reading many keys as they were at one revision, for KEYS, a user's DBSIZE and a watch's initial state.

use std::{slice, sync::Arc};

use bytes::Bytes;
use nxkv_machine::{CheckedTxn, Glob, ListingRange, command::Item, summary};
use nxkv_store::Threads;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::{execute::Submitter, read::ReadRounds, replica::Replica};
use crate::{
    error::{Error, Reason},
    limits::{LISTING_BYTES_MAX, LISTINGS_MAX, MIB},
};

/// Keys as they were at one revision.
pub struct Listing {
    pub revision: u64,
    pub items: Vec<Item>,
    /// At least the memory that the items take. Whoever keeps them for a client charges it to the budget.
    pub bytes: usize,
}

/// Which of a database's keys to read.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Key(&'a Bytes),
    /// All that start with one of these, which must not overlap.
    Prefixes(&'a [Bytes]),
}

/// Makes listings without stopping writes, and bounds how many are being made.
pub struct Listings {
    submitter: Arc<Submitter>,
    reads: Arc<ReadRounds>,
    replica: Replica,
    threads: Threads,
    /// A permit for each listing that is being made.
    under_way: Arc<Semaphore>,
}

type FoundItems<'a> = &'a mut dyn Iterator<Item = Item>;

impl Listings {
    pub fn new(
        submitter: Arc<Submitter>,
        reads: Arc<ReadRounds>,
        replica: Replica,
        threads: Threads,
    ) -> Self {
        Self { submitter, reads, replica, threads, under_way: Semaphore::new(LISTINGS_MAX).into() }
    }

    /// The keys with their values.
    pub async fn items(
        &self,
        db: u32,
        keys: Selection<'_>,
        deadline: Instant,
    ) -> Result<Listing, Error> {
        let with_values = true;
        let all = |revision, found: FoundItems| collect(revision, found, |_| true);
        self.read(db, keys, with_values, deadline, all).await
    }

    /// The keys that match, without their values.
    pub async fn names(
        &self,
        db: u32,
        keys: Selection<'_>,
        glob: Arc<Glob>,
        deadline: Instant,
    ) -> Result<Listing, Error> {
        let (with_values, matching) = (false, move |revision, found: FoundItems| {
            collect(revision, found, |item| glob.matches(&item.key))
        });
        self.read(db, keys, with_values, deadline, matching).await
    }

    pub async fn count(
        &self,
        db: u32,
        keys: Selection<'_>,
        deadline: Instant,
    ) -> Result<u64, Error> {
        let (with_values, count) = (false, |_, found: FoundItems| Ok(found.count() as u64));
        self.read(db, keys, with_values, deadline, count).await
    }

    /// Gives `consume` a revision and the items as they were then, on a thread that may block.
    async fn read<T: Send + 'static>(
        &self,
        db: u32,
        keys: Selection<'_>,
        with_values: bool,
        deadline: Instant,
        consume: impl FnOnce(u64, FoundItems) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let busy = || Error::not_applied(Reason::Overloaded, "too many listings are under way");
        let turn = self.under_way.clone().acquire_owned();
        let turn = timeout_at(deadline, turn).await.map_err(|_| busy())?;
        let clock = self.reads.barrier(deadline).await?;
        // Only a time in the log may decide that a key has expired.
        if self.replica.progress().summary.due_ms.is_some_and(|due_ms| due_ms <= clock.now_ms) {
            self.submitter.transact(CheckedTxn::tick(), deadline).await?;
        }
        let (keys, as_prefixes) = match keys {
            Selection::Key(key) => (slice::from_ref(key), false),
            Selection::Prefixes(prefixes) => (prefixes, true),
        };
        let (revision, ranges) = {
            let view = self.replica.view();
            let freeze = |key: &Bytes| {
                let range = ListingRange::new(&view, db, key, as_prefixes);
                (view.freeze(&range.from, Some(&range.to)), range)
            };
            (summary(&view).revision, keys.iter().map(freeze).collect::<Vec<_>>())
        };
        let read = self.threads.blocking(move || {
            // This goes on even if the caller has gone.
            let _turn = turn;
            let mut items = ranges.into_iter().flat_map(|(records, range)| {
                records.filter_map(move |(stored, record)| range.item(&stored, record, with_values))
            });
            consume(revision, &mut items)
        });
        read.await.map_err(|_| Error::stopping())?
    }
}

/// Items that are not wanted count against the limit too, so it also bounds how long a listing takes.
fn collect(
    revision: u64,
    found: FoundItems,
    is_wanted: impl Fn(&Item) -> bool,
) -> Result<Listing, Error> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    for item in found {
        bytes += size_of::<Item>() + item.key.len() + item.value.len();
        if bytes > LISTING_BYTES_MAX {
            return Err(Error::invalid(format!(
                "the keys are over the limit of {} MiB; scan them instead",
                LISTING_BYTES_MAX / MIB
            )));
        }
        items.extend(Some(item).filter(&is_wanted));
    }
    Ok(Listing { revision, items, bytes })
}
