//! Finding out who is at a peer address. Each failure is worded for the operator who gave the address.

use nxkv_proto::{peer::Greeting, v1::NodeStatus};
use tokio::time::timeout;

use crate::{config::check_address, error::Error, node::Node};

/// Whoever is there now, be it a member, an empty node or one of another cluster.
pub async fn greet(node: &Node, address: &str) -> Result<Greeting, Error> {
    let peers = node.control().consensus.peers();
    check_address(address)?;
    let why = match timeout(peers.answer_timeout(), peers.hello(address)).await {
        Ok(Ok(greeting)) => return Ok(greeting),
        Ok(Err(error)) if error.message.ends_with(nxkv_tls::PLAIN_TEXT) => {
            "it does not use TLS, and this node does".into()
        }
        Ok(Err(error)) => error.message,
        Err(_) => "timed out".into(),
    };
    Err(Error::refused(format!("no nxkv peer port answers at {address}: {why}")))
}

/// The status of the node at an address, if it is the member expected there.
pub async fn greet_member(node: &Node, id: u64, address: &str) -> Result<NodeStatus, Error> {
    let found = greet(node, address).await?.status.unwrap_or_default();
    let who = match (found.cluster_id, found.id) {
        (0, _) => "an empty node".into(),
        (cluster_id, _) if cluster_id != node.control().consensus.member()?.cluster_id => {
            "a node of another cluster".into()
        }
        (_, other) if other != id => format!("node {other}"),
        _ => return Ok(found),
    };
    Err(Error::refused(format!("{address} is {who}, not node {id}")))
}
