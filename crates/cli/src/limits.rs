//! The command line's bounds and periods. Those that shape a benchmark's load are with `bench`.

use std::time::Duration;

/// How long a command waits for the cluster, unless it is given a timeout.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// For a change of membership, or for a backup or check to show progress.
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause between two looks at the nodes by `cluster init --if-needed`.
pub const FOUNDING_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The largest file of tokens or certificates.
pub const FILE_BYTES_MAX: usize = 4 << 20;

/// The keys that `nxkv scan` asks for at a time.
pub const PAGE_KEYS: u64 = 1_000;
/// `nxkv locks` starts a new table after so many rows, and names so many waiters in each.
pub const LOCK_TABLE_ROWS: usize = 1_000;
pub const LOCK_WAITERS_NAMED: usize = 3;

/// What `nxkv import` reads at once, and writes in one transaction. One value may pass the size.
pub const IMPORT_BATCH_KEYS: usize = 1_000;
pub const IMPORT_BATCH_BYTES: u64 = 1 << 20;
/// The commands and members of one transaction. A node takes 10,000 operations.
pub const IMPORT_TRANSACTION_WORDS: usize = 8_000;
/// A collection with more members is read in pages.
pub const IMPORT_WHOLE_MEMBERS_MAX: u64 = 256;
/// A page stays short of what a node paces as long work.
pub const IMPORT_PAGE_MEMBERS_MAX: u64 = nxkv_server::BRIEF_ENTRIES_MAX as u64 - 100;
/// The least that a member is taken to weigh until it has been read.
pub const IMPORT_MEMBER_BYTES_GUESS: u64 = 128;
/// The small collections that are read at once from a source that will not tell their sizes.
pub const IMPORT_UNWEIGHED_KEYS: u64 = 16;
/// How long a killed import keeps the next one out.
pub const IMPORT_LEASE_TTL: Duration = Duration::from_secs(15);
/// How long an unfinished collection outlives its last piece.
pub const IMPORT_PARTIAL_TTL: Duration = Duration::from_secs(600);
/// Added to each TTL, for the rounding of three clocks.
pub const IMPORT_TTL_MARGIN_MS: i64 = 5;
/// Two readings of when a key expires may differ by this much and still be the same.
pub const IMPORT_CLOCK_SLACK_MS: i64 = 50;
pub const IMPORT_RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A source and its replicas.
pub const IMPORT_SERVERS_MAX: usize = 64;
/// The keys in an import's way that are named as text, and how much of each name.
pub const IMPORT_KEYS_LISTED_MAX: usize = 100;
pub const IMPORT_KEY_BYTES_SHOWN: usize = 200;

/// When `nxkv lock` cannot renew its lock, the longest between the command's SIGTERM and its SIGKILL.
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
