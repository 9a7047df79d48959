//! The pages that are kept in sled. This is the only file that knows sled.
//!
//! sled is used as an array of pages, one to a leaf of its tree. Used as a map it would take nearly twice
//! their size, as it writes a leaf again each time that it splits, and would take quadratic time to free
//! many leaves. So leaves are split while they are still empty, and are emptied but never freed:
//!
//! ```text
//! leaf 6                                      leaf 7, which is free
//! (6, 0) -> 16 KiB, (6, 1) ... (6, 8) -> ""   (7, 0) ... (7, 8) -> ""
//! ```
//!
//! Only the size and the speed rest on these facts about sled. A failure to read or write ends the process.

use std::{
    io,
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
    limits::{BLOCK_BYTES, CACHE_OVERHEAD_BYTES, Limits, NEW_LEAVES_MAX},
};

/// What sled leaves in a leaf that it splits.
const LEAF_KEYS: u8 = 9;
/// sled appends changes to a leaf, and with each tenth writes it whole and lets go of the old bytes.
const CHANGES_PER_REWRITE: u8 = 10;
/// The last leaves have not been split yet.
const UNSPLIT_LEAVES: u32 = 2;

/// A page's number. They are given out from 0, and used again.
pub type PageKey = u32;

/// A map of pages. A node's is sled, whose own threads and files a simulation cannot have.
pub trait PageStore: Send + Sync {
    fn insert(&self, key: PageKey, page: &[u8]) -> io::Result<()>;
    fn get(&self, key: PageKey) -> io::Result<Option<Bytes>>;
    fn remove(&self, key: PageKey) -> io::Result<()>;
}

struct Sled {
    db: sled::Db,
    leaves: Mutex<u32>,
}

pub(crate) fn open_sled(dir: &Path, limits: &Limits) -> Result<Box<dyn PageStore>> {
    Disk::os().create_dir(dir)?;
    let config = sled::Config::new().path(dir).cache_capacity(limits.sled_cache_bytes as u64);
    Ok(Box::new(Sled { db: config.open().cannot("open", dir)?, leaves: Mutex::new(0) }))
}

impl Sled {
    /// Makes many at a time, so that what the splits leave behind lies together, and is soon used again.
    fn make_leaves_through(&self, page: PageKey) -> io::Result<()> {
        let mut leaves = self.leaves.lock();
        if *leaves <= page + UNSPLIT_LEAVES {
            let end = page + UNSPLIT_LEAVES + page.clamp(1, NEW_LEAVES_MAX);
            for (leaf, place) in itertools::iproduct!(*leaves..end, 0..LEAF_KEYS) {
                self.db.insert(sled_key(leaf, place), &[][..])?;
            }
            *leaves = end;
        }
        Ok(())
    }

    /// Has sled write the leaf whole, so that it lies in one piece and its old page is garbage.
    fn rewrite(&self, page: PageKey, bytes: &[u8]) -> io::Result<()> {
        for change in 1..CHANGES_PER_REWRITE {
            self.db.insert(sled_key(page, 0), &[change][..])?;
        }
        Ok(self.db.insert(sled_key(page, 0), bytes).map(drop)?)
    }
}

impl PageStore for Sled {
    fn insert(&self, key: PageKey, page: &[u8]) -> io::Result<()> {
        self.make_leaves_through(key)?;
        self.rewrite(key, page)
    }

    fn get(&self, key: PageKey) -> io::Result<Option<Bytes>> {
        Ok(self.db.get(sled_key(key, 0))?.filter(|page| !page.is_empty()).map(Bytes::from_owner))
    }

    fn remove(&self, key: PageKey) -> io::Result<()> {
        self.rewrite(key, &[])
    }
}

fn sled_key(leaf: u32, place: u8) -> [u8; 5] {
    let [a, b, c, d] = leaf.to_be_bytes();
    [a, b, c, d, place]
}

/// A run's id, and where a block starts among its bytes.
type BlockKey = (u64, u32);

#[derive(Clone)]
struct ByLength;

impl Weighter<BlockKey, Bytes> for ByLength {
    fn weight(&self, _: &BlockKey, block: &Bytes) -> u64 {
        (block.len() + CACHE_OVERHEAD_BYTES) as u64
    }
}

