//! Conversions between openraft's values and the protobuf messages that are stored and sent.

use std::{collections::BTreeMap, io};

use nxkv_proto::raft::{self as pb, log_entry::Payload};
use openraft::{BasicNode, EntryPayload, type_config::alias::LeaderIdOf};

use crate::{Command, Entry, LogId, Membership, SnapshotMeta, StoredMembership, Types, Vote};

pub fn encode_vote(vote: &Vote) -> pb::Vote {
    pb::Vote { term: vote.leader_id.term, node: vote.leader_id.node_id, committed: vote.committed }
}

pub fn decode_vote(vote: pb::Vote) -> Vote {
    Vote { committed: vote.committed, ..Vote::new(vote.term, vote.node) }
}

pub fn encode_log_id(id: &LogId) -> pb::LogId {
    pb::LogId { term: id.leader_id.term, node: id.leader_id.node_id, index: id.index }
}

pub fn decode_log_id(id: pb::LogId) -> LogId {
    LogId::new(LeaderIdOf::<Types> { term: id.term, node_id: id.node }, id.index)
}

pub fn encode_entry(entry: &Entry) -> pb::LogEntry {
    let payload = match &entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(command) => Some(Payload::Command(command.0.clone())),
        EntryPayload::Membership(members) => Some(Payload::Membership(encode_membership(members))),
    };
    pb::LogEntry { id: Some(encode_log_id(&entry.log_id)), payload }
}

pub fn decode_entry(entry: pb::LogEntry) -> io::Result<Entry> {
    let id = entry.id.ok_or_else(|| invalid("a log entry has no id"))?;
    let payload = match entry.payload {
        None => EntryPayload::Blank,
        Some(Payload::Command(command)) => EntryPayload::Normal(Command(command)),
        Some(Payload::Membership(members)) => EntryPayload::Membership(decode_membership(members)?),
    };
    Ok(Entry { log_id: decode_log_id(id), payload })
}

pub fn encode_position(meta: &SnapshotMeta) -> pb::Position {
    pb::Position {
        applied: meta.last_log_id.as_ref().map(encode_log_id),
        membership_id: meta.last_membership.log_id().as_ref().map(encode_log_id),
        membership: Some(encode_membership(meta.last_membership.membership())),
    }
}

pub fn decode_position(position: pb::Position) -> io::Result<SnapshotMeta> {
    let membership = decode_membership(position.membership.unwrap_or_default())?;
    Ok(SnapshotMeta {
        last_log_id: position.applied.map(decode_log_id),
        last_membership: StoredMembership::new(
            position.membership_id.map(decode_log_id),
            membership,
        ),
    })
}

fn encode_membership(membership: &Membership) -> pb::Membership {
    let configs = membership.get_joint_config().iter();
    pb::Membership {
        configs: configs
            .map(|ids| pb::membership::Voters { ids: ids.iter().copied().collect() })
            .collect(),
        members: membership
            .nodes()
            .map(|(&id, node)| pb::membership::Member { id, peer_address: node.addr.clone() })
            .collect(),
    }
}

fn decode_membership(membership: pb::Membership) -> io::Result<Membership> {
    let configs = membership.configs.into_iter().map(|voters| voters.ids.into_iter().collect());
    let nodes: BTreeMap<_, _> = membership
        .members
        .into_iter()
        .map(|member| (member.id, BasicNode::new(member.peer_address)))
        .collect();
    Membership::new(configs.collect(), nodes).map_err(|_| invalid("a voter has no address"))
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
