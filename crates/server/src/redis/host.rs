//! The node, as `nxkv_redis` sees it.

use std::{fs, sync::Arc};

use bytes::Bytes;
use nxkv_machine::{Principal, View};
use nxkv_redis::{ClientInfo, Host, ServerInfo, SlowCommand};
use tokio::time::Instant;

use super::clients::Clients;
use crate::{activity::Protocol, node::Node};

/// What commands may know without asking another node.
pub struct NodeHost {
    pub node: Node,
    started: Instant,
    /// Whom a caller with no valid token counts as, on a port that is open to all.
    guest: Option<Arc<Principal>>,
    pub clients: Arc<Clients>,
}

impl NodeHost {
    pub fn new(node: Node) -> Self {
        let clients = Arc::new(Clients::new(node.clone()));
        Self { node, started: Instant::now(), guest: None, clients }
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
        let (subscribers, channels, patterns) =
            self.node.pubsub().inspect(|it| (it.subscribers(), it.channels().len(), it.patterns()));
        let (config, metrics) = (&self.node.control().config, self.node.metrics());
        ServerInfo {
            run_id: self.node.origin(),
            uptime: self.started.elapsed(),
            connections: self.clients.count(),
            blocked: self.node.blocked_pops() + self.clients.lock_waits(),
            subscribers,
            connections_max: config.connections_max,
            port: config.redis_listen.port(),
            connections_received: self.clients.received(),
            commands: metrics.traffic.total(Protocol::Redis),
            expired_keys: metrics.expired_keys.get(),
            commands_per_second: metrics.traffic.redis_per_second(),
            channels,
            patterns,
            node_id: status.id,
            leader_id: status.leader_id,
            voters: self.node.voters(),
        }
    }

    fn resident_bytes(&self) -> Option<u64> {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
        Some(line.strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
    }

    fn clients(&self, id: Option<u64>) -> Vec<ClientInfo> {
        self.clients.list(id)
    }

    fn disconnect(&self, id: u64, after_replies: bool) -> bool {
        self.clients.disconnect(id, after_replies)
    }

    fn slow_commands(&self) -> Vec<SlowCommand> {
        self.clients.slow_log.commands()
    }

    fn forget_slow(&self, which: &dyn Fn(&SlowCommand) -> bool) {
        self.clients.slow_log.forget(which);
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
