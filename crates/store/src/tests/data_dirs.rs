//! Directories that must be refused, and those that must not.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use super::node::{Node, assert_refused, edit, files, identity, sets};
use crate::{DataDir, Platform};

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn a_new_directory_is_private_and_keeps_its_identity() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("a/b");
    let node = Node::reopen(&path).unwrap();
    assert!(node.dir.identity().is_none() && node.store.log.is_empty());
    drop(node);
    let mut node = Node::join(&path).await;
    node.commit(&sets(1, 0..1)).await;
    node.snapshot().await.unwrap();
    drop(node);

    assert_eq!(DataDir::open(Platform::os(), &path).unwrap().identity(), Some(identity()));
    for dir in ["", "log", "snapshots", "state"] {
        assert_eq!(mode(&path.join(dir)), 0o700, "{dir}");
    }
    for file in files(&path).keys().filter(|file| !file.starts_with("state")) {
        assert_eq!(mode(&path.join(file)), 0o600, "{file:?}");
    }
}

#[test]
fn a_directory_in_use_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let first = DataDir::open(Platform::os(), dir.path()).unwrap();
    assert_refused(DataDir::open(Platform::os(), dir.path()), "in use by another nxkv process");
    drop(first);
    DataDir::open(Platform::os(), dir.path()).unwrap();
}

#[test]
fn a_directory_of_other_files_is_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(dir.path().join("lost+found")).unwrap();
    let notes = dir.path().join("notes.tmp");
    fs::write(&notes, "mine").unwrap();
    assert_refused(DataDir::open(Platform::os(), dir.path()), "is not an nxkv data directory");
    assert_refused(DataDir::open(Platform::os(), &notes), "notes.tmp");
    assert_eq!((files(dir.path()).len(), mode(dir.path())), (1, 0o755));

    fs::remove_file(notes).unwrap();
    DataDir::open(Platform::os(), dir.path()).unwrap();
    assert_eq!(mode(dir.path()), 0o700);
}

#[test]
fn a_newer_or_unreadable_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("format"), "nxkv data format 3\n").unwrap();
    assert_refused(DataDir::open(Platform::os(), dir.path()), "has format version 3");
    fs::write(dir.path().join("format"), "").unwrap();
    assert_refused(DataDir::open(Platform::os(), dir.path()), "names no format version");
    assert_eq!(files(dir.path()).len(), 1);
}

#[test]
fn any_change_to_the_identity_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    DataDir::open(Platform::os(), dir.path()).unwrap().set_identity(&identity()).unwrap();
    let path = dir.path().join("identity");
    for at in 0..fs::read(&path).unwrap().len() {
        edit(&path, |bytes| bytes[at] ^= 1);
        assert_refused(DataDir::open(Platform::os(), dir.path()), "does not match its checksum");
        edit(&path, |bytes| bytes[at] ^= 1);
    }
}

#[tokio::test]
async fn an_identity_without_a_log_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    drop(Node::join(dir.path()).await);
    let log = dir.path().join("log");
    fs::remove_file(log.join("0000000001.log")).unwrap();
    // What is left is the spare, which is empty.
    assert_refused(Node::reopen(dir.path()), "segment 1 is missing");
    fs::remove_dir_all(&log).unwrap();
    assert_refused(DataDir::open(Platform::os(), dir.path()), "the node's log is gone");
    fs::create_dir(&log).unwrap();
    assert_refused(DataDir::open(Platform::os(), dir.path()), "the node's log is gone");
}

#[tokio::test]
async fn a_log_or_snapshot_without_an_identity_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    node.commit(&sets(1, 0..3)).await;
    node.snapshot().await.unwrap();
    drop(node);
    fs::remove_file(dir.path().join("identity")).unwrap();
    assert_refused(Node::reopen(dir.path()), "`identity` file is missing");
    fs::remove_dir_all(dir.path().join("log")).unwrap();
    assert_refused(Node::reopen(dir.path()), "no vote, though there is a snapshot");
}
