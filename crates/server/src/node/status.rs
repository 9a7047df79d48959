//! How a node is doing.

use std::sync::Arc;

use nxkv_machine::level::LEVEL_MAX;
use nxkv_proto::{
    peer::Greeting,
    v1::{NodeStatus, node_status::Role},
};
use nxkv_store::DataDir;
use openraft::{ServerState, async_runtime::WatchReceiver};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Compaction, Consensus, Digests,
    pops::SharedLines,
    pubsub::{PubSub, SubscriberTable},
    read::ReadRounds,
    replica::Replica,
    starvation::Starvation,
    watches::SharedHistory,
    write::Writer,
};
use crate::{config::Config, metrics::Reading, stalls::Stalls};

/// Describes the node. It looks at most of the other parts, and changes none.
pub struct Reporter {
    pub config: Arc<Config>,
    pub origin: u64,
    pub dir: Arc<DataDir>,
    pub consensus: Arc<Consensus>,
    pub replica: Replica,
    pub reads: Arc<ReadRounds>,
    pub writer: Arc<Writer>,
    pub history: Arc<SharedHistory>,
    pub pubsub: Arc<PubSub>,
    pub lines: Arc<SharedLines>,
    pub compaction: Arc<Compaction>,
    pub digests: Arc<Digests>,
    pub starvation: Arc<Mutex<Starvation>>,
    pub stalls: Stalls,
    pub stopping: CancellationToken,
}

impl Reporter {
    pub fn greeting(&self) -> Greeting {
        let may_succeed = !self.starvation.lock().has_just_handed_over(Instant::now());
        Greeting {
            status: Some(self.status()),
            origin: self.origin,
            empty: self.consensus.is_empty(),
            level_known: LEVEL_MAX,
            late_percent: may_succeed.then(|| self.stalls.late_percent()),
        }
    }

    pub fn status(&self) -> NodeStatus {
        let progress = self.replica.progress();
        let mut status = NodeStatus {
            role: Role::Waiting.into(),
            ready: !self.stopping.is_cancelled()
                && self.reads.was_in_touch_within(self.consensus.election_timeout() * 2),
            leader_id: self.consensus.leader().map_or(0, |leader| leader.id),
            applied_index: progress.index,
            snapshot_index: self.compaction.snapshot_index(),
            snapshot_records: self.compaction.snapshots().records_written(),
            digest_records: self.digests.progress(),
            revision: progress.summary.revision,
            keys: progress.summary.keys,
            data_bytes: progress.summary.data_bytes,
            data_bytes_max: progress.summary.data_bytes_max,
            level: progress.summary.level,
            level_max: if self.config.hold_level { progress.summary.level } else { LEVEL_MAX },
            generation: self.dir.lineage().map_or(0, |lineage| lineage.generation),
            version: env!("CARGO_PKG_VERSION").into(),
            grpc_address: self.config.listen.to_string(),
            redis_address: self.config.redis_listen.to_string(),
            ..NodeStatus::default()
        };
        if let Ok(member) = self.consensus.member() {
            let raft = member.raft.server_metrics().borrow_watched().clone();
            (status.id, status.cluster_id) = (member.id, member.cluster_id);
            status.term = raft.vote.leader_id.term;
            status.set_role(match raft.state {
                // It has its identity, but `init` or `add` has yet to reach it with the log.
                _ if self.consensus.is_empty() => Role::Waiting,
                ServerState::Leader => Role::Leader,
                ServerState::Candidate => Role::Candidate,
                ServerState::Follower => Role::Follower,
                ServerState::Learner | ServerState::Shutdown => Role::Learner,
            });
        }
        status
    }

    pub fn gauges(&self) -> Vec<Reading> {
        let (status, summary) = (self.status(), self.replica.progress().summary);
        let snapshot_bytes =
            self.compaction.snapshots().current().map_or(0, |file| file.size_bytes());
        let raft = self
            .consensus
            .member()
            .ok()
            .map(|member| member.raft.data_metrics().borrow_watched().clone());
        let last = raft.as_ref().and_then(|raft| raft.last_log).map_or(0, |id| id.index);
        let purged = raft.as_ref().and_then(|raft| raft.purged).map_or(0, |id| id.index);
        let matched = raft.iter().flat_map(|raft| raft.replication.iter().flatten());
        let slowest = matched.map(|(_, id)| id.map_or(0, |id| id.index)).min();
        vec![
            ("ready", "1 if this node is in touch with a quorum", status.ready.into()),
            ("leader", "1 if this node leads", self.consensus.is_leader().into()),
            ("feature_level", "The cluster's feature level", summary.level.into()),
            ("term", "The Raft term", status.term),
            ("purged_index", "The last log entry dropped after a snapshot", purged),
            ("applied_index", "The last log entry applied", status.applied_index),
            (
                "apply_lag_entries",
                "Entries stored and not applied",
                last.saturating_sub(status.applied_index),
            ),
            (
                "replication_lag_entries",
                "On the leader, how far the slowest member is behind",
                last.saturating_sub(slowest.unwrap_or(last)),
            ),
            ("revision", "The store's revision", summary.revision),
            ("keys", "Keys in all databases", summary.keys),
            (
                "data_bytes",
                "The size of the keys, as counted against the limit",
                summary.data_bytes,
            ),
            ("data_limit_bytes", "The limit on the size of the keys", summary.data_bytes_max),
            (
                "garbage_collections",
                "Large collections that are gone, and whose members are still to be cleared out",
                summary.garbage_collections,
            ),
            ("waiters", "Owners waiting for locks, in the whole cluster", summary.waiters.into()),
            ("sessions", "Sessions, in the whole cluster", summary.sessions.into()),
            ("watchers", "Watches on this node", self.history.watchers() as u64),
            (
                "subscribers",
                "Connections to this node with subscriptions",
                self.pubsub.inspect(SubscriberTable::subscribers) as u64,
            ),
            ("blocked_pops", "Blocking pops under way on this node", self.lines.calls() as u64),
            ("queued_bytes", "Writes waiting on this node", self.writer.queued_bytes() as u64),
            ("buffered_bytes", "Changes not yet written to sled", self.replica.buffered_bytes()),
            ("log_bytes", "The log's size on disk", self.compaction.log_bytes()),
            ("snapshot_bytes", "The snapshot's size on disk", snapshot_bytes),
        ]
    }
}
