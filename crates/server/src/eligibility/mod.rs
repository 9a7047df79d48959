//! Whether this node may go on as a member.
//!
//! Raft tells a node nothing when it has been removed, when its data directory is an old copy, or when
//! its whole cluster has been replaced by a restore. So every node asks the other members: once before
//! it opens its ports, and then twice a second. `responder` answers, and `stop_reason` weighs the
//! answers.
//!
//! Say that nodes 2 and 3 are lost, and a new cluster is restored at node 1's address:
//!
//! 1. Node 2 boots after all, and sends an inquiry to the addresses of nodes 1 and 3.
//! 2. The restored node answers with its lineage: a later generation, from the data of these members.
//! 3. Node 2 stops Raft, and marks its directory as retired so that it never starts again.
//! 4. It tells node 3, which checks the same facts against its own membership and stops too.
//!
//! A node never stops for want of an answer, and 0.1.0 neither asks nor answers.

mod responder;
mod stop_reason;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures::future::join_all;
use nxkv_proto::{
    peer::{self as pb, Inquiry, Retirement, Testimony},
    raft::membership,
};
use nxkv_store::{DataDir, Lineage, LogId, codec::encode_log_id};
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::{
    sync::SetOnce,
    time::{sleep, timeout},
};
use tracing::warn;

pub use self::stop_reason::StopReason;
use self::{
    responder::Responder,
    stop_reason::{LocalFacts, MemberList},
};
use crate::{
    config::Config,
    node::Member,
    peer::{Addressee, Lane, Peers},
};

const INQUIRY_INTERVAL: Duration = Duration::from_millis(500);
/// An answer is awaited for an election timeout, kept between these two. A silent member delays a
/// start by as much.
const ANSWER_WAIT_MIN: Duration = Duration::from_secs(1);
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(3);

/// Asks the other members whether this node may go on, and answers when they ask.
pub struct Eligibility {
    dir: Arc<DataDir>,
    peers: Peers,
    answer_wait: Duration,
    responder: Responder,
    /// The newest membership that anyone has told of. A removed node finds later leaders by it.
    newest_heard: Mutex<MemberList>,
    /// Set when another member brings word of a successor.
    superseded: SetOnce<StopReason>,
}

impl Eligibility {
    pub fn new(config: &Config, dir: Arc<DataDir>, peers: Peers) -> Self {
        Self {
            dir,
            peers,
            answer_wait: config.election_timeout.clamp(ANSWER_WAIT_MIN, ANSWER_WAIT_MAX),
            responder: Responder::new(config),
            newest_heard: Mutex::default(),
            superseded: SetOnce::new(),
        }
    }

    /// Goes on asking, until this node must stop.
    pub async fn await_stop_reason(&self, me: &Member) -> Result<StopReason> {
        let asking = async {
            let mut metrics = me.raft.server_metrics();
            loop {
                let members = metrics.borrow_watched().membership_config.clone();
                if let Some(stop_reason) = self.inquire(me).await? {
                    return Ok(stop_reason);
                }
                tokio::select! {
                    () = sleep(INQUIRY_INTERVAL) => {}
                    () = self.peers.wrong_node_answered() => {}
                    // So a new member learns its cluster's lineage as soon as it knows whom to ask.
                    // The metrics as a whole change with every message from the leader.
                    Ok(_) = metrics.wait_until(|now| now.membership_config != members) => {}
                }
            }
        };
        tokio::select! {
            stop_reason = self.superseded.wait() => Ok(stop_reason.clone()),
            stop_reason = asking => stop_reason,
        }
    }

    /// Asks every other member once.
    pub async fn inquire(&self, me: &Member) -> Result<Option<StopReason>> {
        let inquiry = Inquiry {
            cluster_id: me.cluster_id,
            id: me.id,
            address: String::new(),
            has_entries: me.raft.data_metrics().borrow_watched().last_log.is_some(),
            stored: committed_and_synced(me).as_ref().map(encode_log_id),
        };
        let asked = self.others(me).into_iter().map(|other| self.ask(other, &inquiry));
        let answers: Vec<_> = join_all(asked).await.into_iter().flatten().collect();
        for (called, testimony) in &answers {
            if (testimony.cluster_id, testimony.id) != (me.cluster_id, called.id) {
                self.peers.reconnect(&called.peer_address);
            }
            if testimony.cluster_id == me.cluster_id {
                self.learn_from(testimony).await?;
            }
        }
        // Not from Raft's metrics, which can be behind what this node has acknowledged. If Raft has
        // failed, that is reported where its cause is known.
        let last_entry = me.raft.with_raft_state(|state| state.log_ids.last().copied()).await;
        Ok(last_entry
            .ok()
            .and_then(|last_entry| self.local_facts(me, last_entry).stop_reason(&answers)))
    }

