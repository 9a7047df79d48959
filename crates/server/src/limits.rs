//! The bounds and periods of one node. Those that decide a reply are in `nxkv_machine::limits`.

use std::time::Duration;

use nxkv_machine::limits::{TXN_BYTES_MAX, VALUE_BYTES_MAX, WAITER_LEASE_MS, WAITERS_MAX};

pub const MIB: usize = 1 << 20;

/// How long a request waits for a leader or a commit, unless its caller gives a deadline. Redisson and
/// Sidekiq give up after 3 s, and must have had the node's answer by then.
pub const WAIT: Duration = Duration::from_millis(2_500);
/// The same for a script, which may take a second itself, and may have to run again.
pub const SCRIPT_WAIT: Duration = Duration::from_secs(5);
/// The first pause before asking again of a leader that was not ready. Later ones double.
pub const BACKOFF_MIN: Duration = Duration::from_millis(5);
/// The longest pause between two tries of a ReadIndex round.
pub const READ_BACKOFF_MAX: Duration = Duration::from_millis(20);
/// An idle node runs a ReadIndex round at least this often, to know when it is cut off.
pub const CONTACT_INTERVAL_MAX: Duration = Duration::from_millis(250);
/// How long reads may keep the state locked and the thread busy at a stretch.
pub const READ_SLICE: Duration = Duration::from_millis(2);
/// How often the proposer looks for writes whose deadline has passed.
pub const PROPOSER_TICK: Duration = Duration::from_millis(5);

/// The bulk work of one size that runs before all other tasks have their turn, in bytes moved.
pub const TURN_BYTES: usize = 256 * 1024;
/// What waking a task and writing to its socket is worth in bytes.
pub const TURN_BYTES_MIN: usize = 16 * 1024;
/// Reads take a turn for each so many bytes of replies.
pub const READ_TURN_BYTES: usize = 64 * 1024;
/// After a long transaction, the next waits this many times as long as it took, up to the maximum.
pub const LONG_REST_FACTOR: u32 = 2;
pub const LONG_REST_MAX: Duration = Duration::from_secs(1);
/// A write weighs its bytes, and [`QUEUED_BYTES_EACH`] for each operation. Up to this it is light.
pub const LIGHT_WRITE_BYTES: usize = 16 * 1024;
/// The weight of the heavier writes of one kind that a node has under way. One may always go.
pub const WRITE_WINDOW_BYTES: usize = MIB;
/// A heavy write that has had to queue is sent only with this much time left, or half of what it had.
pub const HEAVY_TIME_LEFT_MIN: Duration = Duration::from_secs(1);

/// Writes that wait or are in flight. Further ones wait for room.
pub const QUEUED_BYTES_MAX: usize = 64 * MIB;
/// The least that a write counts against that.
pub const QUEUED_BYTES_EACH: usize = 256;
/// While so many batches are in flight, the next one grows.
pub const BATCHES_IN_FLIGHT: usize = 8;
/// A batch is closed at this many operations, so that the nodes work on several at once. The one that takes
/// the last place in flight may grow to [`BATCH_OPS`], as nothing can follow it for a while.
pub const BATCH_OPS_AMPLE: usize = 192;
/// Any batch is closed once it has this many bytes or operations.
pub const BATCH_BYTES: usize = MIB;
pub const BATCH_OPS: usize = 2_048;
/// An entry costs far more than a transaction. So with fewer transactions than this on their way, the proposer
/// yields before it makes a batch: once for the sockets to be polled, and once for their writes to be queued.
pub const LIGHT_LOAD_TXNS: usize = 96;
pub const BATCH_YIELDS: usize = 2;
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
/// Snapshots, backups, initial states and pipeline answers are sent in pieces of about this size.
pub const CHUNK_BYTES: usize = MIB;
/// The connections to the peer port, and to the HTTP port.
pub const SIDE_CONNECTIONS_MAX: usize = 256;
pub const HANDSHAKE: Duration = Duration::from_secs(10);
/// A client that has been silent this long is pinged, and is dropped after as long again.
pub const CLIENT_PING: Duration = Duration::from_secs(5);

