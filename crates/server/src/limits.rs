//! The bounds and periods of one node. Those that decide a reply are in `nxkv_machine::limits`.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// How long a request waits for a leader or a commit, unless its caller gives a deadline.
pub const WAIT: Duration = Duration::from_secs(3);
/// The same for a script, which may take a second itself, and may have to run again.
pub const SCRIPT_WAIT: Duration = Duration::from_secs(5);
/// The pause before asking again of a leader that was not ready.
pub const RETRY: Duration = Duration::from_millis(5);

/// Writes that wait or are in flight. Further ones wait for room.
pub const QUEUED_BYTES_MAX: usize = 64 * MIB;
/// The least that a write counts against that.
pub const QUEUED_BYTES_EACH: usize = 256;
/// While a batch is in flight the next one grows, since an entry costs far more than a transaction. It
/// goes early, up to this many at once, if the other is slow or it is large enough.
pub const BATCHES_IN_FLIGHT: usize = 8;
/// Large enough to be the second in flight. Each further one needs twice as many, up to what is ample.
pub const BATCH_OPS_EARLY: usize = 24;
/// A batch with more would not fit in a core's cache, so only the last that may go takes more.
pub const BATCH_OPS_AMPLE: usize = 192;
/// Any batch is closed once it has this many bytes or operations.
pub const BATCH_BYTES: usize = MIB;
pub const BATCH_OPS: usize = 2_048;
/// How long a batch that is too small waits for the one before it.
pub const BATCH_DELAY_MAX: Duration = Duration::from_millis(10);
/// After a rejection, a write with less time left than this fails at once. Sent again, it could be in
/// flight at its deadline, and its caller would be told less.
pub const LAST_CHANCE: Duration = Duration::from_millis(50);
/// The batches of one node that the leader holds uncommitted.
pub const PROPOSALS_MAX: usize = 16;

/// The largest gRPC request: the largest transaction, and room for what surrounds it.
pub const REQUEST_BYTES_MAX: usize = 4 * MIB + 64 * 1024;
/// The largest message between nodes, which is well above the largest append.
pub const PEER_MESSAGE_BYTES_MAX: usize = 32 * MIB;
pub const STREAMS_PER_CONNECTION_MAX: u32 = 16_384;
/// The calls of one connection that were cancelled before the node could read them.
pub const CANCELLED_CALLS_MAX: usize = 4 * STREAMS_PER_CONNECTION_MAX as usize;
/// What may have arrived unread on one HTTP/2 stream, and on one connection.
pub const STREAM_WINDOW_BYTES: u32 = MIB as u32;
pub const CONNECTION_WINDOW_BYTES: u32 = 256 * MIB as u32;
/// Snapshots, backups, watch events and pipeline answers are sent in pieces of about this size.
pub const CHUNK_BYTES: usize = MIB;
/// The connections to the peer port, and to the HTTP port.
pub const SIDE_CONNECTIONS_MAX: usize = 256;
pub const HANDSHAKE: Duration = Duration::from_secs(10);
/// A client that has been silent this long is pinged, and is dropped after as long again.
pub const CLIENT_PING: Duration = Duration::from_secs(5);

/// What the Redis connections may hold together, and the gRPC reads, and the other gRPC calls: each
/// beyond what it has for free.
pub const CLIENT_BYTES_MAX: usize = 256 * MIB;
pub const CALL_BYTES_FREE: usize = 8 * 1024;
pub const REDIS_BYTES_FREE: usize = 128 * 1024;
/// The gRPC calls under way, which is well above the waiters and the watchers.
pub const CALLS_MAX: usize = 100_000;
/// The input that a Redis connection takes in while it cannot send, or waits for a lock.
pub const REDIS_READ_AHEAD_BYTES: usize = 16 * MIB;
/// The commands of a pipeline that are in flight together.
pub const REDIS_BATCH_COMMANDS: usize = 256;

/// The events kept for watches.
pub const HISTORY_BYTES_MAX: usize = 32 * MIB;
pub const WATCHERS_MAX: usize = 10_000;
/// What KEYS, or a watch's initial state, may return.
pub const LISTING_BYTES_MAX: usize = 64 * MIB;
pub const LISTINGS_MAX: usize = 4;

pub const MEMBERS_MAX: usize = 5;
/// How long a stopping node waits for its requests to finish.
pub const DRAIN: Duration = Duration::from_secs(5);
