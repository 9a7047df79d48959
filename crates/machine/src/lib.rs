//! What nxkv's commands mean.
//!
//! The whole state is one ordered map of bytes, seen through a [`View`]. [`apply`] takes a view and
//! a log entry, and returns the writes to make and a [`Report`] of replies and events. It depends on
//! nothing else: there is no clock, randomness or I/O here, so every replica computes the same.
//!
//! A [`Reader`] answers reads without the log, and a [`Speculation`] turns a script into a
//! transaction. Both run the same code as `apply`, and throw its writes away.

mod apply;
mod check;
mod deadlines;
mod describe;
mod draft;
mod glob;
mod keys;
mod layout;
pub mod level;
pub mod limits;
mod listed;
mod locks;
pub mod op;
mod operations;
mod read;
mod report;
mod reservations;
mod restore;
mod scan;
mod sessions;
mod shelves;
mod speculation;
mod transactions;
mod view;

pub use apply::{Applied, Unknown, apply, encode_batch, encode_entry};
pub use check::{CheckedTxn, Invalid, check_op, explain};
pub use describe::{Access, Keys, OpInfo, describe};
pub use glob::Glob;
pub use layout::is_resident;
/// The command form and its replies.
pub use nxkv_proto::command;
pub use operations::integer;
pub use read::{Listing, Reader};
pub use report::{Answer, Change, Event, Report, Summary, Wake, summary};
pub use reservations::held_back_ms;
pub use restore::restored;
pub use speculation::{Conclusion, Speculation};
pub use view::{Key, Memory, Records, View, Writes, merge};
