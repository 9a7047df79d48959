//! Restoring from a backup and from a survivor's directory.

use std::{fs, path::Path};

use nxkv_machine::{Memory, Summary, restored};
use openraft::{StorageHelper, storage::RaftLogStorage};

use super::node::{Node, assert_refused, edit, files, id, replayed, sets, snapshot_of};
use crate::{Entry, Error, Identity, Platform, restore};

const UNIX_US: u64 = 1_800_000_000_000_000;

fn newcomer() -> Identity {
    Identity { cluster_id: 99, node_id: 4, peer_listen: "10.0.0.4:7601".into() }
}

fn run(source: &Path, target: &Path) -> Result<Summary, Error> {
    let mut progress = Vec::new();
    let report = |done, total| progress.push((done, total));
    let summary = restore(&Platform::os(), source, target, &newcomer(), UNIX_US, report)?;
    assert!(progress.is_sorted() && progress.last().is_some_and(|(done, total)| done == total));
    Ok(summary)
}

/// Checks that Raft would start on `target` as the only voter, with the state of `entries`.
async fn assert_restored(target: &Path, summary: Summary, entries: &[Entry]) {
    assert_eq!((summary.keys, summary.revision), (entries.len() as u64, UNIX_US));
    let mut node = Node::reopen(target).unwrap();
    assert_eq!(node.dir.identity(), Some(newcomer()));
    let records = replayed(entries).0.into_iter();
    let records = records.filter_map(|(k, v)| Some((k.clone(), restored(&k, v, UNIX_US)?)));
    assert_eq!(node.records(), Memory(records.collect()));

    let helper = StorageHelper::new(&mut node.store.log, &mut node.store.machine);
    let raft = helper.with_id(4).get_initial_state().await.unwrap();
    let members = raft.membership_state.effective();
    assert_eq!(members.voter_ids().collect::<Vec<_>>(), [4]);
    let addresses: Vec<_> = members.nodes().map(|(_, node)| node.addr.as_str()).collect();
    assert_eq!(addresses, ["10.0.0.4:7601"]);
}

#[tokio::test]
async fn a_backup_becomes_a_one_node_cluster() {
    let root = tempfile::tempdir().unwrap();
    let (backup, target) = (root.path().join("backup"), root.path().join("new/node"));
    fs::write(&backup, snapshot_of(&sets(3, 0..50)).await).unwrap();
    let summary = run(&backup, &target).unwrap();
    assert_restored(&target, summary, &sets(3, 0..50)).await;
}

#[tokio::test]
async fn a_survivor_gives_its_snapshot_and_all_its_log_and_is_left_unchanged() {
    for snapshot in [false, true] {
        let (source, target) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let mut node = Node::join(source.path()).await;
        node.commit(&sets(1, 0..20)).await;
        if snapshot {
            node.snapshot().await.unwrap();
            node.store.log.purge(id(1, 9)).await.unwrap();
        }
        node.append(&sets(1, 20..50)).await;
        assert_refused(run(source.path(), target.path()), "in use by another nxkv process");
        drop(node);

        let durable = || {
            let mut files = files(source.path());
            files.retain(|name, _| !name.starts_with("state"));
            files
        };
        let before = durable();
        let summary = run(source.path(), target.path()).unwrap();
        assert_eq!(durable(), before);
        assert_restored(target.path(), summary, &sets(1, 0..50)).await;
    }
}

#[tokio::test]
async fn a_bad_source_is_refused_and_leaves_the_target_as_it_was() {
    let root = tempfile::tempdir().unwrap();
    let (source, empty) = (root.path().join("source"), tempfile::tempdir().unwrap());
    let refused = |source: &Path, cause| {
        assert_refused(run(source, &root.path().join("absent")), cause);
        assert_refused(run(source, empty.path()), cause);
        assert!(!root.path().join("absent").exists());
        assert_eq!(fs::read_dir(empty.path()).unwrap().count(), 0);
    };

    refused(&source, "cannot open");
    fs::write(&source, "SET key value\n").unwrap();
    refused(&source, "is not an nxkv backup");
    fs::write(&source, snapshot_of(&sets(1, 0..50)).await).unwrap();
    edit(&source, |bytes| bytes.push(0));
    refused(&source, "follow its end");
    edit(&source, |bytes| bytes.truncate(bytes.len() - 2));
    refused(&source, "truncated");
    edit(&source, |bytes| bytes[500] ^= 1);
    refused(&source, "does not match its checksum");

    let survivor = tempfile::tempdir().unwrap();
    refused(survivor.path(), "is not an nxkv data directory");
    drop(Node::join(survivor.path()).await);
    refused(survivor.path(), "it holds no data");
    Node::reopen(survivor.path()).unwrap().append(&sets(1, 0..1)).await;
    edit(&survivor.path().join("log/0000000001.log"), |bytes| bytes[50] ^= 1);
    refused(survivor.path(), "is damaged");
}

#[tokio::test]
async fn a_restore_never_overwrites() {
    let root = tempfile::tempdir().unwrap();
    let (backup, target) = (root.path().join("backup"), root.path().join("node"));
    fs::write(&backup, snapshot_of(&sets(1, 0..5)).await).unwrap();
    run(&backup, &target).unwrap();
    let before = files(root.path());
    assert_refused(run(&backup, &target), "never overwrites");
    assert_refused(run(&backup, root.path()), "never overwrites");
    assert_refused(run(&target, &target), "never overwrites");
    assert_refused(run(&backup, &backup), "cannot create the directory");
    assert_eq!(files(root.path()), before);
}
