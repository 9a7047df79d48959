//! The Redis port of real nodes.

mod bad_input;
mod blocking;
mod clients;
mod clocks;
mod commands;
mod failover;
mod heavy;
mod late;
mod locks;
#[path = "../../../crates/redis/tests/redis/own.rs"]
mod own;
mod pubsub;
#[path = "../../../crates/redis/tests/redis/scenario.rs"]
mod scenario;
mod scripts;
mod sentinel;
mod transactions;
mod wire;
