//! The applied state: sled behind a write buffer.
//!
//! None of it is durable. It is a cache of the snapshot and the log, rebuilt from them after any
//! stop but a clean one. One lock covers all its [`layers`], so a reader sees whole entries.
//!
//! ```text
//! apply --+--> resident records    counters, sessions, wait queues: always in memory
//!         +--> write buffer        keys that changed lately, and deletions
//!                   | thread `nxkv-drain`, once a record is old or the buffer is half full
//!                   v
//!                 sled             all other keys; a filter tells which it cannot have
//! ```
//!
//! A read takes the first layer that knows the key. `SET lock` followed a second later by `DEL lock`
//! changes only the buffer, so sled never hears of it. A key that stays is moved to sled, and leaves
//! the buffer only once it is there, so no read can miss it.

mod buffer;
mod drainer;
mod filter;
mod frozen;
mod layers;
mod rewrite;
mod shutdown;
mod tree;

use std::{
    hash::{BuildHasher, RandomState},
    io, mem,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle, Thread},
    time::Duration,
};

use bytes::Bytes;
use nxkv_machine::{Direction, Records, Report, View, Writes};
use nxkv_proto::command;
use openraft::EntryPayload;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use prost::Message;
use tokio::sync::Notify;

pub use self::frozen::Frozen;
use self::layers::{Layers, log_progress};
use crate::{
    Entry, SnapshotFile, SnapshotMeta, StoredMembership,
    disk::{self, Disk},
    error::{Context, Result},
    limits::Limits,
    snapshot::format::SnapshotReader,
};

/// A handle on the applied state. Any number may read; one thread applies.
#[derive(Clone)]
pub struct State(Arc<OpenState>);

/// What the handles share. Dropping it stops the drainer's thread.
struct OpenState {
    shared: Arc<DrainerShared>,
    drainer: Thread,
    /// Taken by whoever stops the drainer.
    running: Mutex<Option<JoinHandle<()>>>,
}

/// What the drainer shares with the state's handles.
struct DrainerShared {
    /// `state/`. Each sled database has a directory of its own in it.
    dir: PathBuf,
    limits: Limits,
    layers: RwLock<Layers>,
    drained: Notify,
    /// Set under the write lock. No entry is applied afterwards.
    closing: AtomicBool,
}

impl DrainerShared {
    fn is_pressed(&self, layers: &Layers) -> bool {
        layers.buffer.bytes > self.limits.buffer_bytes / 2
    }
}

impl State {
    /// Reuses what a clean shutdown left, if `fits` its position, or else rebuilds from `snapshot`.
    pub(crate) fn open(
        dir: &Path,
        limits: Limits,
        snapshot: Option<SnapshotFile>,
        fits: impl FnOnce(&SnapshotMeta) -> Result<bool>,
    ) -> Result<Self> {
        match shutdown::reuse(dir, &limits, fits) {
            Ok(Some(layers)) => {
                tracing::info!("reusing the state of a clean shutdown");
                return Self::start(dir, limits, layers);
            }
            Ok(None) => {}
            Err(error) => tracing::warn!("discarding the stored state: {error}"),
        }
        if let Some(snapshot) = &snapshot {
            tracing::info!(bytes = snapshot.size_bytes(), "rebuilding the state from the snapshot");
        }
        let records = snapshot.map(|snapshot| snapshot.records()).transpose()?;
        Self::build(dir, limits, records, log_progress("rebuilding the state"))
    }

    /// Empties `dir` and builds a state in it.
    pub(crate) fn build(
        dir: &Path,
        limits: Limits,
        snapshot: Option<SnapshotReader>,
        progress: impl FnMut(&SnapshotReader),
    ) -> Result<Self> {
        if dir.is_dir() {
            disk::list(dir)?.iter().try_for_each(|path| disk::remove_all(path))?;
        } else {
            disk::remove_all(dir)?;
            Disk::os().create_dir(dir)?;
        }
        Self::start(dir, limits, Layers::build(&unused_dir(dir), &limits, snapshot, progress)?)
    }

    fn start(dir: &Path, limits: Limits, layers: Layers) -> Result<Self> {
        let shared = Arc::new(DrainerShared {
            dir: dir.to_owned(),
            limits,
            layers: RwLock::new(layers),
            drained: Notify::new(),
            closing: AtomicBool::new(false),
        });
        let drained = shared.clone();
        let thread = thread::Builder::new().name("nxkv-drain".into());
        let running =
            thread.spawn(move || drainer::run(&drained)).cannot("start a thread for", dir)?;
        let drainer = running.thread().clone();
        Ok(Self(Arc::new(OpenState { shared, drainer, running: Mutex::new(Some(running)) })))
    }

