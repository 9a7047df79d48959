//! The node's one snapshot, and those on their way to replace it.
//!
//! A new snapshot is written under a temporary name, synced, and renamed over the old one. Only
//! then does Raft hear of it and purge the log. Whoever is reading the old one holds it open, and
//! can finish.

pub(crate) mod format;

use std::{
    fmt,
    io::{self, Read},
    mem,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

use self::format::{SnapshotReader, SnapshotWriter};
use crate::{
    Frozen, SnapshotMeta,
    disk::{Disk, File, Staged},
    error::{Context, Result},
    presence::{self, Sample},
    progress::ProgressLog,
};

pub(crate) const CURRENT: &str = "current.snap";
/// A snapshot ends with a count and a hash of all that it holds.
const ENDING_BYTES: u64 = 16;

/// A handle on `snapshots/`.
#[derive(Clone)]
pub struct Snapshots(Arc<Directory>);

/// What the handles share.
struct Directory {
    disk: Disk,
    path: PathBuf,
    current: Mutex<Option<SnapshotFile>>,
    /// Held across the syncs of a replacement, which readers of `current` need not wait for.
    replacing: Mutex<()>,
    /// Held for the whole of a build.
    building: Mutex<()>,
    staged_count: AtomicU64,
    records_written: AtomicU64,
}

impl Snapshots {
    /// Checks all the snapshot's checksums, so that damage shows before anything is changed. Its records
    /// are checked as they are loaded.
    pub(crate) fn open(disk: &Disk, dir: &Path) -> Result<Self> {
        disk.settle(dir)?;
        let path = dir.join(CURRENT);
        let mut current = None;
        if path.try_exists().cannot("read", &path)? {
            let file = Arc::new(File::open(&path, false)?);
            current = Some(SnapshotFile::verify(file, None, SnapshotReader::skim)?);
        }
        Ok(Self(Arc::new(Directory {
            disk: disk.clone(),
            path: dir.to_owned(),
            current: Mutex::new(current),
            replacing: Mutex::new(()),
            building: Mutex::new(()),
            staged_count: AtomicU64::new(0),
            records_written: AtomicU64::new(0),
        })))
    }

    pub fn current(&self) -> Option<SnapshotFile> {
        self.0.current.lock().clone()
    }

    /// Into all the snapshots built so far. It shows that a slow build is moving.
    pub fn records_written(&self) -> u64 {
        self.0.records_written.load(Ordering::Relaxed)
    }

    /// Begins to take in a snapshot from another node.
    pub fn receive(&self) -> io::Result<Incoming> {
        Ok(Incoming(self.stage()?))
    }

    /// Blocks until the build that is under way, if any, has ended.
    pub fn await_build(&self) {
        drop(self.0.building.lock());
    }

    /// Writes a snapshot of the whole state, and returns once it is durable. It blocks.
    pub fn build(&self, mut state: Frozen) -> io::Result<SnapshotFile> {
        let _building = self.0.building.lock();
        let meta = state.position().clone();
        let mut writer = SnapshotWriter::new(self.stage()?, &meta, state.summary().level)?;
        while let Some(pushed) = state.lend_next(|key, value| writer.push(key, value)) {
            pushed?;
            self.0.records_written.fetch_add(1, Ordering::Relaxed);
        }
        // Its runs may have been merged away, and keep their pages for as long as it lasts.
        drop(state);
        let staged = writer.finish()?;
        let snapshot = SnapshotFile::new(staged.file.clone(), meta, Some(staged))?;
        self.publish(&snapshot)?;
        Ok(snapshot)
    }

    /// Durably makes a snapshot the current one, unless a later one got there first. It must have
    /// been built or received here.
    pub(crate) fn publish(&self, snapshot: &SnapshotFile) -> io::Result<()> {
        let staged = snapshot.0.staged.lock().take().expect("a snapshot is published only once");
        let _replacing = self.0.replacing.lock();
        let reach = |snapshot: &SnapshotFile| snapshot.0.meta.last_log_id;
        if self.current().is_none_or(|current| reach(&current) <= reach(snapshot)) {
            staged.commit(&self.0.path.join(CURRENT))?;
            *self.0.current.lock() = Some(snapshot.clone());
        }
        Ok(())
    }

    /// Checks that neither the directory nor the snapshot has been deleted or replaced. It blocks.
    pub(crate) fn check_files(&self) -> Result<()> {
        presence::find(&self.0.path)?;
        // While the node itself replaces the snapshot, the name and `current` differ.
        let Some(_replacing) = self.0.replacing.try_lock() else { return Ok(()) };
        let Some(SnapshotFile(current)) = self.current() else { return Ok(()) };
        let path = self.0.path.join(CURRENT);
        presence::check_named(&current.file, &path)?;
        current.ending.check(&current.file, &path)
    }

    fn stage(&self) -> Result<Staged> {
        let number = self.0.staged_count.fetch_add(1, Ordering::Relaxed);
        self.0.disk.stage(&self.0.path.join(format!("new-{number}")))
    }
}

/// A snapshot being received. Dropping it removes what has arrived. Its methods block.
pub struct Incoming(Staged);

impl Incoming {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        Ok(self.0.append(bytes)?)
    }

    /// Verifies all of it. The result is still temporary until Raft installs it.
    pub fn finish(self) -> io::Result<SnapshotFile> {
        let check_record = |reader: &mut SnapshotReader| Ok(reader.next()?.is_some());
        Ok(SnapshotFile::verify(self.0.file.clone(), Some(self.0), check_record)?)
    }
}

