//! The node, as `nxkv_redis` sees it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use nxkv_machine::View;
use nxkv_redis::{Host, ServerInfo};
use tokio::time::Instant;

use crate::{access::PortAccess, node::Node};

/// What commands may know without asking another node.
pub struct NodeHost {
    pub node: Node,
    access: PortAccess,
    started: Instant,
    /// How many are open.
    pub connections: AtomicUsize,
}

impl NodeHost {
    pub fn new(node: Node, access: PortAccess) -> Self {
        Self { node, access, started: Instant::now(), connections: AtomicUsize::new(0) }
    }
}

impl Host for NodeHost {
    fn with_view(&self, read: &mut dyn FnMut(&dyn View)) {
        read(&self.node.view());
    }

    fn requires_access_token(&self) -> bool {
        !self.access.is_open()
    }

    fn accepts_access_token(&self, token: &[u8]) -> bool {
        self.access.role(token.trim_ascii()).is_some()
    }

    fn random(&self) -> u64 {
        self.node.env().random()
    }

    fn server_info(&self) -> ServerInfo {
        let status = self.node.status();
        let (channels, patterns) =
            self.node.pubsub().inspect(|table| (table.channels().len(), table.patterns()));
        ServerInfo {
            run_id: self.node.origin(),
            uptime: self.started.elapsed(),
            connections: self.connections.load(Relaxed),
            blocked: self.node.blocked_pops(),
            channels,
            patterns,
            node_id: status.id,
            leader_id: status.leader_id,
            voters: self.node.voters(),
        }
    }

    fn channels(&self) -> Vec<Bytes> {
        self.node.pubsub().inspect(|table| table.channels().cloned().collect())
    }

    fn subscribers_of(&self, channel: &[u8]) -> usize {
        self.node.pubsub().inspect(|table| table.subscribers_of(channel))
    }

    fn receivers(&self, channel: &[u8]) -> usize {
        self.node.pubsub().inspect(|table| table.receivers(channel))
    }
}
