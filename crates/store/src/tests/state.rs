//! The state: its buffer, drainer and frozen views against a plain map, and its reuse or rebuild.

use std::{
    collections::BTreeSet,
    fs,
    ops::Bound,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures::stream;
use nxkv_machine::{Direction, Memory, Report, View, Writes, command};
use openraft::{EntryPayload, storage::RaftStateMachine};
use parking_lot::Mutex;
use prost::Message;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::node::{
    Node, TINY, assert_refused, edit, files, id, replayed, set, sets, snapshot_of, wait_until,
};
use crate::{Command, DataDir, Entry, Frozen, State, Store, StoreListener, disk, limits::Limits};

type Record = (Bytes, Bytes);

fn key(rng: &mut StdRng) -> Bytes {
    let table = [0x02, 0x20, 0x20, 0x20, 0x21][rng.random_range(0..5)];
    let [high, low] = rng.random_range(0..1000_u16).to_be_bytes();
    vec![table, high, low].into()
}

fn value(rng: &mut StdRng) -> Option<Bytes> {
    let length = match rng.random_range(0..40) {
        0..14 => return None,
        14 => rng.random_range(4090..4100),
        _ => rng.random_range(0..40),
    };
    Some(vec![rng.random(); length].into())
}

fn open(dir: &Path, limits: Limits) -> State {
    State::open(dir, limits, None, |_| Ok(true)).unwrap()
}

/// With no slack, so that sled is rewritten again and again.
const THRIFTY: Limits = Limits { sled_slack_bytes: 0, ..TINY };

#[test]
fn reads_and_frozen_views_match_a_map_while_the_buffer_drains_and_sled_is_rewritten() {
    let seed = rand::random();
    println!("seed {seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let dir = tempfile::tempdir().unwrap();
    let (mut state, mut model) = (open(dir.path(), THRIFTY), Memory::default());
    let mut databases = BTreeSet::new();
    let mut views: Vec<(Frozen, std::vec::IntoIter<Record>)> = Vec::new();

    for step in 1..=4000 {
        let writes: Writes = (0..8).map(|_| (key(&mut rng)[..].into(), value(&mut rng))).collect();
        state.wait_for_capacity_blocking();
        state.commit(writes.clone(), |_| {}).unwrap();
        model.write(writes);
        assert!(state.buffered_bytes() < TINY.buffer_bytes as u64 + 8 * 4400);

        let (from, other) = (key(&mut rng), key(&mut rng));
        assert_eq!(state.read().get(&other), model.get(&other));
        let to = other.max(from.clone());
        assert!(state.read().range(&from, &to).take(20).eq(model.range(&from, &to).take(20)));
        let last = |view: &dyn View| -> Vec<_> {
            view.range_going(Direction::Down, &from, &to).take(20).collect()
        };
        assert_eq!(last(&state.read()), last(&model));

        if views.len() < 3 && rng.random_bool(0.05) {
            let to = rng.random_bool(0.5).then_some(to);
            let end = to.clone().map_or(Bound::Unbounded, Bound::Excluded);
            let records = model.0.range((Bound::Included(from.clone()), end));
            let records: Vec<_> = records.map(|(k, v)| (k.clone(), v.clone())).collect();
            views.push((state.freeze(&from, to.as_deref()), records.into_iter()));
        }
        views.retain_mut(|(view, expected)| {
            (0..rng.random_range(0..10)).all(|_| {
                let record = view.next().transpose().unwrap();
                assert_eq!(record, expected.next());
                record.is_some()
            })
        });

        // Reuse needs the running digest to match a scan, and there is no snapshot to fall back on.
        if step % 2000 == 0 {
            views.clear();
            state.close().unwrap();
            state = open(dir.path(), THRIFTY);
            assert_eq!(Memory(state.freeze(&[], None).map(Result::unwrap).collect()), model);
        }
        databases.extend(disk::list(dir.path()).unwrap());
    }
    // More than the first, and a copy that each close may have cut short.
    assert!(databases.len() > 3, "{databases:?}");
}

/// Fills sled with 8 MB, and deletes all but ten keys.
fn leave_waste(state: &State) {
    for (numbers, value) in [(0..4_000, Some(Bytes::from(vec![7; 2_000]))), (10..4_000, None)] {
        for [high, low] in numbers.map(u16::to_be_bytes) {
            state.wait_for_capacity_blocking();
            let writes = Writes::from([([0x20, high, low][..].into(), value.clone())]);
            state.commit(writes, |_| {}).unwrap();
        }
        wait_until(|| state.buffered_bytes() == 0);
    }
}

#[test]
fn the_space_of_deleted_keys_comes_back_also_after_a_restart() {
    let limits = Limits { sled_slack_bytes: 2 << 20, ..TINY };
    for restarts in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let mut state = open(dir.path(), if restarts { TINY } else { limits });
        leave_waste(&state);
        if restarts {
            state.close().unwrap();
            state = open(dir.path(), limits);
        }
        let is_small =
            |sled: &Path| fs::metadata(sled.join("db")).is_ok_and(|it| it.len() < 3 << 20);
        wait_until(|| matches!(&disk::list(dir.path()).unwrap()[..], [only] if is_small(only)));

        let kept: Vec<_> = state.freeze(&[], None).map(Result::unwrap).collect();
        let expected = (0..10).map(|low| (vec![0x20, 0, low].into(), vec![7; 2_000].into()));
        assert_eq!(kept, expected.collect::<Vec<Record>>());
    }
}

/// A set's member is part of a key, and may be as long as a value.
#[test]
fn the_longest_keys_go_through_sled() {
    let dir = tempfile::tempdir().unwrap();
    let state = open(dir.path(), TINY);
    let keys: Vec<Bytes> =
        (0..24).map(|n| [vec![0x23; 1 << 20], vec![n]].concat().into()).collect();
    for key in &keys {
        state.wait_for_capacity_blocking();
        state.commit(Writes::from([(key[..].into(), Some(Bytes::new()))]), |_| {}).unwrap();
    }
    let view = state.read();
    let found = view.range_going(Direction::Down, &[0x23], &[0x24]).map(|(key, _)| key);
    assert!(found.eq(keys.into_iter().rev()));
}

#[test]
fn a_key_that_comes_and_goes_leaves_nothing_to_drain() {
    let dir = tempfile::tempdir().unwrap();
    let state = open(dir.path(), Limits { buffer_age: Duration::from_secs(3600), ..TINY });
    let write =
        |value| state.commit(Writes::from([(b"\x20lock"[..].into(), value)]), |_| {}).unwrap();
    write(Some("owner".into()));
    assert!(state.buffered_bytes() > 0);
    write(None);
    assert_eq!(state.buffered_bytes(), 0);
}

#[tokio::test]
async fn records_leave_the_buffer_with_age() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    node.apply(&sets(1, 0..3)).await;
    wait_until(|| node.store.state.buffered_bytes() == 0);
    assert_eq!(node.records(), replayed(&sets(1, 0..3)));
}