    /// A view of the state between two entries. Apply waits for it, so hold it briefly: never across
    /// an await, and never while taking a second.
    pub fn read(&self) -> StateGuard<'_> {
        StateGuard(self.0.shared.layers.read())
    }

    /// The records from `from` up to `to` (or the end) as they are now. See [`StateGuard::freeze`].
    pub fn freeze(&self, from: &[u8], to: Option<&[u8]>) -> Frozen {
        self.read().freeze(from, to)
    }

    /// The size of the write buffer, overhead included.
    pub fn buffered_bytes(&self) -> u64 {
        self.read().0.buffer.bytes as u64
    }

    /// Stores everything and records a clean shutdown, so that the next start need not rebuild.
    ///
    /// It blocks. Call it last: afterwards apply and [`Frozen`] fail, and a read of anything but
    /// the resident records can end the process.
    pub fn close(&self) -> Result<()> {
        if !self.0.stop_drainer() {
            return Ok(());
        }
        let shared = &self.0.shared;
        drainer::sweep(shared, u64::MAX, |_| {});
        let layers = shared.layers.write();
        shutdown::save(&shared.dir, &layers)
    }

    pub(crate) fn position(&self) -> SnapshotMeta {
        self.read().0.position.clone()
    }

    /// Waits until the write buffer is within its bound.
    pub(crate) async fn wait_for_capacity(&self) {
        let shared = &self.0.shared;
        loop {
            let drained = shared.drained.notified();
            if self.buffered_bytes() < shared.limits.buffer_bytes as u64 {
                return;
            }
            drained.await;
        }
    }

    /// The same for a thread outside the runtime.
    pub(crate) fn wait_for_capacity_blocking(&self) {
        while self.buffered_bytes() >= self.0.shared.limits.buffer_bytes as u64 {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Applies the next entry. Only one thread may.
    pub(crate) fn apply(&self, entry: Entry) -> io::Result<Option<Report>> {
        let unusable = |why: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot apply log entry {}: {why}", entry.log_id.index))
        };
        let (mut writes, mut report, mut membership) = (Writes::new(), None, None);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                membership = Some(StoredMembership::new(Some(entry.log_id), members));
            }
            EntryPayload::Normal(encoded) => {
                let command = command::Entry::decode(encoded.0).map_err(|why| unusable(&why))?;
                let layers = self.0.shared.layers.read();
                self.check_open()?;
                let applied =
                    nxkv_machine::apply(&*layers, &command).map_err(|why| unusable(&why))?;
                (writes, report) = (applied.writes, Some(applied.report));
            }
        }
        // The drainer may have moved records since they were read, but has changed none.
        self.commit(writes, |position| {
            assert!(
                position.last_log_id.is_none_or(|last| last.index < entry.log_id.index),
                "entry {} is applied again, after {:?}",
                entry.log_id.index,
                position.last_log_id
            );
            position.last_log_id = Some(entry.log_id);
            if let Some(membership) = membership {
                position.last_membership = membership;
            }
        })?;
        Ok(report)
    }

    /// Makes writes and a new position visible together.
    pub(crate) fn commit(
        &self,
        writes: Writes,
        advance: impl FnOnce(&mut SnapshotMeta),
    ) -> io::Result<()> {
        let shared = &self.0.shared;
        let mut layers = shared.layers.write();
        self.check_open()?;
        layers.write(writes);
        advance(&mut layers.position);
        if shared.is_pressed(&layers) {
            self.0.drainer.unpark();
        }
        Ok(())
    }

    /// Replaces the state with a snapshot's. It blocks, while readers go on with the old one.
    pub(crate) fn install(&self, snapshot: &SnapshotFile) -> io::Result<()> {
        let shared = &self.0.shared;
        let (records, progress) = (snapshot.records()?, log_progress("installing a snapshot"));
        let mut other =
            Layers::build(&unused_dir(&shared.dir), &shared.limits, Some(records), progress)?;
        let mut layers = shared.layers.write();
        self.check_open()?;
        // The drainer dates slots by version, so that must not start again.
        other.buffer.version = layers.buffer.version;
        mem::swap(&mut *layers, &mut other);
        // Before the old layers, which take a while to free.
        drop(layers);
        Ok(())
    }

    fn check_open(&self) -> io::Result<()> {
        if self.0.shared.closing.load(Ordering::Relaxed) { Err(closed()) } else { Ok(()) }
    }
}

impl OpenState {
    /// False if it was stopped already.
    fn stop_drainer(&self) -> bool {
        let Some(running) = self.running.lock().take() else { return false };
        let layers = self.shared.layers.write();
        self.shared.closing.store(true, Ordering::Relaxed);
        drop(layers);
        self.drainer.unpark();
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        true
    }
}

impl Drop for OpenState {
    /// Leaves no thread at work in the directory. With no marker, the next start clears it.
    fn drop(&mut self) {
        if self.stop_drainer() {
            self.shared.layers.write().sled_tier.close();
        }
    }
}

/// The state, held still.
pub struct StateGuard<'a>(RwLockReadGuard<'a, Layers>);

impl StateGuard<'_> {
    /// The index of the last entry applied; 0 if there is none.
    pub fn applied_index(&self) -> u64 {
        self.0.position.last_log_id.map_or(0, |id| id.index)
    }

    /// The records from `from` up to `to` (or the end), to be read after this guard is gone. It
    /// takes time in proportion to how many of them are in memory.
    pub fn freeze(&self, from: &[u8], to: Option<&[u8]>) -> Frozen {
        Frozen::new(&self.0, from, to)
    }
}

impl View for StateGuard<'_> {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.0.get(key)
    }

    fn range_going(&self, direction: Direction, from: &[u8], to: &[u8]) -> Records<'_> {
        self.0.range_going(direction, from, to)
    }
}

/// A name is never used twice, as the last database of that name may still be being removed.
fn unused_dir(dir: &Path) -> PathBuf {
    dir.join(format!("sled-{:016x}", RandomState::new().hash_one(())))
}

fn closed() -> io::Error {
    io::Error::other("the state is closed")
}
