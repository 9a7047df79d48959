//! Adding, removing and moving members.
//!
//! Every step is one log entry that changes at most one voter, so a crash leaves nothing half done. A
//! new node joins as a learner, and any leader promotes any learner that has caught up: an add needs
//! nobody to see it through.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{Stream, future::join_all, stream};
use nxkv_machine::{
    CheckedTxn,
    command::{Unit, op::Kind},
    op,
};
use nxkv_proto::{
    peer::{ChangeRequest, Enrollment, change_request::Change, change_response},
    v1::{AddProgress, AddRequest},
};
use nxkv_store::Membership;
use openraft::{
    BasicNode, ChangeMembers,
    async_runtime::WatchReceiver,
    errors::{ClientWriteError, RaftError},
};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::{
    init::enroll,
    inspect::{greet, greet_member},
};
use crate::{
    error::{Effect, Error, Reason},
    limits::{CHANGE_BACKOFF, LEARNER_POLL_INTERVAL, MEMBERS_MAX, WAIT},
    node::{Node, only_reply},
    peer::{Lane, cause},
};

/// Has the leader make a change, and returns the id of the node that it was about.
pub async fn change(node: &Node, change: Change) -> Result<u64, Error> {
    let consensus = &node.control().consensus;
    let deadline = Node::deadline() + consensus.election_timeout() * 2;
    loop {
        node.barrier(deadline).await?;
        match ask_leader(node, change.clone()).await {
            Err(error)
                if error.effect() == Effect::NotApplied
                    && error.reason == Reason::Unavailable
                    && Instant::now() < deadline =>
            {
                sleep(CHANGE_BACKOFF).await;
            }
            Ok(id) => {
                // So that this node's own status shows the change, unless that has cut it off.
                if !consensus.is_me(id) {
                    let _ = node.barrier(Instant::now() + consensus.election_timeout()).await;
                }
                return Ok(id);
            }
            failed => return failed,
        }
    }
}

async fn ask_leader(node: &Node, change: Change) -> Result<u64, Error> {
    let consensus = &node.control().consensus;
    let leader = consensus.leader().ok_or_else(|| Error::unavailable("there is no leader"))?;
    if consensus.is_me(leader.id) {
        return lead_change(node, change).await;
    }
    let mut peer = consensus.call(leader.id, &leader.address, Lane::Control)?;
    let lost = |why: String| Error::unavailable(format!("lost the leader: {why}")).unknown();
    let answer = peer.change(ChangeRequest { change: Some(change) }).await;
    match answer.map_err(|status| lost(cause(&status)))?.into_inner().result {
        Some(change_response::Result::Id(id)) => Ok(id),
        Some(change_response::Result::Failure(failure)) => Err(failure.into()),
        None => Err(lost("its answer is empty".into())),
    }
}

/// The leader's side of [`change`].
pub async fn lead_change(node: &Node, change: Change) -> Result<u64, Error> {
    let busy = |_| Error::refused("another membership change is under way");
    let _turn = timeout(WAIT, node.control().changing.lock()).await.map_err(busy)?;
    if node.control().leadership.read_point().await.is_none() {
        return Err(Error::unavailable("the node that was asked does not lead a quorum"));
    }
    let membership = node.control().consensus.member()?.membership();
    match change {
        Change::Add(add) => add_learner(node, &membership, &tidy(&add.peer_address)).await,
        Change::Remove(remove) => self::remove(node, &membership, remove.id).await,
        Change::Transfer(transfer) if node.control().consensus.is_me(transfer.id) => {
            Ok(transfer.id)
        }
        Change::Transfer(transfer) => {
            node.control()
                .failover
                .transfer_leadership(Some(transfer.id).filter(|&id| id != 0))
                .await
        }
        Change::Move(moved) => {
            address_of(&membership, moved.id)?;
            let address = tidy(&moved.peer_address);
            greet_member(node, moved.id, &address).await?;
            commit(node, ChangeMembers::SetNodes(at(moved.id, &address))).await?;
            Ok(moved.id)
        }
    }
}

