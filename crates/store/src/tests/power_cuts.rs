//! The power is cut, or the disk fills, after every change to the disk in turn. The store must then
//! open as it was after some step that had begun, and no earlier than the last one acknowledged.

use std::{
    collections::HashSet,
    io,
    ops::{Range, RangeInclusive},
    path::Path,
    sync::Arc,
};

use nxkv_machine::Memory;
use openraft::{
    LogIdOptionExt, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
    type_config::TypeConfigExt,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    node::{Node, TINY, id, identity, replayed, sets, snapshot_of},
    recorder::{Event, Image, Recorder},
};
use crate::{
    DataDir, Entry, Error, Identity, LogId, Platform, Types, Vote,
    disk::{self, Disk, File},
    restore,
};

/// Besides a cut that keeps nothing unsynced and one that keeps it all.
const TORN_CUTS: u64 = 3;

#[derive(Clone)]
enum Step {
    Identity(&'static str),
    Vote(u64),
    /// A term, and indexes. It does not wait for the sync.
    Append(u64, Range<u64>),
    TruncateAfter(LogId),
    Snapshot(u64),
    /// A snapshot of this many entries, from another node.
    Install(u64),
    Purge(LogId),
    /// A restart, after a write that tore.
    Restart,
}

/// All that the store must remember.
#[derive(Clone, Debug, Default, PartialEq)]
struct Durable {
    identity: Option<Identity>,
    vote: Option<Vote>,
    purged: Option<LogId>,
    entries: Vec<Entry>,
    snapshot: Option<LogId>,
    records: Memory,
}

impl Durable {
    fn after(mut self, step: &Step) -> Self {
        match step {
            Step::Identity(peer) => self.identity = Some(moved_to(peer)),
            Step::Vote(term) => self.vote = Some(Vote::new(*term, 1)),
            Step::Append(term, indexes) => self.entries.extend(sets(*term, indexes.clone())),
            Step::TruncateAfter(last) => self.entries.retain(|entry| entry.log_id <= *last),
            Step::Snapshot(count) | Step::Install(count) => {
                self.snapshot = Some(id(1, count - 1));
                self.records = replayed(&sets(1, 0..*count));
                if matches!(step, Step::Install(_)) {
                    return self.after(&Step::Purge(id(1, count - 1)));
                }
            }
            Step::Purge(through) => {
                self.entries.retain(|entry| entry.log_id.index > through.index);
                self.purged = Some(*through);
            }
            Step::Restart => {}
        }
        self
    }

    async fn of(node: &mut Node) -> Self {
        Self {
            identity: node.dir.identity(),
            vote: node.store.log.read_vote().await.unwrap(),
            purged: node.store.log.get_log_state().await.unwrap().last_purged_log_id,
            entries: node.entries().await,
            snapshot: node.store.snapshots.current().and_then(|file| file.meta().last_log_id),
            records: node.records(),
        }
    }
}

fn moved_to(peer: &str) -> Identity {
    Identity { peer_listen: peer.into(), ..identity() }
}

/// Runs the steps until one fails, and journals what has begun and what has been acknowledged.
async fn run(recorder: &Arc<Recorder>, path: &Path, steps: &[Step]) -> io::Result<()> {
    let disk = Disk(recorder.clone());
    let mut node = Node::try_open(disk.clone(), TINY, path)?;
    let mut applied = 0;
    for (count, step) in (1..).zip(steps) {
        recorder.note(Event::Begun(count));
        match step.clone() {
            Step::Identity(peer) => node.dir.set_identity(&moved_to(peer))?,
            Step::Vote(term) => node.store.log.save_vote(&Vote::new(term, 1)).await?,
            Step::Append(term, indexes) => {
                let (sender, mut synced) = Types::oneshot();
                recorder.watch(count, move || matches!(synced.try_recv(), Ok(Ok(()))));
                node.store.log.append(sets(term, indexes), IOFlushed::signal(sender)).await?;
                continue;
            }
            Step::TruncateAfter(last) => node.store.log.truncate_after(Some(last)).await?,
            Step::Snapshot(count) => {
                node.try_apply(&sets(1, applied..count)).await?;
                applied = count;
                node.snapshot().await?;
            }
            Step::Install(count) => {
                node.install(&snapshot_of(&sets(1, 0..count)).await).await?;
                applied = count;
            }
            Step::Purge(through) => node.store.log.purge(through).await?,
            Step::Restart => {
                drop(node);
                tear_tail(&disk, path)?;
                node = Node::try_open(disk.clone(), TINY, path)?;
            }
        }
        recorder.note(Event::Acknowledged(count));
    }
    Ok(())
}

/// Leaves junk at the end of the newest segment that has frames, as a torn write would.
fn tear_tail(disk: &Disk, path: &Path) -> Result<(), Error> {
    let mut segments = disk::list(&path.join("log"))?;
    segments.retain(|path| std::fs::read(path).unwrap()[32..].iter().any(|&byte| byte != 0));
    let file = File::open(segments.last().unwrap(), true)?;
    disk.write(&file, file.size_bytes()?, b"junk from a write that never finished")
}

/// The numbers of steps that the disk may reflect after these events.
fn allowed(events: &[Event]) -> RangeInclusive<usize> {
    let (mut acknowledged, mut begun) = (0, 0);
    for event in events {
        match *event {
            Event::Begun(steps) => begun = steps,
            Event::Acknowledged(steps) => acknowledged = steps.max(acknowledged),
            _ => {}
        }
    }
    acknowledged..=begun
}

/// The distinct images that cuts can leave, each with the events before it.
fn cuts<'a>(events: &'a [Event], root: &'a Path) -> impl Iterator<Item = (&'a [Event], Image)> {
    (0..=events.len()).flat_map(move |cut| {
        let events = &events[..cut];
        let mut images = HashSet::from([
            Image::after(events, root, || false),
            Image::after(events, root, || true),
        ]);
        for seed in 0..TORN_CUTS {
            let mut rng = StdRng::seed_from_u64(cut as u64 * TORN_CUTS + seed);
            images.insert(Image::after(events, root, || rng.random_bool(0.7)));
        }
        images.into_iter().map(move |image| (events, image))
    })
}

