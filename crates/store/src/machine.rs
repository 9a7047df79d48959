//! The state and its snapshots, as openraft's state machine.
//!
//! It runs on a runtime thread that may also have heartbeats to send. So apply yields as it goes,
//! and all work on snapshots is done on blocking threads.

use std::{io, sync::Arc, time::Instant};

use futures::{Stream, TryStreamExt};
use nxkv_machine::summary;
use openraft::{
    RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine, Snapshot},
    type_config::alias::SnapshotOf,
};

use crate::{
    Frozen, LogId, SnapshotFile, SnapshotMeta, Snapshots, State, StoreListener, StoredMembership,
    Threads, Types, data_dir::Format, limits::APPLY_YIELD_AFTER, progress::Replaying,
};

/// Applies committed entries to the [`State`], and builds and installs snapshots of it.
pub struct StateMachine {
    pub(crate) state: State,
    pub(crate) snapshots: Snapshots,
    pub(crate) format: Format,
    pub(crate) threads: Threads,
    pub(crate) observer: Arc<dyn StoreListener>,
    pub(crate) replaying: Option<Replaying>,
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotFile;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let position = self.state.position();
        Ok((position.last_log_id, position.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut yielded = Instant::now();
        while let Some((entry, responder)) = entries.try_next().await? {
            if yielded.elapsed() >= APPLY_YIELD_AFTER {
                tokio::task::yield_now().await;
                yielded = Instant::now();
            }
            self.state.wait_for_capacity().await;
            let id = entry.log_id;
            let report = self.state.apply(entry)?;
            if let Some(report) = &report {
                self.format.rise_to(report.summary.level).await?;
            }
            self.observer.applied(id.index, (id.leader_id.term, id.leader_id.node_id), report);
            self.replaying =
                self.replaying.take().and_then(|replaying| replaying.advance(id.index));
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let state = self.state.clone();
        let frozen = self.threads.blocking(move || state.freeze(&[], None)).await;
        let (snapshots, threads) = (self.snapshots.clone(), self.threads.clone());
        SnapshotBuilder { frozen: Some(frozen), snapshots, threads }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        file: SnapshotFile,
    ) -> io::Result<()> {
        let (state, snapshots) = (self.state.clone(), self.snapshots.clone());
        // The snapshot is durable before anyone can see its state.
        let install = move || snapshots.publish(&file).and_then(|()| state.install(&file));
        self.threads.blocking(install).await??;
        let level = summary(&self.state.read()).level;
        self.format.rise_to(level).await?;
        self.observer.installed(meta.last_log_id.map_or(0, |id| id.index));
        Ok(())
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotFile>>> {
        Ok(self.snapshots.current().map(with_meta))
    }
}

/// The state at one entry, waiting to be written out.
pub struct SnapshotBuilder {
    frozen: Option<io::Result<Frozen>>,
    snapshots: Snapshots,
    threads: Threads,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = SnapshotFile;

    /// Raft purges the log as soon as this returns, so by then the snapshot must be durable.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotFile>> {
        let frozen = self.frozen.take().expect("a builder builds one snapshot")?;
        let snapshots = self.snapshots.clone();
        self.threads.blocking(move || snapshots.build(frozen)).await?.map(with_meta)
    }
}

fn with_meta(snapshot: SnapshotFile) -> SnapshotOf<Types, SnapshotFile> {
    Snapshot { meta: snapshot.meta(), snapshot }
}