    /// Answers another node's inquiry.
    pub async fn answer(&self, me: &Member, inquiry: Inquiry) -> Result<Testimony> {
        if inquiry.cluster_id == me.cluster_id {
            self.peers.forget_retirement(inquiry.id);
        }
        let lineage = self.dir.lineage().map(|lineage| pb::Lineage {
            generation: lineage.generation,
            former_addresses: lineage.former_addresses.into_iter().collect(),
        });
        self.responder.answer(me, lineage, &inquiry).await
    }

    /// Takes another node's word that it is stopping.
    pub fn on_retirement(&self, me: &Member, Retirement { id, reason, successor }: Retirement) {
        let facts = self.local_facts(me, None);
        if facts.member_list.addresses.contains_key(&id) {
            warn!("node {id} has stopped for good: {reason}");
            self.peers.note_retirement(id, reason);
        }
        // The sender's membership may be old, and the address one that this cluster has given up.
        if let Some(successor) = successor.filter(|it| facts.is_superseded_by(it)) {
            self.superseded.set(StopReason::Superseded(successor)).ok();
        }
    }

    /// Stops Raft, keeps this node from starting again, and tells the others. Returns what to tell the
    /// operator.
    pub async fn retire(&self, me: &Member, stop_reason: StopReason) -> anyhow::Error {
        let reason = stop_reason.explain(me.id);
        me.raft.shutdown().await.ok();
        let (dir, recorded) = (self.dir.clone(), reason.clone());
        if let Ok(Err(error)) = self.dir.threads().blocking(move || dir.retire(&recorded)).await {
            warn!("cannot record that this node has stopped for good: {error}");
        }

        let successor = match stop_reason {
            StopReason::Superseded(successor) => Some(successor),
            StopReason::Removed | StopReason::Reverted => None,
        };
        let retirement = Retirement { id: me.id, reason: reason.clone(), successor };
        let tell = async |other: membership::Member| {
            let to = Addressee { cluster_id: me.cluster_id, id: other.id };
            let mut peer = self.peers.call(&other.peer_address, Lane::Inquiries, Some(to)).ok()?;
            timeout(self.answer_wait, peer.retire(retirement.clone())).await.ok()
        };
        join_all(self.others(me).into_iter().map(tell)).await;
        anyhow!(reason)
    }

    async fn ask(
        &self,
        other: membership::Member,
        inquiry: &Inquiry,
    ) -> Option<(membership::Member, Testimony)> {
        let mut peer = self.peers.call(&other.peer_address, Lane::Inquiries, None).ok()?;
        let asked = peer.inquire(Inquiry { address: other.peer_address.clone(), ..*inquiry });
        let testimony = timeout(self.answer_wait, asked).await.ok()?.ok()?.into_inner();
        Some((other, testimony))
    }

    /// Takes from a node of the same cluster a newer membership, and the lineage that only the first
    /// node of a restored cluster has from the start.
    async fn learn_from(&self, testimony: &Testimony) -> Result<()> {
        {
            let mut heard = self.newest_heard.lock();
            *heard = std::mem::take(&mut *heard).newer(MemberList::in_testimony(testimony));
        }
        if let Some(pb::Lineage { generation, former_addresses }) = testimony.lineage.clone()
            && self.dir.lineage().is_none()
        {
            let former_addresses = former_addresses.into_iter().collect();
            let dir = self.dir.clone();
            self.dir
                .threads()
                .blocking(move || dir.set_lineage(Lineage { generation, former_addresses }))
                .await??;
        }
        Ok(())
    }

    fn member_list(&self, me: &Member) -> MemberList {
        let logged = MemberList::of(&me.raft.server_metrics().borrow_watched().membership_config);
        logged.newer(self.newest_heard.lock().clone())
    }

    fn others(&self, me: &Member) -> Vec<membership::Member> {
        self.member_list(me).members().filter(|other| other.id != me.id).collect()
    }

    fn local_facts(&self, me: &Member, last_entry: Option<LogId>) -> LocalFacts {
        let generation = self.dir.lineage().map_or(0, |lineage| lineage.generation);
        LocalFacts {
            cluster_id: me.cluster_id,
            generation,
            last_entry,
            member_list: self.member_list(me),
        }
    }
}

/// An entry that this node can never rightly lose. Applying can be ahead of its own sync, and what is
/// synced can be uncommitted. Of two entries from one leader, the later one's log holds the earlier.
fn committed_and_synced(me: &Member) -> Option<LogId> {
    let applied = me.raft.data_metrics().borrow_watched().last_applied?;
    let synced = me.raft.watch_log_progress().get()?.last_log_id?;
    (applied.leader_id == synced.leader_id).then(|| applied.min(synced))
}
