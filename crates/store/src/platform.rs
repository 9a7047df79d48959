//! What a store takes from the machine that it runs on. A node has [`Platform::os`]; tests and the
//! simulation hand in parts of their own.

use std::path::Path;

use crate::{Disk, Limits, PageStore, Threads, error::Result, state::open_sled};

/// A disk, threads, a store of pages, and the bounds to use them within.
#[derive(Clone)]
pub struct Platform {
    pub disk: Disk,
    pub threads: Threads,
    /// Makes an empty store of pages, which may keep files in a directory that does not exist yet.
    pub open_pages: fn(&Path, &Limits) -> Result<Box<dyn PageStore>>,
    pub limits: Limits,
}

impl Platform {
    pub fn os() -> Self {
        let (disk, threads) = (Disk::os(), Threads::os());
        Self { disk, threads, open_pages: open_sled, limits: Limits::DEFAULT }
    }
}
