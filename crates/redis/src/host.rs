//! What this crate asks of the node that it runs in. Nothing here waits for other nodes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use nxkv_machine::{Principal, View};

use crate::{ClientInfo, SlowCommand};

/// The node, as commands and scripts see it.
pub trait Host: Send + Sync {
    /// Calls `read` once, with the node's present state. The state cannot move meanwhile.
    fn with_view(&self, read: &mut dyn FnMut(&dyn View));

    /// Whether clients must authenticate.
    fn requires_access_token(&self) -> bool;

    /// Whose password this is. Where none is required, any will do.
    fn principal_of(&self, access_token: &[u8]) -> Option<Arc<Principal>>;

    fn server_info(&self) -> ServerInfo;

    /// The memory that the process takes, where the system tells.
    fn resident_bytes(&self) -> Option<u64>;

    /// This port's connections in the order of their ids, or just the one with this id.
    fn clients(&self, id: Option<u64>) -> Vec<ClientInfo>;

    /// Closes a connection, at once or `after_replies` to what it has sent. False if it has gone already.
    fn disconnect(&self, id: u64, after_replies: bool) -> bool;

    /// Newest first.
    fn slow_commands(&self) -> Vec<SlowCommand>;

    fn forget_slow(&self, which: &dyn Fn(&SlowCommand) -> bool);

    /// The channels that have subscribers on this node.
    fn channels(&self) -> Vec<Bytes>;

    /// How many on this node subscribe to a channel by its name.
    fn subscribers_of(&self, channel: &[u8]) -> usize;

    /// The same, and the subscriptions to patterns that match it.
    fn receivers(&self, channel: &[u8]) -> usize;

    /// A seed for a command that draws at random. The state machine has no randomness of its own.
    fn random(&self) -> u64;
}

impl dyn Host + '_ {
    pub(crate) fn view<T>(&self, read: impl FnOnce(&dyn View) -> T) -> T {
        let (mut read, mut result) = (Some(read), None);
        self.with_view(&mut |view| result = read.take().map(|read| read(view)));
        result.expect("the host calls back once")
    }
}

/// What INFO and WAIT report about the node.
#[derive(Clone, Debug, Default)]
pub struct ServerInfo {
    /// New at each start.
    pub run_id: u64,
    pub uptime: Duration,
    pub connections: usize,
    /// Those of them that wait for an element or a lock, and those with subscriptions.
    pub blocked: usize,
    pub subscribers: usize,
    pub connections_max: usize,
    pub port: u16,
    /// Since the start.
    pub connections_received: u64,
    pub commands: u64,
    pub expired_keys: u64,
    /// Over the last whole second.
    pub commands_per_second: u64,
    /// How many different ones have subscribers.
    pub channels: usize,
    pub patterns: usize,
    pub node_id: u64,
    /// 0 if no leader is known.
    pub leader_id: u64,
    pub voters: usize,
}
