//! Snapshots: what a bad one is told apart by, and who may go on reading an old one.

use std::{fs, io::Cursor, path::Path};

use openraft::{RaftSnapshotBuilder, storage::RaftStateMachine};

use super::node::{Node, assert_refused, bytes_of, edit, id, replayed, set, sets, snapshot_of};
use crate::{
    SnapshotMeta,
    disk::Disk,
    snapshot::format::{SnapshotReader, SnapshotWriter},
};

fn snapshot_count(node: &Path) -> usize {
    fs::read_dir(node.join("snapshots")).unwrap().count()
}

#[tokio::test]
async fn every_changed_missing_or_added_byte_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    let good = snapshot_of(&sets(1, 0..5)).await;
    for at in 0..good.len() {
        let mut altered = good.clone();
        altered[at] ^= 0x40;
        let cause = match at {
            0..8 => "is not an nxkv backup or snapshot",
            8..12 => "but this nxkv knows only up to",
            _ => "does not match its checksum",
        };
        assert_refused(node.install(&altered).await, cause);
        assert_refused(node.install(&good[..at]).await, "truncated");
    }
    assert_refused(node.install(&[&good[..], b"\r\n"].concat()).await, "more bytes follow its end");
    assert_eq!((snapshot_count(dir.path()), node.records().0.len()), (0, 0));

    node.install(&good).await.unwrap();
    assert_eq!(node.records(), replayed(&sets(1, 0..5)));
}

#[tokio::test]
async fn a_missing_block_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let entries: Vec<_> = (0..3).map(|index| set(id(1, index), vec![1; 300_000])).collect();
    let mut file = snapshot_of(&entries).await;
    let after =
        |at: usize| at + 13 + u32::from_le_bytes(*file[at + 1..].first_chunk().unwrap()) as usize;
    let second = after(after(12));
    let third = after(second);
    file.drain(second..third);
    assert_refused(Node::join(dir.path()).await.install(&file).await, "do not match the digest");
    fs::write(dir.path().join("snapshots/current.snap"), file).unwrap();
    assert_refused(Node::reopen(dir.path()), "do not match the digest");
}

fn file_of(level: u32, value: &[u8]) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    let staged = Disk::os().stage(&dir.path().join("file")).unwrap();
    let mut writer = SnapshotWriter::new(staged, &SnapshotMeta::default(), level).unwrap();
    writer.push(b"key", value).unwrap();
    let staged = writer.finish().unwrap();
    fs::read(&staged.file.path).unwrap()
}

#[test]
#[should_panic(expected = "keys must rise")]
fn a_key_that_does_not_rise_is_never_written() {
    let dir = tempfile::tempdir().unwrap();
    let staged = Disk::os().stage(&dir.path().join("file")).unwrap();
    let mut writer = SnapshotWriter::new(staged, &SnapshotMeta::default(), 2).unwrap();
    writer.push(b"key", b"1").unwrap();
    writer.push(b"key", b"2").unwrap();
}

fn value_in(file: Vec<u8>) -> Result<Vec<u8>, crate::Error> {
    let mut reader = SnapshotReader::over(Cursor::new(file), Path::new("file"), 0)?;
    let (_, value) = reader.next()?.unwrap();
    assert_eq!(reader.next()?, None);
    Ok(value.to_vec())
}

#[test]
fn only_version_2_is_compressed_and_only_where_that_helps() {
    let (text, noise) = (b"text".repeat(10_000), (0..40_000).map(|_| rand::random()).collect());
    let too_long = vec![0; 9 << 20];
    for (level, value, is_packed) in
        [(1, &text, false), (2, &text, true), (2, &noise, false), (2, &too_long, false)]
    {
        let file = file_of(level, value);
        assert_eq!(file.windows(40).take(100).any(|part| *part == value[..40]), !is_packed);
        assert!(value_in(file).unwrap() == *value);
    }
    let mut file = file_of(2, &text);
    file[8] = 1;
    assert_refused(value_in(file), "a block is out of place");
}

#[test]
fn a_block_that_would_unpack_to_too_much_or_to_nothing_is_refused() {
    let good = file_of(2, b"");
    let records_start = 12 + 13 + u32::from_le_bytes(*good[13..].first_chunk().unwrap()) as usize;
    for body in [zstd::bulk::compress(&vec![0; 9 << 20], 1).unwrap(), b"no frame".to_vec()] {
        let mut block = vec![4];
        block.extend([body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes).concat());
        block.extend(crc32fast::hash(&block).to_le_bytes());
        let file = [&good[..records_start], &block, &body].concat();
        assert_refused(value_in(file), "a block does not decompress");
    }
}

#[tokio::test]
async fn a_replaced_snapshot_stays_readable() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    node.apply(&sets(1, 0..5)).await;
    let old = node.snapshot().await.unwrap();
    node.apply(&sets(1, 5..9)).await;
    node.snapshot().await.unwrap();
    assert_eq!(snapshot_count(dir.path()), 1);
    assert_eq!(bytes_of(&old), snapshot_of(&sets(1, 0..5)).await);
    assert_eq!(old.size_bytes(), bytes_of(&old).len() as u64);
}

#[tokio::test]
async fn a_build_that_an_install_overtook_does_not_replace_it() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    node.apply(&sets(1, 0..5)).await;
    let mut builder = node.store.machine.get_snapshot_builder().await;
    node.install(&snapshot_of(&sets(1, 0..9)).await).await.unwrap();
    assert_eq!(builder.build_snapshot().await.unwrap().meta.last_log_id, Some(id(1, 4)));
    assert_eq!(node.store.snapshots.current().unwrap().meta().last_log_id, Some(id(1, 8)));
    assert_eq!(snapshot_count(dir.path()), 1);
    let stored = fs::read(dir.path().join("snapshots/current.snap")).unwrap();
    assert_eq!(stored, snapshot_of(&sets(1, 0..9)).await);
}

#[tokio::test]
async fn a_damaged_or_lost_snapshot_stops_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    node.install(&snapshot_of(&sets(1, 0..9)).await).await.unwrap();
    drop(node);
    assert_eq!(Node::reopen(dir.path()).unwrap().applied_index(), 8);

    let path = dir.path().join("snapshots/current.snap");
    edit(&path, |bytes| bytes[100] ^= 1);
    assert_refused(Node::reopen(dir.path()), "current.snap\" is damaged");
    fs::remove_file(path).unwrap();
    assert_refused(Node::reopen(dir.path()), "the snapshot that reached there is missing");
}
