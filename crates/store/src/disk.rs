//! The one way to change durable files.
//!
//! Every change passes through a [`Device`], so that tests can see which of them a power cut would
//! undo. Reads go straight to the file system. Everything is created private to its owner.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use crate::{
    error::{Context, Result},
    limits::{QUICK_CLOSE_BYTES_MAX, UNSYNCED_BYTES_MAX, WRITE_BYTES_MAX},
};

/// Ends the name of a file that is still being written.
const TEMPORARY: &str = "tmp";

/// Plain changes to a file system.
pub trait Device: Send + Sync {
    fn create(&self, path: &Path) -> io::Result<fs::File>;
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn write(&self, file: &fs::File, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self, file: &fs::File) -> io::Result<()>;
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
}

/// The real file system.
pub struct OsDevice;

impl Device for OsDevice {
    fn create(&self, path: &Path) -> io::Result<fs::File> {
        OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)
    }

    fn write(&self, file: &fs::File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    fn sync(&self, file: &fs::File) -> io::Result<()> {
        file.sync_data()
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}

/// Durable changes, made of a device's plain ones.
#[derive(Clone)]
pub struct Disk(pub Arc<dyn Device>);

impl Disk {
    pub fn os() -> Self {
        Self(Arc::new(OsDevice))
    }

    /// Creates a directory and any missing parents, unless it exists.
    pub(crate) fn create_dir(&self, path: &Path) -> Result<()> {
        if path.is_dir() {
            return Ok(());
        }
        self.create_dir(parent(path))?;
        match self.0.create_dir(path) {
            // Nodes that start together may share a parent.
            Err(_) if path.is_dir() => {}
            created => created.cannot("create the directory", path)?,
        }
        self.sync_dir(parent(path))
    }

    pub(crate) fn sync_dir(&self, path: &Path) -> Result<()> {
        self.0.sync_dir(path).cannot("sync", path)
    }

    pub(crate) fn write(&self, file: &File, offset: u64, bytes: &[u8]) -> Result<()> {
        self.0.write(file.inner(), offset, bytes).cannot("write", &file.path)
    }

    pub(crate) fn sync(&self, file: &File) -> Result<()> {
        self.0.sync(file.inner()).cannot("sync", &file.path)
    }

    pub(crate) fn remove(&self, path: &Path) -> Result<()> {
        self.0.remove(path).cannot("remove", path)?;
        self.sync_dir(parent(path))
    }

    /// Begins a file under `path` with a temporary extension.
    pub(crate) fn stage(&self, path: &Path) -> Result<Staged> {
        let path = path.with_extension(TEMPORARY);
        let inner = Some(self.0.create(&path).cannot("create", &path)?);
        let file = Arc::new(File { inner, path });
        Ok(Staged { disk: self.clone(), file, bytes: 0, synced_bytes: 0, committed: false })
    }

    /// Writes a small file atomically.
    pub(crate) fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut staged = self.stage(path)?;
        staged.append(bytes)?;
        staged.commit(path)
    }

    /// Removes what a crash left half written in a directory, and syncs the directory: the last
    /// process may have died before it did, and what we now see there must not vanish later.
    pub(crate) fn settle(&self, dir: &Path) -> Result<()> {
        for path in list(dir)?.iter().filter(|path| is_temporary(path)) {
            self.0.remove(path).cannot("remove", path)?;
        }
        self.sync_dir(dir)
    }
}

/// An open file that knows its name, for errors.
pub(crate) struct File {
    /// Taken only by `drop`.
    inner: Option<fs::File>,
    pub path: PathBuf,
}

impl File {
    pub fn open(path: &Path, writable: bool) -> Result<Self> {
        let file = OpenOptions::new().read(true).write(writable).open(path).cannot("open", path)?;
        Ok(Self { inner: Some(file), path: path.to_owned() })
    }

    pub fn size_bytes(&self) -> Result<u64> {
        Ok(self.metadata()?.len())
    }

    pub fn metadata(&self) -> Result<fs::Metadata> {
        self.inner().metadata().cannot("read", &self.path)
    }

    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.inner().read_exact_at(&mut bytes, offset).cannot("read", &self.path)?;
        Ok(bytes)
    }

    /// Reads from the start, at a position of its own.
    pub fn stream(self: Arc<Self>) -> Stream {
        Stream { file: self, offset: 0 }
    }

    fn inner(&self) -> &fs::File {
        self.inner.as_ref().expect("a file is open until it is dropped")
    }
}

impl Drop for File {
    /// Closing a removed file frees its blocks, which takes too long for an async caller.
    fn drop(&mut self) {
        let is_slow = |it: fs::Metadata| it.nlink() == 0 && it.len() > QUICK_CLOSE_BYTES_MAX;
        if self.inner().metadata().is_ok_and(is_slow) {
            drop_elsewhere(self.inner.take());
        }
    }
}

/// Reads a shared [`File`] in order, from an offset of its own.
pub(crate) struct Stream {
    file: Arc<File>,
    offset: u64,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.inner().read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

/// A file that takes its real name only once it is whole and synced. Dropping it removes it.
pub(crate) struct Staged {
    disk: Disk,
    pub file: Arc<File>,
    bytes: u64,
    synced_bytes: u64,
    committed: bool,
}

impl Staged {
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(WRITE_BYTES_MAX) {
            self.disk.write(&self.file, self.bytes, piece)?;
            self.bytes += piece.len() as u64;
            if self.bytes - self.synced_bytes >= UNSYNCED_BYTES_MAX {
                self.disk.sync(&self.file)?;
                self.synced_bytes = self.bytes;
            }
        }
        Ok(())
    }

    /// Replaces `path`, which is in the same directory.
    pub fn commit(mut self, path: &Path) -> Result<()> {
        self.disk.sync(&self.file)?;
        self.disk.0.rename(&self.file.path, path).cannot("rename", &self.file.path)?;
        self.committed = true;
        // Until the directory is synced too, a power cut can undo the rename.
        self.disk.sync_dir(parent(path))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.committed {
            // If this fails, the next start removes it.
            self.disk.0.remove(&self.file.path).ok();
        }
    }
}

/// A whole file, or `None` if there is none of that name.
pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.cannot("read", path).map(Some),
    }
}

/// What a directory holds, in order of name.
pub(crate) fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).cannot("list", dir)?;
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.cannot("list", dir)?;
    paths.sort();
    Ok(paths)
}

/// Removes a file or a directory, unless it is gone already. A crash may undo it.
pub(crate) fn remove_all(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.cannot("remove", path),
    }
}

/// Drops something on a thread of its own or, if none can be started, here.
fn drop_elsewhere(value: impl Send + 'static) {
    thread::Builder::new().name("nxkv-drop".into()).spawn(move || drop(value)).ok();
}

fn is_temporary(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == TEMPORARY)
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