/// What all Redis connections and gRPC calls may hold together, beyond what each has for free.
pub const CLIENT_BYTES_MAX: usize = 256 * MIB;
pub const CALL_BYTES_FREE: usize = 8 * 1024;
pub const REDIS_BYTES_FREE: usize = 128 * 1024;
/// The gRPC calls under way, which is well above the waiters and the watchers.
pub const CALLS_MAX: usize = 100_000;
/// The input that a Redis connection takes in while it cannot send, or waits for a lock.
pub const REDIS_READ_AHEAD_BYTES: usize = 16 * MIB;
/// The most memory that is set aside for the part of a Redis request that has yet to come.
pub const REDIS_EXPECTED_BYTES_MAX: usize = VALUE_BYTES_MAX;
/// The input buffer of a Redis connection that sends little.
pub const REDIS_BUFFER_BYTES_MIN: usize = 4 * 1024;
/// The most that it reads at a time, and the replies that it gathers before it writes them.
pub const REDIS_IO_BYTES: usize = REDIS_BYTES_FREE / 4;
const _: () = assert!(REDIS_BUFFER_BYTES_MIN <= REDIS_IO_BYTES);
/// What an operation adds to a reply besides values: a number, or an error.
pub const REDIS_REPLY_OVERHEAD_BYTES: usize = 128;
/// A closing one is read until it has been quiet for this long, but no longer than the maximum.
pub const REDIS_LINGER: Duration = Duration::from_millis(100);
pub const REDIS_LINGER_MAX: Duration = Duration::from_secs(1);
/// The commands of a pipeline that are in flight together.
pub const REDIS_BATCH_COMMANDS: usize = 256;
/// The script jobs that are offered to one round.
pub const SCRIPT_ROUND_JOBS_MAX: usize = 4 * REDIS_BATCH_COMMANDS;
/// The rounds that wait for one Lua thread.
pub const SCRIPT_ROUNDS_QUEUED_MAX: usize = 1024;
/// The least time that a round's barrier is given, however long its scripts have waited behind others.
pub const SCRIPT_BARRIER_MIN: Duration = Duration::from_secs(1);

/// How much of the past a node keeps. It has [`Self::DEFAULT`], unless it is simulated.
#[derive(Clone, Copy, Debug)]
pub struct Kept {
    /// The events for watches.
    pub history_bytes: usize,
    /// The log for a follower, or more by `CATCH_UP_FACTOR`.
    pub catch_up_bytes: u64,
}

impl Kept {
    pub const DEFAULT: Self = Self { history_bytes: 32 * MIB, catch_up_bytes: 256 * MIB as u64 };
}

pub const WATCHERS_MAX: usize = 10_000;
/// What KEYS, or a watch's initial state, may return.
pub const LISTING_BYTES_MAX: usize = 64 * MIB;
pub const LISTINGS_MAX: usize = 4;

pub const TOKEN_BYTES_MAX: usize = 256;
/// An old one and a new one.
pub const TOKENS_PER_FILE_MAX: usize = 2;
/// Callers with an unknown token, who wait for this node to catch up.
pub const LOGINS_WAITING_MAX: usize = 10_000;

/// With no events, a watcher still hears this often how far it has come.
pub const WATCH_PROGRESS_INTERVAL: Duration = Duration::from_millis(700);
/// One whose next response waits for a turn or for memory hears after this long that it goes on.
pub const WATCH_SILENCE_MAX: Duration = Duration::from_millis(900);
/// A response gathers events until they pass this.
pub const WATCH_RESPONSE_BYTES: usize = 64 * 1024;
/// How often a watcher tries again to get memory for a large event.
pub const WATCH_RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The messages that have been applied, and wait to be queued for their subscribers.
pub const MESSAGE_BACKLOG_BYTES_MAX: usize = 64 * MIB;
/// The messages that wait for one subscriber, and how much of that is outside the clients' budget.
pub const SUBSCRIBER_QUEUE_BYTES_MAX: usize = 32 * MIB;
pub const SUBSCRIBER_BYTES_FREE: usize = 32 * 1024;
/// What a message counts against those beyond its channel and payload.
pub const MESSAGE_OVERHEAD_BYTES: usize = 64;
/// The names that one connection subscribes to, and that all do. Each counts for an overhead too.
pub const SUBSCRIBER_SUBSCRIPTION_BYTES_MAX: usize = 8 * MIB;
pub const NODE_SUBSCRIPTION_BYTES_MAX: usize = 32 * MIB;
pub const SUBSCRIPTION_OVERHEAD_BYTES: usize = 128;
/// The patterns of one connection, and the different ones of all.
pub const SUBSCRIBER_PATTERNS_MAX: usize = 1_024;
pub const NODE_PATTERNS_MAX: usize = 4_096;
/// The work of matching one channel against the node's patterns. What is left falls to their subscribers.
pub const MATCH_STEPS_MAX: usize = 16 * 1024;
/// How long queueing messages may keep a thread busy at a stretch.
pub const FAN_OUT_SLICE: Duration = Duration::from_millis(1);

