//! The async client for nxkv, a replicated store for locks, idempotency keys and leader election.
//!
//! A [`Client`] is given the addresses of a cluster's nodes. It finds the leader, moves on when a
//! node dies, and retries each write under one request id, so that the write takes effect once and
//! the winner of a race is never told that it lost. When it does give up, [`Error::outcome`] says
//! whether the write may have happened.
//!
//! - Keys: [`Client::set_nx`], [`Client::get`] and their neighbours.
//! - Guarded transactions: [`Txn`].
//! - Locks that renew themselves, with fencing tokens: [`Client::lock`].
//! - Work that is done once for a key: [`Client::once`].
//! - Leader election: [`Client::election`].
//! - Changes as they happen: [`Client::watch`].
//! - Running a cluster: [`Client::cluster`].
//!
//! ```no_run
#![doc = include_str!("../examples/gold_bucket.rs")]
//! ```
//!
//! # How a call travels
//!
//! This is `set_nx` when the leader dies after committing it. Each module uses only those below it.
//!
//! ```text
//! keys        makes a transaction of one operation, and checks its limits
//! session     gives it a request id, say session 9, sequence 4
//! retry       attempt 1                     attempt 2, under the same id
//! router      chooses node A, the leader    greets every node, and chooses B
//! connection  to A                          to B
//! pipeline    sends it; the stream breaks   sends it; B has the first reply: "set, token 7"
//! ```

#![warn(missing_docs)]

mod affinity;
mod client;
mod cluster;
mod connection;
mod election;
mod error;
mod insight;
mod keys;
mod limits;
mod lock;
mod once;
mod pipeline;
mod retry;
mod router;
mod session;
mod target;
mod txn;
mod watch;

pub use client::{Builder, Client, LOCAL_ENDPOINTS};
pub use cluster::{Cluster, Progress};
pub use election::{Election, Leader, Leadership, Observer};
pub use error::{Error, ErrorKind, Outcome, Result};
pub use limits::{KEY_BYTES_MAX, VALUE_BYTES_MAX};
pub use lock::{Lock, LockGuard, Loss};
/// The messages of the gRPC API, some of which the client returns as they are.
pub use nxkv_proto::v1 as proto;
pub use once::Once;
pub use proto::{
    Event, HeldLock, Item, ValueType, event::Kind as EventKind, operation_result::Response as Reply,
};
pub use txn::{Guard, Op, Scan, Set, Txn, TxnReply};
pub use watch::{Watch, Watcher};
