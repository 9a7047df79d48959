//! The applied state: sorted runs in sled, behind a write buffer.
//!
//! None of it is durable. It is a cache of the snapshot and the log, rebuilt from them at every start.
//! One lock covers all its [`layers`], so a reader sees whole entries.
//!
//! ```text
//! apply --+--> resident records    counters, sessions, wait queues: always in memory
//!         +--> write buffer        the keys that were written last
//!                   | sealed when it is full, or old
//!                   v
//!              runs in memory      packed into blocks, in key order
//!                   | thread `nxkv-merge`
//!                   v
//!              runs in sled        merged into larger ones; only their indexes are in memory
//! ```
//!
//! A key is live in one of these at most. Say `SET job ann` has reached a [`run`] in sled, as its record
//! number 7. `SET job bob` finds it there, strikes 7 from the run's live set, and puts the new record in
//! the buffer. `DEL job` then takes that out again, and sled hears of neither. The next [`merge`] of the
//! run leaves record 7 behind.

mod block;
mod buffer;
mod extent;
mod frozen;
mod layers;
mod lookup;
mod merge;
mod merger;
mod pages;
mod run;
mod scan;
mod sorted;

use std::{
    hash::{BuildHasher, RandomState},
    io, mem,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use bytes::Bytes;
use nxkv_machine::{Direction, Records, Report, View, Writes};
use nxkv_proto::command;
use openraft::EntryPayload;
use parking_lot::{RwLock, RwLockReadGuard, RwLockUpgradableReadGuard};
use prost::Message;
use tokio::sync::Notify;

pub(crate) use self::pages::open_sled;
pub use self::{
    frozen::Frozen,
    layers::Steps,
    pages::{PageKey, PageStore},
};
use self::{
    layers::{ApplyView, Layers},
    merger::Merger,
    pages::Pages,
};
use crate::{
    Entry, Platform, SnapshotFile, SnapshotMeta, StoredMembership, Thread, disk,
    error::{Context, Result},
    limits::Limits,
    progress::ProgressLog,
    snapshot::format::SnapshotReader,
};

/// A handle on the applied state. Any number may read; one thread applies.
#[derive(Clone)]
pub struct State(Arc<OpenState>);

/// What the handles share. Dropping it stops the merger's thread.
struct OpenState {
    shared: Arc<Shared>,
    merger: Option<Box<dyn Thread>>,
}

/// What the merger shares with the state's handles.
struct Shared {
    limits: Limits,
    pages: Arc<Pages>,
    layers: RwLock<Layers>,
    /// How much of the runs in memory has been copied to sled, by a move that is still under way.
    moved_bytes: AtomicUsize,
    /// Told when that has risen, or runs have left memory.
    drained: Notify,
    closing: AtomicBool,
}

impl Shared {
    fn new(limits: Limits, pages: Arc<Pages>, layers: Layers) -> Self {
        let (moved_bytes, drained, closing) = Default::default();
        Self { limits, pages, layers: RwLock::new(layers), moved_bytes, drained, closing }
    }

    /// Whether apply may go on. A move makes room with each step, so that no write waits for a whole one.
    fn has_capacity(&self) -> bool {
        let room = self.limits.buffered_bytes_max + self.moved_bytes.load(Ordering::Relaxed);
        self.layers.read().buffered_bytes() < room
    }
}

impl State {
    /// Empties `dir`, and builds in it the state of `snapshot`.
    pub(crate) fn open(
        dir: &Path,
        platform: &Platform,
        snapshot: Option<SnapshotFile>,
    ) -> Result<Self> {
        if let Some(snapshot) = &snapshot {
            tracing::info!(bytes = snapshot.size_bytes(), "rebuilding the state from the snapshot");
        }
        let records = snapshot.map(|snapshot| snapshot.records()).transpose()?;
        Self::build(dir, platform, records, log_progress("rebuilding the state"))
    }

    /// The same, with its progress told to the caller.
    pub(crate) fn build(
        dir: &Path,
        platform: &Platform,
        snapshot: Option<SnapshotReader>,
        progress: impl FnMut(&SnapshotReader),
    ) -> Result<Self> {
        if dir.is_dir() {
            disk::list(dir)?.iter().try_for_each(|path| disk::remove_all(path))?;
        } else {
            disk::remove_all(dir)?;
        }
        // A name is never used twice, as the threads of this process's last database may linger.
        let name = format!("sled-{:016x}", RandomState::new().hash_one(()));
        let (pages, limits) = (Pages::create(&dir.join(name), platform)?, platform.limits);
        let layers = snapshot.map(|snapshot| Layers::load(&pages, &limits, snapshot, progress));
        let shared = Arc::new(Shared::new(limits, pages, layers.transpose()?.unwrap_or_default()));
        let merged = shared.clone();
        let merger = platform.threads.start("nxkv-merge", || {
            let mut merger = Merger::new(merged);
            move || merger.step()
        });
        let merger = merger.cannot("start a thread for", dir)?;
        Ok(Self(Arc::new(OpenState { shared, merger: Some(merger) })))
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

    /// The size of the records that are on their way to sled, overhead included.
    pub fn buffered_bytes(&self) -> u64 {
        self.read().0.buffered_bytes() as u64
    }

    pub fn steps(&self) -> Steps {
        self.read().0.steps
    }

    /// The pages that sled has been rid of, after their runs were merged away or replaced.
    pub fn removed_pages(&self) -> u64 {
        self.0.shared.pages.removed_count()
    }

    pub(crate) fn position(&self) -> SnapshotMeta {
        self.read().0.position.clone()
    }

    /// Waits until what is buffered is within its bound.
    pub(crate) async fn wait_for_capacity(&self) {
        let shared = &self.0.shared;
        loop {
            let drained = shared.drained.notified();
            if shared.has_capacity() {
                return;
            }
            drained.await;
        }
    }

    /// The same for a thread outside the runtime.
    pub(crate) fn wait_for_capacity_blocking(&self) {
        while !self.0.shared.has_capacity() {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Applies the next entry. Only one thread may.
    pub(crate) fn apply(&self, entry: Entry) -> io::Result<Option<Report>> {
        let unusable = |why: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot apply log entry {}: {why}", entry.log_id.index))
        };
        let (command, membership) = match entry.payload {
            EntryPayload::Blank => (None, None),
            EntryPayload::Membership(members) => {
                (None, Some(StoredMembership::new(Some(entry.log_id), members)))
            }
            EntryPayload::Normal(encoded) => {
                (Some(command::Entry::decode(encoded.0).map_err(|why| unusable(&why))?), None)
            }
        };
        let decide = |view: &dyn View| {
            let Some(command) = &command else { return Ok((Writes::new(), None)) };
            let applied = nxkv_machine::apply(view, command, self.0.shared.limits.capacities)
                .map_err(|why| unusable(&why))?;
            Ok((applied.writes, Some(applied.report)))
        };
        self.change(decide, |position| {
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
        })
    }

    /// Makes the writes that `decide` gives and a new position visible together.
    pub(crate) fn change<T>(
        &self,
        decide: impl FnOnce(&dyn View) -> io::Result<(Writes, T)>,
        advance: impl FnOnce(&mut SnapshotMeta),
    ) -> io::Result<T> {
        let shared = &self.0.shared;
        // Others may read while sled is read, but the merger must leave the runs as they are.
        let layers = shared.layers.upgradable_read();
        let view = ApplyView::new(&layers);
        let (writes, result) = decide(&view)?;
        let replaced = view.replaced_by(&writes);
        let mut layers = RwLockUpgradableReadGuard::upgrade(layers);
        layers.write(writes, replaced);
        advance(&mut layers.position);
        if layers.buffer.bytes >= shared.limits.buffer_bytes {
            layers.seal();
            self.0.wake_merger();
        }
        Ok(result)
    }

    /// Replaces the state with a snapshot's. It blocks, while readers go on with the old one.
    pub(crate) fn install(&self, snapshot: &SnapshotFile) -> io::Result<()> {
        let Shared { limits, pages, layers, .. } = &*self.0.shared;
        let (records, progress) = (snapshot.records()?, log_progress("installing a snapshot"));
        let mut other = Layers::load(pages, limits, records, progress)?;
        let mut layers = layers.write();
        other.steps = layers.steps;
        mem::swap(&mut *layers, &mut other);
        drop(layers);
        // With the lock free, as the old layers take a while to drop.
        drop(other);
        self.0.wake_merger();
        Ok(())
    }
}

impl OpenState {
    fn wake_merger(&self) {
        self.merger.iter().for_each(|merger| merger.wake());
    }
}

impl Drop for OpenState {
    fn drop(&mut self) {
        self.shared.closing.store(true, Ordering::Relaxed);
        self.merger.take().into_iter().for_each(Thread::join);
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

/// Logs how far a long load has come, every few seconds.
fn log_progress(task: &'static str) -> impl FnMut(&SnapshotReader) {
    let (mut progress, mut reported) = (ProgressLog::new(task), 0);
    move |snapshot| {
        // It is called for each record, and the clock is read only for each block.
        if mem::replace(&mut reported, snapshot.read_bytes) != snapshot.read_bytes {
            progress.report(snapshot.read_bytes, snapshot.size_bytes);
        }
    }
}
