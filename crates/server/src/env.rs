//! What a node takes from the world outside it: time, chance and connections to other nodes.
//!
//! All of it comes through one [`Env`], so that a test can hand in its own; `clippy.toml` forbids the
//! direct calls. Timers and deadlines are not here. They use tokio's clock, which a test can pause.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use nix::time::ClockId;
use tonic::transport::{Channel, Endpoint};

pub type Env = Arc<dyn Environment>;

/// The clocks, the randomness and the network of one node.
pub trait Environment: Send + Sync {
    /// The time since some moment before this process began. It never runs faster than real time.
    fn steady(&self) -> Duration;

    /// This machine's wall clock, which may be wrong.
    fn unix(&self) -> Duration;

    fn random(&self) -> u64;

    /// A channel that connects when it is first used, and again whenever it breaks.
    fn connect(&self, endpoint: Endpoint) -> Channel;
}

/// The operating system's.
pub struct Os;

#[expect(clippy::disallowed_methods, reason = "this is the one place that makes these calls")]
impl Environment for Os {
    /// Not the standard library's `Instant`, which NTP may speed up by a twelfth.
    fn steady(&self) -> Duration {
        ClockId::CLOCK_MONOTONIC_RAW.now().expect("the system has a raw monotonic clock").into()
    }

    fn unix(&self) -> Duration {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn connect(&self, endpoint: Endpoint) -> Channel {
        endpoint.connect_lazy()
    }
}
