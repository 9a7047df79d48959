//! Reading many keys as they were at one revision, for KEYS and for a watch's initial state.

use std::sync::Arc;

use nxkv_machine::{CheckedTxn, command::Item};
use tokio::{
    sync::Semaphore,
    task::spawn_blocking,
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
    executor: Arc<Submitter>,
    replica: Replica,
    /// A permit for each listing that is being made.
    under_way: Semaphore,
}

impl Listings {
    pub fn new(executor: Arc<Submitter>, replica: Replica) -> Self {
        Self { executor, replica, under_way: Semaphore::new(LISTINGS_MAX) }
    }

    /// Reads `key`, or with `as_prefix` every key that starts with it, without stopping writes.
    pub async fn list(
        &self,
        db: u32,
        key: &[u8],
        as_prefix: bool,
        with_values: bool,
        deadline: Instant,
    ) -> Result<Listing, Error> {
        let busy = || Error::not_applied(Reason::Overloaded, "too many listings are under way");
        let _turn = timeout_at(deadline, self.under_way.acquire()).await.map_err(|_| busy())?;
        // Only a time in the log may decide that a key has expired.
        self.executor.transact(CheckedTxn::tick(), deadline).await?;
        let (listing, records) = {
            let view = self.replica.view();
            let listing = nxkv_machine::ListingRange::new(&view, db, key, as_prefix);
            let records = view.freeze(&listing.from, Some(&listing.to));
            (listing, records)
        };
        let read = spawn_blocking(move || {
            let (mut items, mut bytes) = (Vec::new(), 0);
            for (stored, record) in records {
                let Some(item) = listing.item(&stored, record, with_values) else { continue };
                bytes += size_of::<Item>() + item.key.len() + item.value.len();
                if bytes > LISTING_BYTES_MAX {
                    return Err(Error::invalid(format!(
                        "the keys are over the limit of {} MiB; scan them instead",
                        LISTING_BYTES_MAX / MIB
                    )));
                }
                items.push(item);
            }
            Ok(Listing { revision: listing.revision, items, bytes })
        });
        read.await.map_err(|_| Error::stopping())?
    }
}
