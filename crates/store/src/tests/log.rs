//! The log: torn tails, damage, lost segments, and its bounds.

use std::{
    fs,
    path::{Path, PathBuf},
};

use openraft::{
    RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::node::{Node, TINY, assert_refused, copy, edit, id, set, sets, wait_until};
use crate::{Entry, Error, Vote, disk, limits::Limits, log::Replay};

/// A frame with only a mark, which a log that was closed or idle ends with.
const MARK_BYTES: usize = 21;

const ONE_SEGMENT: Limits = Limits { segment_bytes_min: 8192, segment_bytes_max: 8192, ..TINY };

/// The segments that have frames, each with the offset at which those end.
fn segments(node: &Path) -> Vec<(PathBuf, usize)> {
    let with_end = |path: PathBuf| {
        let (bytes, mut end) = (fs::read(&path).unwrap(), 32);
        while let Some(length) = bytes[end..].first_chunk().map(|&n| u32::from_le_bytes(n))
            && length > 0
        {
            end += 12 + length as usize;
        }
        (end > 32).then_some((path, end))
    };
    disk::list(&node.join("log")).unwrap().into_iter().filter_map(with_end).collect()
}

async fn write_log(limits: Limits, path: &Path, entries: &[Entry]) {
    let mut node = Node::join_with(limits, path).await;
    for pair in entries.chunks(2) {
        node.append(pair).await;
    }
}

/// Appends one entry, takes away the mark after it, and returns the bytes of its frame.
async fn append_last(path: &Path, entry: Entry) -> (PathBuf, std::ops::Range<usize>) {
    let (segment, start) = segments(path).remove(0);
    Node::reopen(path).unwrap().append(&[entry]).await;
    let end = segments(path)[0].1 - MARK_BYTES;
    edit(&segment, |bytes| bytes[end..].fill(0));
    (segment, start..end)
}

fn replay(path: &Path) -> Result<Vec<Entry>, Error> {
    let mut replay = Replay::open(&path.join("log"), Limits::DEFAULT, None)?;
    replay.next_batch()
}

#[tokio::test]
async fn a_tail_torn_at_any_byte_is_dropped() {
    let dir = tempfile::tempdir().unwrap();
    write_log(ONE_SEGMENT, dir.path(), &sets(1, 0..4)).await;
    let (segment, frame) = append_last(dir.path(), set(id(1, 4), "last")).await;
    let whole = fs::read(&segment).unwrap();
    for at in frame.clone() {
        for lost in [frame.start..at + 1, at..frame.end] {
            let mut torn = whole.clone();
            torn[lost].fill(0);
            fs::write(&segment, &torn).unwrap();
            assert_eq!(replay(dir.path()).unwrap().len(), if torn == whole { 5 } else { 4 });
        }
    }
}

#[tokio::test]
async fn a_dropped_tail_is_zeroed_and_written_over() {
    let dir = tempfile::tempdir().unwrap();
    write_log(ONE_SEGMENT, dir.path(), &sets(1, 0..4)).await;
    let (segment, frame) = append_last(dir.path(), set(id(1, 4), vec![7; 900])).await;
    edit(&segment, |bytes| bytes[frame.start + 100..][..16].fill(0));

    let mut node = Node::reopen(dir.path()).unwrap();
    assert!(fs::read(&segment).unwrap()[frame.start..].iter().all(|&byte| byte == 0));
    node.append(&sets(2, 4..5)).await;
    drop(node);
    assert_eq!(replay(dir.path()).unwrap(), [sets(1, 0..4), sets(2, 4..5)].concat());
}

#[tokio::test]
async fn frames_inside_a_torn_value_are_not_taken_for_later_writes() {
    let dir = tempfile::tempdir().unwrap();
    write_log(ONE_SEGMENT, dir.path(), &sets(1, 0..4)).await;
    let (segment, end) = segments(dir.path()).remove(0);
    let own_frames = fs::read(&segment).unwrap()[..end].to_vec();
    let (segment, frame) = append_last(dir.path(), set(id(1, 4), own_frames)).await;
    edit(&segment, |bytes| bytes[frame.start..][..16].fill(0));
    assert_eq!(replay(dir.path()).unwrap(), sets(1, 0..4));
}

#[tokio::test]
async fn every_flipped_byte_before_the_tail_is_reported() {
    let dir = tempfile::tempdir().unwrap();
    write_log(TINY, dir.path(), &sets(1, 0..12)).await;
    let mut segments = segments(dir.path());
    assert!(segments.len() >= 3);
    segments.last_mut().unwrap().1 -= MARK_BYTES;
    for (segment, end) in segments {
        for at in 0..end {
            edit(&segment, |bytes| bytes[at] ^= 1 << (at % 8));
            assert_refused(replay(dir.path()), &format!("{segment:?} is damaged"));
            edit(&segment, |bytes| bytes[at] ^= 1 << (at % 8));
        }
    }
    assert_eq!(replay(dir.path()).unwrap(), sets(1, 0..12));
}

#[tokio::test]
async fn a_zeroed_stretch_before_the_tail_is_reported_and_left_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    write_log(ONE_SEGMENT, dir.path(), &sets(1, 0..20)).await;
    let (segment, _) = segments(dir.path()).remove(0);
    edit(&segment, |bytes| bytes[32..1024].fill(0));
    let damaged = fs::read(&segment).unwrap();
    assert_refused(Node::reopen(dir.path()), "later writes follow it");
    assert_eq!(fs::read(&segment).unwrap(), damaged);
}

