//! What a node keeps: its Raft log, its snapshot and its applied state.
//!
//! The [`Log`] and the snapshot are the durable record, checksummed and synced. The [`State`] is
//! sorted runs in sled behind a write buffer, and can always be rebuilt from them. A storage fault
//! stops the node: it reaches Raft as an error or, if it is sled's, ends the process.
//!
//! A node that has applied entry 120, and took its last snapshot at 100, may hold this:
//!
//! ```text
//! snapshots/   the state at 100 |
//! log/                 91 ... 100 | 101 ... 120 | 121 122     91 to 100 are kept for slow followers;
//! state/       the state at 120                 |             121 and 122 are not committed yet
//! ```
//!
//! Raft appends entry 121 to the [`Log`], which syncs it. Once it is committed, the [`StateMachine`]
//! gives it to `nxkv_machine::apply`, puts the writes in the [`State`], and tells the [`StoreListener`],
//! which is how the caller gets its reply. At a start the node throws `state/` away, loads the
//! snapshot, and applies the log again from 101.
//!
//! The disk, the threads and sled come from a [`Platform`], so that tests can put their own in place.

mod checked_text;
pub mod codec;
mod data_dir;
mod disk;
mod error;
mod identity;
mod limits;
mod lineage;
mod log;
mod machine;
mod platform;
mod presence;
mod progress;
mod restore;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;
mod threads;
mod types;

use std::{sync::Arc, time::Duration};

pub use data_dir::DataDir;
pub use disk::{Device, Disk, OsDevice};
pub use error::{Error, FATAL};
pub use identity::Identity;
pub use limits::Limits;
pub use lineage::Lineage;
pub use log::Log;
pub use machine::{SnapshotBuilder, StateMachine};
use nxkv_machine::Report;
pub use platform::Platform;
pub use presence::watch_files;
use progress::Replaying;
pub use restore::restore;
pub use snapshot::{Incoming, SnapshotFile, Snapshots};
pub use state::{Frozen, PageKey, PageStore, State, StateGuard, Steps};
pub use threads::{Job, JobSpec, Next, Spawner, Thread, Threads};
pub use types::{Command, Entry, LogId, Membership, SnapshotMeta, StoredMembership, Types, Vote};

/// Hears what the store has done. It is called outside the store's locks, and must not block.
pub trait StoreListener: Send + Sync {
    /// An entry's writes are visible, and the next entry's are not yet. `leader` is the term and
    /// the node that proposed it. Blank and membership entries have no report.
    fn applied(&self, index: u64, leader: (u64, u64), report: Option<Report>);

    /// A snapshot that reaches to `index` has replaced the state.
    fn installed(&self, index: u64);

    /// The log has written and synced this many bytes. Called on the log's own thread.
    fn synced(&self, took: Duration, bytes: usize);
}

/// The parts of an open data directory, which Raft and the node share out between them.
pub struct Store {
    pub log: Log,
    pub machine: StateMachine,
    pub state: State,
    pub snapshots: Snapshots,
}

impl Store {
    /// Verifies the snapshot and the log, and rebuilds the state. It blocks. Keep `dir`
    /// for as long as the store: it holds the lock.
    pub fn open(dir: &DataDir, observer: Arc<dyn StoreListener>) -> Result<Self, Error> {
        let (path, platform) = (dir.path(), &dir.platform);
        let snapshots = Snapshots::open(&platform.disk, &path.join(data_dir::SNAPSHOTS))?;
        let snapshot = snapshots.current();
        let snapshot_id = snapshot.as_ref().and_then(|snapshot| snapshot.meta().last_log_id);

        let log_dir = path.join(data_dir::LOG);
        let log = Log::open(platform, &log_dir, snapshot_id, observer.clone())?;
        if dir.identity().is_none() && !log.is_empty() {
            return Err(Error::damaged(path, "it has a log, but its `identity` file is missing"));
        }

        let state = State::open(&path.join(data_dir::STATE), platform, snapshot)?;
        let format = data_dir::Format::of(dir)?;
        let replaying = Replaying::begin(state.read().applied_index(), log.committed_index());
        let machine = StateMachine {
            state: state.clone(),
            snapshots: snapshots.clone(),
            format,
            threads: platform.threads.clone(),
            observer,
            replaying,
        };
        Ok(Self { log, machine, state, snapshots })
    }
}
