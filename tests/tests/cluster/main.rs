//! What a cluster of real processes does over gRPC, one scenario a test.

mod api;
mod backup;
mod bad_input;
mod calls;
mod collections;
mod durability;
mod expiry;
mod failover;
mod limit;
mod liveness;
mod locks;
mod membership;
mod memory;
mod retirement;
mod stalls;
mod succession;
mod watch;
