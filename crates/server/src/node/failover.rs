//! Replacing a leader sooner than an election timeout would: when it stops, and when it dies.
//!
//! A process that dies has its connections closed by its kernel. If a majority of the voters find the
//! leader's port closed, the one with the longest log campaigns at once, as if the leader had handed
//! over to it. One broken link convinces no majority. A wrong guess costs an election and nothing more,
//! since no read or write relies on a leader's lease.

use std::sync::Arc;

use anyhow::Result;
use futures::future::join_all;
use nxkv_proto::peer::{Suspicion, TransferRequest};
use nxkv_store::{Vote, codec};
use openraft::async_runtime::WatchReceiver;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{Consensus, KnownLeader, Member};
use crate::{
    error::Error,
    limits::FAILOVER_PROBE_INTERVAL,
    peer::{Lane, wire},
};

/// Moves the lead, without waiting for an election timeout.
pub struct Failover {
    consensus: Arc<Consensus>,
    leader_lost: Notify,
}

impl Failover {
    pub(super) fn new(consensus: Arc<Consensus>) -> Self {
        Self { consensus, leader_lost: Notify::new() }
    }

    /// The connection to the leader has closed, or could not be made.
    pub(super) fn on_leader_lost(&self) {
        self.leader_lost.notify_one();
    }

    pub(super) async fn replace_dead_leaders(self: Arc<Self>) -> Result<()> {
        let member = self.consensus.await_member().await;
        // It may choose itself.
        member.await_standing().await;
        loop {
            self.leader_lost.notified().await;
            if let Some(leader) = self.consensus.leader() {
                self.replace_if_dead(member, leader).await;
            }
            sleep(FAILOVER_PROBE_INTERVAL).await;
        }
    }

    /// The suspicion is `shared` if this node follows the leader with this vote, and finds its port
    /// closed. Silence is no evidence: a busy leader is silent too.
    pub async fn suspect(&self, vote: Vote) -> Suspicion {
        let leader = self
            .consensus
            .leader()
            .filter(|leader| leader.vote == vote && !self.consensus.is_me(leader.id));
        let (Some(leader), Ok(member)) = (leader, self.consensus.member()) else {
            return Suspicion::default();
        };
        let hello = self.consensus.peers().hello(&leader.address);
        let probe = timeout(self.consensus.election_timeout() / 6, hello).await;
        let last = member.raft.data_metrics().borrow_watched().last_log;
        Suspicion {
            shared: matches!(probe, Ok(Err(_))),
            last: last.as_ref().map(codec::encode_log_id),
        }
    }

    /// `None` if the leader was not replaced, for whatever reason. Raft's own timeout remains.
    async fn replace_if_dead(&self, member: &Member, leader: KnownLeader) -> Option<()> {
        let own = self.suspect(leader.vote).await;
        if !own.shared {
            return None;
        }
        let membership = member.membership();
        let peer =
            |id| self.consensus.call(id, &membership.get_node(&id)?.addr, Lane::Control).ok();
        let ask = async |id| {
            if id == member.id {
                return Some((id, own));
            }
            let mut peer = peer(id)?;
            let asked = peer.suspect(codec::encode_vote(&leader.vote));
            let answer = timeout(self.consensus.election_timeout() / 3, asked).await.ok()?.ok()?;
            Some((id, answer.into_inner()))
        };
        let answers = join_all(membership.voter_ids().filter(|&id| id != leader.id).map(ask)).await;
        let agreed: Vec<_> = answers.into_iter().flatten().filter(|(_, it)| it.shared).collect();
        if agreed.len() <= membership.voter_ids().count() / 2 {
            return None;
        }

        let (to, best) =
            agreed.into_iter().max_by_key(|(id, it)| (it.last.map(codec::decode_log_id), *id))?;
        info!("a majority finds the port of node {} closed; node {to} stands", leader.id);
        let request =
            TransferRequest { from: Some(codec::encode_vote(&leader.vote)), to, last: best.last };
        if to == member.id {
            member.raft.handle_transfer_leader(wire::decode_transfer(request)).await.ok()?.ok()?;
        } else {
            let mut peer = peer(to)?;
            let asked = peer.transfer_leader(request);
            timeout(self.consensus.election_timeout(), asked).await.ok()?.ok()?;
        }
        self.consensus.await_leader(|id| id != leader.id).await.map(drop)
    }

    /// Makes another voter the leader: `wanted`, or else the one that is furthest along.
    pub async fn transfer_leadership(&self, wanted: Option<u64>) -> Result<u64, Error> {
        let member = self.consensus.member()?;
        let metrics = member.raft.metrics().borrow_watched().clone();
        let (Some(matched), Some(heard)) = (metrics.replication, metrics.heartbeat) else {
            return Err(Error::unavailable("this node does not lead"));
        };
        let is_awake = |id: &u64| {
            let heard = heard.get(id).copied().flatten();
            heard.is_some_and(|at| {
                openraft::Instant::elapsed(&*at) < self.consensus.election_timeout()
            })
        };
        let voters = metrics.membership_config.voter_ids();
        let fit = voters.filter(|&id| id != member.id && wanted.is_none_or(|wanted| id == wanted));
        let Some(to) = fit.filter(is_awake).max_by_key(|id| matched.get(id).copied()) else {
            return Err(Error::refused(match wanted {
                Some(id) => format!("node {id} is not a voter that the leader can reach"),
                None => "the leader can reach no other voter".into(),
            }));
        };
        member.raft.trigger().transfer_leader(to).await.map_err(|_| Error::stopping())?;
        let leader = self
            .consensus
            .await_leader(|id| wanted.map_or(id != member.id, |wanted| id == wanted))
            .await;
        leader.ok_or_else(|| Error::unavailable(format!("node {to} did not take over")).unknown())
    }

    /// Before stopping: gives up the lead, and stands for it no more.
    pub async fn step_aside(&self) {
        let Ok(member) = self.consensus.member() else { return };
        member.raft.runtime_config().elect(false);
        if self.consensus.is_leader()
            && member.membership().voter_ids().count() > 1
            && let Err(error) = self.transfer_leadership(None).await
        {
            warn!("cannot hand over: {error}");
        }
    }
}
