//! Noticing that a running node's files have been deleted or replaced.
//!
//! A file that is open can still be written and synced once it has lost its name, so no write fails.
//! The node would go on acknowledging writes that its next start cannot find. So it looks: each name
//! must still lead to the file that is open, and that file must still hold what was last written.
//! `state/` is left out, since it can be rebuilt.

use std::{
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
};

use crate::{
    DataDir, Identity, Log, Snapshots,
    data_dir::{FORMAT, IDENTITY, LINEAGE},
    disk::File,
    error::{Context, Error, Result},
    limits::FILE_CHECK_PERIOD,
};

/// Looks at the durable files several times a second, and fails as soon as one is lost.
pub async fn watch_files(dir: Arc<DataDir>, log: Log, snapshots: Snapshots) -> io::Result<()> {
    let opened = File::open(dir.path(), false)?;
    let files = Arc::new(Files { dir, opened, log, snapshots });
    loop {
        tokio::time::sleep(FILE_CHECK_PERIOD).await;
        let checked = files.clone();
        match files.dir.threads().blocking(move || checked.check()).await? {
            // A look that failed, as for want of a file descriptor, shows nothing about the file.
            Ok(()) | Err(Error::Io { .. }) => {}
            Err(lost) => return Err(lost.into()),
        }
    }
}

/// The files that a running node must not lose.
struct Files {
    dir: Arc<DataDir>,
    /// The directory that was locked.
    opened: File,
    log: Log,
    snapshots: Snapshots,
}

impl Files {
    fn check(&self) -> Result<()> {
        check_named(&self.opened, self.dir.path())?;
        self.log.check_files()?;
        self.snapshots.check_files()?;
        find(&self.dir.path().join(FORMAT))?;
        if self.dir.lineage().is_some() {
            find(&self.dir.path().join(LINEAGE))?;
        }
        self.check_identity()
    }

    fn check_identity(&self) -> Result<()> {
        let Some(before) = self.dir.identity() else { return Ok(()) };
        let path = self.dir.path().join(IDENTITY);
        find(&path)?;
        let stored = Identity::read(&path)?;
        // The node itself may have written a new one meanwhile.
        if stored == Some(before) || stored == self.dir.identity() {
            return Ok(());
        }
        Err(Error::lost(&path, "replaced"))
    }
}

/// Checks that something has this name.
pub(crate) fn find(path: &Path) -> Result<fs::Metadata> {
    use ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | StaleNetworkFileHandle) => {
            Err(Error::lost(path, "deleted or moved"))
        }
        found => found.cannot("read", path),
    }
}

/// Checks that `path` leads to the file that is open.
pub(crate) fn check_named(file: &File, path: &Path) -> Result<()> {
    let (named, open) = (find(path)?, file.metadata()?);
    if (named.dev(), named.ino()) == (open.dev(), open.ino()) {
        return Ok(());
    }
    Err(Error::lost(path, "replaced"))
}

/// Bytes that are known to be in a file. They show whether it was overwritten in place, as by `cp`.
#[derive(Clone)]
pub(crate) struct Sample {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Sample {
    pub fn check(&self, file: &File, path: &Path) -> Result<()> {
        let fits = file.size_bytes()? >= self.offset + self.bytes.len() as u64;
        if fits && file.read(self.offset, self.bytes.len())? == self.bytes {
            return Ok(());
        }
        Err(Error::lost(path, "overwritten or cut short"))
    }
}
