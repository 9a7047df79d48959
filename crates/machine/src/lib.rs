//! What nxkv's commands mean.
//!
//! The whole state is one ordered map of bytes, seen through a [`View`]. [`apply`] takes a view and
//! a log entry, and returns the writes to make and a [`Report`] of replies and events. It depends on
//! nothing else: there is no clock, randomness or I/O here, so every replica computes the same.
//!
//! Take an entry, stamped at 5,000 ms, whose batch holds `SET job ann NX PX 30000`:
//!
//! 1. `apply` moves the state's clock to 5,000, and expires some of the keys that are then overdue.
//! 2. `tables::sessions` finds that this batch has not run before, and will keep its outcome.
//! 3. The `executor` runs the transaction: its guards, of which there are none, and its one operation.
//! 4. `operations::strings::set` loads `job` from the `keyspace`, finds it absent, and puts the value.
//! 5. The `keyspace` gives the change the next revision, say 7, which is also the key's fencing token.
//!    It writes the record and its deadline, 35,000, to the `storage` overlay, and reports an event.
//!
//! The caller gets those two writes, the new counters and the kept outcome, and stores them together.
//!
//! ```text
//! apply, read, speculation    the three ways to run: in the log, past it, and as a script's trial
//! lock_list, restore          locks and their lines, for people to look at; what a restore changes
//! executor                    transactions: guards, atomicity, limits
//! operations                  what each operation does
//! keyspace, tables            keys, with members, deadlines and waiters; sessions, caches, reservations, users
//! storage                     the map of bytes, its layout, and the writes pending over it
//! rights                      who a caller is, and which operations it may send
//! form                        the command form: building it, describing it, checking it
//! ```
//!
//! Each layer uses only those below it, and all follow the [`level`] and the [`limits`]. A refusal is a
//! value that all replicas agree on; a broken invariant is a panic, which stops the node.

#![warn(clippy::wildcard_enum_match_arm)]

mod apply;
mod executor;
mod form;
mod invariants;
mod keyspace;
pub mod level;
pub mod limits;
mod lock_list;
mod operations;
mod read;
mod report;
mod restore;
mod rights;
mod speculation;
mod storage;
mod tables;

pub use apply::{Applied, Unknown, apply, encode_batch, encode_entry};
pub use form::{
    build as op,
    check::{CheckedTxn, Invalid, check_op, explain},
    describe::{Access, Keys, OpInfo, describe},
    float::LongDouble,
    flushes::DatabaseSet,
    glob::Glob,
};
pub use invariants::check_invariants;
pub use lock_list::{ListedLock, ListedWaiter, LockSlice, contended_locks, lock_slice};
/// The command form and its replies.
pub use nxkv_proto::command;
pub use operations::integer;
pub use read::{KeyCounts, ListingRange, Long, Reader, key_counts, summary};
pub use report::{Answer, Change, Event, Message, Report, Summary, Wake, type_name};
pub use restore::restored;
pub use rights::{Denied, PermittedTxn, Prefixes, Principal, Rights, TokenHash};
pub use speculation::{Conclusion, Speculation};
pub use storage::{
    layout::{MEMBERS as MEMBERS_TABLE, is_resident},
    view::{Direction, Key, Memory, Records, View, Writes, between},
};
pub use tables::{reservations::held_back_ms, users::users};
