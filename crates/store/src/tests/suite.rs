//! openraft's own tests of a storage implementation.

use std::io::{self, Read};

use futures::Stream;
use openraft::{
    StorageError,
    storage::{EntryResponder, RaftStateMachine},
    testing::log::{StoreBuilder, Suite},
    type_config::alias::SnapshotOf,
};
use tempfile::TempDir;

use super::node::{Node, TINY};
use crate::{
    DataDir, Log, LogId, SnapshotBuilder, SnapshotFile, SnapshotMeta, StateMachine,
    StoredMembership, Types, disk::Disk, limits::Limits,
};

type Guard = (DataDir, TempDir);

struct Builder(Limits);

impl StoreBuilder<Types, Log, Receiving, Guard> for Builder {
    async fn build(&self) -> Result<(Guard, Log, Receiving), StorageError<Types>> {
        let temp = tempfile::tempdir().unwrap();
        let Node { store, dir } = Node::try_open(Disk::os(), self.0, temp.path()).unwrap();
        Ok(((dir, temp), store.log, Receiving(store.machine)))
    }
}

/// The suite hands one store's snapshot straight to another. This copies it in first, as the network
/// does between nodes.
struct Receiving(StateMachine);

impl RaftStateMachine<Types> for Receiving {
    type SnapshotData = SnapshotFile;
    type SnapshotBuilder = SnapshotBuilder;

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        file: SnapshotFile,
    ) -> io::Result<()> {
        let (mut bytes, mut incoming) = (Vec::new(), self.0.snapshots.receive()?);
        file.open()?.read_to_end(&mut bytes)?;
        incoming.write(&bytes)?;
        self.0.install_snapshot(meta, incoming.finish()?).await
    }

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        self.0.applied_state().await
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        self.0.apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.0.get_snapshot_builder().await
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotFile>>> {
        self.0.get_current_snapshot().await
    }
}

#[tokio::test]
async fn passes_with_entries_in_the_cache() {
    Suite::test_all(Builder(Limits::DEFAULT)).await.unwrap();
}

#[tokio::test]
async fn passes_with_entries_on_disk() {
    Suite::test_all(Builder(Limits { tail_cache_bytes: 0, ..TINY })).await.unwrap();
}
