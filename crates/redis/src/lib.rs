//! The Redis protocol, commands and Lua scripting, without sockets.
//!
//! A [`Parser`] cuts a connection's bytes into requests. Its [`Session`] looks each one up in the
//! command table and says what [`Work`] will answer it. Most work is one transaction of the state
//! machine. The rest is a [`Program`], which an [`Engine`] runs outside the log to find out which
//! transaction it amounts to. The caller does the waiting, and encodes the [`Value`]s that come back.

mod commands;
mod engine;
mod host;
mod inline;
pub mod limits;
mod lua;
mod multi;
mod number;
mod parser;
mod program;
mod script;
mod session;
mod stage;
mod step;
mod table;
mod value;
mod work;

pub use engine::{Engine, Lane, Round};
pub use host::{Facts, Host};
pub use nxkv_machine::Glob;
pub use parser::{Parser, ProtocolError, Request};
pub use program::Program;
pub use session::Session;
pub use step::refusal;
pub use table::command_names;
pub use value::{Protocol, Value};
pub use work::{Action, Lock, Reading, Work};

/// The version of Redis that clients are told. Some choose their commands by it, and this is the first
/// with `SET IFEQ`, `DELEX` and `MSETEX`.
const REDIS_VERSION: &str = "8.4.0";
