//! Every bound that can decide a reply. Replicas must agree on these, so none is a flag, and a change
//! to one that `apply` reads needs a new feature level.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// How much the state holds before it evicts or spills. A node always has [`Self::DEFAULT`]; a simulation
/// gives all its replicas the same smaller ones. Room is made an eighth at a time, so a table's is at least 8.
#[derive(Clone, Copy, Debug)]
pub struct Capacities {
    pub sessions: u32,
    pub scripts: u32,
    pub cursors: u32,
    /// The entries that a collection keeps in its key's record.
    pub inline_entries: usize,
}

impl Capacities {
    pub const DEFAULT: Self =
        Self { sessions: 16_384, scripts: 4_096, cursors: 4_096, inline_entries: 64 };
}

impl Default for Capacities {
    fn default() -> Self {
        Self::DEFAULT
    }
}

pub const DATABASES: u32 = 16;
pub const KEY_BYTES_MAX: usize = 4 * KIB;
pub const VALUE_BYTES_MAX: usize = MIB;
/// The encoded size of one transaction, or of one script's effects.
pub const TXN_BYTES_MAX: usize = 4 * MIB;
/// The operations of one transaction, and its guards too.
pub const TXN_OPS_MAX: usize = 10_000;
/// The replies of one transaction.
pub const REPLY_BYTES_MAX: usize = 16 * MIB;
/// Once a batch's replies pass this, the rest of it is deferred.
pub const BATCH_REPLY_BYTES: usize = 4 * MIB;
/// The records that one transaction loads and stores. A request of a few bytes, such as EXPIRE, stores
/// a whole value again, so its own size bounds neither time nor memory.
pub const TXN_RECORD_BYTES_MAX: usize = 64 * MIB;
/// Once a batch has loaded and stored this much, the rest of it is deferred.
pub(crate) const BATCH_RECORD_BYTES: usize = 16 * MIB;
/// A page of a scan ends once it holds this much, or has read [`PAGE_READ_BYTES`].
pub(crate) const PAGE_BYTES: usize = 2 * MIB;
pub(crate) const PAGE_READ_BYTES: usize = 16 * MIB;

/// A pattern of KEYS or SCAN, from its first wildcard on.
pub const GLOB_BYTES_MAX: usize = 512;
/// The keys that one script's scans may guard by their ranges. Past this it guards the whole store.
pub(crate) const LISTED_KEYS_MAX: usize = 50_000;
/// The names and records that the guard of one range may read.
pub(crate) const LISTED_BYTES_MAX: usize = 2 * PAGE_READ_BYTES;

/// The search for a random key follows so many parts of a database, and splits them so many times.
pub(crate) const RANDOM_KEY_PARTS_MAX: usize = 8;
pub(crate) const RANDOM_KEY_DEPTH_MAX: u32 = 64;
/// The overdue keys that it goes past in search of a live one.
pub(crate) const RANDOM_KEY_OVERDUE_MAX: usize = 1_000;
/// It counts as so many operations.
pub(crate) const RANDOM_KEY_COST: usize = 100;

/// So many members that an operation names count as one more operation.
pub(crate) const MEMBERS_PER_OP: usize = 4;
/// What each entry of a collection that is read or written adds, beyond its bytes, to the records that a
/// transaction loads and stores. It holds one to about 200,000.
pub(crate) const ENTRY_WORK_BYTES: usize = 300;
/// The same for a record that a range has to step over, as this log entry has removed it, and for each
/// of a resident table that is read through.
pub(crate) const PASSED_RECORD_WORK_BYTES: usize = 100;
/// The same for starting on a range of stored entries. Even an empty one has the store search every run.
pub(crate) const RANGE_WORK_BYTES: usize = 2 * KIB;
/// The same for each place of a pattern that a script's commit must compile.
pub(crate) const PATTERN_PLACE_WORK_BYTES: usize = 128;
/// What an entry of a collection counts against the data limit beyond its bytes.
pub(crate) const ENTRY_OVERHEAD_BYTES: u64 = 16;
/// A collection's entries lie in its record until it passes this, or [`Capacities::inline_entries`].
pub(crate) const INLINE_BYTES_MAX: u64 = 3 * KIB as u64;
/// The entries of deleted collections that a tick clears out. An entry with a batch does fewer.
pub(crate) const TICK_GARBAGE_RECORDS: usize = 2_048;

/// A transaction that goes through more members or keys than this is long. It decides no reply.
pub const BRIEF_ENTRIES_MAX: usize = 2_000;
/// So are writes that together go through more than that, or load and store more than this.
pub const BRIEF_RECORD_BYTES_MAX: usize = 8 * MIB;

/// A transaction that only changes or frees what it holds may still add this much to a full store, in
/// keys that last no longer than this. Lock libraries leave such keys as they release.
pub(crate) const GRACE_BYTES_MAX: i64 = KIB as i64;
pub(crate) const GRACE_TTL_MS_MAX: u64 = 60_000;
pub(crate) const GRACE_KEYS_MAX: usize = 16;
/// What all such transactions together may add.
pub(crate) const GRACE_HEADROOM_BYTES: u64 = 16 * MIB as u64;