/// What each key of a blocking pop takes in memory beyond its bytes.
pub const POP_KEY_OVERHEAD_BYTES: usize = 512;

/// How often a node renews the lease under which its calls keep their places in the locks' queues.
pub const WAITER_RENEWAL: Duration = Duration::from_millis(WAITER_LEASE_MS / 5);
/// A node that is out of touch for this long fails its waiting calls, while their places still last.
pub const WAITER_CONTACT_TIMEOUT: Duration = Duration::from_millis(WAITER_LEASE_MS / 2);
/// Such a call keeps its place for this many renewals, for its caller to come back by another node.
pub const WAITER_GRACE_RENEWALS: u32 = 3;
/// The lock calls on one node: those that wait, and those that have yet to be withdrawn.
pub const LOCK_CALLS_MAX: usize = 2 * WAITERS_MAX as usize;
pub const WITHDRAWALS_AT_ONCE: usize = 1_000;

/// While anything waits on the clock, the log is stamped this often. It bounds what a restart of every
/// node can add to a TTL, besides the time that they are down.
pub const STAMP_INTERVAL_MAX_MS: u64 = 150;
/// Keys that expire within this of each other are expired by one entry.
pub const STAMP_INTERVAL_MIN_MS: u64 = 5;
/// While a sweep is behind and there are writes, the leader rests after each tick as after a long
/// transaction, up to this. There are writes if the last came within the other period.
pub const SWEEP_REST_MAX: Duration = Duration::from_millis(20);
pub const SWEEP_QUIET: Duration = Duration::from_millis(100);
/// How often the leader looks for an expiry that is sooner than those it knew of.
pub const EXPIRY_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How often the leader tells the nodes that forward to it its uptime.
pub const UPTIME_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two probes of a leader whose connection has closed.
pub const FAILOVER_PROBE_INTERVAL: Duration = Duration::from_millis(5);
/// How often a node works out for how much of the time its timers were overdue.
pub const LATENESS_PERIOD: Duration = Duration::from_millis(500);
/// A leader is starved if that stays so much for so many election timeouts, and at least so long.
pub const STARVED_PERCENT: u32 = 40;
pub const STARVED_TIMEOUTS: u32 = 4;
pub const STARVED_TIME_MIN: Duration = Duration::from_millis(2_500);
/// It hands over to a voter that is no later than this, and then neither gives nor takes for a while.
pub const PUNCTUAL_PERCENT_MAX: u32 = 10;
pub const STARVED_HAND_OVER_INTERVAL: Duration = Duration::from_secs(300);

pub const COMPACTION_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long to wait for a snapshot before asking Raft for one again.
pub const SNAPSHOT_TRIGGER_INTERVAL: Duration = Duration::from_secs(1);
/// The state's size, as a multiple of the log between two snapshots.
pub const PERIODS_PER_STATE: u64 = 4;
/// The most log that is kept for a follower, as a multiple of the log between two snapshots.
pub const CATCH_UP_FACTOR: u64 = 4;
/// About how many bytes of data go into a snapshot in the time that a byte of the log is replayed.
pub const REPLAY_COST_FACTOR: u64 = 8;
/// So little log is replayed in a moment, and is not worth a snapshot at a stop.
pub const REPLAY_BYTES_FREE: u64 = MIB as u64;
/// How long a node waits to apply a checkpoint whose digest it is asked for.
pub const CHECKPOINT_WAIT: Duration = Duration::from_secs(9);

