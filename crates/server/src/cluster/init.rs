//! Founding a cluster.
//!
//! Every listed node is first given its identity, which it then never changes, and only then is the
//! membership written. An init that was interrupted can be run again: it finds the same identities.
//! Two at once enroll the nodes in the same order, so both go on with whichever cluster id came first.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use nxkv_machine::{CheckedTxn, level::LEVEL_MAX};
use nxkv_proto::{peer::Enrollment, v1::InitResponse};
use openraft::{
    BasicNode,
    errors::{InitializeError, RaftError},
};
use tokio::time::Instant;

use super::{greeting::greet, level::check_newcomer};
use crate::{env::Environment, error::Error, limits::WAIT, node::Node, peer::cause};

pub(super) fn new_cluster_id(env: &dyn Environment) -> u64 {
    // 0 stands for no cluster.
    env.random().max(1)
}

/// For a node with no `--join`. It does nothing if the node has done this before.
pub async fn found_alone(node: &Node) -> anyhow::Result<()> {
    let control = node.control();
    let offer = Enrollment { cluster_id: new_cluster_id(&**node.env()), node_id: 1 };
    let id = control.consensus.enroll(offer).await?.node_id;
    Ok(write_membership(node, [(id, control.config.peer_listen.to_string())]).await?)
}

/// Founds a cluster of the nodes in this one's `--join` list, and returns once it has committed an entry.
pub async fn init(node: &Node) -> Result<InitResponse, Error> {
    let consensus = &node.control().consensus;
    if !consensus.is_empty() {
        return Err(Error::refused(
            "this node is already in a cluster; `cluster init --if-needed` accepts that",
        ));
    }
    let join = &node.control().config.join;
    let greetings = try_join_all(join.iter().map(|address| greet(node, address))).await?;
    for (n, (address, greeting)) in join.iter().zip(&greetings).enumerate() {
        if !greeting.empty {
            return Err(Error::refused(format!(
                "{address} is not empty: it is already in a cluster"
            )));
        }
        check_newcomer(LEVEL_MAX, address, greeting)?;
        if let Some(twin) = greetings[..n].iter().position(|other| other.origin == greeting.origin)
        {
            return Err(Error::refused(format!("{} and {address} are the same node", join[twin])));
        }
    }
    if greetings.iter().all(|greeting| greeting.origin != node.origin()) {
        return Err(Error::refused(
            "this node's --join list does not include its own peer address",
        ));
    }

    let members: Vec<_> = (1..).zip(join.iter().cloned()).collect();
    let mut in_order = members.clone();
    in_order.sort_by(|(_, one), (_, other)| one.cmp(other));
    let mut cluster_id = None;
    for (node_id, address) in in_order {
        let offer = Enrollment {
            cluster_id: cluster_id.unwrap_or_else(|| new_cluster_id(&**node.env())),
            node_id,
        };
        let taken = enroll(node, &address, offer).await?;
        let first_cluster_id = *cluster_id.get_or_insert(taken.cluster_id);
        if (taken.cluster_id, taken.node_id) != (first_cluster_id, node_id) {
            return Err(Error::refused(format!(
                "{address} was enrolled with another --join list; give every node the same list, \
                 empty their data directories, and try again"
            )));
        }
    }
    write_membership(node, members).await?;

    let deadline = Instant::now() + WAIT + consensus.election_timeout() * 4;
    node.control()
        .submitter
        .transact(CheckedTxn::tick(), deadline)
        .await
        .map_err(Error::unknown)?;
    Ok(InitResponse { cluster_id: consensus.member()?.cluster_id, nodes: join.len() as u32 })
}

/// Offers a node an identity, and returns the one that it has.
pub async fn enroll(node: &Node, address: &str, offer: Enrollment) -> Result<Enrollment, Error> {
    // The call names no node, so on an old connection it could reach one that has left the address.
    let taken = node.control().consensus.peers().call_afresh(address)?.enroll(offer).await;
    let failed = |status| Error::refused(format!("cannot enroll {address}: {}", cause(&status)));
    taken.map(tonic::Response::into_inner).map_err(failed)
}

async fn write_membership(
    node: &Node,
    members: impl IntoIterator<Item = (u64, String)>,
) -> Result<(), Error> {
    let members: BTreeMap<_, _> =
        members.into_iter().map(|(id, addr)| (id, BasicNode { addr })).collect();
    match node.control().consensus.member()?.raft.initialize(members).await {
        Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
        Err(error) => Err(Error::unavailable(error.to_string()).unknown()),
    }
}
