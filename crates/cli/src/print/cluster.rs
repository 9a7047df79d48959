//! Prints the state of a cluster.

use anyhow::Result;
use bytesize::ByteSize;
use nxkv_client::proto::{CheckResponse, NodeStatus, node_status::Role, status_response::Member};
use nxkv_server::LEVEL_MAX;
use serde_json::{Value, json};

use super::{
    Printer,
    text::{printable, table},
};

/// The member that leads in the highest term and can serve, if one answered.
fn leader(members: &[Member]) -> Option<&NodeStatus> {
    let leads = |status: &&NodeStatus| status.ready && status.role() == Role::Leader;
    answers(members).filter(leads).max_by_key(|status| status.term)
}

pub fn is_serving(members: &[Member]) -> bool {
    answers(members).any(|status| status.ready)
}

fn answers(members: &[Member]) -> impl Iterator<Item = &NodeStatus> {
    members.iter().filter_map(|member| member.status.as_ref())
}

impl Printer {
    pub fn status(self, members: &[Member]) -> Result<()> {
        let newest = answers(members).map(|status| status.applied_index).max().unwrap_or(0);
        let header = ["ID", "PEER", "GRPC", "ROLE", "HEALTH", "LAG", "KEYS", "SIZE", "VERSION"];
        let rows: Vec<_> =
            members.iter().map(|member| row(member, newest, is_serving(members))).collect();
        let mut text = format!("{}\n\n{}", table(header, &rows), verdict(members));
        text.extend(level_held_back(members));
        for member in members.iter().filter(|member| member.status.is_none()) {
            let name = match member.id {
                0 => member.peer_address.clone(),
                id => format!("Node {id}"),
            };
            text.push('\n');
            text += &printable(&format!("{name}: {}", member.error));
        }
        let json = json!({
            "serving": is_serving(members),
            "leader_id": leader(members).map(|leader| leader.id),
            "members": members.iter().map(|member| fields(member, newest)).collect::<Vec<_>>(),
        });
        self.result(text, json)
    }

    pub fn check(self, check: &CheckResponse, verdict: &str) -> Result<()> {
        let (mut rows, mut replicas) = (Vec::new(), Vec::new());
        for replica in &check.replicas {
            let digest = replica.digest.map(|digest| format!("{digest:016x}"));
            let error = digest.is_none().then_some(&replica.error);
            replicas.push(json!({"id": replica.id, "digest": digest, "error": error}));
            let cell = digest.unwrap_or_else(|| format!("none: {}", printable(&replica.error)));
            rows.push([replica.id.to_string(), cell]);
        }
        let text = format!("{}\n\n{verdict}", table(["ID", "DIGEST"], &rows));
        self.result(text, json!({"agree": check.agree, "index": check.index, "replicas": replicas}))
    }
}

fn row(member: &Member, newest_index: u64, is_serving: bool) -> [String; 9] {
    let id = if member.id == 0 { "-".to_owned() } else { member.id.to_string() };
    let peer = printable(&member.peer_address);
    let Some(status) = &member.status else {
        return [&*id, &peer, "-", "-", "unreachable", "-", "-", "-", "-"].map(str::to_owned);
    };
    let health = match status.role() {
        _ if status.ready => "ok",
        Role::Waiting => "empty",
        Role::Learner => "not ready",
        // The others have a quorum, so this one is catching up, or cannot hear them.
        _ if is_serving && status.applied_index < newest_index => "behind",
        _ => "no quorum",
    };
    [
        id,
        peer,
        printable(&status.grpc_address),
        role(status),
        health.to_owned(),
        (newest_index - status.applied_index).to_string(),
        status.keys.to_string(),
        ByteSize(status.data_bytes).to_string(),
        printable(&status.version),
    ]
}

fn role(status: &NodeStatus) -> String {
    status.role().as_str_name().to_lowercase()
}

/// One sentence on the whole, with what to do if it is unwell.
fn verdict(members: &[Member]) -> String {
    if answers(members).all(|status| status.role() == Role::Waiting) {
        return "There is no cluster yet. Found one with `nxkv cluster init` once every node runs, \
                or join one with `nxkv cluster add`."
            .to_owned();
    }
    let voters = members.iter().filter(|member| member.voter).count();
    let answering = members.iter().filter(|member| member.voter && member.status.is_some()).count();
    let count = format!("{answering} of {voters} voters answer");
    match answers(members).find(|status| status.ready) {
        Some(status) => format!(
            "Serving: {count}, and node {} leads. {} of {} used.",
            leader(members).map_or(status.leader_id, |leader| leader.id),
            ByteSize(status.data_bytes),
            ByteSize(status.data_bytes_max),
        ),
        None if answering > voters / 2 => {
            format!("No leader: {count}, so an election should end soon.")
        }
        None => format!(
            "No quorum: {count}, and {} are needed. Start the others, or mend the network to them.",
            voters / 2 + 1
        ),
    }
}

/// A line on the feature level, if some members would raise it and others do not let them.
fn level_held_back(members: &[Member]) -> Option<String> {
    let level = answers(members).filter(|status| status.ready).map(|it| it.level.max(1)).max()?;
    let holders = answers(members).filter(|status| status.level_max <= level);
    let holders: Vec<_> = holders.map(|status| format!("node {}", status.id)).collect();
    (level < LEVEL_MAX && !holders.is_empty()).then(|| {
        format!(
            "\nThe feature level stays at {level}, as an older release or --hold-level runs on {}.",
            holders.join(", ")
        )
    })
}

fn fields(member: &Member, newest_index: u64) -> Value {
    let Member { id, peer_address, voter, status, error } = member;
    let Some(status) = status else {
        return json!({
            "id": id, "peer_address": peer_address, "voter": voter, "ready": false, "error": error,
        });
    };
    json!({
        "id": id,
        "peer_address": peer_address,
        "voter": voter,
        "ready": status.ready,
        "role": role(status),
        "cluster_id": format!("{:016x}", status.cluster_id),
        "generation": status.generation,
        "term": status.term,
        "applied_index": status.applied_index,
        "snapshot_index": status.snapshot_index,
        "lag": newest_index - status.applied_index,
        "revision": status.revision,
        "keys": status.keys,
        "data_bytes": status.data_bytes,
        "data_bytes_max": status.data_bytes_max,
        "version": status.version,
        "level": status.level.max(1),
        "level_max": status.level_max.max(1),
        "grpc_address": status.grpc_address,
        "redis_address": status.redis_address,
    })
}
