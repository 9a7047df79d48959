//! What this crate asks of the node that it runs in. Nothing here waits for other nodes.

use std::time::Duration;

use nxkv_machine::View;

pub trait Host: Send + Sync {
    /// Calls `read` once, with the node's present state. The state cannot move meanwhile.
    fn with_view(&self, read: &mut dyn FnMut(&dyn View));

    /// Whether clients must authenticate.
    fn requires_token(&self) -> bool;

    fn accepts_token(&self, token: &[u8]) -> bool;

    fn facts(&self) -> Facts;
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
pub struct Facts {
    /// New at each start.
    pub run_id: u64,
    pub uptime: Duration,
    pub connections: usize,
    pub node_id: u64,
    /// 0 if no leader is known.
    pub leader_id: u64,
    pub voters: usize,
}
