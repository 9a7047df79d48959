//! The store's bounds and periods. Sizes that are part of a file's format are with that format.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// The bounds that tests shrink, to reach them quickly. A node always has [`Limits::DEFAULT`].
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The size of the first log segment. Each later one doubles, up to `segment_bytes_max`.
    pub segment_bytes_min: usize,
    pub segment_bytes_max: usize,
    /// Entries waiting for the log's writer. Past this, appends wait.
    pub queue_bytes: usize,
    /// The newest entries, kept decoded for apply and replication.
    pub tail_cache_bytes: usize,
    /// Entries in one replication message, which always has at least one.
    pub replication_bytes: u64,
    /// The write buffer, overhead included. Past half it drains at once; past all, apply waits.
    pub buffer_bytes: usize,
    /// How long a record stays in the write buffer after its last change, while there is room.
    pub buffer_age: Duration,
    /// As sled counts it, which is well under what it allocates.
    pub sled_cache_bytes: usize,
    /// What sled may waste on disk without being rewritten, however little it holds.
    pub sled_slack_bytes: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        segment_bytes_min: MIB / 2,
        segment_bytes_max: 16 * MIB,
        queue_bytes: 32 * MIB,
        tail_cache_bytes: 4 * MIB,
        replication_bytes: MIB as u64,
        buffer_bytes: 96 * MIB,
        buffer_age: Duration::from_secs(15),
        sled_cache_bytes: 48 * MIB,
        sled_slack_bytes: 128 * MIB as u64,
    };
}

// A follower queues a replication message whole, and a leader should find one in its cache.
const _: () = {
    let limits = Limits::DEFAULT;
    assert!(limits.replication_bytes as usize <= limits.tail_cache_bytes);
    assert!(limits.replication_bytes as usize <= limits.queue_bytes);
};
// A record's offset has 32 bits, and a segment's last frame may be a whole queue.
const _: () = assert!(
    Limits::DEFAULT.segment_bytes_max + 2 * Limits::DEFAULT.queue_bytes < u32::MAX as usize
);

/// How long apply runs before it lets other tasks have its thread. On a follower, one of those sends
/// the acknowledgement of newer entries, which cannot commit until it has run.
pub(crate) const APPLY_YIELD_AFTER: Duration = Duration::from_micros(200);

/// After this long without writes, a mark follows the last frame. Damage to that frame can then no
/// longer be taken for a torn write.
pub(crate) const MARK_AFTER: Duration = Duration::from_millis(500);
/// The frame's buffer shrinks back to this after a large batch.
pub(crate) const FRAME_CAPACITY_BYTES: usize = 2 << 20;

/// A long write syncs this often. One large flush would hold up the log's own syncs.
pub(crate) const UNSYNCED_BYTES_MAX: u64 = 1 << 20;

/// How often slow work logs how far it has come.
pub(crate) const PROGRESS_PERIOD: Duration = Duration::from_secs(2);

/// How often a node checks that its files are still in place.
pub(crate) const FILE_CHECK_PERIOD: Duration = Duration::from_millis(250);

/// How many sweeps the buffer gets in the time that a record may stay in it.
pub(crate) const SWEEPS_PER_AGE: u32 = 8;

/// One step of the drainer ends after looking at this many buffered records, or taking this many,
/// or this many bytes.
pub(crate) const DRAIN_VISITS_MAX: usize = 2048;
pub(crate) const DRAIN_RECORDS_MAX: usize = 256;
pub(crate) const DRAIN_BYTES_MAX: usize = 1 << 20;

/// How many times the size of its records sled may take up, besides `Limits::sled_slack_bytes`.
pub(crate) const SLED_SIZE_FACTOR_MAX: u64 = 4;
/// One step of copying sled to a new database. It is more than one step of the drainer, so that the
/// copy gains on keys that are added at the end.
pub(crate) const REWRITE_RECORDS_MAX: usize = 512;
pub(crate) const REWRITE_BYTES_MAX: usize = 2 << 20;
const _: () =
    assert!(REWRITE_RECORDS_MAX > DRAIN_RECORDS_MAX && REWRITE_BYTES_MAX > DRAIN_BYTES_MAX);

/// What a frozen range reads from sled at a time, while the drainer waits.
pub(crate) const FROZEN_RECORDS_MAX: usize = 256;
pub(crate) const FROZEN_BYTES_MAX: usize = 1 << 20;
