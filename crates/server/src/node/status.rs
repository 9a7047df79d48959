//! How a node is doing.

use std::time::Duration;

use nxkv_machine::level::LEVEL_MAX;
use nxkv_proto::{
    peer::Greeting,
    v1::{NodeStatus, node_status::Role},
};
use openraft::{ServerState, async_runtime::WatchReceiver};
use tokio::time::Instant;

use super::Node;
use crate::{error::Error, metrics::Gauge};

impl Node {
    pub(super) fn was_in_touch_within(&self, period: Duration) -> bool {
        self.last_in_touch().is_some_and(|moment| moment.elapsed() < period)
    }

    /// Finds out whether this node can serve now, by doing what a read does.
    pub async fn probe(&self) -> Result<(), Error> {
        if self.stopping.is_cancelled() {
            return Err(Error::stopping());
        }
        self.barrier(Instant::now() + self.election_timeout()).await.map(drop)
    }

    pub fn greeting(&self) -> Greeting {
        Greeting {
            status: Some(self.status()),
            origin: self.origin(),
            empty: self.is_empty(),
            level_known: LEVEL_MAX,
        }
    }

    pub fn status(&self) -> NodeStatus {
        let progress = self.applied.now();
        let mut status = NodeStatus {
            role: Role::Waiting.into(),
            ready: !self.stopping.is_cancelled()
                && self.was_in_touch_within(self.election_timeout() * 2),
            leader_id: self.leader().map_or(0, |leader| leader.id),
            applied_index: progress.index,
            snapshot_index: self.snapshot_index(),
            snapshot_records: self.snapshots.records_written(),
            digest_records: self.applied.digests.progress(),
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
        if let Ok(member) = self.member() {
            let raft = member.raft.server_metrics().borrow_watched().clone();
            (status.id, status.cluster_id) = (member.id, member.cluster_id);
            status.term = raft.vote.leader_id.term;
            status.set_role(match raft.state {
                // It has its identity, but `init` or `add` has yet to reach it with the log.
                _ if self.is_empty() => Role::Waiting,
                ServerState::Leader => Role::Leader,
                ServerState::Candidate => Role::Candidate,
                ServerState::Follower => Role::Follower,
                ServerState::Learner | ServerState::Shutdown => Role::Learner,
            });
        }
        status
    }

    pub fn gauges(&self) -> Vec<Gauge> {
        let (status, summary) = (self.status(), self.applied.now().summary);
        let snapshot_bytes = self.snapshots.current().map_or(0, |file| file.size_bytes());
        let raft =
            self.member().ok().map(|member| member.raft.data_metrics().borrow_watched().clone());
        let last = raft.as_ref().and_then(|raft| raft.last_log).map_or(0, |id| id.index);
        let purged = raft.as_ref().and_then(|raft| raft.purged).map_or(0, |id| id.index);
        let matched = raft.iter().flat_map(|raft| raft.replication.iter().flatten());
        let slowest = matched.map(|(_, id)| id.map_or(0, |id| id.index)).min();
        vec![
            ("ready", "1 if this node is in touch with a quorum", status.ready.into()),
            ("leader", "1 if this node leads", self.is_leader().into()),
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
            ("waiters", "Owners waiting for locks, in the whole cluster", summary.waiters.into()),
            ("sessions", "Sessions, in the whole cluster", summary.sessions.into()),
            ("watchers", "Watches on this node", self.applied.history.watchers() as u64),
            ("queued_bytes", "Writes waiting on this node", self.writes.queued_bytes() as u64),
            ("buffered_bytes", "Changes not yet written to sled", self.state.buffered_bytes()),
            ("log_bytes", "The log's size on disk", self.log.disk_bytes()),
            ("snapshot_bytes", "The snapshot's size on disk", snapshot_bytes),
        ]
    }
}