/// How often a learner's progress is looked at.
pub const LEARNER_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The pause before a membership change is tried again, when no leader could take it.
pub const CHANGE_BACKOFF: Duration = Duration::from_millis(20);
pub const ELECTION_TIMEOUT_MIN: Duration = Duration::from_millis(60);
pub const ELECTION_TIMEOUT_MAX: Duration = Duration::from_secs(60);
pub const MEMBERS_MAX: usize = 5;
/// How long a stopping node waits for its requests to finish.
pub const DRAIN: Duration = Duration::from_secs(5);

/// A node with a Sentinel port sends the others this many beacons in an election timeout, and counts as
/// silent when so many in a row are missing.
pub const BEACONS_PER_TIMEOUT: u32 = 3;
pub const BEACONS_MISSED_MAX: u32 = 5;
/// The pause before calling again a member that could not be reached, and one that has no Sentinel port.
pub const BEACON_RETRY: Duration = Duration::from_millis(100);
pub const BEACON_RETRY_UNLISTED: Duration = Duration::from_secs(1);
/// How long a stopping master's slowest Redis client can keep the others from their new master.
pub const MASTER_DRAIN_MAX: Duration = Duration::from_secs(2);
/// How long the Sentinel port waits for a successor, once it finds that the master cannot serve.
pub const SUCCESSOR_WAIT: Duration = Duration::from_millis(500);

/// How often callers' counts and the status page's plots take a step, and how many steps each keeps.
pub const ACTIVITY_STEP_S: u64 = 5;
pub const CALLER_STEPS: usize = 12;
pub const PLOT_STEPS: usize = 120;
/// The callers that a node tells apart. Past half as many, it does so without their names.
pub const CALLERS_MAX: usize = 4_096;
/// So many names of each user are still told apart, up to three quarters of that.
pub const USER_NAMES_MIN: usize = 16;
pub const CALLER_NAME_BYTES_MAX: usize = 64;
/// The busiest callers that a node reports, and that are reported of the cluster.
pub const CALLERS_REPORTED_MAX: usize = 1_000;
/// The rows of locks, and of clients, on the status page, and the bytes that it shows of a key.
pub const PAGE_ROWS_MAX: usize = 10;
pub const PAGE_KEY_BYTES_MAX: usize = 128;
/// A page of `Insight.Locks` ends once it has so many locks or bytes, or has taken so long.
pub const LOCK_PAGE_LOCKS: usize = 1_000;
pub const LOCK_PAGE_BYTES: usize = MIB;
pub const LOCK_PAGE_TIME: Duration = Duration::from_millis(200);

const _: () = {
    assert!(REDIS_BATCH_COMMANDS <= nxkv_redis::limits::HEAVY_WEIGHT);
    assert!(BATCH_OPS_AMPLE <= BATCH_OPS);
    // The leader has room for a voiding copy of every batch in flight.
    assert!(2 * BATCHES_IN_FLIGHT <= PROPOSALS_MAX);
    // After a rejection the proposer waits for a tick, and a write that it kept must outlast that.
    assert!(PROPOSER_TICK.as_millis() < LAST_CHANCE.as_millis());
    assert!(LAST_CHANCE.as_millis() < WAIT.as_millis());
    assert!(BACKOFF_MIN.as_millis() <= READ_BACKOFF_MAX.as_millis());
    assert!(TXN_BYTES_MAX < REQUEST_BYTES_MAX);
    // The largest batch is one that was nearly full and then took the largest transaction.
    assert!(BATCH_BYTES + 2 * TXN_BYTES_MAX < PEER_MESSAGE_BYTES_MAX);
    assert!(MASTER_DRAIN_MAX.as_millis() + SUCCESSOR_WAIT.as_millis() < DRAIN.as_millis());
    assert!(CHUNK_BYTES < PEER_MESSAGE_BYTES_MAX);
    // These are counted in a semaphore's permits, which are taken as a `u32`.
    assert!(QUEUED_BYTES_MAX <= u32::MAX as usize && LISTING_BYTES_MAX <= u32::MAX as usize);
    assert!(STAMP_INTERVAL_MIN_MS <= STAMP_INTERVAL_MAX_MS);
    // A waiter hears that its node is cut off before the lease, renewed that long ago, has ended.
    assert!(
        WAITER_RENEWAL.as_millis() + WAITER_CONTACT_TIMEOUT.as_millis() < WAITER_LEASE_MS as u128
    );
    assert!(CONTACT_INTERVAL_MAX.as_millis() < WAITER_CONTACT_TIMEOUT.as_millis());
};
