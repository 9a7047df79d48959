//! Calling other nodes. The receiving side is `peer_port`; nothing here knows of the `Node`.
//!
//! ```text
//! Raft --> network --> pacing --> peers: a link to each member for each lane
//!             |
//!             +--> acks, retention: what each follower has stored, and still needs
//!             +--> wall_clocks: what time it says it is
//! ```
//!
//! `wire` and `headers` have the forms that both sides of a call use.

mod acks;
mod chunks;
mod headers;
mod link;
mod network;
mod pacing;
mod peers;
mod request_stream;
mod retention;
mod wall_clocks;
pub mod wire;

pub use acks::LOST_ENTRIES;
pub use chunks::chunks;
pub use headers::{
    Addressee, CALLER_HEADER, CLUSTER_HEADER, TARGET_HEADER, UPTIME_HEADER, number_in,
};
pub use network::Network;
pub use peers::{Lane, Peer, Peers, cause};
pub use request_stream::RequestStream;
