//! Tests of nxkv on real processes. The simulation shares their traffic and their checks.
//!
//! [`harness`] runs clusters and breaks them. [`traffic`] keeps one busy and records a [`history`],
//! which [`checks`] judges. [`faults`] puts them together under a seeded schedule.
//!
//! The harness's main types are exported here:
//!
//! ```no_run
//! # async fn example() {
//! use nxkv_tests::{Cluster, eventually};
//!
//! let cluster = Cluster::start(3).await;
//! let leader = cluster.leader().await;
//! leader.kill();
//! assert_ne!(cluster.leader().await, leader);
//!
//! leader.start().await;
//! eventually("the old leader to serve", async || leader.is_ready().await).await;
//! # }
//! ```

pub mod checks;
pub mod evidence;
pub mod faults;
pub mod harness;
pub mod history;
pub mod traffic;

pub use harness::{
    cluster::Cluster,
    grpc::{Refusal, refusal},
    node::Node,
    probe::{client_of, connect_redis, http_get},
    program::{Finished, assert_says, checkout, command, example, nxkv, read, run, run_with_input},
    proxy::Proxy,
    wait::{PATIENCE, eventually, eventually_some, within},
};