#[tokio::test]
async fn a_frozen_view_outlives_an_install_but_not_a_close() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    node.apply(&sets(1, 0..600)).await;
    let before = node.store.state.freeze(&[], None);
    node.install(&snapshot_of(&sets(2, 0..700)).await).await.unwrap();
    assert_eq!(node.records(), replayed(&sets(2, 0..700)));
    assert_eq!(Memory(before.map(Result::unwrap).collect()), replayed(&sets(1, 0..600)));
    wait_until(|| fs::read_dir(dir.path().join("state")).unwrap().count() == 1);

    let mut open = node.store.state.freeze(&[], None);
    node.store.state.close().unwrap();
    assert_refused(open.try_for_each(|record| record.map(drop)), "the state is closed");
    assert_refused(node.store.state.apply(set(id(2, 700), "late")), "the state is closed");
}

#[derive(Default)]
struct Witness {
    state: OnceLock<State>,
    seen: Mutex<Vec<(u64, bool, Frozen)>>,
}

impl StoreListener for Witness {
    fn applied(&self, index: u64, _: (u64, u64), report: Option<Report>) {
        let frozen = self.state.get().unwrap().freeze(&[], None);
        self.seen.lock().push((index, report.is_some(), frozen));
    }
    fn installed(&self, _: u64) {}
    fn synced(&self, _: Duration, _: usize) {}
}

