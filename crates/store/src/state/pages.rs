//! The blocks that are kept in sled. This is the only file that knows sled.
//!
//! sled's cost goes by the number of its records, so it is given whole blocks. But its cache is bounded
//! only in leaves: thousands may wait to be counted, of eight records each. So a record there is a
//! *page* of bounded size, and a large value is cut into several.
//!
//! A page is written once, under its run's number and its own, and removed once the run is dropped. A
//! failure to read or write one ends the process.

use std::{
    io,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};

use crate::{
    Platform,
    disk::Disk,
    error::{Context, Result, stop},
    limits::{CACHE_OVERHEAD_BYTES, Limits, PAGE_BYTES},
};

/// A run's id and a page's number, big-endian.
pub type PageKey = [u8; 12];

/// A map of pages. A node's is sled, whose own threads and files a simulation cannot have.
pub trait PageStore: Send + Sync {
    fn insert(&self, key: PageKey, page: &[u8]) -> io::Result<()>;
    fn get(&self, key: PageKey) -> io::Result<Option<Bytes>>;
    fn remove(&self, key: PageKey) -> io::Result<()>;
}

struct Sled(sled::Db);

pub(crate) fn open_sled(dir: &Path, limits: &Limits) -> Result<Box<dyn PageStore>> {
    Disk::os().create_dir(dir)?;
    let config = sled::Config::new().path(dir).cache_capacity(limits.sled_cache_bytes as u64);
    Ok(Box::new(Sled(config.open().cannot("open", dir)?)))
}

impl PageStore for Sled {
    fn insert(&self, key: PageKey, page: &[u8]) -> io::Result<()> {
        Ok(self.0.insert(key, page).map(drop)?)
    }

    fn get(&self, key: PageKey) -> io::Result<Option<Bytes>> {
        Ok(self.0.get(key)?.map(Bytes::from_owner))
    }

    fn remove(&self, key: PageKey) -> io::Result<()> {
        Ok(self.0.remove(key).map(drop)?)
    }
}

#[derive(Clone)]
struct ByLength;

impl Weighter<PageKey, Bytes> for ByLength {
    fn weight(&self, _: &PageKey, page: &Bytes) -> u64 {
        (page.len() + CACHE_OVERHEAD_BYTES) as u64
    }
}

/// The pages of all runs.
pub(super) struct Pages {
    store: Box<dyn PageStore>,
    dir: PathBuf,
    /// The pages that commands have read. sled's own cache is by the leaf, and merges go through it.
    cache: Cache<PageKey, Bytes, ByLength>,
    /// The runs that have been dropped, and their pages that are still to be removed.
    unused: Mutex<Vec<(u64, Range<u32>)>>,
}

/// The pages of one run.
pub(super) struct Extent {
    pages: Arc<Pages>,
    run: u64,
    length: u32,
}

impl Pages {
    /// `dir` must be new: what an earlier process left there is never trusted.
    pub fn create(dir: &Path, platform: &Platform) -> Result<Arc<Self>> {
        let store = (platform.open_pages)(dir, &platform.limits)?;
        let cache_bytes = platform.limits.page_cache_bytes;
        let cache = Cache::with_weighter(cache_bytes / PAGE_BYTES, cache_bytes as u64, ByLength);
        Ok(Arc::new(Self { store, dir: dir.to_owned(), cache, unused: Mutex::default() }))
    }

    pub fn extent(self: &Arc<Self>, run: u64) -> Extent {
        Extent { pages: self.clone(), run, length: 0 }
    }

    /// Removes up to so many pages that no run needs. Tells whether any are left.
    pub fn remove_unused(&self, pages_max: usize) -> bool {
        for _ in 0..pages_max {
            let Some(key) = self.next_unused() else { return false };
            self.cache.remove(&key);
            self.or_stop("write", self.store.remove(key));
        }
        true
    }

    fn next_unused(&self) -> Option<PageKey> {
        let mut unused = self.unused.lock();
        loop {
            let (run, pages) = unused.last_mut()?;
            match pages.next() {
                Some(page) => return Some(key(*run, page)),
                None => drop(unused.pop()),
            }
        }
    }

    fn or_stop<T>(&self, action: &'static str, result: impl Context<T>) -> T {
        result.cannot(action, &self.dir).unwrap_or_else(|error| stop(error))
    }
}

impl Extent {
    /// Stores a block or a large value, and returns the numbers of its pages.
    pub fn append(&mut self, bytes: &[u8]) -> Range<u32> {
        let first = self.length;
        for page in bytes.chunks(PAGE_BYTES) {
            self.pages.or_stop("write", self.pages.store.insert(key(self.run, self.length), page));
            self.length += 1;
        }
        first..self.length
    }

    /// [`Self::read`], by way of the cache if it is one page.
    pub fn read_cached(&self, numbers: Range<u32>) -> Bytes {
        if numbers.len() > 1 {
            return self.read(numbers);
        }
        let key = key(self.run, numbers.start);
        self.pages.cache.get(&key).unwrap_or_else(|| {
            let page = self.read(numbers);
            self.pages.cache.insert(key, page.clone());
            page
        })
    }

    /// What these pages make up.
    pub fn read(&self, numbers: Range<u32>) -> Bytes {
        let read = |number| {
            let page = self.pages.or_stop("read", self.pages.store.get(key(self.run, number)));
            self.pages.or_stop("read", page.ok_or_else(|| io::Error::other("a page is missing")))
        };
        if numbers.len() == 1 {
            return read(numbers.start);
        }
        let mut block = Vec::with_capacity(numbers.len() * PAGE_BYTES);
        numbers.for_each(|number| block.extend_from_slice(&read(number)));
        block.into()
    }
}

impl Drop for Extent {
    /// Any thread may drop a run, so the work is left to the merger.
    fn drop(&mut self) {
        self.pages.unused.lock().push((self.run, 0..self.length));
    }
}

fn key(run: u64, page: u32) -> PageKey {
    let mut key = [0; 12];
    key[..8].copy_from_slice(&run.to_be_bytes());
    key[8..].copy_from_slice(&page.to_be_bytes());
    key
}
