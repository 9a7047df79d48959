//! Runs `nxkv serve` processes as an operator would, and breaks them from outside.
//!
//! The harness panics when something it was asked for does not happen, and tests should too: a
//! cluster that is dropped by a panic keeps its directory and prints the end of each log.
//! It needs Linux, where all of 127.0.0.0/8 is loopback.

pub mod cluster;
pub mod grpc;
pub mod network;
pub mod node;
pub mod probe;
pub mod program;
pub mod proxy;
pub mod sentinel;
pub mod shim;
pub mod site;
pub mod wait;
