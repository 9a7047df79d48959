//! An nxkv node. Its modules, from the ports down:
//!
//! ```text
//! server  reload                starts and stops it all; reads its files again
//! grpc  redis  http  peer_port  the ports
//! discovery                     which node Sentinel clients are sent to
//! cluster  eligibility          what operators ask for; whether this node may go on as a member
//! node                          writes, reads, locks and watches, over Raft and the store
//! peer                          calls to other nodes
//! listener  tls  http2          accepting connections; certificates; HTTP/2 settings
//! metrics  activity  audit      what is counted; who is busy; log lines on who changed what
//! access                        who is calling
//! budget  turns  stalls         sharing memory; sharing the runtime; noticing a pause
//! env  config  limits  error    the machine that it runs on; settings; bounds; failures
//! ```
//!
//! Start with `server` for a node's life, and with `node` for the way of a request.

mod access;
mod activity;
mod audit;
mod budget;
mod cluster;
mod config;
mod discovery;
mod eligibility;
pub mod env;
mod error;
mod grpc;
mod http;
mod http2;
mod limits;
mod listener;
mod metrics;
mod node;
mod peer;
mod peer_port;
mod redis;
mod reload;
mod server;
mod stalls;
mod tls;
mod turns;

pub use access::Tokens;
pub use cluster::restore::restore;
pub use config::{Config, SentinelConfig, TlsFiles};
pub use limits::Kept;
pub use metrics::LOG_LINES_DROPPED;
pub use nxkv_machine::{level::LEVEL_MAX, limits::BRIEF_ENTRIES_MAX};
pub use nxkv_store::FATAL;
pub use reload::Reloads;
pub use server::{Fault, serve};