/// One spelling for each address, so that a member is not added again under another.
fn tidy(address: &str) -> String {
    address.trim().to_lowercase()
}

/// Adds a node, and reports its progress until it votes.
pub async fn add(
    node: Node,
    request: AddRequest,
) -> Result<impl Stream<Item = Result<AddProgress, Error>>, Error> {
    let id = change(&node, Change::Add(request)).await?;
    Ok(stream::try_unfold(Some(node), move |node| async move {
        let Some(node) = node else { return Ok(None) };
        sleep(LEARNER_POLL_INTERVAL).await;
        node.barrier(Node::deadline()).await.map_err(Error::unknown)?;
        let membership = node.control().consensus.member()?.membership();
        let new =
            greet_member(&node, id, address_of(&membership, id)?).await.map_err(Error::unknown)?;
        let voter = membership.voter_ids().any(|voter| voter == id) && new.ready;
        let target_index = node.status().applied_index;
        let progress = AddProgress { id, applied_index: new.applied_index, target_index, voter };
        Ok(Some((progress, (!voter).then_some(node))))
    }))
}

async fn add_learner(node: &Node, membership: &Membership, address: &str) -> Result<u64, Error> {
    let member = node.control().consensus.member()?;
    if node.control().config.join.is_empty() {
        return Err(Error::refused(
            "a cluster grows only while its members run with --join; restart this one",
        ));
    }
    let new = greet(node, address).await?;
    super::level::check_newcomer(node.status().level, address, &new)?;
    let status = new.status.unwrap_or_default();
    let is_ours = status.cluster_id == member.cluster_id;
    if let Some((&id, _)) = membership.nodes().find(|(_, it)| tidy(&it.addr) == address) {
        if is_ours && status.id == id {
            return Ok(id);
        }
        return Err(Error::refused(format!(
            "{address} is node {id}'s address; remove node {id} first"
        )));
    }
    let objection = if is_ours && membership.get_node(&status.id).is_some() {
        format!("it is node {} already; `cluster move` changes its address", status.id)
    } else if status.cluster_id != 0 && !is_ours {
        "it belongs to another cluster".into()
    } else if !new.empty {
        "it was removed from this cluster; empty its data directory first".into()
    } else if membership.nodes().count() >= MEMBERS_MAX {
        format!("the cluster has {MEMBERS_MAX} members already")
    } else {
        String::new()
    };
    if !objection.is_empty() {
        return Err(Error::refused(format!("cannot add {address}: {objection}")));
    }

    if membership.nodes().count() == 1 {
        correct_own_address(node, membership).await?;
    }
    // A node keeps the id that an interrupted add gave it, and the new one goes unused.
    note_ids(node, membership).await?;
    let next_id = CheckedTxn::of(op::global(Kind::NextNodeId(Unit {})))?;
    let node_id =
        only_reply(node.control().submitter.transact(next_id, Node::deadline()).await?)?.token;
    let taken =
        enroll(node, address, Enrollment { cluster_id: member.cluster_id, node_id }).await?;
    if taken.cluster_id != member.cluster_id {
        return Err(Error::refused(format!("cannot add {address}: it belongs to another cluster")));
    }
    commit(node, ChangeMembers::AddNodes(at(taken.node_id, address))).await?;
    info!("node {} joins at {address}", taken.node_id);
    Ok(taken.node_id)
}

/// A node that began alone is on record at the address that it listened on, which others may not be
/// able to use. Its `--join` list has the right one.
async fn correct_own_address(node: &Node, membership: &Membership) -> Result<(), Error> {
    let id = node.control().consensus.member()?.id;
    let greetings =
        join_all(node.control().config.join.iter().map(|address| greet(node, address))).await;
    let mut listed = node.control().config.join.iter().zip(greetings);
    let Some((address, _)) =
        listed.find(|(_, it)| it.as_ref().is_ok_and(|it| it.origin == node.origin()))
    else {
        return Err(Error::refused(
            "the leader's --join list does not include its own peer address",
        ));
    };
    if address != address_of(membership, id)? {
        commit(node, ChangeMembers::SetNodes(at(id, address))).await?;
    }
    Ok(())
}

