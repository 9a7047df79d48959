//! The client's bounds and periods, and the server's limits that it checks before sending.

use std::time::Duration;

use crate::{Error, Result};

/// The longest key.
pub const KEY_BYTES_MAX: usize = 4 << 10;
/// The longest value.
pub const VALUE_BYTES_MAX: usize = 1 << 20;
pub const REQUEST_BYTES_MAX: usize = 4 << 20;
pub const REQUEST_OPERATIONS_MAX: usize = 10_000;
pub const OWNER_BYTES_MAX: usize = 1 << 10;
pub const DATABASES: u32 = 16;
/// The longest TTL. Longer waits and timeouts are cut to it, so that no deadline overflows.
pub const DURATION_MAX: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);

/// More than a request id and a pipeline's framing add to a transaction.
pub const CALL_FRAMING_BYTES: usize = 64;
/// Calls that wait to be sent. Further callers wait for room.
pub const QUEUED_CALLS_MAX: usize = 1024;
/// One message of a pipeline, unless a single call is larger.
pub const MESSAGE_BYTES_MAX: usize = 1 << 20;

/// For connecting and hearing a node describe itself.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
/// A frozen node is noticed within the sum of these, soon enough for a lock's waiter to keep its
/// place by coming back on another node.
pub const PING_INTERVAL: Duration = Duration::from_millis(400);
pub const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// HTTP/2's largest. Each stream's own window bounds memory, and a small shared one would let a few
/// unread watches stall every other call. h2 also closes a connection whose unread small messages
/// come to half of this, counting each as 256 bytes.
pub const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;

/// How long a client that has no cluster yet waits for all endpoints, once one has answered.
pub const FIRST_CHOICE_GRACE: Duration = Duration::from_millis(500);
/// How long to wait for the leader's answer, once a node that can serve has given its own.
pub const READY_GRACE: Duration = Duration::from_millis(50);
/// How long to wait for a better answer than that of a node that cannot serve yet.
pub const UNREADY_GRACE: Duration = Duration::from_millis(300);
/// The pause between searches for the leader doubles while they fail, as it may be no endpoint.
pub const SEEK_PAUSE_MIN: Duration = Duration::from_millis(250);
pub const SEEK_PAUSE_MAX: Duration = Duration::from_secs(8);

/// The longest that one attempt lasts. Pings notice a frozen node sooner, and a node that is cut off
/// says so.
pub const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
/// The most time left for a node's "not applied" to arrive before the attempt times out.
pub const ANSWER_MARGIN: Duration = Duration::from_millis(250);
/// A retry with less time than this would only put the outcome in doubt.
pub const RETRY_TIME_MIN: Duration = Duration::from_millis(100);
/// The bounds of the pause between two attempts.
pub const RETRY_PAUSE_MIN: Duration = Duration::from_millis(5);
pub const RETRY_PAUSE_MAX: Duration = Duration::from_millis(200);

/// Below this, a renewal could not be counted on to arrive in time even on a quiet network.
pub const LOCK_TTL_MIN: Duration = Duration::from_millis(100);

/// However long the TTL, a holder learns this soon that its lock was deleted.
pub const RENEWAL_INTERVAL_MAX: Duration = Duration::from_secs(5);
/// The pause after a renewal that a node refused, as for a wrong access token.
pub const RENEWAL_FAILURE_PAUSE: Duration = Duration::from_millis(50);

/// Timers stand still while the machine is suspended, so a wait looks at the clock this often.
pub const CLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The longest between two looks at whether a slow admin call is making progress.
pub const STALL_POLL_INTERVAL_MAX: Duration = Duration::from_secs(1);

/// A watch that is silent for this long is broken: a node sends a response at least once a second.
pub const WATCH_SILENCE_MAX: Duration = Duration::from_secs(3);

pub fn check_key(key: &[u8]) -> Result<()> {
    check_bytes("key", key.len(), KEY_BYTES_MAX, "4 KiB")
}

pub fn check_value(value: &[u8]) -> Result<()> {
    check_bytes("value", value.len(), VALUE_BYTES_MAX, "1 MiB")
}

pub fn check_request(bytes: usize, operations: usize) -> Result<()> {
    if operations > REQUEST_OPERATIONS_MAX {
        return Err(Error::invalid(format!(
            "the request has {operations} guards or operations, and the limit is 10,000"
        )));
    }
    check_bytes("request", bytes, REQUEST_BYTES_MAX, "4 MiB")
}

pub fn check_db(db: u32) -> Result<()> {
    if db >= DATABASES {
        return Err(Error::invalid(format!("there is no database {db}: they are 0 to 15")));
    }
    Ok(())
}

pub fn check_ttl(ttl_ms: u64) -> Result<()> {
    if !(1..=millis(DURATION_MAX)).contains(&ttl_ms) {
        return Err(Error::invalid("a TTL must be at least 1 ms and at most 100 years"));
    }
    Ok(())
}

fn check_bytes(what: &str, bytes: usize, bytes_max: usize, limit: &str) -> Result<()> {
    if bytes > bytes_max {
        return Err(Error::invalid(format!(
            "the {what} has {bytes} bytes, and the limit is {limit}"
        )));
    }
    Ok(())
}

/// Rounds up, so that a key never lives less than was asked.
pub fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
