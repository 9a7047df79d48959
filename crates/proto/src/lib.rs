//! Code generated from nxkv's protobuf definitions.
//!
//! Only [`v1`] is a public API. The other modules are what nodes store and say to each other.

/// The public gRPC API.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/nxkv.v1.rs"));

    /// The encoded descriptors of this package, for reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.bin"));
}

/// The state machine's commands and replies.
pub mod command {
    include!(concat!(env!("OUT_DIR"), "/nxkv.command.rs"));
}

/// The state machine's stored records.
pub mod state {
    include!(concat!(env!("OUT_DIR"), "/nxkv.state.rs"));
}

/// Raft's votes, log ids, memberships and entries.
pub mod raft {
    include!(concat!(env!("OUT_DIR"), "/nxkv.raft.rs"));
}

/// The protocol between nodes.
pub mod peer {
    include!(concat!(env!("OUT_DIR"), "/nxkv.peer.rs"));
}