/// The pages of all runs.
pub(super) struct Pages {
    store: Box<dyn PageStore>,
    dir: PathBuf,
    /// The blocks that commands have read. sled's own cache is by the leaf, and merges go through it.
    cache: Cache<BlockKey, Bytes, ByLength>,
    numbers: Mutex<Numbers>,
}

/// The page numbers that no run has.
#[derive(Default)]
struct Numbers {
    /// The first that has never been used.
    next: PageKey,
    /// Their runs have been dropped, and their bytes are still in sled. To remove a page costs nearly as
    /// much as to write one, so they wait a while for new pages to be written over them.
    unused: Vec<PageKey>,
    /// Those that have waited long enough.
    stale: Vec<PageKey>,
    free: Vec<PageKey>,
    removed_count: u64,
}

impl Pages {
    /// `dir` must be new: what an earlier process left there is never trusted.
    pub fn create(dir: &Path, platform: &Platform) -> Result<Arc<Self>> {
        let store = (platform.open_pages)(dir, &platform.limits)?;
        let cache_bytes = platform.limits.page_cache_bytes;
        let cache = Cache::with_weighter(cache_bytes / BLOCK_BYTES, cache_bytes as u64, ByLength);
        Ok(Arc::new(Self { store, dir: dir.to_owned(), cache, numbers: Mutex::default() }))
    }

    pub fn write(&self, page: &[u8]) -> PageKey {
        let key = self.numbers.lock().take();
        self.or_stop("write", self.store.insert(key, page));
        key
    }

    pub fn read(&self, key: PageKey) -> Bytes {
        let page = self.or_stop("read", self.store.get(key));
        self.or_stop("read", page.ok_or_else(|| io::Error::other("a page is missing")))
    }

    /// A block from the cache, or else from `read`.
    pub fn cached(&self, key: BlockKey, read: impl FnOnce() -> Bytes) -> Bytes {
        self.cache.get(&key).unwrap_or_else(|| {
            let block = read();
            self.cache.insert(key, block.clone());
            block
        })
    }

    /// Any thread may give pages up, so their removal is left to the merger.
    pub fn give_up(&self, keys: &[PageKey]) {
        self.numbers.lock().unused.extend(keys);
    }

    /// Ends the wait of the pages that have been given up.
    pub fn mark_stale(&self) {
        let Numbers { unused, stale, .. } = &mut *self.numbers.lock();
        stale.append(unused);
    }

    /// Removes up to so many stale pages. Tells whether any are left.
    pub fn remove_stale(&self, pages_max: usize) -> bool {
        for _ in 0..pages_max {
            let Some(key) = self.numbers.lock().stale.pop() else { return false };
            self.or_stop("write", self.store.remove(key));
            let mut numbers = self.numbers.lock();
            numbers.free.push(key);
            numbers.removed_count += 1;
        }
        true
    }

    pub fn removed_count(&self) -> u64 {
        self.numbers.lock().removed_count
    }

    fn or_stop<T>(&self, action: &'static str, result: impl Context<T>) -> T {
        result.cannot(action, &self.dir).unwrap_or_else(|error| stop(error))
    }
}

impl Numbers {
    fn take(&mut self) -> PageKey {
        let old = self.stale.pop().or_else(|| self.unused.pop()).or_else(|| self.free.pop());
        old.unwrap_or_else(|| {
            self.next += 1;
            self.next - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dead_pages_are_written_over_and_only_the_stale_are_removed() {
        let dir = tempfile::tempdir().unwrap();
        let pages = Pages::create(&dir.path().join("sled"), &Platform::os()).unwrap();
        let [stale, unused] = [b"a", b"b"].map(|page| pages.write(page));
        pages.give_up(&[stale]);
        pages.mark_stale();
        pages.give_up(&[unused]);
        assert_eq!([b"c", b"d"].map(|page| pages.write(page)), [stale, unused]);

        pages.give_up(&[stale]);
        pages.mark_stale();
        pages.give_up(&[unused]);
        pages.remove_stale(10);
        let stored = [stale, unused].map(|key| pages.store.get(key).unwrap());
        assert_eq!(stored, [None, Some("d".into())]);
    }
}
