//! The bounds and periods that only the gRPC port has.

use std::time::Duration;

pub const SCAN_LIMIT_DEFAULT: u32 = 1_000;
/// A call fails a tenth of its timeout early, and at most this much, so that its caller learns why.
pub const DEADLINE_MARGIN_MAX: Duration = Duration::from_millis(100);

/// A request or a reply up to this size passes even when the budget is used up, so that locks go on.
pub const SMALL_BYTES: usize = 1_024;
/// More than one operation's result takes, apart from its key and value.
pub const RESULT_OVERHEAD_BYTES: usize = 96;

/// The groups of one pipeline that run at once. A client that does not read is held back at that point.
pub const GROUPS_MAX: usize = 16;
pub const GROUP_CALLS_MAX: usize = 1_024;
/// More calls than this at once end their pipeline if the budget has no room for them, however small each is.
pub const UNCOUNTED_CALLS_MAX: usize = 2 * GROUP_CALLS_MAX;
/// What one group of a pipeline reserves for replies at a time.
pub const GROUP_RESERVED_BYTES_MAX: usize = 64 << 20;
/// The responses of one pipeline that wait for its client.
pub const OUTBOX_RESPONSES_MAX: usize = 4;
/// A pipeline that is read this often is keeping up, even if it is never empty.
pub const UNREAD_MAX: Duration = Duration::from_millis(500);
