//! Asking every member how it is, and whether they all hold the same state.

use futures::future::join_all;
use nxkv_machine::{CheckedTxn, command::op::Kind, op};
use nxkv_proto::{
    peer::{DigestRequest, DigestResponse, Greeting},
    v1::{CheckResponse, NodeStatus, StatusResponse, check_response::Replica, status_response},
};
use tokio::time::timeout;

use crate::{
    error::Error,
    node::Node,
    peer::{Lane, cause},
};

/// Who is at a peer address.
pub async fn greet(node: &Node, address: &str) -> Result<Greeting, Error> {
    let consensus = &node.control().consensus;
    crate::config::check_address(address)?;
    let why =
        match timeout(consensus.peers().answer_timeout(), consensus.peers().hello(address)).await {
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

pub async fn status(node: &Node) -> StatusResponse {
    let consensus = &node.control().consensus;
    let membership = consensus.member().map(|member| member.membership()).unwrap_or_default();
    let mut known: Vec<_> = membership.nodes().map(|(&id, it)| (id, it.addr.clone())).collect();
    if known.is_empty() {
        known.extend(node.control().config.join.iter().map(|address| (0, address.clone())));
    }
    let describe = async |(id, peer_address): (u64, String)| {
        let status = match id {
            0 => greet(node, &peer_address).await.map(|it| it.status.unwrap_or_default()),
            _ if consensus.is_me(id) => Ok(node.status()),
            _ => match consensus.peers().why_unfit(id) {
                Some(why) => Err(Error::refused(why)),
                None => greet_member(node, id, &peer_address).await,
            },
        };
        let error = status.as_ref().err().map(ToString::to_string).unwrap_or_default();
        let voter = membership.voter_ids().any(|voter| voter == id);
        status_response::Member { id, peer_address, voter, status: status.ok(), error }
    };
    StatusResponse { members: join_all(known.into_iter().map(describe)).await }
}

pub async fn check(node: &Node) -> Result<CheckResponse, Error> {
    let checkpoint = node.env().random();
    node.control()
        .submitter
        .transact(CheckedTxn::of(op::global(Kind::Checkpoint(checkpoint)))?, Node::deadline())
        .await?;
    let membership = node.control().consensus.member()?.membership();
    let members: Vec<_> = membership.nodes().map(|(&id, it)| (id, it.addr.clone())).collect();
    let digests =
        join_all(members.iter().map(|(id, address)| digest(node, *id, address, checkpoint))).await;

    let first = digests.iter().flatten().next().copied();
    let agree =
        first.is_some() && digests.iter().all(|digest| digest.as_ref().ok() == first.as_ref());
    let replicas = members.iter().zip(digests).map(|(&(id, _), digest)| Replica {
        id,
        digest: digest.as_ref().ok().map(|it| it.digest),
        error: digest.err().map(|error| error.message).unwrap_or_default(),
    });
    Ok(CheckResponse { agree, index: first.map_or(0, |it| it.index), replicas: replicas.collect() })
}

async fn digest(
    node: &Node,
    id: u64,
    address: &str,
    checkpoint: u64,
) -> Result<DigestResponse, Error> {
    let consensus = &node.control().consensus;
    if consensus.is_me(id) {
        return node.control().digests.digest(checkpoint).await;
    }
    let digest =
        consensus.call(id, address, Lane::Control)?.digest(DigestRequest { checkpoint }).await;
    digest.map(tonic::Response::into_inner).map_err(|status| Error::unavailable(cause(&status)))
}
