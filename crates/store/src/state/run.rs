//! A run: sorted records that were written together, and which of them still count.
//!
//! The records never change. When a key is written or deleted, its old record's number is taken out of
//! the run's `live` set. So a key is live in one place at most, and a delete leaves nothing that a
//! range would have to read its way past.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::sorted::Sorted;

/// A clone is cheap, and stays as the run was at that moment.
#[derive(Clone)]
pub(super) struct Run {
    /// Rises with the moment at which its records were all live.
    pub id: u64,
    pub sorted: Arc<Sorted>,
    pub live: Arc<RoaringBitmap>,
    pub live_bytes: usize,
}

impl Run {
    pub fn new(id: u64, sorted: Sorted) -> Self {
        let live = RoaringBitmap::from_sorted_iter(0..sorted.count).expect("a range is sorted");
        Self { id, live: Arc::new(live), live_bytes: sorted.bytes, sorted: Arc::new(sorted) }
    }

    /// Ends a live record, which counted for so many bytes.
    pub fn kill(&mut self, number: u32, bytes: usize) {
        assert!(Arc::make_mut(&mut self.live).remove(number), "a record dies once");
        self.live_bytes -= bytes;
    }
}
