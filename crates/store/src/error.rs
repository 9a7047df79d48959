//! What can go wrong with stored data. Every message names the cause and the path.

use std::{
    ffi::OsString,
    fmt::Display,
    io,
    path::{Path, PathBuf},
    process,
};

/// The `tracing` target of a line that says why the process is about to end. Only such a line is
/// waited for: others that have not been written by then are lost.
pub const FATAL: &str = "nxkv::fatal";

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a data directory cannot be opened or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path:?} is in use by another nxkv process")]
    Locked { path: PathBuf },
    #[error("{path:?} is not an nxkv data directory: it has no `format` file{}", advice(.entry))]
    Foreign { path: PathBuf, entry: Option<OsString> },
    #[error("{path:?} is not an nxkv backup or snapshot")]
    NotSnapshot { path: PathBuf },
    #[error("{path:?} has format version {found}, but this nxkv knows only up to {known}: upgrade")]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error("{path:?} is damaged: {detail}")]
    Damaged { path: PathBuf, detail: String },
    #[error("this node has stopped for good, as {path:?} records: {reason}")]
    Retired { path: PathBuf, reason: String },
    #[error(
        "{path:?} was {how} while the node was running, so what it acknowledges would not survive \
         a restart; if the file was only moved, put it back, and otherwise replace the node"
    )]
    Lost { path: PathBuf, how: &'static str },
    #[error("{path:?} is not empty, as it holds {entry:?}, and a restore never overwrites data")]
    NotEmpty { path: PathBuf, entry: OsString },
    #[error("cannot restore from {path:?}: {detail}")]
    Unrestorable { path: PathBuf, detail: String },
}

impl Error {
    pub(crate) fn lost(path: &Path, how: &'static str) -> Self {
        Self::Lost { path: path.to_owned(), how }
    }

    pub(crate) fn damaged(path: &Path, detail: impl Display) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.to_string() }
    }
}

fn advice(entry: &Option<OsString>) -> String {
    entry.as_ref().map_or(String::new(), |entry| {
        format!(
            ", and is not empty, as it holds {entry:?}. If that has to stay, use a subdirectory; if \
             a restore into it was interrupted, empty it and restore again"
        )
    })
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Io { cause, .. } => cause.kind(),
            _ => io::ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

/// Adds to an I/O error what was being done, and to what.
pub(crate) trait Context<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}

/// Ends the process over a failure of sled. Reads of the state cannot return an error, and
/// unwinding is no way out, since sled's `Drop` can hang on a full disk.
pub(crate) fn stop(error: Error) -> ! {
    tracing::error!(target: FATAL, "stopping: {error}");
    process::exit(1)
}