/// The longest TTL of a lock or over gRPC: 100 years. The Redis commands take what Redis takes, which
/// is any TTL that ends at a Unix time that fits in 63 bits.
pub const TTL_MS_MAX: u64 = 36_525 * 24 * 3600 * 1000;

/// The data limit of a new cluster.
pub const DATA_BYTES_DEFAULT: u64 = 4 << 30;
/// What a key counts against the data limit beyond its name and value. A TTL adds nothing, so that a
/// full store can still renew.
pub const KEY_OVERHEAD_BYTES: u64 = 64;

/// The replies that all sessions keep.
pub const SESSION_BYTES_MAX: u64 = 256 << 20;

pub const USERS_MAX: u32 = 1_024;
pub const USER_NAME_BYTES_MAX: usize = 64;
/// The prefixes of one user, for keys and channels together, and the length of each.
pub const USER_PREFIXES_MAX: usize = 64;
pub const USER_PREFIX_BYTES_MAX: usize = 256;
/// The replaced tokens of one user that still work, and how long one may: 30 days.
pub const OLD_TOKENS_MAX: usize = 4;
pub const OLD_TOKEN_MS_MAX: u64 = 30 * 24 * 3600 * 1000;

pub const OWNER_BYTES_MAX: usize = KIB;
pub const WAITERS_MAX: u32 = 50_000;
pub const WAITERS_PER_LOCK_MAX: u32 = 10_000;
/// A listing of locks names so many in each line.
pub(crate) const WAITERS_SHOWN_MAX: usize = 100;
/// What it reads while it holds the state.
pub(crate) const LOCK_SLICE_KEYS: usize = 1_000;
pub(crate) const LOCK_SLICE_BYTES: usize = MIB;
/// The lines among which the longest are looked for.
pub(crate) const LOCK_LINES_READ_MAX: usize = 10_000;
pub(crate) const CALLS_PER_WAITER_MAX: usize = 16;
/// How long a node's waiters keep their places after it last vouched for them.
pub const WAITER_LEASE_MS: u64 = 5_000;

/// The bodies of all scripts, and again of all cursors.
pub const CACHE_BYTES_MAX: u64 = 32 << 20;

pub(crate) const RESERVATIONS_MAX: usize = 64;
/// At level 1, a reservation of more keys than this covers every key.
pub(crate) const LEVEL_1_RESERVED_KEYS_MAX: usize = 64;
/// The keys of all reservations together, and the patterns of one.
pub(crate) const RESERVED_KEYS_MAX: usize = 2 * TXN_OPS_MAX;
pub(crate) const RESERVED_PATTERNS_MAX: usize = 8;
/// How long a reservation of a range, or of every key, lasts. It may hold up other people's locks.
pub(crate) const RESERVE_WIDE_MS_MAX: u32 = 200;
pub const RESERVE_MS_MAX: u32 = 1_500;

/// The work that one entry spends on overdue keys, and again on flushed ones, in small records.
pub(crate) const SWEEP_RECORDS: usize = 256;
/// From level 2, an entry with a batch begins with only this, and so much more for each of its
/// operations. Its callers then hardly wait for the sweep.
pub(crate) const BATCH_SWEEP_RECORDS: usize = 8;
pub(crate) const OP_SWEEP_RECORDS: usize = 2;
/// From level 2, the counts and random keys of one entry stop sweeping once they have swept this much.
pub(crate) const READ_SWEEP_RECORDS_MAX: usize = 4 * SWEEP_RECORDS;
/// A record counts as one more for each so many bytes.
pub(crate) const SWEEP_RECORD_BYTES: usize = 4 * KIB;
/// WATCH knows of deletes by hash bucket, so a delete of another key aborts it one time in this many.
pub(crate) const DELETE_BUCKETS: u64 = 4_096;

const _: () = {
    // One operation's reply is within the limit, so it needs no undoing.
    assert!(PAGE_BYTES + KEY_BYTES_MAX + VALUE_BYTES_MAX < REPLY_BYTES_MAX);
    assert!(KEY_BYTES_MAX + 2 * VALUE_BYTES_MAX < TXN_BYTES_MAX);
    assert!(PAGE_READ_BYTES < TXN_RECORD_BYTES_MAX);
    // The layout gives a database one byte, and a key's length and a delete's bucket two.
    assert!(DATABASES <= 128 && KEY_BYTES_MAX < 1 << 16 && DELETE_BUCKETS <= 1 << 16);
    // RANDOMKEY draws one key under each of a user's prefixes.
    assert!(USER_PREFIXES_MAX * RANDOM_KEY_COST <= TXN_OPS_MAX);
    assert!(WAITERS_PER_LOCK_MAX <= WAITERS_MAX);
    assert!(RESERVE_WIDE_MS_MAX <= RESERVE_MS_MAX);
};
