//! Asking every member how it is, and whether they all hold the same state.

use futures::future::join_all;
use nxkv_machine::command::op::Kind;
use nxkv_proto::{
    peer::{DigestRequest, DigestResponse},
    v1::{CheckResponse, StatusResponse, check_response::Replica, status_response},
};

use super::{
    greeting::{greet, greet_member},
    is_voter, run_global,
};
use crate::{
    error::Error,
    node::Node,
    peer::{Lane, cause},
};

/// Needs no quorum. A node that knows of no members asks those in its `--join` list, as id 0.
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
        let voter = is_voter(&membership, id);
        status_response::Member { id, peer_address, voter, status: status.ok(), error }
    };
    StatusResponse { members: join_all(known.into_iter().map(describe)).await }
}

/// Puts a checkpoint in the log, and compares the digests that the members take when they apply it.
pub async fn check(node: &Node) -> Result<CheckResponse, Error> {
    let checkpoint = node.env().random();
    run_global(node, Kind::Checkpoint(checkpoint)).await?;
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
