//! What this crate asks of the node that it runs in. Nothing here waits for other nodes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use nxkv_machine::{Principal, View};

/// The node, as commands and scripts see it.
pub trait Host: Send + Sync {
    /// Calls `read` once, with the node's present state. The state cannot move meanwhile.
    fn with_view(&self, read: &mut dyn FnMut(&dyn View));

    /// Whether clients must authenticate.
    fn requires_access_token(&self) -> bool;

    /// Whose password this is. Where none is required, any will do.
    fn principal_of(&self, access_token: &[u8]) -> Option<Arc<Principal>>;

    fn server_info(&self) -> ServerInfo;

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
    /// Those of them that are in a blocking pop.
    pub blocked: usize,
    /// How many different ones have subscribers.
    pub channels: usize,
    pub patterns: usize,
    pub node_id: u64,
    /// 0 if no leader is known.
    pub leader_id: u64,
    pub voters: usize,
}
