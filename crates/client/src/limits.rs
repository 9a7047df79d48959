//! The client's bounds, and the server's limits that it checks before sending.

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
