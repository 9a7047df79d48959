//! The state: its buffer, runs, merges and frozen views against a plain map, and its rebuild.

use std::{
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
    Node, TINY, assert_refused, edit, files, id, replayed, sets, snapshot_of, wait_until,
};
use crate::{
    Command, DataDir, Entry, Frozen, Platform, Snapshots, State, Steps, Store, StoreListener,
    disk::{self, Disk},
    limits::{BLOCK_BYTES, Limits, PAGE_BYTES},
};

type Record = (Bytes, Bytes);

/// Many are prefixes of each other, and a few differ only after a long way.
fn key(rng: &mut StdRng) -> Bytes {
    let mut key = vec![[0x02, 0x20, 0x20, 0x20, 0x21][rng.random_range(0..5)]];
    if rng.random_ratio(1, 20) {
        key.extend([1; 400]);
    }
    key.extend((0..rng.random_range(1..6)).map(|_| [0, 1, 2, 0xff][rng.random_range(0..4)]));
    key.into()
}

fn value(rng: &mut StdRng, delete_share: f64) -> Option<Bytes> {
    let length = match rng.random_range(0..100) {
        0 => rng.random_range(1..4) * BLOCK_BYTES + 2 - rng.random_range(0..12),
        1 if rng.random_ratio(1, 10) => rng.random_range(PAGE_BYTES - 2..=2 * PAGE_BYTES),
        _ => rng.random_range(0..40),
    };
    (!rng.random_bool(delete_share)).then(|| vec![rng.random(); length].into())
}

fn open(dir: &Path, limits: Limits) -> State {
    State::open(dir, &Platform { limits, ..Platform::os() }, None).unwrap()
}

/// As an entry would, it reads some of the keys first: twice, or in a range.
fn write(state: &State, writes: Writes) {
    state.wait_for_capacity_blocking();
    let decide = |view: &dyn View| {
        writes.keys().step_by(2).for_each(|key| assert_eq!(view.get(key), view.get(key)));
        for (key, direction) in writes.keys().step_by(3).zip([Direction::Up, Direction::Down]) {
            let (from, to) = match direction {
                Direction::Up => (&key[..], &[u8::MAX][..]),
                Direction::Down => (&[][..], &key[..]),
            };
            let near: Vec<_> = view.range_going(direction, from, to).take(4).collect();
            near.into_iter().for_each(|(key, value)| assert_eq!(view.get(&key), Some(value)));
        }
        Ok((writes, ()))
    };
    state.change(decide, |_| {}).unwrap();
}

fn assert_reads_match(state: &State, model: &Memory, from: &[u8], to: &[u8]) {
    let view = state.read();
    assert_eq!((view.get(from), view.get(to)), (model.get(from), model.get(to)));
    for direction in [Direction::Up, Direction::Down] {
        let some = |view: &dyn View| -> Vec<_> {
            view.range_going(direction, from, to).take(20).collect()
        };
        assert_eq!(some(&view), some(model));
    }
}