/// Checks what the directory opens as, and that it goes on working from there.
async fn check(path: &Path, steps: &[Step], allowed: RangeInclusive<usize>) {
    let mut node = Node::reopen(path).unwrap_or_else(|error| panic!("steps {allowed:?}: {error}"));
    let found = Durable::of(&mut node).await;
    let after = |count| steps[..count].iter().fold(Durable::default(), Durable::after);
    assert!(allowed.clone().any(|count| after(count) == found), "steps {allowed:?}: {found:?}");

    if found.identity.is_some() {
        let next = found.entries.last().map(|entry| entry.log_id).or(found.purged).next_index();
        node.append(&sets(9, next..next + 1)).await;
        drop(node);
        let reopened = Durable::of(&mut Node::reopen(path).unwrap()).await;
        assert_eq!(reopened, found.after(&Step::Append(9, next..next + 1)));
    }
}

async fn survives_every_cut(steps: &[Step]) {
    let (root, recorder) = (tempfile::tempdir().unwrap(), Arc::new(Recorder::default()));
    run(&recorder, &root.path().join("node"), steps).await.unwrap();
    let events = recorder.take();
    assert_eq!(allowed(&events), steps.len()..=steps.len());
    let mut checked = HashSet::new();
    for (events, image) in cuts(&events, root.path()) {
        let mounted = image.mount();
        if checked.insert((image, allowed(events))) {
            check(&mounted.path().join("node"), steps, allowed(events)).await;
        }
    }
    println!("{} events, {} distinct cuts", events.len(), checked.len());
}

// A vote after appends makes the workload wait for them.

#[tokio::test]
async fn an_acknowledged_append_vote_or_truncation_survives_every_cut() {
    use Step::*;
    survives_every_cut(&[
        Identity("a:1"),
        Vote(1),
        Append(1, 0..1),
        Append(1, 1..2),
        Vote(2),
        Append(2, 2..9),
        TruncateAfter(id(2, 3)),
        Append(3, 4..5),
        Vote(3),
        Restart,
        Append(3, 5..7),
        Append(3, 7..12),
        Vote(4),
        Identity("b:2"),
    ])
    .await;
}

fn snapshots_and_purges() -> [Step; 15] {
    use Step::*;
    [
        Identity("a:1"),
        Vote(1),
        Append(1, 0..4),
        Vote(2),
        Append(1, 4..10),
        Vote(3),
        Snapshot(6),
        Purge(id(1, 4)),
        Snapshot(10),
        Purge(id(1, 9)),
        Vote(4),
        Install(20),
        Purge(id(1, 19)),
        Append(1, 20..22),
        Vote(5),
    ]
}

#[tokio::test]
async fn the_log_is_never_purged_ahead_of_a_durable_snapshot() {
    survives_every_cut(&snapshots_and_purges()).await;
}

#[tokio::test]
async fn a_full_disk_is_reported_and_loses_nothing() {
    let steps = snapshots_and_purges();
    for changes in 0.. {
        let (root, recorder) = (tempfile::tempdir().unwrap(), Recorder::full_after(changes).into());
        let path = root.path().join("node");
        let result = run(&recorder, &path, &steps).await;
        check(&path, &steps, allowed(&recorder.take())).await;
        let Err(error) = result else { return assert!(changes > steps.len()) };
        let message = error.to_string();
        let root = root.path().to_str().unwrap();
        assert!(message.contains("no storage space") && message.contains(root), "{message}");
    }
}

#[tokio::test]
async fn a_restore_that_is_cut_short_leaves_nothing_that_starts() {
    let (root, recorder) = (tempfile::tempdir().unwrap(), Arc::new(Recorder::default()));
    let (source, target) = (root.path().join("backup"), root.path().join("node"));
    std::fs::write(&source, snapshot_of(&sets(1, 0..5)).await).unwrap();
    let platform = Platform { disk: Disk(recorder.clone()), limits: TINY, ..Platform::os() };
    restore(&platform, &source, &target, &identity(), 9, |_, _| {}).unwrap();
    let whole = Durable::of(&mut Node::reopen(&target).unwrap()).await;

    let all = recorder.take();
    for (events, image) in cuts(&all, root.path()) {
        let mounted = image.mount();
        let path = mounted.path().join("node");
        let finished = events.len() == all.len();
        if !path.exists() || disk::list(&path).unwrap().is_empty() {
            assert!(!finished);
        } else if let Err(error) = DataDir::open(Platform::os(), &path) {
            assert!(matches!(error, Error::Foreign { .. }) && !finished, "{error}");
        } else {
            assert_eq!(Durable::of(&mut Node::reopen(&path).unwrap()).await, whole);
        }
    }
}
