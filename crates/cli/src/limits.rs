//! The command line's bounds and periods. Those that shape a benchmark's load are with `bench`.

use std::time::Duration;

/// How long a command waits for the cluster, unless it is given a timeout.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// For a change of membership, or for a backup or check to show progress.
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(60);
/// The largest file of tokens or certificates.
pub const FILE_BYTES_MAX: usize = 4 << 20;

/// The keys that `nxkv scan` asks for at a time.
pub const PAGE_KEYS: u64 = 1_000;

/// However long the TTL, SIGTERM comes no sooner than this before SIGKILL.
pub const GRACE_MAX: Duration = Duration::from_secs(10);
/// The same when the lock is gone. It is short, since another holder may already be at work.
pub const GONE_GRACE_MAX: Duration = Duration::from_millis(500);
/// How long `nxkv lock` waits in line before it says so.
pub const WAITING_NOTE_DELAY: Duration = Duration::from_secs(1);

/// How long the children of a command that a signal ended have to finish. The lock is held meanwhile.
pub const ORPHAN_GRACE: Duration = Duration::from_secs(5);
pub const SUPERVISOR_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// File descriptors that clients may not use up: the log, sled, and the peer and HTTP ports need them.
pub const FILES_RESERVED: u64 = 768;

pub const LOG_QUEUE_BYTES_MAX: usize = 1 << 20;
/// How long a process that is about to end waits for its earlier lines, and again for its last.
pub const LOG_FLUSH_WAIT: Duration = Duration::from_secs(1);
/// The pause before writing again to a full output that another process has made non-blocking.
pub const FULL_OUTPUT_PAUSE: Duration = Duration::from_millis(10);
