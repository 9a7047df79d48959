//! A store on a directory, driven as Raft would drive it, and the entries to feed it.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs,
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::stream;
use nxkv_machine::{Memory, Report, command, op};
use openraft::{
    EntryPayload, RaftLogReader, RaftSnapshotBuilder,
    storage::{IOFlushed, RaftLogStorage, RaftStateMachine},
    type_config::TypeConfigExt,
};
use prost::Message;

use crate::{
    Command, DataDir, Entry, Error, Identity, LogId, Platform, SnapshotFile, Store, StoreListener,
    Types, Vote,
    disk::{self, Disk},
    limits::Limits,
};

/// A segment holds a few entries, and almost every read of the log goes to the disk. Runs are so small that
/// every tier has some, and a merge takes many steps.
pub const TINY: Limits = Limits {
    segment_bytes_min: 256,
    segment_bytes_max: 512,
    queue_bytes: 1024,
    tail_cache_bytes: 256,
    replication_bytes: 300,
    buffer_bytes: 4 << 10,
    buffered_bytes_max: 32 << 10,
    buffer_age: Duration::from_millis(8),
    large_run_bytes: 16 << 10,
    merge_step_bytes: 256,
    loaded_records: 100,
    page_cache_bytes: 256 << 10,
    ..Limits::DEFAULT
};

pub struct Deaf;

impl StoreListener for Deaf {
    fn applied(&self, _: u64, _: (u64, u64), _: Option<Report>) {}
    fn installed(&self, _: u64) {}
    fn synced(&self, _: Duration, _: usize) {}
}

pub struct Node {
    pub store: Store,
    pub dir: DataDir,
}

impl Node {
    pub fn try_open(disk: Disk, limits: Limits, path: &Path) -> Result<Self, Error> {
        let dir = DataDir::open(Platform { disk, limits, ..Platform::os() }, path)?;
        Ok(Self { store: Store::open(&dir, Arc::new(Deaf))?, dir })
    }

    pub fn reopen(path: &Path) -> Result<Self, Error> {
        Self::try_open(Disk::os(), TINY, path)
    }

    /// A node that has joined a cluster and voted.
    pub async fn join(path: &Path) -> Self {
        Self::join_with(TINY, path).await
    }

    pub async fn join_with(limits: Limits, path: &Path) -> Self {
        let mut node = Self::try_open(Disk::os(), limits, path).unwrap();
        node.dir.set_identity(&identity()).unwrap();
        node.store.log.save_vote(&Vote::new_committed(1, 1)).await.unwrap();
        node
    }

    /// Appends, and waits for the sync.
    pub async fn append(&mut self, entries: &[Entry]) {
        let (sender, synced) = Types::oneshot();
        self.store.log.append(entries.to_vec(), IOFlushed::signal(sender)).await.unwrap();
        synced.await.unwrap().unwrap();
    }

    pub async fn apply(&mut self, entries: &[Entry]) {
        self.try_apply(entries).await.unwrap();
    }

    pub async fn try_apply(&mut self, entries: &[Entry]) -> io::Result<()> {
        let entries = stream::iter(entries.iter().map(|entry| Ok((entry.clone(), None))));
        self.store.machine.apply(entries).await
    }

    pub async fn commit(&mut self, entries: &[Entry]) {
        self.append(entries).await;
        self.apply(entries).await;
    }

    pub async fn snapshot(&mut self) -> io::Result<SnapshotFile> {
        Ok(self.store.machine.get_snapshot_builder().await.build_snapshot().await?.snapshot)
    }

    pub async fn install(&mut self, file: &[u8]) -> io::Result<()> {
        let mut incoming = self.store.snapshots.receive()?;
        file.chunks(file.len() / 2 + 1).try_for_each(|chunk| incoming.write(chunk))?;
        let snapshot = incoming.finish()?;
        self.store.machine.install_snapshot(&snapshot.meta(), snapshot).await
    }

    pub async fn entries(&mut self) -> Vec<Entry> {
        self.store.log.try_get_log_entries(..).await.unwrap()
    }

    pub fn records(&self) -> Memory {
        Memory(self.store.state.freeze(&[], None).collect())
    }

    pub fn applied_index(&self) -> u64 {
        self.store.state.read().applied_index()
    }
}

pub fn identity() -> Identity {
    Identity { cluster_id: 0x00c0_ffee, node_id: 1, peer_listen: "127.0.0.1:7601".into() }
}

pub fn id(term: u64, index: u64) -> LogId {
    LogId::new(Vote::new(term, 1).leader_id, index)
}

pub fn entry(id: LogId, batch: command::Batch) -> Entry {
    let entry = command::Entry {
        level: nxkv_machine::level::LEVEL_MAX,
        clock: Some(command::Clock { now_ms: id.index, wall_offset_ms: 1_800_000_000_000 }),
        term: id.leader_id.term,
        node: id.leader_id.node_id,
        batch: Some(batch),
    };
    Entry { log_id: id, payload: EntryPayload::Normal(Command(entry.encode_to_vec().into())) }
}

pub fn batch(ops: Vec<command::Op>) -> command::Batch {
    command::Batch { origin: 7, id: None, txns: vec![op::txn(ops)] }
}

pub fn set(id: LogId, value: impl Into<Bytes>) -> Entry {
    let key = format!("key-{}", id.index).into();
    entry(id, batch(vec![op::set(0, key, value.into(), op::always(), op::never())]))
}

/// Entries that each set a key of their own.
pub fn sets(term: u64, indexes: Range<u64>) -> Vec<Entry> {
    indexes.map(|index| set(id(term, index), format!("set in term {term}"))).collect()
}

/// The state that entries lead to, worked out without the store.
pub fn replayed(entries: &[Entry]) -> Memory {
    let mut memory = Memory::default();
    for entry in entries {
        if let EntryPayload::Normal(encoded) = &entry.payload {
            let command = command::Entry::decode(encoded.0.clone()).unwrap();
            memory.write(nxkv_machine::apply(&memory, &command, TINY.capacities).unwrap().writes);
        }
    }
    memory
}

pub fn bytes_of(snapshot: &SnapshotFile) -> Vec<u8> {
    let mut bytes = Vec::new();
    snapshot.open().unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

/// The bytes of the snapshot that another node makes of these entries.
pub async fn snapshot_of(entries: &[Entry]) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::join(dir.path()).await;
    node.apply(entries).await;
    bytes_of(&node.snapshot().await.unwrap())
}

/// Every file under a directory, by its path from there.
pub fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in disk::list(dir).unwrap() {
        let name = path.strip_prefix(dir).unwrap();
        if path.is_dir() {
            found.extend(files(&path).into_iter().map(|(rest, bytes)| (name.join(rest), bytes)));
        } else {
            found.insert(name.to_owned(), fs::read(&path).unwrap());
        }
    }
    found
}

pub fn copy(from: &Path) -> tempfile::TempDir {
    let to = tempfile::tempdir().unwrap();
    for (name, bytes) in files(from) {
        let path = to.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    to
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[track_caller]
pub fn assert_refused<T, E: Display>(result: Result<T, E>, cause: &str) {
    let message = result.err().expect("it should have been refused").to_string();
    assert!(message.contains(cause), "{message:?} should say {cause:?}");
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came to hold");
        thread::sleep(Duration::from_millis(1));
    }
}
