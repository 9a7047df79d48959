//! The protocol between nodes: `links` holds the connections, `network` is Raft's sending side, with
//! its `pacing` and `retention`, and `service` is the receiving side of everything.

mod acks;
mod caller;
mod conversation;
mod link;
mod links;
mod network;
mod pacing;
mod retention;
mod service;
pub mod wire;

pub use acks::LOST_ENTRIES;
pub use conversation::Conversation;
pub use links::{Addressee, Lane, Peer, Peers, UPTIME_HEADER, cause, check_address};
pub use network::Network;
pub use service::serve;