/// A whole snapshot. It stays readable for as long as it is held, even once replaced.
#[derive(Clone)]
pub struct SnapshotFile(Arc<Contents>);

/// An open snapshot file, and what is known of it.
struct Contents {
    file: Arc<File>,
    meta: SnapshotMeta,
    size_bytes: u64,
    ending: Sample,
    /// Set until it is published.
    staged: Mutex<Option<Staged>>,
}

impl SnapshotFile {
    fn new(file: Arc<File>, meta: SnapshotMeta, staged: Option<Staged>) -> Result<Self> {
        let size_bytes = file.size_bytes()?;
        let offset = size_bytes.saturating_sub(ENDING_BYTES);
        let ending = Sample { offset, bytes: file.read(offset, ENDING_BYTES as usize)? };
        Ok(Self(Arc::new(Contents { file, meta, size_bytes, ending, staged: Mutex::new(staged) })))
    }

    /// `check` takes one step through the file, and tells whether there is more.
    fn verify(
        file: Arc<File>,
        staged: Option<Staged>,
        check: impl Fn(&mut SnapshotReader) -> Result<bool>,
    ) -> Result<Self> {
        let mut reader = SnapshotReader::new(file.clone())?;
        let mut progress = ProgressLog::new("verifying a snapshot");
        let mut reported = 0;
        while check(&mut reader)? {
            // The clock is read only for each block.
            if mem::replace(&mut reported, reader.read_bytes) != reported {
                progress.report(reported, reader.size_bytes);
            }
        }
        Self::new(file, reader.meta, staged)
    }

    pub fn meta(&self) -> SnapshotMeta {
        self.0.meta.clone()
    }

    pub fn size_bytes(&self) -> u64 {
        self.0.size_bytes
    }

    /// The file's bytes, for a peer or a backup. Reading blocks.
    pub fn open(&self) -> io::Result<impl Read + Send + use<>> {
        Ok(self.0.file.clone().stream())
    }

    pub(crate) fn records(&self) -> Result<SnapshotReader> {
        SnapshotReader::new(self.0.file.clone())
    }
}

impl fmt::Debug for SnapshotFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "snapshot {} of {} bytes", self.0.meta, self.0.size_bytes)
    }
}
