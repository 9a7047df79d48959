//! What a node does for the others, and for itself, while it leads.

use std::{future::ready, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use nxkv_machine::encode_entry;
use nxkv_proto::peer::{Proposal, ReadPoint, Rejection};
use nxkv_store::{Command, Types};
use openraft::{
    ReadPolicy, errors::ClientWriteError, raft::WriteOption, type_config::alias::LeaderIdOf,
};
use tokio::time::{sleep, timeout};

use super::Node;
use crate::limits::{PROPOSALS_MAX, RETRY};

/// While anything waits on the clock, the log is stamped this often. It bounds what a restart of every
/// node can add to a TTL, besides the time that they are down.
const TICK_MS: u64 = 150;
/// How often the leader looks for a deadline that is new.
const LOOK: Duration = Duration::from_millis(20);

impl Node {
    /// Proposes batches, and yields those that were certainly not appended.
    pub fn propose_all(
        self,
        proposals: impl Stream<Item = Proposal> + Send,
    ) -> impl Stream<Item = Rejection> + Send {
        let propose = move |Proposal { sequence, batch }| {
            let node = self.clone();
            async move { node.is_rejected(Some(&batch)).await.then_some(Rejection { sequence }) }
        };
        proposals.map(propose).buffer_unordered(PROPOSALS_MAX).filter_map(ready)
    }

    /// Stamps and proposes an entry, and waits for its fate.
    async fn is_rejected(&self, batch: Option<&Bytes>) -> bool {
        let Ok(member) = self.member() else { return true };
        let Some(((term, node_id), clock)) = self.applied.clock.read(member.id) else {
            return true;
        };
        let only_this_reign = WriteOption::expect_leader(LeaderIdOf::<Types> { term, node_id });
        let entry = Command(encode_entry(clock, term, batch));
        let Ok(mut fate) = member.raft.client_write_many([entry], only_this_reign).await else {
            return false;
        };
        // Not `forward_to_leader()`, which also covers an entry that was appended and may yet commit.
        matches!(
            fate.next().await,
            Some(Ok(Err(
                ClientWriteError::ForwardToLeader(_) | ClientWriteError::PreconditionFailed(_)
            )))
        )
    }

    /// Confirms with a quorum that this node still leads, and tells how far to apply before reading.
    pub async fn read_point(&self) -> Option<ReadPoint> {
        let member = self.member().ok()?;
        let confirmed = member.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        let read = confirmed.read_log_id();
        // The clock is this reign's only once its first entry is applied, so the index is committed.
        let (reign, clock) = self.applied.clock.read(member.id)?;
        let leader = confirmed.noop_log_id().leader_id;
        let point = ReadPoint { index: read.index(), clock: Some(clock) };
        (reign == (leader.term, leader.node_id)).then_some(point)
    }

    /// Moves the replicated clock when no write does, so that keys expire and waiters are woken.
    pub(super) async fn tick(self) -> Result<()> {
        let id = self.member.wait().await.id;
        loop {
            let summary = self.applied.now().summary;
            let clock = self.applied.clock.read(id).filter(|_| self.is_leader());
            let Some(((_, clock), due_ms)) = clock.zip(summary.due_ms) else {
                sleep(LOOK).await;
                continue;
            };
            // Work that the last entry left over goes on at once; deadlines in close file share a tick.
            let soonest_ms = summary.now_ms + RETRY.as_millis() as u64;
            let tick_ms = match due_ms <= summary.now_ms {
                true => due_ms,
                false => due_ms.clamp(soonest_ms, summary.now_ms + TICK_MS),
            };
            if clock.now_ms < tick_ms {
                sleep(Duration::from_millis(tick_ms - clock.now_ms).min(LOOK)).await;
            } else if timeout(self.election_timeout(), self.is_rejected(None)).await == Ok(true) {
                sleep(LOOK).await;
            }
        }
    }
}
