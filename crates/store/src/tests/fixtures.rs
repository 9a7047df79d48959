//! Data directories as released versions wrote them. They must always open whole: never regenerate
//! one, and add another when a format changes.
//!
//! `format-1` has a snapshot at entry 4 and a log purged through entry 2 and committed through 5.
//! It was written by:
//!
//! 0. a membership of three voters and a learner
//! 1. a leader's blank entry
//! 2. opening a session
//! 3. in that session, setting `plain`, `brief` (for 60 s) and a binary key in database 3; loading a
//!    script
//! 4. `alice` taking the lock `door` for 30 s, and `bob` waiting for it
//! 5. setting `lost`, which was truncated; then, in a new term, setting `later` (for 5 s)
//! 6. `alice` releasing `door`

use std::path::Path;

use bytes::Bytes;
use nxkv_machine::{
    Reader,
    command::{Clock, Get, Op, op::Kind},
    op, summary,
};
use openraft::{RaftLogReader, storage::RaftLogStorage};

use super::node::{Node, copy, id, identity};
use crate::{Platform, Vote, restore};

fn format_1() -> tempfile::TempDir {
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1"))
}

/// The value, TTL and number of waiters that an operation finds, 10 ms into the cluster's time.
fn read(node: &Node, op: Op) -> Option<(Bytes, Option<u64>, u32)> {
    let (state, clock) = (node.store.state.read(), Clock { now_ms: 10, wall_offset_ms: 0 });
    let mut outcome = Reader::new(&state, clock).read(&op::txn(vec![op])).unwrap();
    outcome.replies.remove(0).item.map(|item| (item.value, item.ttl_ms, item.waiters))
}

fn get(node: &Node, key: &'static str) -> Option<(Bytes, Option<u64>, u32)> {
    read(node, op::get(0, key.into()))
}

#[tokio::test]
async fn format_1_opens_whole() {
    let dir = format_1();
    let mut node = Node::reopen(dir.path()).unwrap();
    assert_eq!(node.dir.identity(), Some(identity()));
    assert_eq!(node.store.log.read_vote().await.unwrap(), Some(Vote::new_committed(2, 1)));
    assert_eq!(node.store.log.read_committed().await.unwrap(), Some(id(2, 5)));
    assert_eq!(node.store.log.get_log_state().await.unwrap().last_purged_log_id, Some(id(1, 2)));

    let meta = node.store.snapshots.current().unwrap().meta();
    assert_eq!(meta.last_log_id, Some(id(1, 4)));
    assert_eq!(meta.last_membership.voter_ids().collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(meta.last_membership.get_node(&4).unwrap().addr, "127.0.0.1:7604");

    let figures = summary(&node.store.state.read());
    assert_eq!((figures.keys, figures.sessions, figures.waiters), (4, 1, 1));
    assert_eq!(get(&node, "plain"), Some(("100".into(), None, 0)));
    assert_eq!(get(&node, "brief"), Some(("soon gone".into(), Some(59_993), 0)));
    assert_eq!(get(&node, "door"), Some(("alice".into(), Some(29_994), 1)));
    let binary = read(&node, op::get(3, vec![0, 0xff].into()));
    assert_eq!(binary, Some((vec![0xff, 0].into(), None, 0)));
    let script = read(&node, op::new(0, "name".into(), Kind::GetScript(Get::default())));
    assert_eq!(script.unwrap().0, "return 1");

    let entries = node.entries().await;
    let ids: Vec<_> = entries.iter().map(|entry| entry.log_id).collect();
    assert_eq!(ids, [id(1, 3), id(1, 4), id(2, 5), id(2, 6)]);
    node.apply(&entries[2..]).await;
    assert_eq!(get(&node, "lost"), None);
    assert_eq!(get(&node, "later"), Some(("kept".into(), Some(4_995), 0)));
    assert_eq!(get(&node, "door"), Some(("bob".into(), Some(29_996), 0)));
}

#[test]
fn a_format_1_snapshot_restores_as_a_backup() {
    let (dir, target) = (format_1(), tempfile::tempdir().unwrap());
    let backup = dir.path().join("snapshots/current.snap");
    let figures =
        restore(&Platform::os(), &backup, target.path(), &identity(), 1_000, |_, _| {}).unwrap();
    assert_eq!((figures.keys, figures.sessions, figures.waiters), (4, 0, 0));
    let node = Node::reopen(target.path()).unwrap();
    assert_eq!(get(&node, "brief"), Some(("soon gone".into(), Some(59_993), 0)));
}
