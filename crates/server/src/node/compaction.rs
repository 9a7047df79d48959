//! When to snapshot, and how much log to keep.
//!
//! A snapshot is taken each time the log has grown by a *period*: a quarter of the state's size, or
//! `--snapshot-log-bytes` if that is more. So a restart replays the log for about as long as it loads the
//! snapshot, and the work for each write does not grow with the state. The last half period is always
//! kept, and more, up to a *bound*, for a follower that needs it.
//!
//! ```text
//! purged | kept if a follower needs it | always kept
//! -------+-----------------------------+-------------> the log's end
//!     the bound          half a period back, or the snapshot if that is older
//! ```

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;
use nxkv_store::{Frozen, Log, SnapshotFile, Snapshots};
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Consensus, replica::Replica};
use crate::{
    error::Error,
    limits::{
        CATCH_UP_FACTOR, COMPACTION_POLL_INTERVAL, PERIODS_PER_STATE, REPLAY_BYTES_FREE,
        REPLAY_COST_FACTOR, SNAPSHOT_TRIGGER_INTERVAL,
    },
    metrics::Metrics,
};

/// Takes snapshots, and purges the log behind them.
pub struct Compaction {
    consensus: Arc<Consensus>,
    log: Log,
    snapshots: Snapshots,
}

impl Compaction {
    pub(super) fn new(consensus: Arc<Consensus>, log: Log, snapshots: Snapshots) -> Self {
        Self { consensus, log, snapshots }
    }

    pub fn snapshots(&self) -> &Snapshots {
        &self.snapshots
    }

    pub(super) fn log_bytes(&self) -> u64 {
        self.log.disk_bytes()
    }

    /// Runs for ever. The two sizes are the least period, and the least bound.
    pub(super) async fn run(
        self: Arc<Self>,
        period_bytes_min: u64,
        catch_up_bytes_min: u64,
        replica: Replica,
        metrics: Arc<Metrics>,
    ) -> Result<()> {
        let raft = &self.consensus.await_member().await.raft;
        // Data can grow faster than the log, so a period goes by what there was at its start.
        let data_bytes = || replica.progress().summary.data_bytes;
        let start_bytes = AtomicU64::new(data_bytes());
        let period_bytes = || {
            let state_bytes = self.state_bytes(data_bytes().min(start_bytes.load(Relaxed)));
            period_bytes_min.max(state_bytes / PERIODS_PER_STATE)
        };
        let snapshot = async {
            let mut covered_bytes = 0;
            loop {
                sleep(COMPACTION_POLL_INTERVAL).await;
                let (appended_bytes, index) = (self.log.appended_bytes(), replica.progress().index);
                if appended_bytes - covered_bytes >= period_bytes() && index > self.snapshot_index()
                {
                    start_bytes.store(data_bytes(), Relaxed);
                    self.snapshot_through(index).await?;
                    metrics.snapshots.inc();
                    covered_bytes = appended_bytes;
                }
            }
        };
        // It goes on during a snapshot, which can take minutes.
        let purge = async {
            let retention = self.consensus.peers().retention();
            loop {
                sleep(COMPACTION_POLL_INTERVAL).await;
                let (period_bytes, covered) = (period_bytes(), self.snapshot_index());
                // The last entry that may go if so many bytes are to stay. No purge passes the snapshot.
                let keeping = |bytes| self.log.index_keeping(bytes).unwrap_or(0).min(covered);
                let bound_bytes =
                    period_bytes.saturating_mul(CATCH_UP_FACTOR).max(catch_up_bytes_min);
                let bound = keeping(bound_bytes);
                let through = keeping(period_bytes / 2).min(retention.limit(bound));
                let purged = raft.data_metrics().borrow_watched().purged.map_or(0, |id| id.index);
                // Each purge is a write, so it waits until it frees much, or all that it ever can.
                let frees_much = self.log.entry_bytes(purged + 1..through + 1) >= period_bytes / 4;
                if through > purged && (frees_much || through == covered || bound > purged) {
                    retention.give_up(through);
                    raft.trigger().purge_log(through).await?;
                }
            }
        };
        tokio::select! {
            failed = snapshot => failed,
            failed = purge => failed,
        }
    }

    /// Takes a last snapshot, of the `state` in which Raft stopped, if that is quicker than to replay.
    /// It blocks. Nothing is lost if it fails.
    pub(super) fn snapshot_at_stop(&self, state: Frozen) {
        self.snapshots.await_build();
        let applied = state.position().last_log_id.map_or(0, |id| id.index);
        let replay_bytes = self.log.entry_bytes(self.snapshot_index() + 1..applied + 1);
        let state_bytes = self.state_bytes(state.summary().data_bytes);
        if replay_bytes > (state_bytes / REPLAY_COST_FACTOR).max(REPLAY_BYTES_FREE) {
            info!("taking a snapshot, so that the next start need not replay the log");
            if let Err(error) = self.snapshots.build(state) {
                warn!("the next start will replay the log after all: {error}");
            }
        }
    }

    /// What a snapshot's cost goes by. The file alone may be compressed to next to nothing, and the data
    /// alone leaves out sessions and scripts.
    fn state_bytes(&self, data_bytes: u64) -> u64 {
        self.snapshots.current().map_or(0, |file| file.size_bytes()).max(data_bytes)
    }

    pub fn snapshot_index(&self) -> u64 {
        self.snapshots.current().and_then(|file| file.meta().last_log_id).map_or(0, |id| id.index)
    }

    /// A snapshot that covers `index`, which must have been applied.
    pub async fn snapshot_through(&self, index: u64) -> Result<SnapshotFile, Error> {
        let raft = &self.consensus.member()?.raft;
        loop {
            if let Some(file) = self.snapshots.current()
                && file.meta().last_log_id.is_some_and(|id| id.index >= index)
            {
                return Ok(file);
            }
            // Raft ignores this while it is building one.
            raft.trigger().snapshot().await.map_err(|_| Error::stopping())?;
            let mut built = raft.watch_snapshot_progress();
            let covers = built.wait_until(|id| id.is_some_and(|id| id.index >= index));
            let _ = tokio::time::timeout(SNAPSHOT_TRIGGER_INTERVAL, covers).await;
        }
    }
}
