//! The store's bounds. They are constants in the product; tests shrink them to reach them quickly.

use std::time::Duration;

const MIB: usize = 1 << 20;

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
