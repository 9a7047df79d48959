//! openraft's own tests of a storage implementation.

use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use tempfile::TempDir;

use super::node::{Node, TINY};
use crate::{DataDir, Log, StateMachine, Types, disk::Disk, limits::Limits};

type Guard = (DataDir, TempDir);

struct Builder(Limits);

impl StoreBuilder<Types, Log, StateMachine, Guard> for Builder {
    async fn build(&self) -> Result<(Guard, Log, StateMachine), StorageError<Types>> {
        let temp = tempfile::tempdir().unwrap();
        let Node { store, dir } = Node::try_open(Disk::os(), self.0, temp.path()).unwrap();
        Ok(((dir, temp), store.log, store.machine))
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