#[tokio::test]
async fn the_observer_sees_the_state_after_each_entry() {
    let (path, witness) = (tempfile::tempdir().unwrap(), Arc::new(Witness::default()));
    let dir = DataDir::open(path.path()).unwrap();
    let mut node = Node { store: Store::open(&dir, witness.clone()).unwrap(), dir };
    witness.state.get_or_init(|| node.store.state.clone());
    let mut entries = sets(1, 0..4);
    entries[2].payload = EntryPayload::Blank;
    node.apply(&entries).await;

    let seen = std::mem::take(&mut *witness.seen.lock());
    assert_eq!(seen.len(), 4);
    for (count, (index, reported, frozen)) in (1..).zip(seen) {
        assert_eq!((index, reported), (count as u64 - 1, index != 2));
        assert_eq!(Memory(frozen.map(Result::unwrap).collect()), replayed(&entries[..count]));
    }
}

#[tokio::test]
async fn an_entry_of_an_unknown_level_stops_apply() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    let future = command::Entry { level: nxkv_machine::level::LEVEL_MAX + 1, ..Default::default() };
    let payload = EntryPayload::Normal(Command(future.encode_to_vec().into()));
    let entries = stream::iter([Ok((Entry { log_id: id(1, 5), payload }, None))]);
    assert_refused(node.store.machine.apply(entries).await, "cannot apply log entry 5");
    assert_eq!(node.applied_index(), 0);
}

fn history() -> Vec<Entry> {
    let mut entries = sets(1, 0..40);
    entries[10] = set(id(1, 10), vec![1; 300_000]);
    entries[30] = set(id(1, 30), vec![2; 300_000]);
    entries
}

/// Leaves a snapshot at entry 19, and a cleanly closed state at entry 39.
async fn shut_down(path: &Path) {
    let mut node = Node::join(path).await;
    node.commit(&history()[..20]).await;
    node.snapshot().await.unwrap();
    node.commit(&history()[20..]).await;
    node.store.state.close().unwrap();
}

#[track_caller]
fn assert_opens_at(path: &Path, index: usize) {
    let node = Node::reopen(path).unwrap();
    assert_eq!(node.applied_index(), index as u64);
    assert_eq!(node.records(), replayed(&history()[..=index]));
}

#[tokio::test]
async fn the_state_is_reused_once_after_a_clean_shutdown() {
    let dir = tempfile::tempdir().unwrap();
    shut_down(dir.path()).await;
    assert_opens_at(dir.path(), 39);
    assert_opens_at(dir.path(), 19);
}

#[tokio::test]
async fn a_deleted_or_damaged_state_is_rebuilt() {
    let dir = tempfile::tempdir().unwrap();
    shut_down(dir.path()).await;
    let damages: [fn(&Path); 4] = [
        |path| edit(path, |bytes| bytes[8] ^= 1),
        |path| edit(path, |bytes| *bytes.last_mut().unwrap() ^= 1),
        |path| edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
        |path| fs::remove_file(path).unwrap(),
    ];
    for name in files(&dir.path().join("state")).keys() {
        for damage in damages {
            let copy = super::node::copy(dir.path());
            damage(&copy.path().join("state").join(name));
            assert_opens_at(copy.path(), 19);
        }
    }
    fs::remove_dir_all(dir.path().join("state")).unwrap();
    assert_opens_at(dir.path(), 19);
}

#[tokio::test]
async fn a_state_behind_the_snapshot_or_ahead_of_the_log_is_rebuilt() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    node.commit(&history()[..10]).await;
    node.store.state.close().unwrap();
    drop(node);
    fs::write(dir.path().join("snapshots/current.snap"), snapshot_of(&history()[..20]).await)
        .unwrap();

    let mut node = Node::reopen(dir.path()).unwrap();
    assert_eq!(node.applied_index(), 19);
    node.append(&history()[20..25]).await;
    node.apply(&history()[20..30]).await;
    node.store.state.close().unwrap();
    drop(node);
    assert_opens_at(dir.path(), 19);
}
