//! Reading many keys as they were at one revision, for KEYS and for a watch's initial state.

use std::sync::Arc;

use nxkv_machine::{CheckedTxn, command::Item};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use super::{execute::Executor, replica::Replica};
use crate::{
    error::{Error, Reason},
    limits::{CHUNK_BYTES, LISTING_BYTES_MAX, LISTINGS_MAX, MIB},
};

/// Keys as they were at one revision.
pub struct Listing {
    pub revision: u64,
    pub items: Vec<Item>,
    /// Keep this for as long as the items.
    pub room: OwnedSemaphorePermit,
}

/// Makes listings, and bounds how many there are.
pub struct Listings {
    executor: Arc<Executor>,
    replica: Replica,
    /// A permit for each listing that is being made.
    under_way: Semaphore,
    /// A permit for each byte of the listings that are made and not yet sent.
    listed_bytes: Arc<Semaphore>,
}

impl Listings {
    pub fn new(executor: Arc<Executor>, replica: Replica) -> Self {
        let listed_bytes = Arc::new(Semaphore::new(LISTINGS_MAX * LISTING_BYTES_MAX));
        Self { executor, replica, under_way: Semaphore::new(LISTINGS_MAX), listed_bytes }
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
            let listing = nxkv_machine::Listing::new(&view, db, key, as_prefix);
            let records = view.freeze(&listing.from, Some(&listing.to));
            (listing, records)
        };
        let room = self.listed_bytes.clone();
        let read = spawn_blocking(move || {
            let (mut items, mut bytes) = (Vec::new(), 0);
            for record in records {
                let (stored, record) =
                    record.map_err(|error| Error::unavailable(error.to_string()))?;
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
            // Small ones are not counted, so that readers who are stuck keep out only large ones.
            let counted = if bytes > CHUNK_BYTES { bytes as u32 } else { 0 };
            let room = room.try_acquire_many_owned(counted).map_err(|_| busy())?;
            Ok(Listing { revision: listing.revision, items, room })
        });
        read.await.map_err(|_| Error::stopping())?
    }
}
