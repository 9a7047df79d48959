//! A disk that fails, and that forgets.
//!
//! The files are real, so that the store reads them as it always does, but nothing is ever really
//! synced. Instead each change is kept with the means to undo it, until the store syncs it. A power
//! cut then undoes any pieces of the writes that are left, and the latest changes to each directory.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use nxkv_store::{Device, OsDevice};
use parking_lot::Mutex;

use crate::paths;

/// Far smaller than a sector, so that small writes tear too.
const PIECE_BYTES: usize = 16;

/// What goes wrong at a change that is still to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    FailSync,
    /// No file can be made or grow.
    Full,
    /// The disk goes dead at this many changes from now.
    DieAfter(u32),
    /// The same, counting from when the next snapshot is begun.
    DieInSnapshot(u32),
}

#[derive(Default)]
pub struct SimulatedDisk(Mutex<State>);

#[derive(Default)]
struct State {
    trap: Option<Trap>,
    /// The changes that it has refused.
    failures: u64,
    /// The last trap to be set has sprung.
    has_sprung: bool,
    /// Since then a sync of the log has failed, which no node may outlive.
    has_log_failed: bool,
    snapshots_begun: u64,
    /// It makes no change until the node starts again.
    is_dead: bool,
    writes: Vec<Write>,
    links: Vec<Link>,
}

/// A write that has not been synced.
struct Write {
    inode: u64,
    file: File,
    offset: u64,
    /// With zeros past the file's end.
    old: Vec<u8>,
}

/// A change to a directory that has not been synced.
struct Link {
    dir: PathBuf,
    /// Each name, and the file that it led to before.
    old: Vec<(PathBuf, Option<File>)>,
}

#[derive(PartialEq, Eq)]
enum Change {
    Grow,
    BeginSnapshot,
    Sync,
    SyncLog,
    Other,
}

impl SimulatedDisk {
    /// Tells whether it could. There is one at a time, until [`Self::disarm`].
    pub fn arm(&self, trap: Trap) -> bool {
        let state = &mut *self.0.lock();
        let is_free = state.trap.is_none();
        if is_free {
            (state.trap, state.has_sprung, state.has_log_failed) = (Some(trap), false, false);
        }
        is_free
    }

    pub fn disarm(&self) {
        self.0.lock().trap = None;
    }

    pub fn has_sprung(&self) -> bool {
        self.0.lock().has_sprung
    }

    pub fn has_log_failed(&self) -> bool {
        self.0.lock().has_log_failed
    }

    /// Those that were built, and those that were received.
    pub fn snapshots_begun(&self) -> u64 {
        self.0.lock().snapshots_begun
    }

    pub fn failures(&self) -> u64 {
        self.0.lock().failures
    }

    pub fn is_dead(&self) -> bool {
        self.0.lock().is_dead
    }

    /// A node that is killed must not write as it is dropped.
    pub fn set_dead(&self, is_dead: bool) {
        self.0.lock().is_dead = is_dead;
    }

    pub fn forget_files(&self) {
        let state = &mut *self.0.lock();
        (state.writes, state.links) = Default::default();
    }

    pub fn cut_power(&self) -> io::Result<()> {
        let state = &mut *self.0.lock();
        let loss = [0.1, 0.5, 1.0][rand::random_range(0..3)];
        let is_lost = || {
            rand::random_bool(loss).then(|| paths::RarePath::UnsyncedChangeLost.take()).is_some()
        };
        for Write { file, offset, old, .. } in state.writes.drain(..).rev() {
            let pieces = (offset..).step_by(PIECE_BYTES).zip(old.chunks(PIECE_BYTES));
            for (offset, piece) in pieces.filter(|_| is_lost()) {
                file.write_all_at(piece, offset)?;
            }
        }
        for link in state.links.drain(..).rev().take_while(|_| is_lost()) {
            link.undo()?;
        }
        Ok(())
    }

    fn change<T>(
        &self,
        change: Change,
        make: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        let state = &mut *self.0.lock();
        let grows = matches!(change, Change::Grow | Change::BeginSnapshot);
        let failure = match &mut state.trap {
            _ if state.is_dead => return Err(ErrorKind::Other.into()),
            Some(Trap::FailSync) if matches!(change, Change::Sync | Change::SyncLog) => {
                state.has_log_failed |= change == Change::SyncLog;
                Some(ErrorKind::Other)
            }
            Some(Trap::Full) if grows => Some(ErrorKind::StorageFull),
            Some(Trap::DieAfter(0)) if !state.has_sprung => {
                state.is_dead = true;
                Some(ErrorKind::Other)
            }
            Some(Trap::DieAfter(left @ 1..)) => {
                *left -= 1;
                None
            }
            &mut Some(Trap::DieInSnapshot(changes)) if change == Change::BeginSnapshot => {
                state.trap = Some(Trap::DieAfter(changes));
                None
            }
            _ => None,
        };
        state.snapshots_begun += u64::from(change == Change::BeginSnapshot);
        state.has_sprung |= failure.is_some();
        state.failures += u64::from(failure.is_some());
        failure.map_or_else(|| make(state), |kind| Err(kind.into()))
    }
}

impl State {
    fn before_linking(&mut self, names: &[&Path]) {
        let dir = names[0].parent().expect("a name is in a directory").to_owned();
        let old = names.iter().map(|&name| (name.to_owned(), File::open(name).ok())).collect();
        self.links.push(Link { dir, old });
    }
}

impl Link {
    fn undo(self) -> io::Result<()> {
        for (name, old) in self.old {
            // The node itself may have removed it, with the state that it rebuilds.
            _ = fs::remove_file(&name).or_else(|_| fs::remove_dir_all(&name));
            if let Some(mut old) = old {
                io::copy(&mut old, &mut OsDevice.create(&name)?)?;
            }
        }
        Ok(())
    }
}

impl Device for SimulatedDisk {
    fn create(&self, path: &Path) -> io::Result<File> {
        let is_snapshot = path.parent().is_some_and(|dir| dir.ends_with("snapshots"));
        self.change(if is_snapshot { Change::BeginSnapshot } else { Change::Grow }, |state| {
            state.before_linking(&[path]);
            OsDevice.create(path)
        })
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.change(Change::Grow, |state| {
            state.before_linking(&[path]);
            OsDevice.create_dir(path)
        })
    }

    fn write(&self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let metadata = file.metadata()?;
        let grows = offset + bytes.len() as u64 > metadata.len();
        self.change(if grows { Change::Grow } else { Change::Other }, |state| {
            let mut old = vec![0; bytes.len()];
            let kept = bytes.len().min(metadata.len().saturating_sub(offset) as usize);
            file.read_exact_at(&mut old[..kept], offset)?;
            state.writes.push(Write {
                inode: metadata.ino(),
                file: file.try_clone()?,
                offset,
                old,
            });
            OsDevice.write(file, offset, bytes)
        })
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        let inode = file.metadata()?.ino();
        // A segment is synced under a temporary name while it is being prepared.
        let is_log = self.0.lock().trap == Some(Trap::FailSync)
            && fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?.extension()
                == Some("log".as_ref());
        self.change(if is_log { Change::SyncLog } else { Change::Sync }, |state| {
            state.writes.retain(|write| write.inode != inode);
            Ok(())
        })
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.change(Change::Sync, |state| {
            state.links.retain(|link| link.dir != path);
            Ok(())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(Change::Other, |state| {
            state.before_linking(&[from, to]);
            OsDevice.rename(from, to)
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(Change::Other, |state| {
            state.before_linking(&[path]);
            OsDevice.remove(path)
        })
    }
}
