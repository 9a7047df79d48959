//! When to snapshot, and how much log to keep.
//!
//! A snapshot is taken once the log has grown by as much as the last one's size. So snapshots at most
//! double what is written, whatever the size of the state, and a restart has a bounded log to replay.

use std::time::Duration;

use anyhow::Result;
use nxkv_store::SnapshotFile;
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use super::Node;
use crate::error::Error;

const LOOK: Duration = Duration::from_millis(50);
/// How much more log than usual may be kept for a follower that is catching up.
const CATCH_UP_FACTOR: u64 = 4;
const CATCH_UP_BYTES_MIN: u64 = 256 << 20;

impl Node {
    pub(super) async fn compact(self) -> Result<()> {
        let raft = &self.member.wait().await.raft;
        let mut covered_bytes = 0;
        loop {
            sleep(LOOK).await;
            let snapshot_bytes = self.snapshots.current().map_or(0, |file| file.size_bytes());
            let period_bytes = self.config.snapshot_log_bytes.max(snapshot_bytes);
            let appended_bytes = self.log.appended_bytes();
            let index = self.applied.now().index;
            let is_due =
                appended_bytes - covered_bytes >= period_bytes && index > self.snapshot_index();
            if is_due {
                self.snapshot_through(index).await?;
                self.metrics().snapshots.inc();
                covered_bytes = appended_bytes;
            }

            // Raft would purge under a snapshot in transit, and its receiver would then need another.
            let keep_bytes = match self.peers.is_catching_up() {
                true => (period_bytes * CATCH_UP_FACTOR).max(CATCH_UP_BYTES_MIN),
                false => period_bytes / 2,
            };
            let purged = raft.data_metrics().borrow_watched().purged.map_or(0, |id| id.index);
            let covered = self.snapshot_index();
            let spare = self.log.index_keeping(keep_bytes).unwrap_or(0).min(covered);
            // Each purge is a write, so there are at most two for a snapshot.
            if spare > purged && (is_due || spare == covered) {
                raft.trigger().purge_log(spare).await?;
            }
        }
    }

    pub fn snapshot_index(&self) -> u64 {
        self.snapshots.current().and_then(|file| file.meta().last_log_id).map_or(0, |id| id.index)
    }

    /// A snapshot that covers `index`, which must have been applied.
    pub async fn snapshot_through(&self, index: u64) -> Result<SnapshotFile, Error> {
        let raft = &self.member()?.raft;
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
            let _ = tokio::time::timeout(LOOK * 20, covers).await;
        }
    }
}
