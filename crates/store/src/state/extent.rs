//! The bytes of one run in sled: its blocks and large values end to end, cut into pages.
//!
//! Byte `n` is in the extent's page number `n / PAGE_BYTES`. A page ends early rather than cut a block of
//! the usual size, so a look-up reads one page.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use super::pages::{PageKey, Pages};
use crate::limits::{BLOCK_BYTES, PAGE_BYTES};

/// It is written once, and then read. Dropping it gives its pages up.
pub(super) struct Extent {
    pages: Arc<Pages>,
    run: u64,
    keys: Vec<PageKey>,
    /// The page that is being filled.
    open: Vec<u8>,
}

impl Extent {
    pub fn new(pages: &Arc<Pages>, run: u64) -> Self {
        Self { pages: pages.clone(), run, keys: Vec::new(), open: Vec::new() }
    }

    /// Adds a block or a large value, and returns its place.
    pub fn append(&mut self, mut bytes: &[u8]) -> Range<u32> {
        if bytes.len() <= BLOCK_BYTES && self.open.len() + bytes.len() > PAGE_BYTES {
            self.end_page();
        }
        let start = self.keys.len() * PAGE_BYTES + self.open.len();
        let end = u32::try_from(start + bytes.len()).expect("a run is far smaller than 4 GiB");
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE_BYTES - self.open.len()));
            self.open.extend_from_slice(part);
            bytes = rest;
            if self.open.len() == PAGE_BYTES {
                self.end_page();
            }
        }
        start as u32..end
    }

    /// Makes all that was appended readable.
    pub fn finish(&mut self) {
        if !self.open.is_empty() {
            self.end_page();
        }
        self.open.shrink_to_fit();
    }

    /// [`Self::read`], by way of the cache unless it is longer than a page.
    pub fn read_cached(&self, place: Range<u32>) -> Bytes {
        if place.len() > PAGE_BYTES {
            return self.read(place);
        }
        self.pages.cached((self.run, place.start), || self.read(place))
    }

    /// A copy, so whoever keeps it does not keep a whole page.
    pub fn read(&self, place: Range<u32>) -> Bytes {
        let mut bytes = Vec::with_capacity(place.len());
        while bytes.len() < place.len() {
            let at = place.start as usize + bytes.len();
            let (page, offset) = (self.pages.read(self.keys[at / PAGE_BYTES]), at % PAGE_BYTES);
            let end = PAGE_BYTES.min(offset + place.len() - bytes.len());
            bytes.extend_from_slice(&page[offset..end]);
        }
        bytes.into()
    }

    fn end_page(&mut self) {
        self.keys.push(self.pages.write(&self.open));
        self.open.clear();
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.pages.give_up(&self.keys);
    }
}
