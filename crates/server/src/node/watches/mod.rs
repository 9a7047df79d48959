//! Watches, each from its start to the reason for its end.
//!
//! A watch reads from the `history` of this node's applied events. It ends with an error, never in
//! silence: when it falls off the history, when the node is cut off, and when the node stops.

mod history;

use std::{sync::Arc, time::Duration};

use nxkv_machine::{Event, check_op, op};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

pub use self::history::Filter;
use self::history::History;
use super::{
    listings::{Listing, Listings, Selection},
    read::ReadRounds,
    replica::Replica,
};
use crate::{error::Error, limits::WATCH_PROGRESS_INTERVAL};

/// Where a watch begins.
pub enum Start {
    Now,
    /// The present keys, and then what happens to them.
    WithState,
    /// The first revision to deliver.
    From(u64),
}

/// One watch. Dropping it ends it.
pub struct OpenWatch {
    /// The revision before the first that it delivers.
    pub started_after: u64,
    watches: Arc<Watches>,
    id: u64,
    wake: Arc<Notify>,
}

/// The history, shared between the watches and the task that applies the log.
#[derive(Default)]
pub struct SharedHistory(Mutex<History<Arc<Notify>>>);

impl SharedHistory {
    pub fn record(&self, events: Vec<Event>, bytes_max: usize) {
        self.update(|history| history.record(events, bytes_max));
    }

    pub fn skip_to(&self, revision: u64) {
        self.update(|history| history.skip_to(revision));
    }

    pub fn watchers(&self) -> usize {
        self.0.lock().watchers()
    }

    fn update<T>(&self, change: impl FnOnce(&mut History<Arc<Notify>>) -> T) -> T {
        let mut history = self.0.lock();
        let result = change(&mut history);
        history.wakeups().for_each(|watcher| watcher.notify_one());
        result
    }
}

/// Starts watches.
pub struct Watches {
    history: Arc<SharedHistory>,
    reads: Arc<ReadRounds>,
    listings: Arc<Listings>,
    replica: Replica,
    election_timeout: Duration,
    stopping: CancellationToken,
}

impl Watches {
    pub fn new(
        history: Arc<SharedHistory>,
        reads: Arc<ReadRounds>,
        listings: Arc<Listings>,
        replica: Replica,
        election_timeout: Duration,
        stopping: CancellationToken,
    ) -> Self {
        Self { history, reads, listings, replica, election_timeout, stopping }
    }

    /// Returns the watch, and the initial state if that was asked for.
    pub async fn watch(
        self: &Arc<Self>,
        filter: Filter,
        start: Start,
        deadline: Instant,
    ) -> Result<(OpenWatch, Option<Listing>), Error> {
        check_op(&op::get(filter.db, filter.key.clone()))?;
        self.reads.barrier(deadline).await?;
        let present = self.replica.progress().summary.revision;
        let (from, state) = match start {
            Start::Now => (present + 1, None),
            Start::From(from) if from <= present + 1 => (from, None),
            Start::From(from) => {
                let message =
                    format!("revision {from} is in the future: the store is at {present}");
                return Err(Error::invalid(message));
            }
            Start::WithState => {
                let keys = match filter.prefix {
                    true => Selection::Prefixes(std::slice::from_ref(&filter.key)),
                    false => Selection::Key(&filter.key),
                };
                let state = self.listings.items(filter.db, keys, deadline).await?;
                (state.revision + 1, Some(state))
            }
        };
        let wake = Arc::new(Notify::new());
        let id = self.history.update(|history| history.add(filter, from, wake.clone()))?;
        Ok((OpenWatch { started_after: from - 1, watches: self.clone(), id, wake }, state))
    }
}

impl OpenWatch {
    /// Returns when there are events to read, or it is time to tell the watcher that there are none.
    pub async fn ready(&self) -> Result<(), Error> {
        let woken = self
            .watches
            .stopping
            .run_until_cancelled(timeout(WATCH_PROGRESS_INTERVAL, self.wake.notified()));
        let _ = woken.await.ok_or_else(Error::stopping)?;
        // An election takes less than this. A node that is cut off must not pass for a quiet one.
        if !self.watches.reads.was_in_touch_within(self.watches.election_timeout * 3) {
            return Err(self.watches.reads.why_unserved());
        }
        Ok(())
    }

    /// The next events, until they pass `bytes_max`, and the revision up to which it has now had them all.
    pub fn read(&self, bytes_max: usize) -> Result<(Vec<Event>, u64), Error> {
        self.watches.history.update(|history| history.read(self.id, bytes_max))
    }

    /// Takes back what was read from `revision` on.
    pub fn rewind(&self, revision: u64) {
        self.watches.history.update(|history| history.rewind(self.id, revision));
    }
}

impl Drop for OpenWatch {
    fn drop(&mut self) {
        self.watches.history.update(|history| history.remove(self.id));
    }
}
