//! The node, as `nxkv_redis` sees it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use nxkv_machine::{Principal, View};
use nxkv_redis::{Host, ServerInfo};
use tokio::time::Instant;

use crate::node::Node;

/// What commands may know without asking another node.
pub struct NodeHost {
    pub node: Node,
    started: Instant,
    /// Whom a caller with no right token counts as, on a port that is open to all.
    guest: Option<Arc<Principal>>,
    /// How many are open.
    pub connections: AtomicUsize,
}

impl NodeHost {
    pub fn new(node: Node) -> Self {
        Self { node, started: Instant::now(), guest: None, connections: AtomicUsize::new(0) }
    }

    /// For the Sentinel port alone, which reaches no key.
    pub fn open_to_all(node: Node) -> Self {
        Self { guest: Some(Principal::anonymous().into()), ..Self::new(node) }
    }
}

impl Host for NodeHost {
    fn with_view(&self, read: &mut dyn FnMut(&dyn View)) {
        read(&self.node.view());
    }

    fn requires_access_token(&self) -> bool {
        self.guest.is_none() && !self.node.access().is_open()
    }

    fn principal_of(&self, access_token: &[u8]) -> Option<Arc<Principal>> {
        self.node.access().principal(access_token).or_else(|| self.guest.clone())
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
