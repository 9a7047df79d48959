//! An nxkv node.
//!
//! `node` is the middle: writes, reads, the clock, lock waiters and watches, over Raft and the store.
//! `grpc` and `redis` are the two front ends, and see only `Node`. `peer` carries Raft between nodes,
//! `cluster` is what operators ask for, `standing` finds out whether this node may go on as a member,
//! and `server` starts and stops it all.

mod access;
mod budget;
mod clock;
mod cluster;
mod config;
mod error;
mod grpc;
mod http;
mod http2;
mod limits;
mod listener;
mod metrics;
mod node;
mod peer;
mod redis;
mod refusal;
mod server;
mod stalls;
mod standing;
mod tls;

pub use access::Tokens;
pub use cluster::restore::restore;
pub use config::{Config, TlsFiles};
pub use metrics::LOG_LINES_DROPPED;
pub use nxkv_machine::level::LEVEL_MAX;
pub use nxkv_store::FATAL;
pub use server::{Fault, serve};
