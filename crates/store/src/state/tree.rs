//! The records that have settled in sled. This is the only file that knows sled.
//!
//! sled rewrites a whole leaf from time to time, so one large value would make its small neighbours
//! costly to write. Large values live in a second tree, and leave only a marker in the first.

use std::{
    fs, io,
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
pub(super) struct Tree {
    pub dir: PathBuf,
    open: RwLock<Option<Sled>>,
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
        Ok(Self { dir: dir.to_owned(), open: RwLock::new(Some(Sled { main, large })) })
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
    ) -> impl Iterator<Item = (Bytes, Bytes)> + use<'_> {
        self.try_range(from, to).map(|record| record.unwrap_or_else(|error| stop(error)))
    }

    pub fn try_range(
        &self,
        from: &[u8],
        to: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<(Bytes, Bytes)>> + use<'_> {
        let sled = self.with("read", |sled| Ok(sled.clone()));
        let bounds = (Bound::Included(from), to.map_or(Bound::Unbounded, Bound::Excluded));
        sled.main.range::<&[u8], _>(bounds).filter_map(move |stored| {
            let record = stored.and_then(|(key, stored)| {
                Ok(sled.value(&key, &stored)?.map(|value| (Bytes::copy_from_slice(&key), value)))
            });
            record.cannot("read", &self.dir).transpose()
        })
    }

    pub fn is_closed(&self) -> bool {
        self.open.read().is_none()
    }

    /// Writes everything out and lets go of the files, which stay. No range may be in use.
    pub fn close(&self) {
        self.with("write", |sled| sled.main.flush());
        self.open.write().take();
    }

    fn with<T>(&self, action: &'static str, work: impl FnOnce(&Sled) -> sled::Result<T>) -> T {
        let result = match &*self.open.read() {
            Some(sled) => work(sled).map_err(io::Error::from),
            None => Err(io::Error::other("the state is closed")),
        };
        result.cannot(action, &self.dir).unwrap_or_else(|error: Error| stop(error))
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

impl Drop for Tree {
    fn drop(&mut self) {
        if let Some(sled) = self.open.get_mut().take() {
            drop_elsewhere((sled, Removal(self.dir.clone())));
        }
    }
}

struct Removal(PathBuf);

impl Drop for Removal {
    fn drop(&mut self) {
        // If this fails, the next start removes it.
        fs::remove_dir_all(&self.0).ok();
    }
}
