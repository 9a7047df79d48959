//! What a node does for the others, and for itself, while it leads.
//!
//! - It stamps each batch with the cluster's time, and proposes it to Raft.
//! - It confirms with a quorum how far a reader must have applied the log.
//! - It proposes empty entries when a key is due to expire and no write moves the clock.
//!
//! A batch's outcome does not come back this way: its sender finds that in the log. The leader answers
//! only with a rejection, which promises that this copy of the batch will never be applied.

use std::{future::ready, sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use nxkv_machine::{
    command::{Clock, Leader},
    encode_entry,
    level::LEVEL_MAX,
};
use nxkv_proto::peer::{Proposal, ReadPoint, Rejection};
use nxkv_store::{Command, Types};
use openraft::{
    ReadPolicy, async_runtime::WatchReceiver, errors::ClientWriteError, raft::WriteOption,
    type_config::alias::LeaderIdOf,
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Consensus, Member, clock::ClusterClock, replica::Replica};
use crate::{
    env::Env,
    limits::{
        EXPIRY_POLL_INTERVAL, LONG_REST_FACTOR, PROPOSALS_MAX, STAMP_INTERVAL_MAX_MS,
        STAMP_INTERVAL_MIN_MS, SWEEP_QUIET, SWEEP_REST_MAX, UPTIME_INTERVAL,
    },
};

/// What became of an entry that was offered to Raft.
#[derive(Debug, PartialEq, Eq)]
enum Proposed {
    /// It is in no log, and never will be.
    Rejected,
    /// It may have been committed, or may be yet.
    Appended,
    /// Raft has stopped, and the node is about to.
    Stopped,
}

/// The leader's side of writes and reads. On any other node it rejects everything.
pub struct LeaderDuties {
    consensus: Arc<Consensus>,
    replica: Replica,
    clock: Arc<ClusterClock>,
    env: Env,
    started: Instant,
    /// Held from when an entry's deadline is checked until Raft has the entry. It keeps when the last
    /// batch came.
    proposing: Mutex<Option<Instant>>,
}

impl LeaderDuties {
    pub(super) fn new(
        consensus: Arc<Consensus>,
        replica: Replica,
        clock: Arc<ClusterClock>,
        env: Env,
    ) -> Self {
        Self {
            consensus,
            replica,
            clock,
            env,
            started: Instant::now(),
            proposing: Mutex::default(),
        }
    }

    /// The scale on which other nodes give their batches' deadlines.
    pub fn uptime_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// Proposes batches, and yields those that were certainly not appended, and now and then the uptime.
    pub fn propose_all(
        self: Arc<Self>,
        proposals: impl Stream<Item = Proposal> + Send,
    ) -> impl Stream<Item = Rejection> + Send {
        let uptimes = stream::unfold(self.clone(), |this| async {
            sleep(UPTIME_INTERVAL).await;
            Some((Some(Rejection { sequence: 0, uptime_ms: Some(this.uptime_ms()) }), this))
        });
        let propose = move |Proposal { sequence, batch, until_uptime_ms }| {
            let this = self.clone();
            async move {
                let deadline = until_uptime_ms
                    .and_then(|ms| this.started.checked_add(Duration::from_millis(ms)));
                let proposed = this.propose(None, Some(&batch), deadline).await;
                let uptime_ms = Some(this.uptime_ms());
                (proposed == Proposed::Rejected).then_some(Rejection { sequence, uptime_ms })
            }
        };
        let rejections = proposals.map(propose).buffer_unordered(PROPOSALS_MAX).filter_map(ready);
        let then_the_end = rejections.map(Some).chain(stream::iter([None]));
        stream::select(then_the_end, uptimes).scan((), |(), rejection| ready(rejection))
    }

    /// Proposes the entry that raises the feature level, unless `deadline` has passed.
    pub async fn propose_level(&self, level: u32, deadline: Instant) {
        let _ = timeout_at(deadline, self.propose(Some(level), None, Some(deadline))).await;
    }

    /// Stamps and proposes an entry, unless `deadline` has passed, and waits for its fate.
    async fn propose(
        &self,
        new_level: Option<u32>,
        batch: Option<&Bytes>,
        deadline: Option<Instant>,
    ) -> Proposed {
        // Entries reach the log in the order in which they hold this. So even if this node is paused
        // just after the check, nothing that was sent after the deadline gets in ahead of the entry.
        let mut in_order = self.proposing.lock().await;
        let now = Instant::now();
        if batch.is_some() {
            *in_order = Some(now);
        }
        if deadline.is_some_and(|deadline| now > deadline) {
            return Proposed::Rejected;
        }
        let Ok(member) = self.consensus.member() else { return Proposed::Rejected };
        let Some((leader, clock)) = self.clock(member) else { return Proposed::Rejected };
        let only_this_term = WriteOption::expect_leader(raft_id(leader));
        // After the clock, whose reading shows that all the entries of earlier terms are applied.
        let summary = self.replica.progress().summary;
        let level = new_level.unwrap_or(if summary.is_new { LEVEL_MAX } else { summary.level });
        let entry = Command(encode_entry(level, clock, leader, batch));
        let Ok(mut fate) = member.raft.client_write_many([entry], only_this_term).await else {
            return Proposed::Stopped;
        };
        drop(in_order);
        // Not `forward_to_leader()`, which also covers an entry that was appended and may yet commit.
        match fate.next().await {
            Some(Ok(Err(
                ClientWriteError::ForwardToLeader(_) | ClientWriteError::PreconditionFailed(_),
            ))) => Proposed::Rejected,
            _ => Proposed::Appended,
        }
    }

    /// The cluster's time and Unix time, if this node leads and has applied its term's first entry.
    fn clock(&self, member: &Member) -> Option<(Leader, Clock)> {
        let (leader, now_ms) = self.clock.read(member.id, self.env.steady())?;
        let membership = member.raft.server_metrics().borrow_watched().membership_config.clone();
        let others: Vec<_> = membership.voter_ids().filter(|&id| id != member.id).collect();
        let unix = self.consensus.peers().wall_clocks().agreed(
            self.env.unix(),
            &others,
            self.env.steady(),
        );
        Some((leader, Clock { now_ms, wall_offset_ms: unix.as_millis() as i64 - now_ms as i64 }))
    }

    /// Confirms with a quorum that this node still leads, and tells how far to apply before reading.
    pub async fn read_point(&self) -> Option<ReadPoint> {
        let member = self.consensus.member().ok()?;
        if self.replica.progress().summary.is_new {
            // The first entry gives a new cluster its feature level, and no reader may see it without.
            self.propose(None, None, None).await;
            return None;
        }
        Some(self.point(member, ReadPolicy::ReadIndex).await?.0)
    }

    /// As [`Self::read_point`] on a node that a quorum has answered lately, but it asks nobody. So the
    /// point is right only if this leader, which it names, later proves to have led still.
    pub async fn unconfirmed_point(&self) -> Option<(ReadPoint, Leader)> {
        self.point(self.consensus.member().ok()?, ReadPolicy::LeaseRead).await
    }

    /// Whether `leader` made the last entry that this node has applied.
    pub fn has_applied_last_from(&self, leader: Leader) -> bool {
        self.clock.read(leader.node, self.env.steady()).is_some_and(|(last, _)| last == leader)
    }

    async fn point(&self, member: &Member, policy: ReadPolicy) -> Option<(ReadPoint, Leader)> {
        let linearizer = member.raft.get_local_read_linearizer(policy).await.ok()?;
        // The clock is this term's only once its first entry is applied, so the index is committed.
        let (leader, clock) = self.clock(member)?;
        let point = ReadPoint { index: linearizer.read_log_id().index(), clock: Some(clock) };
        (linearizer.noop_log_id().leader_id == raft_id(leader)).then_some((point, leader))
    }

    /// Moves the replicated clock when no write does, so that keys expire and waiters are woken.
    pub(super) async fn tick(self: Arc<Self>) -> Result<()> {
        let id = self.consensus.await_member().await.id;
        loop {
            let summary = self.replica.progress().summary;
            let clock =
                self.clock.read(id, self.env.steady()).filter(|_| self.consensus.is_leader());
            let Some(((_, now_ms), due_ms)) = clock.zip(summary.due_ms) else {
                sleep(EXPIRY_POLL_INTERVAL).await;
                continue;
            };
            // If the last entry left expired keys over, the next is due at once. Otherwise it waits a
            // little, so that keys which expire close together share one entry.
            let soonest_ms = summary.now_ms + STAMP_INTERVAL_MIN_MS;
            let tick_ms = match due_ms <= summary.now_ms {
                true => due_ms,
                false => due_ms.clamp(soonest_ms, summary.now_ms + STAMP_INTERVAL_MAX_MS),
            };
            if now_ms < tick_ms {
                sleep(Duration::from_millis(tick_ms - now_ms).min(EXPIRY_POLL_INTERVAL)).await;
                continue;
            }
            let began = Instant::now();
            let ticked = timeout(self.consensus.election_timeout(), self.propose(None, None, None));
            if let Ok(Proposed::Rejected | Proposed::Stopped) = ticked.await {
                sleep(EXPIRY_POLL_INTERVAL).await;
            } else if due_ms <= summary.now_ms {
                let last_write = *self.proposing.lock().await;
                if let Some(rest) = sweep_rest(began, last_write) {
                    sleep(rest).await;
                }
            }
        }
    }
}

fn raft_id(Leader { term, node }: Leader) -> LeaderIdOf<Types> {
    LeaderIdOf::<Types> { term, node_id: node }
}

/// How long writes have the log to themselves, after a tick that `began` with a sweep behind.
fn sweep_rest(began: Instant, last_write: Option<Instant>) -> Option<Duration> {
    let rest = (began.elapsed() * LONG_REST_FACTOR).min(SWEEP_REST_MAX);
    last_write.filter(|last| *last + SWEEP_QUIET > began).map(|_| rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_sweep_rests_only_while_there_are_writes() {
        let written = Instant::now();
        sleep(Duration::from_millis(3)).await;
        assert_eq!(sweep_rest(written, Some(written)), Some(Duration::from_millis(6)));
        sleep(SWEEP_QUIET).await;
        assert_eq!(sweep_rest(written, Some(written)), Some(SWEEP_REST_MAX));
        assert_eq!(sweep_rest(Instant::now(), Some(written)), None);
        assert_eq!(sweep_rest(written, None), None);
    }
}
