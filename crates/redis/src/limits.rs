//! The bounds of the Redis front end. Those on keys, values and transactions are the state machine's.

use std::time::Duration;

use nxkv_machine::limits::{REPLY_BYTES_MAX, RESERVE_MS_MAX, TXN_BYTES_MAX, TXN_OPS_MAX};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// One request as sent, and also the commands that a MULTI queues.
pub const REQUEST_BYTES_MAX: usize = TXN_BYTES_MAX;
/// Enough for a key and a value for each operation of a transaction.
pub const ARGS_MAX: usize = 32_768;
pub const INLINE_BYTES_MAX: usize = 64 * KIB;
pub const UNAUTHENTICATED_BYTES_MAX: usize = 16 * KIB;
/// A refused request up to this size is skipped. A larger one ends the connection.
pub const DISCARDED_BYTES_MAX: usize = 512 * MIB;
pub const DISCARDED_ARGS_MAX: usize = 1 << 20;

/// What a queued command or a watched key takes in memory beyond its bytes.
pub const HELD_OVERHEAD_BYTES: usize = 64;
/// The least that surrounds an argument on the wire: `$0` and two line breaks.
pub const ARG_FRAMING_BYTES: usize = 6;

/// The names in one COMMAND INFO or COMMAND DOCS.
pub const COMMAND_NAMES_MAX: usize = 256;
pub const CLIENT_NAME_BYTES_MAX: usize = KIB;
/// The channels and patterns of one connection to the Sentinel port.
pub const SENTINEL_SUBSCRIPTIONS_MAX: usize = 32;
/// The names or patterns in one CONFIG GET.
pub const PATTERNS_MAX: usize = 16;
/// How many commands a costly one, such as INFO or SCAN, counts for in a MULTI or a batch.
pub const COSTLY_WEIGHT: usize = 100;
/// The same for one that goes through every connection or channel. No command follows it in its batch.
pub const HEAVY_WEIGHT: usize = 1_000;
/// SLOWLOG keeps the latest commands that took this long, with the start of their first keys. Every write
/// waits for disks, so Redis's 10 ms would fill it with ordinary ones.
pub const SLOW_COMMAND: Duration = Duration::from_millis(100);
pub const SLOWLOG_ENTRIES_MAX: usize = 128;
pub const SLOWLOG_KEY_BYTES_MAX: usize = 128;
/// Each page of a SCAN is a commit, so it looks at this many keys whatever COUNT says.
pub const SCAN_KEYS_MIN: usize = 256;
/// What HSCAN, SSCAN and ZSCAN look at without a COUNT, as in Redis.
pub const SCAN_MEMBERS_DEFAULT: u32 = 10;

pub const SCRIPT_TIME_MAX: Duration = Duration::from_secs(1);
pub const SCRIPT_MEMORY_BYTES_MAX: usize = 32 * MIB;
/// The stored records that one script may read and rewrite. Its commit may need twice as much.
pub const SCRIPT_RECORD_BYTES_MAX: usize = nxkv_machine::limits::TXN_RECORD_BYTES_MAX / 2;
/// A script that needs more than either of these starts again in the slow lane.
pub const QUICK_TIME_MAX: Duration = Duration::from_millis(50);
pub const QUICK_MEMORY_BYTES_MAX: usize = 4 * MIB;
/// Past either of these, the interpreter is replaced by one with no compiled scripts.
pub const COMPILED_MAX: usize = 1000;
pub const COMPILED_BYTES_MAX: usize = 2 * MIB;
/// Nor does one stay that has grown past this.
pub const LUA_IDLE_BYTES_MAX: usize = 16 * MIB;
/// The stack of a thread that runs Lua, whose patterns, compiler and conversions recurse.
pub const LUA_STACK_BYTES: usize = 32 * MIB;
/// The results of one `struct.unpack` or `cmsgpack.unpack`. Lua has room for 8,000 values in a call.
pub const LUA_UNPACKED_MAX: usize = 7_000;
/// As in Redis, a table that lies deeper is packed as nil, which also ends one that contains itself.
pub const MSGPACK_PACK_DEPTH_MAX: usize = 16;
pub const MSGPACK_UNPACK_DEPTH_MAX: usize = 1_000;
/// How much of a script's error is passed on.
pub const ERROR_BYTES_MAX: usize = 64 * KIB;

/// No more jobs join a round once it has passed one of these.
pub const ROUND_TIME: Duration = Duration::from_millis(20);
pub const ROUND_OPS: usize = 1_000;
pub const ROUND_EFFECT_BYTES: usize = 256 * KIB;
pub const ROUND_REPLY_BYTES: usize = MIB;
/// A plain command with more operations than this stays a transaction, even among scripts in a pipeline.
pub const FOLDED_OPS_MAX: usize = 16;

/// What a losing round's reservation allows for a barrier and a commit, before it is doubled for each
/// loss. Too much does little harm, since winning ends a reservation.
pub const RESERVE_MARGIN: Duration = Duration::from_millis(100);
pub const RESERVE_DOUBLINGS_MAX: u32 = 4;

const _: () = {
    assert!(ARGS_MAX > 2 * TXN_OPS_MAX);
    assert!(UNAUTHENTICATED_BYTES_MAX <= INLINE_BYTES_MAX && INLINE_BYTES_MAX <= REQUEST_BYTES_MAX);
    assert!(REQUEST_BYTES_MAX < DISCARDED_BYTES_MAX && ARGS_MAX < DISCARDED_ARGS_MAX);
    assert!(SCAN_KEYS_MIN <= TXN_OPS_MAX);
    // The slow lane gives more than the quick one.
    assert!(QUICK_TIME_MAX.as_millis() < SCRIPT_TIME_MAX.as_millis());
    assert!(QUICK_MEMORY_BYTES_MAX < SCRIPT_MEMORY_BYTES_MAX);
    // A round closes well before it is too large to commit, so that the job that fills it still fits.
    assert!(ROUND_OPS + FOLDED_OPS_MAX < TXN_OPS_MAX);
    assert!(ROUND_EFFECT_BYTES < TXN_BYTES_MAX && ROUND_REPLY_BYTES < REPLY_BYTES_MAX);
    assert!(RESERVE_MARGIN.as_millis() < RESERVE_MS_MAX as u128);
};
