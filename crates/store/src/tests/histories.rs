//! One history gives one state, wherever a node restarts, snapshots or is replaced on the way.

use bytes::Bytes;
use nxkv_machine::{
    command::{Acquire, Batch, Cancel, Op, RequestId, Txn, op::Kind},
    op,
};
use openraft::storage::RaftLogStorage;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::node::{Node, batch, bytes_of, entry, id, replayed};
use crate::Entry;

/// The id that the first session gets when it is opened with 0.
const SESSION: u64 = 1;

fn any_op(rng: &mut StdRng) -> Op {
    let key = Bytes::from(format!("key{}", rng.random_range(0..40)));
    let (ticket, ttl_ms) = (rng.random_range(1..4), rng.random_range(1..60));
    let owner = Bytes::from(format!("owner{ticket}"));
    match rng.random_range(0..100) {
        0 => op::flush(0),
        1..20 => {
            op::set(0, key, vec![7; rng.random_range(0..6_000)].into(), op::always(), op::never())
        }
        20..40 => op::set(0, key, owner, op::absent(), op::after_ms(ttl_ms)),
        40..55 => op::del(0, key, op::always()),
        55..65 => op::new(0, key, Kind::Incr(1)),
        65..90 => op::new(0, key, Kind::Acquire(Acquire { owner, ttl_ms, ticket, wait: true })),
        _ => {
            op::new(0, key, Kind::Cancel(Cancel { owner, ticket, has_timed_out: ticket % 2 == 0 }))
        }
    }
}

/// Batches in one session, some of which come again, as retries do.
fn any_history(rng: &mut StdRng) -> Vec<Entry> {
    let mut batches = vec![batch(vec![op::global(Kind::OpenSession(0))])];
    for sequence in 1..150u64 {
        let txns: Vec<Txn> =
            (0..rng.random_range(1..5)).map(|_| op::txn(vec![any_op(rng)])).collect();
        let id =
            Some(RequestId { session: SESSION, sequence, done_below: sequence.saturating_sub(10) });
        batches.push(Batch { origin: 7, id, txns });
        if rng.random_bool(0.2) {
            batches.push(batches[rng.random_range(1..batches.len())].clone());
        }
    }
    (0..).zip(batches).map(|(index, batch)| entry(id(1, index), batch)).collect()
}

/// Opens a directory, and applies the part of its log that its state lacks.
async fn restart(node: Node, history: &[Entry]) -> Node {
    let path = node.dir.path().to_owned();
    drop(node);
    let mut node = Node::reopen(&path).unwrap();
    let next = node.store.state.position().last_log_id.map_or(0, |id| id.index + 1);
    node.apply(&history[next as usize..]).await;
    node
}

#[tokio::test]
async fn restarts_snapshots_and_installs_change_no_record() {
    let seed =
        std::env::var("NXKV_SEED").map_or_else(|_| rand::random(), |seed| seed.parse().unwrap());
    println!("NXKV_SEED={seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let history = any_history(&mut rng);
    let dirs = tempfile::tempdir().unwrap();
    let mut node = Node::join(&dirs.path().join("first")).await;

    let mut done = 0;
    while done < history.len() {
        let end = history.len().min(done + rng.random_range(1..12));
        node.commit(&history[done..end]).await;
        done = end;
        match rng.random_range(0..3) {
            0 => drop(node.snapshot().await.unwrap()),
            1 => node = restart(node, &history[..done]).await,
            _ => {
                let snapshot = bytes_of(&node.snapshot().await.unwrap());
                node = Node::join(&dirs.path().join(done.to_string())).await;
                node.install(&snapshot).await.unwrap();
                node.store.log.purge(history[done - 1].log_id).await.unwrap();
            }
        }
        assert!(
            node.records() == replayed(&history[..done]),
            "the state differs after {done} entries"
        );
    }
}

#[tokio::test]
async fn the_commit_point_is_stored_with_the_next_write() {
    let (dir, history) = (tempfile::tempdir().unwrap(), any_history(&mut StdRng::seed_from_u64(0)));
    let mut node = Node::join(dir.path()).await;
    node.append(&history[..3]).await;
    node.store.log.save_committed(Some(id(1, 2))).await.unwrap();
    node.append(&history[3..5]).await;
    drop(node);

    let mut node = Node::reopen(dir.path()).unwrap();
    assert_eq!(node.store.log.read_committed().await.unwrap(), Some(id(1, 2)));
}
