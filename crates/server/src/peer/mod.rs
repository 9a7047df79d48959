//! Calling other nodes. The receiving side is `peer_port`; nothing here knows of the `Node`.
//!
//! ```text
//! Raft --> network --> pacing --> links: a connection to each member for each lane
//!             |
//!             +--> acks, retention: what each follower has stored, and still needs
//! ```

mod acks;
mod chunks;
mod link;
mod links;
mod network;
mod pacing;
mod request_stream;
mod retention;
pub mod wire;

pub use acks::LOST_ENTRIES;
pub use chunks::chunks;
pub use links::{
    Addressee, CALLER_HEADER, CLUSTER_HEADER, Lane, Peer, Peers, TARGET_HEADER, UPTIME_HEADER,
    cause,
};
pub use network::Network;
pub use request_stream::RequestStream;
