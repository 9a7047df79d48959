//! Adding, removing and moving members.
//!
//! Every step is one log entry that changes at most one voter, so a crash leaves nothing half done. A
//! new node joins as a learner, and any leader promotes any learner that has caught up: an add needs
//! nobody to see it through.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{Stream, future::join_all, stream};
use nxkv_machine::command::{Unit, op::Kind};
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
    greeting::{greet, greet_member},
    init::enroll,
    is_voter,
    level::check_newcomer,
    run_global,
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
    let _only_change = timeout(WAIT, node.control().changing_members.lock()).await.map_err(busy)?;
    if node.control().leadership.read_point().await.is_none() {
        return Err(Error::unavailable("the node that was asked does not lead a quorum"));
    }
    let membership = node.control().consensus.member()?.membership();
    match change {
        Change::Add(add) => {
            add_learner(node, &membership, &normal_address(&add.peer_address)).await
        }
        Change::Remove(remove) => self::remove(node, &membership, remove.id).await,
        Change::Transfer(transfer) if node.control().consensus.is_me(transfer.id) => {
            Ok(transfer.id)
        }
        Change::Transfer(transfer) => {
            let wanted = Some(transfer.id).filter(|&id| id != 0);
            node.control().failover.transfer_leadership(wanted).await
        }
        Change::Move(moved) => {
            address_of(&membership, moved.id)?;
            let address = normal_address(&moved.peer_address);
            greet_member(node, moved.id, &address).await?;
            commit(node, ChangeMembers::SetNodes(one_node(moved.id, &address))).await?;
            Ok(moved.id)
        }
    }
}

/// One spelling for each address, so that a member is not added again under another.
fn normal_address(address: &str) -> String {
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
        let newcomer =
            greet_member(&node, id, address_of(&membership, id)?).await.map_err(Error::unknown)?;
        let voter = is_voter(&membership, id) && newcomer.ready;
        let target_index = node.status().applied_index;
        let progress =
            AddProgress { id, applied_index: newcomer.applied_index, target_index, voter };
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
    let newcomer = greet(node, address).await?;
    check_newcomer(node.status().level, address, &newcomer)?;
    let status = newcomer.status.unwrap_or_default();
    let is_ours = status.cluster_id == member.cluster_id;
    if let Some((&id, _)) = membership.nodes().find(|(_, it)| normal_address(&it.addr) == address) {
        if is_ours && status.id == id {
            return Ok(id);
        }
        return Err(Error::refused(format!(
            "{address} is node {id}'s address; remove node {id} first"
        )));
    }
    let cannot_add = |why: &str| Err(Error::refused(format!("cannot add {address}: {why}")));
    if is_ours && membership.get_node(&status.id).is_some() {
        let id = status.id;
        return cannot_add(&format!("it is node {id} already; `cluster move` changes its address"));
    }
    if status.cluster_id != 0 && !is_ours {
        return cannot_add("it belongs to another cluster");
    }
    if !newcomer.empty {
        return cannot_add("it was removed from this cluster; empty its data directory first");
    }
    if membership.nodes().count() >= MEMBERS_MAX {
        return cannot_add(&format!("the cluster has {MEMBERS_MAX} members already"));
    }

    if membership.nodes().count() == 1 {
        correct_own_address(node, membership).await?;
    }
    note_ids(node, membership).await?;
    let node_id = only_reply(run_global(node, Kind::NextNodeId(Unit {})).await?)?.token;
    // A node keeps the id that an interrupted add gave it, and the new one goes unused.
    let taken =
        enroll(node, address, Enrollment { cluster_id: member.cluster_id, node_id }).await?;
    if taken.cluster_id != member.cluster_id {
        return cannot_add("it belongs to another cluster");
    }
    commit(node, ChangeMembers::AddNodes(one_node(taken.node_id, address))).await?;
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
        commit(node, ChangeMembers::SetNodes(one_node(id, address))).await?;
    }
    Ok(())
}

async fn remove(node: &Node, membership: &Membership, id: u64) -> Result<u64, Error> {
    address_of(membership, id)?;
    let votes = is_voter(membership, id);
    if votes {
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
        // `change` takes this failure to the next leader.
        return Err(Error::unavailable(
            "the leader has handed over, so that the next can remove it",
        ));
    }
    note_ids(node, membership).await?;
    let leaving = [id].into();
    let change = if votes {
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
        // To have caught up is to be at most one interval behind.
        let target = node.status().applied_index;
        sleep(LEARNER_POLL_INTERVAL).await;
        let Ok(member) = node.control().consensus.member() else { continue };
        let Ok(_only_change) = node.control().changing_members.try_lock() else { continue };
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
    run_global(node, Kind::NoteNodeId(highest)).await.map(drop)
}

async fn commit(node: &Node, change: ChangeMembers<u64, BasicNode>) -> Result<(), Error> {
    let raft = &node.control().consensus.member()?.raft;
    // A voter that is removed leaves the cluster, and does not become a learner.
    let retain = false;
    match timeout(WAIT, raft.change_membership(change, retain)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(RaftError::APIError(
            error @ (ClientWriteError::ForwardToLeader(_)
            | ClientWriteError::ChangeMembershipError(_)),
        ))) => Err(Error::unavailable(error.to_string())),
        _ => Err(Error::unavailable("no quorum confirmed the change in time").unknown()),
    }
}

/// It fails if there is no such member.
fn address_of(membership: &Membership, id: u64) -> Result<&str, Error> {
    let member =
        membership.get_node(&id).ok_or_else(|| Error::refused(format!("there is no node {id}")));
    Ok(&member?.addr)
}

fn one_node(id: u64, address: &str) -> BTreeMap<u64, BasicNode> {
    [(id, BasicNode::new(address))].into()
}
