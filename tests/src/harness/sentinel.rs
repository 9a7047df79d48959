//! Clusters with Sentinel ports, and whom those name.

use std::net::SocketAddr;

use futures::future::join_all;

use super::{cluster::Cluster, node::Node, probe::connect_redis, wait::eventually_some};

impl Node {
    /// Gives the node a Sentinel port at later starts.
    pub fn open_sentinel_port(&self) {
        self.set_env("NXKV_SENTINEL_LISTEN", self.sentinel_address().to_string());
    }

    /// Where this node sends Sentinel clients, if it answers.
    pub async fn named_master(&self) -> Option<SocketAddr> {
        let mut sentinel = connect_redis(self.sentinel_address()).await.ok()?;
        let mut ask = redis::cmd("SENTINEL");
        ask.arg(&["GET-MASTER-ADDR-BY-NAME", "mymaster"]);
        let (host, port): (String, u16) = ask.query_async(&mut sentinel).await.ok()?;
        Some(SocketAddr::new(host.parse().ok()?, port))
    }
}

impl Cluster {
    /// As [`Self::start`], with a Sentinel port on every node.
    pub async fn start_with_sentinels(size: usize) -> Self {
        let cluster = Self::plan(size, &[]).await;
        cluster.nodes().iter().for_each(Node::open_sentinel_port);
        cluster.start_all().await;
        cluster.init().await;
        cluster
    }

    /// Waits until all of `nodes` name the same one of them.
    pub async fn master_among(&self, nodes: &[Node]) -> Node {
        eventually_some("the sentinels to agree", async || {
            let named = join_all(nodes.iter().map(Node::named_master)).await;
            let is_named = |node: &&Node| named.iter().all(|it| *it == Some(node.redis_address()));
            nodes.iter().find(is_named).cloned()
        })
        .await
    }

    /// The same for the running nodes.
    pub async fn master(&self) -> Node {
        self.master_among(&self.running()).await
    }
}