#[tokio::test]
async fn a_lost_or_shortened_segment_is_reported() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    for pair in sets(1, 0..30).chunks(2) {
        node.commit(pair).await;
    }
    node.snapshot().await.unwrap();
    node.store.log.purge(id(1, 10)).await.unwrap();
    drop(node);

    let segments = segments(dir.path());
    assert!(segments.len() >= 3 && !dir.path().join("log/0000000001.log").exists());
    for (segment, _) in segments {
        let copy = copy(dir.path());
        let segment = copy.path().join(segment.strip_prefix(dir.path()).unwrap());
        edit(&segment, |bytes| bytes.truncate(100));
        assert_refused(Node::reopen(copy.path()), "cut short");
        fs::remove_file(segment).unwrap();
        assert_refused(Node::reopen(copy.path()), "is missing");
    }
}

#[tokio::test]
async fn damage_after_startup_is_reported_when_the_entry_is_read() {
    let dir = tempfile::tempdir().unwrap();
    write_log(ONE_SEGMENT, dir.path(), &sets(1, 0..4)).await;
    let mut node = Node::reopen(dir.path()).unwrap();
    let (segment, end) = segments(dir.path()).remove(0);
    edit(&segment, |bytes| bytes[end - MARK_BYTES - 3] ^= 1);
    assert_refused(node.store.log.try_get_log_entries(..).await, "entry 3 does not match");
}

#[tokio::test]
async fn replication_reads_are_capped_in_bytes_but_never_empty() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    let value = |index, bytes| set(id(1, index), vec![1; bytes]);
    let entries = [value(0, 50), value(1, 50), value(2, 5000), value(3, 50)];
    node.append(&entries).await;
    for (start, end) in [(0, 2), (2, 3), (3, 4)] {
        let read = node.store.log.limited_get_log_entries(start as u64, 4).await.unwrap();
        assert_eq!(read, entries[start..end]);
    }
}

#[tokio::test]
async fn byte_counts_follow_appends_snapshots_and_purges() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    let entries: Vec<_> = (0..10).map(|index| set(id(1, index), vec![1; 10_000])).collect();
    for entry in entries.chunks(1) {
        node.append(entry).await;
    }
    let log = node.store.log.clone();
    assert_eq!(log.appended_bytes() / 10_000, 10);
    let keeping = [0, 25_000, 90_000, 95_000, 200_000].map(|bytes| log.index_keeping(bytes));
    assert_eq!(keeping, [Some(9), Some(6), Some(0), None, None]);

    node.apply(&entries[..7]).await;
    node.snapshot().await.unwrap();
    let disk_bytes = log.disk_bytes();
    node.store.log.purge(id(1, 4)).await.unwrap();
    assert_eq!((log.appended_bytes() / 10_000, log.index_keeping(25_000)), (10, Some(6)));
    assert!(log.disk_bytes() < disk_bytes);
    wait_until(|| !dir.path().join("log/0000000005.log").exists());

    drop((node, log));
    assert_eq!(Node::reopen(dir.path()).unwrap().store.log.appended_bytes() / 10_000, 3);
}

#[tokio::test]
async fn any_history_reads_back_before_and_after_a_restart() {
    let seed = rand::random();
    println!("seed {seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    let (mut model, mut term, mut first) = (Vec::<Entry>::new(), 1, 0);
    let mut vote = Vote::new_committed(1, 1);
    for _ in 0..600 {
        let end = model.len();
        match rng.random_range(0..20) {
            0 | 1 if first < end => {
                model.truncate(rng.random_range(first..end));
                node.store.log.truncate_after(model.last().map(|last| last.log_id)).await.unwrap();
                term += 1;
                vote = Vote::new(term, 2);
                node.store.log.save_vote(&vote).await.unwrap();
            }
            2 if first < end => {
                let through = rng.random_range(first..end);
                node.apply(&model[through..=through]).await;
                node.snapshot().await.unwrap();
                node.store.log.purge(model[through].log_id).await.unwrap();
                first = through + 1;
            }
            3 => {
                drop(node);
                node = Node::reopen(dir.path()).unwrap();
            }
            _ => {
                let entries = sets(term, end as u64..end as u64 + rng.random_range(1..6));
                model.extend(entries.clone());
                node.store.log.append(entries, IOFlushed::noop()).await.unwrap();
            }
        }
        assert_eq!(node.entries().await, model[first..]);
        assert_eq!(node.store.log.read_vote().await.unwrap(), Some(vote));
    }
}
