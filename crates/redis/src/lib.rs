//! The Redis protocol, commands and Lua scripting, without sockets.
//!
//! ```text
//!  bytes --Parser--> Request --RedisSession::accept--> Dispatch
//!                                                    |  the caller carries it out, and waits
//!  bytes <--Value::encode-- RedisSession::settle <-- Value
//! ```
//!
//! For `SETNX job ann` the [`Dispatch`] is a transaction of one conditional `Set`, with a
//! [`ReplyBuilder`] that turns its outcome into 1 or 0. For `EVALSHA` it is a [`ScriptJob`], which a
//! [`ScriptEngine`] runs outside the log to find out which transaction it amounts to.
//!
//! Each module uses only those above it, and `limits` and `host`:
//!
//! | Module | Job |
//! |---|---|
//! | `protocol` | RESP: requests from bytes, and replies to bytes |
//! | `clients` | what is told of connections, and to whom |
//! | `commands` | what each command means; new ones are added here |
//! | `scripts` | running Lua, and commands, over a speculation |
//! | `subscriptions` | a connection's channels and patterns |
//! | `dispatch` | what the caller is asked to do about a request |
//! | `transactions` | MULTI's queue and WATCH's keys |
//! | `session` | one connection's state |
//! | `sentinel` | the same on the Sentinel port, and that port's commands |

mod clients;
mod commands;
mod dispatch;
mod host;
pub mod limits;
mod protocol;
mod scripts;
mod sentinel;
mod session;
mod subscriptions;
mod transactions;

pub use clients::{ClientInfo, SessionState, SlowCommand};
pub use commands::{
    ErrorCode, KeyListing, LockRequest, PopWait, ReplyBuilder, command_names, spec::TopicKind,
};
pub use dispatch::{Dispatch, PlannedPop, PlannedTxn};
pub use host::{Host, ServerInfo};
pub use protocol::{Parser, ProtocolError, Request, RespVersion, Value};
pub use scripts::{RoundResult, ScriptEngine, ScriptJob, ScriptLane};
pub use sentinel::{
    ClientAddress, OtherSentinel, SentinelDispatch, SentinelQuery, SentinelSession, Topology,
};
pub use session::{RedisSession, ReplySlot};
pub use subscriptions::{SubscriptionChange, message_frame};

/// The version of Redis that clients are told. Some choose their commands by it, and this is the first
/// with `SET IFEQ`, `DELEX` and `MSETEX`.
const REDIS_VERSION: &str = "8.4.0";
