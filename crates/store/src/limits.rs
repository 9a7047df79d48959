//! The store's bounds and periods. Sizes that are part of a file's format are with that format.

use std::time::Duration;

use nxkv_machine::limits::Capacities;

const MIB: usize = 1 << 20;

/// The bounds that tests shrink, to reach them quickly. A node always has [`Limits::DEFAULT`].
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Every replica must have the same.
    pub capacities: Capacities,
    /// The size of the first log segment. Each later one doubles, up to `segment_bytes_max`.
    pub segment_bytes_min: usize,
    pub segment_bytes_max: usize,
    /// Entries waiting for the log's writer. Past this, appends wait.
    pub queue_bytes: usize,
    /// The newest entries, kept decoded for apply and replication.
    pub tail_cache_bytes: usize,
    /// Entries in one replication message, which always has at least one.
    pub replication_bytes: u64,
    /// The write buffer is sealed at this size, overhead included. Apply does that, so it is small.
    pub buffer_bytes: usize,
    /// The buffer and the runs in memory together, less what has been copied to sled so far. Past this, apply waits.
    pub buffered_bytes_max: usize,
    /// How long a record may stay in those after its last change.
    pub buffer_age: Duration,
    /// A run of this size is merged with no other.
    pub large_run_bytes: usize,
    /// What a merge copies before the others have their turn.
    pub merge_step_bytes: usize,
    /// The most records in one run of a snapshot that is loaded.
    pub loaded_records: usize,
    /// The blocks that commands have read.
    pub page_cache_bytes: usize,
    /// As sled counts it. About 8,000 leaves that it has yet to count come on top.
    pub sled_cache_bytes: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        capacities: Capacities::DEFAULT,
        segment_bytes_min: MIB / 2,
        segment_bytes_max: 16 * MIB,
        queue_bytes: 32 * MIB,
        tail_cache_bytes: 4 * MIB,
        replication_bytes: MIB as u64,
        buffer_bytes: 2 * MIB,
        buffered_bytes_max: 32 * MIB,
        buffer_age: Duration::from_secs(15),
        large_run_bytes: 96 * MIB,
        merge_step_bytes: MIB,
        loaded_records: 1 << 21,
        page_cache_bytes: 64 * MIB,
        sled_cache_bytes: 8 * MIB,
    };
}

// A follower queues a replication message whole, and a leader should find one in its cache.
const _: () = {
    let limits = Limits::DEFAULT;
    assert!(limits.replication_bytes as usize <= limits.tail_cache_bytes);
    assert!(limits.replication_bytes as usize <= limits.queue_bytes);
    // Or apply could wait while the merger saw nothing to do.
    assert!(limits.buffer_bytes <= limits.buffered_bytes_max / 2);
};
// A place in a run has 32 bits.
const _: () = assert!(4 * MERGE_RUNS * Limits::DEFAULT.large_run_bytes < u32::MAX as usize);
// A record's offset has 32 bits, and a segment's last frame may be a whole queue.
const _: () = assert!(
    Limits::DEFAULT.segment_bytes_max + 2 * Limits::DEFAULT.queue_bytes < u32::MAX as usize
);

/// How long apply runs before it lets other tasks have its thread, such as those that answer heartbeats.
pub(crate) const APPLY_YIELD_AFTER: Duration = Duration::from_micros(200);

/// After this long without writes, a mark follows the last frame. Damage to that frame can then no
/// longer be taken for a torn write.
pub(crate) const MARK_AFTER: Duration = Duration::from_millis(500);
/// The frame's buffer shrinks back to this after a large batch.
pub(crate) const FRAME_CAPACITY_BYTES: usize = 2 << 20;

/// A long write syncs this often. One large flush would hold up the log's own syncs.
pub(crate) const UNSYNCED_BYTES_MAX: u64 = 256 << 10;
/// A long write goes in pieces of this size. Linux caches a larger piece in larger pages, which are slow to find.
pub(crate) const WRITE_BYTES_MAX: usize = 64 << 10;

/// A removed file up to this size is closed in no time.
pub(crate) const QUICK_CLOSE_BYTES_MAX: u64 = 256 << 10;

/// How often slow work logs how far it has come.
pub(crate) const PROGRESS_PERIOD: Duration = Duration::from_secs(2);

/// How often a node checks that its files are still in place.
pub(crate) const FILE_CHECK_PERIOD: Duration = Duration::from_millis(250);

/// The largest record in sled, which reads it whole for any part. About 8,000 may wait in sled's memory.
pub(crate) const PAGE_BYTES: usize = 16 << 10;
/// The most empty leaves that are added to sled at once.
pub(crate) const NEW_LEAVES_MAX: u32 = 1024;
/// The size of a full block, and of the largest value that lies in one.
pub(crate) const BLOCK_BYTES: usize = 2048;
/// What a cached block costs beyond its bytes.
pub(crate) const CACHE_OVERHEAD_BYTES: usize = 128;
/// A look-up reads through one block.
pub(crate) const BLOCK_RECORDS_MAX: usize = 48;
/// A block's keys are at least this many times as long as a long bound in the index.
pub(crate) const INDEX_SHARE: usize = 8;
/// What a record in a run counts for, beyond its key and value.
pub(crate) const RECORD_OVERHEAD_BYTES: usize = 8;
/// For each record of a run. Its filter then lets about one absent key in a thousand through.
pub(crate) const FILTER_BITS: usize = 16;
/// An entry notes where the records of its ranges are, until it knows of this many.
pub(crate) const SEEN_RECORDS_MAX: usize = 1024;
/// How many runs of one tier are merged together.
pub(crate) const MERGE_RUNS: usize = 8;
/// How many tiers there are in sled below the large runs.
pub(crate) const MERGED_TIERS: u32 = 4;
