//! The records that have settled in sled. This is the only file that knows sled.
//!
//! sled rewrites a whole leaf from time to time, so one large value would make its small neighbours
//! costly to write. Large values live in a second tree, and leave only a marker in the first.

use std::{
    fs, io, mem,
    ops::Bound,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use parking_lot::RwLock;
use sled::IVec;

use crate::{
    disk::{Disk, drop_elsewhere},
    error::{Context, Error, Result, stop},
    limits::Limits,
};

const INLINE_BYTES_MAX: usize = 4 << 10;

/// The first byte of a value in the main tree.
const INLINE: u8 = 0;
const LARGE: u8 = 1;

/// One sled database. Unless it was closed, dropping it removes its directory.
///
/// A failure to read or write it ends the process, and so does using it once closed.
pub(super) struct Tree(RwLock<Database>);

struct Database {
    dir: PathBuf,
    open: Option<Sled>,
}

#[derive(Clone)]
struct Sled {
    main: sled::Db,
    large: sled::Tree,
}

impl Tree {
    pub fn open(dir: &Path, limits: &Limits) -> Result<Self> {
        Disk::os().create_dir(dir)?;
        let config = sled::Config::new().path(dir).cache_capacity(limits.sled_cache_bytes as u64);
        let main = config.open().cannot("open", dir)?;
        let large = main.open_tree("large").cannot("open", dir)?;
        Ok(Self(RwLock::new(Database { dir: dir.to_owned(), open: Some(Sled { main, large }) })))
    }

    pub fn dir(&self) -> PathBuf {
        self.0.read().dir.clone()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.with("read", |sled| sled.main.size_on_disk())
    }

    /// Exchanges two databases. No range of either may be in use.
    pub fn swap(&self, other: &mut Self) {
        mem::swap(&mut *self.0.write(), other.0.get_mut());
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.with("read", |sled| sled.main.get(key)?.map_or(Ok(None), |v| sled.value(key, &v)))
    }

    /// Stores or removes a record, and returns what was there. Only one thread may write.
    pub fn write(&self, key: &[u8], value: Option<&[u8]>) -> Option<Bytes> {
        self.with("write", |sled| {
            let (old, old_large) = match value {
                Some(value) if value.len() > INLINE_BYTES_MAX => {
                    let old_large = sled.large.insert(key, value)?;
                    (sled.main.insert(key, &[LARGE])?, old_large)
                }
                Some(value) => (sled.main.insert(key, [&[INLINE], value].concat())?, None),
                None => (sled.main.remove(key)?, None),
            };
            Ok(match old.as_deref() {
                None => None,
                Some([INLINE, old @ ..]) => Some(Bytes::copy_from_slice(old)),
                Some(_) if old_large.is_some() => old_large.map(Bytes::from_owner),
                Some(_) => sled.large.remove(key)?.map(Bytes::from_owner),
            })
        })
    }

    /// The records in a range. One that is being written meanwhile may come either way, or not at all.
    pub fn range(
        &self,
        from: &[u8],
        to: Option<&[u8]>,
    ) -> impl DoubleEndedIterator<Item = (Bytes, Bytes)> + use<'_> {
        self.try_range(from, to).map(|record| record.unwrap_or_else(|error| stop(error)))
    }

    pub fn try_range(
        &self,
        from: &[u8],
        to: Option<&[u8]>,
    ) -> impl DoubleEndedIterator<Item = Result<(Bytes, Bytes)>> + use<'_> {
        let (sled, dir) = (self.with("read", |sled| Ok(sled.clone())), self.dir());
        let bounds = (Bound::Included(from), to.map_or(Bound::Unbounded, Bound::Excluded));
        sled.main.range::<&[u8], _>(bounds).filter_map(move |stored| {
            let record = stored.and_then(|(key, stored)| {
                Ok(sled.value(&key, &stored)?.map(|value| (Bytes::copy_from_slice(&key), value)))
            });
            record.cannot("read", &dir).transpose()
        })
    }

    pub fn is_closed(&self) -> bool {
        self.0.read().open.is_none()
    }

    /// Writes everything out and lets go of the files, which stay. No range may be in use.
    pub fn close(&self) {
        self.with("write", |sled| sled.main.flush());
        self.0.write().open.take();
    }

    /// As dropping it, but on this thread.
    pub fn remove(mut self) {
        drop(self.0.get_mut().take_for_removal());
    }

    fn with<T>(&self, action: &'static str, work: impl FnOnce(&Sled) -> sled::Result<T>) -> T {
        let database = self.0.read();
        let result = match &database.open {
            Some(sled) => work(sled).map_err(io::Error::from),
            None => Err(io::Error::other("the state is closed")),
        };
        result.cannot(action, &database.dir).unwrap_or_else(|error: Error| stop(error))
    }
}

impl Sled {
    fn value(&self, key: &[u8], stored: &IVec) -> sled::Result<Option<Bytes>> {
        Ok(match &**stored {
            [INLINE, value @ ..] => Some(Bytes::copy_from_slice(value)),
            _ => self.large.get(key)?.map(Bytes::from_owner),
        })
    }
}

impl Database {
    fn take_for_removal(&mut self) -> Option<(Sled, Removal)> {
        self.open.take().map(|sled| (sled, Removal(self.dir.clone())))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(removal) = self.take_for_removal() {
            drop_elsewhere(removal);
        }
    }
}

/// Removes a directory when it is dropped.
struct Removal(PathBuf);

impl Drop for Removal {
    fn drop(&mut self) {
        // If this fails, the next start removes it.
        fs::remove_dir_all(&self.0).ok();
    }
}