async fn remove(node: &Node, membership: &Membership, id: u64) -> Result<u64, Error> {
    address_of(membership, id)?;
    let is_voter = membership.voter_ids().any(|voter| voter == id);
    if is_voter {
        let rest: Vec<_> = membership.voter_ids().filter(|&voter| voter != id).collect();
        let answering = count_answering(node, membership, &rest).await;
        if answering <= rest.len() / 2 {
            return Err(Error::refused(format!(
                "without node {id} there would be no quorum: {answering} of the {} other voters answer",
                rest.len()
            )));
        }
    }
    if node.control().consensus.is_me(id) {
        node.control().failover.transfer_leadership(None).await?;
        return Err(Error::unavailable(
            "the leader has handed over, so that the next can remove it",
        ));
    }
    note_ids(node, membership).await?;
    let leaving = [id].into();
    let change = if is_voter {
        ChangeMembers::RemoveVoters(leaving)
    } else {
        ChangeMembers::RemoveNodes(leaving)
    };
    commit(node, change).await?;
    info!("node {id} is removed");
    Ok(id)
}

/// While this node leads, gives a vote to each learner that has caught up.
pub async fn promote_learners(node: Node) -> Result<()> {
    loop {
        let target = node.status().applied_index;
        sleep(LEARNER_POLL_INTERVAL).await;
        let Ok(member) = node.control().consensus.member() else { continue };
        let Ok(_turn) = node.control().changing.try_lock() else { continue };
        let membership = member.membership();
        let matched =
            member.raft.data_metrics().borrow_watched().replication.clone().unwrap_or_default();
        let has_caught_up =
            |id: &u64| matched.get(id).copied().flatten().is_some_and(|it| it.index >= target);
        let Some(id) = membership.non_write_voter_ids().find(has_caught_up) else { continue };

        let voters: Vec<_> = membership.voter_ids().chain([id]).collect();
        if count_answering(&node, &membership, &[id]).await == 1
            && count_answering(&node, &membership, &voters).await > voters.len() / 2
            && commit(&node, ChangeMembers::AddVoterIds([id].into())).await.is_ok()
        {
            info!("node {id} votes");
        }
    }
}

/// How many of these members are in touch with the leader, and say so when asked.
async fn count_answering(node: &Node, membership: &Membership, ids: &[u64]) -> usize {
    let answers = async |&id: &u64| match address_of(membership, id) {
        Ok(address) => {
            node.control().consensus.is_me(id)
                || greet_member(node, id, address).await.is_ok_and(|it| it.ready)
        }
        Err(_) => false,
    };
    join_all(ids.iter().map(answers)).await.into_iter().filter(|&answers| answers).count()
}

/// Keeps the present members' ids from ever being given out again.
async fn note_ids(node: &Node, membership: &Membership) -> Result<(), Error> {
    let highest = membership.nodes().map(|(&id, _)| id).max().unwrap_or(0);
    node.control()
        .submitter
        .transact(CheckedTxn::of(op::global(Kind::NoteNodeId(highest)))?, Node::deadline())
        .await
        .map(drop)
}

async fn commit(node: &Node, change: ChangeMembers<u64, BasicNode>) -> Result<(), Error> {
    match timeout(WAIT, node.control().consensus.member()?.raft.change_membership(change, false))
        .await
    {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(RaftError::APIError(
            error @ (ClientWriteError::ForwardToLeader(_)
            | ClientWriteError::ChangeMembershipError(_)),
        ))) => Err(Error::unavailable(error.to_string())),
        _ => Err(Error::unavailable("no quorum confirmed the change in time").unknown()),
    }
}

fn address_of(membership: &Membership, id: u64) -> Result<&str, Error> {
    let member =
        membership.get_node(&id).ok_or_else(|| Error::refused(format!("there is no node {id}")));
    Ok(&member?.addr)
}

fn at(id: u64, address: &str) -> BTreeMap<u64, BasicNode> {
    [(id, BasicNode::new(address))].into()
}