#[test]
fn reads_and_frozen_views_match_a_map_through_merges_installs_and_restarts() {
    let seed =
        std::env::var("NXKV_SEED").map_or_else(|_| rand::random(), |seed| seed.parse().unwrap());
    println!("NXKV_SEED={seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let (dir, snapshot_dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let snapshots = Snapshots::open(&Disk::os(), snapshot_dir.path()).unwrap();
    let (mut state, mut model) = (open(dir.path(), TINY), Memory::default());
    // Seals, moves, merges and removed pages, before the last restart.
    let mut steps = [0; 4];
    let mut views: Vec<(Frozen, std::vec::IntoIter<Record>)> = Vec::new();

    for step in 1..=5000 {
        // The map fills and empties in turn, so that runs grow large, and die.
        let delete_share = if step % 1000 < 700 { 0.2 } else { 0.95 };
        let any_write = |_| (key(&mut rng)[..].into(), value(&mut rng, delete_share));
        let writes: Writes = (0..8).map(any_write).collect();
        write(&state, writes.clone());
        model.write(writes);
        assert!(state.buffered_bytes() < (TINY.buffered_bytes_max + 8 * 3 * PAGE_BYTES) as u64);

        let (one, other) = (key(&mut rng), key(&mut rng));
        let (from, to) = (one.clone().min(other.clone()), one.max(other));
        assert_reads_match(&state, &model, &from, &to);

        if views.len() < 3 && rng.random_bool(0.05) {
            let to = rng.random_bool(0.5).then_some(to);
            let end = to.clone().map_or(Bound::Unbounded, Bound::Excluded);
            let records = model.0.range((Bound::Included(from.clone()), end));
            let records: Vec<_> = records.map(|(k, v)| (k.clone(), v.clone())).collect();
            views.push((state.freeze(&from, to.as_deref()), records.into_iter()));
        }
        views.retain_mut(|(view, expected)| {
            (0..rng.random_range(0..10)).all(|_| {
                let record = view.next();
                assert_eq!(record, expected.next());
                record.is_some()
            })
        });

        if rng.random_ratio(1, 500) {
            let snapshot = snapshots.build(state.freeze(&[], None)).unwrap();
            if rng.random() {
                // Until the install, merges are under way with records that it must bring back.
                write(
                    &state,
                    model.0.keys().step_by(3).map(|key| (key[..].into(), None)).collect(),
                );
                state.install(&snapshot).unwrap();
            } else {
                views.clear();
                add_steps(&mut steps, &state);
                drop(state);
                state = State::open(
                    dir.path(),
                    &Platform { limits: TINY, ..Platform::os() },
                    Some(snapshot),
                )
                .unwrap();
            }
            assert_eq!(Memory(state.freeze(&[], None).collect()), model);
        }
    }
    add_steps(&mut steps, &state);
    assert!(steps.iter().all(|&count| count > 0), "a step was never taken: {steps:?}");
}

fn add_steps(sums: &mut [u64; 4], state: &State) {
    let Steps { seals, moves, merges } = state.steps();
    let counts = [seals, moves, merges, state.removed_pages()];
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

fn sled_bytes(dir: &Path) -> u64 {
    fs::metadata(disk::list(dir).unwrap().remove(0).join("db")).unwrap().len()
}

/// It fails if sled no longer splits and rewrites its leaves as `pages` expects.
#[test]
fn sled_takes_little_more_than_the_values() {
    const VALUE_BYTES: usize = 50_000;
    let dir = tempfile::tempdir().unwrap();
    // Every run is large, so none is merged.
    let state = open(dir.path(), TINY);
    for number in 0..800_u32 {
        let key = [&[0x20], &number.to_be_bytes()[..]].concat()[..].into();
        write(&state, Writes::from([(key, Some(vec![7; VALUE_BYTES].into()))]));
    }
    wait_until(|| state.buffered_bytes() == 0);
    let file_bytes = sled_bytes(dir.path()) as usize;
    assert!(file_bytes < 800 * VALUE_BYTES * 5 / 4, "{file_bytes}");
}

#[test]
fn keys_that_come_and_go_do_not_fill_the_disk() {
    let dir = tempfile::tempdir().unwrap();
    let limits = Limits { merge_step_bytes: 16 << 10, large_run_bytes: 512 << 10, ..TINY };
    let state = open(dir.path(), limits);
    let key = |number: u32| [&[0x20], &number.to_be_bytes()[..]].concat()[..].into();
    // 40 MB in all, of which 400 kB are live at a time. One key in a thousand stays.
    for number in 200..20_000 {
        let mut writes = Writes::from([(key(number), Some(vec![7; 2_000].into()))]);
        writes.extend((number % 1000 != 0).then(|| (key(number - 200), None)));
        write(&state, writes);
    }
    let file_bytes = sled_bytes(dir.path());
    assert!(file_bytes < 30 << 20, "{file_bytes}");
    assert_eq!(state.freeze(&[], None).count(), 200 + 19);
}

/// A set's member is part of a key, and may be as long as a value.
#[test]
fn the_longest_keys_go_through_sled() {
    let dir = tempfile::tempdir().unwrap();
    let state = open(dir.path(), TINY);
    let keys: Vec<Bytes> =
        (0..24).map(|n| [vec![0x23; 1 << 20], vec![n]].concat().into()).collect();
    for key in &keys {
        write(&state, Writes::from([(key[..].into(), Some(Bytes::new()))]));
    }
    wait_until(|| state.buffered_bytes() == 0);
    let view = state.read();
    let found = view.range_going(Direction::Down, &[0x23], &[0x24]).map(|(key, _)| key);
    assert!(found.eq(keys.into_iter().rev()));
}

#[test]
fn a_key_that_comes_and_goes_leaves_nothing_to_drain() {
    let dir = tempfile::tempdir().unwrap();
    let state = open(dir.path(), Limits { buffer_age: Duration::from_secs(3600), ..TINY });
    let write = |value| write(&state, Writes::from([(b"\x20lock"[..].into(), value)]));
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
async fn a_frozen_view_outlives_an_install() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    node.apply(&sets(1, 0..600)).await;
    let before = node.store.state.freeze(&[], None);
    node.install(&snapshot_of(&sets(2, 0..700)).await).await.unwrap();
    assert_eq!(node.records(), replayed(&sets(2, 0..700)));
    assert_eq!(Memory(before.collect()), replayed(&sets(1, 0..600)));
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
    let dir = DataDir::open(Platform::os(), path.path()).unwrap();
    let mut node = Node { store: Store::open(&dir, witness.clone()).unwrap(), dir };
    witness.state.get_or_init(|| node.store.state.clone());
    let mut entries = sets(1, 0..4);
    entries[2].payload = EntryPayload::Blank;
    node.apply(&entries).await;

    let seen = std::mem::take(&mut *witness.seen.lock());
    assert_eq!(seen.len(), 4);
    for (count, (index, reported, frozen)) in (1..).zip(seen) {
        assert_eq!((index, reported), (count as u64 - 1, index != 2));
        assert_eq!(Memory(frozen.collect()), replayed(&entries[..count]));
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

#[tokio::test]
async fn whatever_is_in_the_state_directory_a_start_rebuilds_it_from_the_snapshot() {
    let (dir, history) = (tempfile::tempdir().unwrap(), sets(1, 0..40));
    let mut node = Node::join(dir.path()).await;
    node.commit(&history[..20]).await;
    node.snapshot().await.unwrap();
    node.commit(&history[20..]).await;
    drop(node);

    let damages: [fn(&Path); 4] = [
        |_| {},
        |state| files(state).keys().for_each(|name| edit(&state.join(name), |it| it.reverse())),
        |state| fs::remove_dir_all(state).unwrap(),
        |state| fs::remove_dir_all(state).and_then(|()| fs::write(state, "a file")).unwrap(),
    ];
    for damage in damages {
        let copy = super::node::copy(dir.path());
        damage(&copy.path().join("state"));
        let node = Node::reopen(copy.path()).unwrap();
        assert_eq!((node.applied_index(), node.records()), (19, replayed(&history[..20])));
        assert_eq!(disk::list(&copy.path().join("state")).unwrap().len(), 1);
    }
}

/// A stop takes a snapshot of what is applied, which a follower may not have synced yet.
#[tokio::test]
async fn a_snapshot_ahead_of_the_log_opens() {
    let (dir, history) = (tempfile::tempdir().unwrap(), sets(1, 0..30));
    let mut node = Node::join(dir.path()).await;
    node.append(&history[..25]).await;
    node.apply(&history).await;
    node.store.snapshots.build(node.store.state.freeze(&[], None)).unwrap();
    drop(node);

    let node = Node::reopen(dir.path()).unwrap();
    assert_eq!((node.applied_index(), node.records()), (29, replayed(&history)));
}
