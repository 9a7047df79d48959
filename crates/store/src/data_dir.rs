//! A node's data directory: its layout, its lock, its format version and its identity.
//!
//! ```text
//! format       the version of all the rest
//! identity     which node of which cluster this is, once it has founded or joined one
//! lineage      which cluster's data it took, if a restore made its own
//! retired      why it must never start again, if that is so
//! log/         the Raft log and the vote
//! snapshots/   the one snapshot
//! state/       sled's files, which every start throws away
//! ```
//!
//! The format is the cluster's feature level, and rises with it. Until then the last release can
//! still open the directory.
//!
//! `format` is written first, and the log's first segment before any identity. So whatever a crash
//! leaves is recognisably ours, and an identity without a log can only mean that the log was lost.

use std::{
    ffi::OsString,
    fs::{self, Permissions, TryLockError},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use nxkv_machine::level::{LEVEL_1, LEVEL_MAX};
use parking_lot::Mutex;

use crate::{
    Identity, Lineage, Platform, Threads,
    disk::{self, Disk},
    error::{Context, Error, Result},
    log,
};

pub(crate) const LOG: &str = "log";
pub(crate) const SNAPSHOTS: &str = "snapshots";
pub(crate) const STATE: &str = "state";
pub(crate) const IDENTITY: &str = "identity";
pub(crate) const LINEAGE: &str = "lineage";
const RETIRED: &str = "retired";
pub(crate) const FORMAT: &str = "format";

const FORMAT_PREFIX: &str = "nxkv data format ";

/// An open data directory. No other process can open it until this is dropped.
pub struct DataDir {
    path: PathBuf,
    identity: Mutex<Option<Identity>>,
    lineage: Mutex<Option<Lineage>>,
    pub(crate) platform: Platform,
    _lock: fs::File,
}

impl DataDir {
    /// Opens a data directory, or lays one out where there is nothing yet.
    pub fn open(platform: Platform, path: &Path) -> Result<Self> {
        let Platform { disk, limits, .. } = &platform;
        disk.create_dir(path)?;
        let lock = lock(path)?;
        if occupant(path)?.is_none() {
            make_private(path)?;
            disk.settle(path)?;
            write_format(disk, path, LEVEL_1)?;
        }
        check_format(path)?;
        disk.settle(path)?;
        check_not_retired(path)?;

        let lineage = Mutex::new(Lineage::read(&path.join(LINEAGE))?);
        let identity = Identity::read(&path.join(IDENTITY))?;
        let log = path.join(LOG);
        if !log::exists(&log)? {
            if identity.is_some() {
                let detail = "the node's log is gone, and its votes with it; \
                              replace the node with an empty one";
                return Err(Error::damaged(&log, detail));
            }
            log::create(disk, limits, &log)?;
        }
        disk.create_dir(&path.join(SNAPSHOTS))?;
        let identity = Mutex::new(identity);
        Ok(Self { path: path.to_owned(), identity, lineage, platform, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where async code can make this type's blocking calls.
    pub fn threads(&self) -> &Threads {
        &self.platform.threads
    }

    /// `None` until the node founds or joins a cluster.
    pub fn identity(&self) -> Option<Identity> {
        self.identity.lock().clone()
    }

    /// Blocks until the identity is durable. It must be before the log gets a vote or an entry.
    pub fn set_identity(&self, identity: &Identity) -> Result<()> {
        let mut current = self.identity.lock();
        self.platform.disk.replace(&self.path.join(IDENTITY), identity.encode().as_bytes())?;
        *current = Some(identity.clone());
        Ok(())
    }

    /// `None` unless a restore made the node's cluster.
    pub fn lineage(&self) -> Option<Lineage> {
        self.lineage.lock().clone()
    }

    /// Blocks until the lineage is durable.
    pub fn set_lineage(&self, lineage: Lineage) -> Result<()> {
        self.platform.disk.replace(&self.path.join(LINEAGE), lineage.encode().as_bytes())?;
        *self.lineage.lock() = Some(lineage);
        Ok(())
    }

    /// Has every later [`Self::open`] refused with this reason. The data can still be restored from.
    /// It blocks until that is durable.
    pub fn retire(&self, reason: &str) -> Result<()> {
        self.platform.disk.replace(&self.path.join(RETIRED), format!("{reason}\n").as_bytes())
    }
}

fn check_not_retired(dir: &Path) -> Result<()> {
    let path = dir.join(RETIRED);
    let Some(reason) = disk::read_if_present(&path)? else { return Ok(()) };
    Err(Error::Retired { path, reason: String::from_utf8_lossy(&reason).trim().to_owned() })
}

/// The `format` file of an open directory.
pub(crate) struct Format {
    platform: Platform,
    dir: PathBuf,
    version: u32,
}

impl Format {
    pub fn of(dir: &DataDir) -> Result<Self> {
        Ok(Self {
            platform: dir.platform.clone(),
            dir: dir.path.clone(),
            version: check_format(&dir.path)?,
        })
    }

    /// Follows the state's level. A crash before it has is harmless: an older release stops at the
    /// first entry or snapshot of that level, and this only makes it refuse to start.
    pub async fn rise_to(&mut self, level: u32) -> io::Result<()> {
        if level > self.version {
            let (disk, dir) = (self.platform.disk.clone(), self.dir.clone());
            self.platform.threads.blocking(move || write_format(&disk, &dir, level)).await??;
            self.version = level;
        }
        Ok(())
    }
}

/// Locks the directory itself, which leaves no file behind in one that turns out not to be ours.
pub(crate) fn lock(path: &Path) -> Result<fs::File> {
    let dir = fs::File::open(path).cannot("open", path)?;
    match dir.try_lock() {
        Ok(()) => Ok(dir),
        Err(TryLockError::WouldBlock) => Err(Error::Locked { path: path.to_owned() }),
        Err(TryLockError::Error(error)) => Err(error).cannot("lock", path),
    }
}

/// The name of something in a directory, beyond what a new file system or a first start cut short
/// leaves there.
pub(crate) fn occupant(path: &Path) -> Result<Option<OsString>> {
    let entries = disk::list(path)?;
    let mut names = entries.iter().filter_map(|entry| entry.file_name());
    Ok(names.find(|&name| name != "lost+found" && name != "format.tmp").map(ToOwned::to_owned))
}

pub(crate) fn make_private(path: &Path) -> Result<()> {
    match fs::set_permissions(path, Permissions::from_mode(0o700)) {
        // A mounted volume may belong to another user. What goes inside is private all the same.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        set => set.cannot("set the permissions of", path),
    }
}

pub(crate) fn write_format(disk: &Disk, dir: &Path, version: u32) -> Result<()> {
    disk.replace(&dir.join(FORMAT), format!("{FORMAT_PREFIX}{version}\n").as_bytes())
}

/// The directory's format version, if this release knows it.
pub(crate) fn check_format(dir: &Path) -> Result<u32> {
    let path = dir.join(FORMAT);
    let Some(bytes) = disk::read_if_present(&path)? else {
        return Err(Error::Foreign { path: dir.to_owned(), entry: occupant(dir)? });
    };
    let text = String::from_utf8_lossy(&bytes);
    match text.trim_end().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse().ok()) {
        Some(version @ 1..=LEVEL_MAX) => Ok(version),
        Some(found) if found > LEVEL_MAX => {
            Err(Error::Newer { path: dir.to_owned(), found, known: LEVEL_MAX })
        }
        _ => Err(Error::damaged(&path, "it names no format version")),
    }
}
