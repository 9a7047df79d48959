//! Faults on the links between nodes. Clients' connections are not affected.
//!
//! Nodes reach each other through a proxy in front of each peer port, which tells its callers apart
//! by their IP addresses. Two nodes have connections in both directions, one set through each proxy.

use std::time::Duration;

use super::{cluster::Cluster, node::Node, proxy::Flow, wait::eventually};

impl Cluster {
    /// Lets nothing pass between two nodes, and tells neither.
    pub fn cut(&self, a: &Node, b: &Node) {
        self.cut_one_way(a, b);
        self.cut_one_way(b, a);
    }

    /// Lets nothing pass from one node to the other, neither requests nor replies.
    pub fn cut_one_way(&self, from: &Node, to: &Node) {
        change_flow(from, to, |flow| flow.stalled = true);
    }

    /// Stalls the calls that one node makes to the other, as a firewall on one side would. The other's
    /// calls are still answered.
    pub fn cut_calls(&self, from: &Node, to: &Node) {
        to.peer_proxy().change(from.ip().into(), |link| {
            link.requests.stalled = true;
            link.replies.stalled = true;
        });
    }

    /// Cuts the link between two nodes loudly: every connection is reset.
    pub fn reset(&self, a: &Node, b: &Node) {
        a.peer_proxy().change(b.ip().into(), |link| link.reset = true);
        b.peer_proxy().change(a.ip().into(), |link| link.reset = true);
    }

    /// Makes a node's peer port look closed to all, though the node runs and its own calls work.
    pub fn refuse(&self, node: &Node) {
        node.peer_proxy().close();
    }

    /// Cuts every link of a node.
    pub fn isolate(&self, node: &Node) {
        self.partition(std::slice::from_ref(node));
    }

    /// Cuts every link between `side` and the other nodes.
    pub fn partition(&self, side: &[Node]) {
        for other in self.nodes().iter().filter(|node| !side.contains(node)) {
            side.iter().for_each(|node| self.cut(node, other));
        }
    }

    /// Cuts a follower off until the others, who must be kept busy, have dropped the log that it needs.
    pub async fn leave_behind(&self, laggard: &Node) {
        // A stalled link would deliver the missing entries when it is healed.
        self.nodes().iter().for_each(|other| self.reset(laggard, other));
        self.leader().await;
        let reached = laggard.status().await.applied_index as f64;
        let end = reached + laggard.metric("nxkv_apply_lag_entries").await;
        for node in self.others(laggard) {
            let has_purged = async || node.metric("nxkv_purged_index").await > end + 1.0;
            eventually(&format!("{node} to drop its old log"), has_purged).await;
        }
    }

    /// Delays what passes between two nodes by this much each way.
    pub fn delay(&self, a: &Node, b: &Node, delay: Duration) {
        change_flow(a, b, |flow| flow.delay = delay);
        change_flow(b, a, |flow| flow.delay = delay);
    }

    /// Mends the link between two nodes.
    pub fn heal_link(&self, a: &Node, b: &Node) {
        a.peer_proxy().change(b.ip().into(), |link| *link = Default::default());
        b.peer_proxy().change(a.ip().into(), |link| *link = Default::default());
    }

    /// Mends every link, and every node's gRPC proxy.
    pub fn heal(&self) {
        for node in self.nodes() {
            node.peer_proxy().heal();
            node.grpc_proxy().heal();
            if node.is_running() {
                node.peer_proxy().open();
            }
        }
    }
}

fn change_flow(from: &Node, to: &Node, change: impl Fn(&mut Flow)) {
    to.peer_proxy().change(from.ip().into(), |link| change(&mut link.requests));
    from.peer_proxy().change(to.ip().into(), |link| change(&mut link.replies));
}
