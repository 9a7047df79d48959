//! What each command means.
//!
//! A command is a row and a handler, side by side in its family's file. This is all of SETNX:
//!
//! ```text
//! command("setnx", 3, WRITE, ONE, setnx),      // name, words, flags, which words are keys
//!
//! fn setnx(call: &mut Invocation) -> Parsed {
//!     let value = call.args[2].clone();
//!     call.one(op::set(call.db(), call.key(), value, op::absent(), op::never()), done)
//! }
//! ```
//!
//! A handler touches no key. It reads its arguments into a [`ParsedCommand`]: the state machine's
//! operations, and a function from their replies to the Redis reply. Here that is `done`, which gives
//! 1 or 0. It may as well be a closure that captures arguments, as GETRANGE's does its bounds. A handler
//! reports faults in the order that Redis does, and with its words.
//!
//! The row is all that connections, MULTI, scripts and COMMAND need. A new family's file is named below
//! and in `table::FAMILIES`. A subcommand also needs a line in `help`.
//!
//! A row's second field counts the command's words, its name included. A negative one is the least
//! number: -3 is three or more. `spec` has the flags and the positions of keys.

// What handlers are made with.
mod args;
mod errors;
mod help;
mod invocation;
mod members;
mod options;
mod parsed;
mod pops;
mod ranges;
mod reply;
pub(crate) mod spec;
pub(crate) mod table;

// The families.
mod bits;
mod blocking;
mod clients;
mod connection;
mod expiry;
mod hashes;
mod info;
mod keys;
mod lists;
mod locks;
mod multi;
mod pubsub;
mod scripting;
mod server;
mod sets;
mod sorted_sets;
mod strings;

pub(crate) use args::{float, is};
pub use errors::ErrorCode;
pub(crate) use errors::{no_auth, no_permission, no_script, refusal, wrong_arity};
pub(crate) use info::asks_for_section;
pub(crate) use invocation::Settings;
use invocation::{Invocation, Parsed};
pub(crate) use parsed::{Eval, InScript, Operations, ParsedCommand, ScriptSource};
pub use parsed::{KeyListing, LockRequest, PopWait};
pub use reply::ReplyBuilder;
pub use table::command_names;
