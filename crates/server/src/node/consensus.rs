//! This node as a member of a cluster: its identity, its Raft, and who leads.
//!
//! Raft needs a node id, so it starts only once the node has an identity, which it then never changes:
//!
//! ```text
//! empty directory --`enroll`, by `cluster init` or `add`--+
//!                                                         +--> Member: Raft runs
//! directory with an identity --`resume`, at the start-----+
//! ```
//!
//! Until then [`Consensus::member`] fails, and with it every request.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use nxkv_proto::peer::Enrollment;
use nxkv_store::{DataDir, Identity, Log, Membership, StateMachine, Types, Vote};
use openraft::{RaftLogReader, SnapshotPolicy, async_runtime::WatchReceiver, errors::Fatal};
use tokio::{
    sync::{Mutex, SetOnce, watch},
    time::timeout,
};
use tracing::info;

use crate::{
    config::Config,
    error::Error,
    metrics::Metrics,
    peer::{Addressee, Lane, Network, Peer, Peers},
};

pub type Raft = openraft::Raft<Types, StateMachine>;

/// A node that has its identity, and whose Raft runs.
pub struct Member {
    pub cluster_id: u64,
    pub id: u64,
    pub raft: Raft,
    /// It was the leader when it last stopped.
    has_led_last: bool,
    may_stand: SetOnce<()>,
}

/// Who leads, as far as this node knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownLeader {
    pub id: u64,
    pub address: String,
    pub vote: Vote,
}

impl Member {
    /// Lets it stand for election, which a former leader does at once. Until the others have been asked, its
    /// directory may be an old copy, and to win with that would lose acknowledged writes.
    pub async fn begin_standing(&self) -> Result<()> {
        self.may_stand.set(()).ok();
        self.raft.runtime_config().elect(true);
        if self.has_led_last {
            self.raft.trigger().elect(false).await?;
        }
        Ok(())
    }

    pub async fn await_standing(&self) {
        self.may_stand.wait().await;
    }

    /// The latest in this node's log.
    pub fn membership(&self) -> Membership {
        self.raft.server_metrics().borrow_watched().membership_config.membership().clone()
    }
}

fn raft_config(election_timeout: Duration) -> Result<openraft::Config> {
    let timeout_ms = election_timeout.as_millis() as u64;
    let config = openraft::Config {
        heartbeat_interval: timeout_ms / 6,
        election_timeout_min: timeout_ms / 2,
        election_timeout_max: timeout_ms,
        // See `Member::begin_standing`.
        enable_elect: false,
        enable_leader_restore: Some(false),
        // A node that was cut off comes back without forcing an election.
        enable_pre_vote: Some(true),
        // A leader with no quorum falls silent, so that the followers that it still reaches can vote.
        quorum_loss_probe_interval: Some(timeout_ms * 2),
        // Only for `LeaderDuties::unconfirmed_point`. No reply rests on a lease.
        enable_local_lease_read: Some(true),
        backoff: Some("10ms 20ms ...200ms".into()),
        // `compaction` decides when to snapshot and purge, by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Default::default()
    };
    Ok(config.validate()?)
}

/// Raft, and what it takes to start it and to reach the other members.
pub struct Consensus {
    election_timeout: Duration,
    peer_listen: SocketAddr,
    peers: Peers,
    dir: Arc<DataDir>,
    log: Log,
    /// Raft takes the state machine when the node gets its identity.
    machine: Mutex<Option<StateMachine>>,
    member: SetOnce<Member>,
    leader: watch::Sender<Option<KnownLeader>>,
}

impl Consensus {
    pub(super) fn new(
        config: &Config,
        peers: Peers,
        dir: Arc<DataDir>,
        log: Log,
        machine: StateMachine,
    ) -> Self {
        Self {
            election_timeout: config.election_timeout,
            peer_listen: config.peer_listen,
            peers,
            dir,
            log,
            machine: Mutex::new(Some(machine)),
            member: SetOnce::new(),
            leader: Default::default(),
        }
    }

    pub fn election_timeout(&self) -> Duration {
        self.election_timeout
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    /// Waits until this node has its identity.
    pub async fn await_member(&self) -> &Member {
        self.member.wait().await
    }

    /// Tells of each change of [`Self::leader`].
    pub fn leaders(&self) -> watch::Receiver<Option<KnownLeader>> {
        self.leader.subscribe()
    }

    /// It fails until this node has its identity.
    pub fn member(&self) -> Result<&Member, Error> {
        self.member.get().ok_or_else(|| {
            Error::unavailable("this node is in no cluster yet; run `nxkv cluster init` or `add`")
        })
    }

    pub fn leader(&self) -> Option<KnownLeader> {
        self.leader.borrow().clone()
    }

    pub fn is_me(&self, id: u64) -> bool {
        self.member.get().is_some_and(|member| member.id == id)
    }

    /// Only a hint: it may have been deposed without knowing.
    pub fn is_leader(&self) -> bool {
        self.leader.borrow().as_ref().is_some_and(|leader| self.is_me(leader.id))
    }

    /// Waits until the leader is one that `wanted` accepts. `None` after two election timeouts.
    pub async fn await_leader(&self, wanted: impl Fn(u64) -> bool) -> Option<u64> {
        let mut leaders = self.leader.subscribe();
        let leader = leaders.wait_for(|leader| leader.as_ref().is_some_and(|it| wanted(it.id)));
        timeout(self.election_timeout() * 2, leader).await.ok()?.ok()?.as_ref().map(|it| it.id)
    }

    /// Whether it has never voted or stored an entry.
    pub fn is_empty(&self) -> bool {
        self.log.is_empty()
    }

    /// A connection to another member.
    pub fn call(&self, id: u64, address: &str, lane: Lane) -> Result<Peer, Error> {
        let to = Addressee { cluster_id: self.member()?.cluster_id, id };
        self.peers.call(address, lane, Some(to))
    }

    /// Takes the identity offered, unless this node has one. Returns the one that it has then.
    pub async fn enroll(&self, offer: Enrollment) -> Result<Enrollment> {
        let mut machine = self.machine.lock().await;
        if let Some(machine) = machine.take() {
            let peer_listen = self.peer_listen.to_string();
            let identity =
                Identity { cluster_id: offer.cluster_id, node_id: offer.node_id, peer_listen };
            let (dir, stored) = (self.dir.clone(), identity.clone());
            self.dir.threads().blocking(move || dir.set_identity(&stored)).await??;
            self.start_raft(&identity, machine).await?;
            self.member()?.begin_standing().await?;
        }
        let member = self.member.get().context("this node failed to start; see its log")?;
        Ok(Enrollment { cluster_id: member.cluster_id, node_id: member.id })
    }

    /// Starts Raft under the identity that the data directory holds.
    pub async fn resume(&self, identity: &Identity) -> Result<&Member> {
        let machine = self.machine.lock().await.take().context("Raft is running already")?;
        self.start_raft(identity, machine).await?;
        Ok(self.member()?)
    }

    async fn start_raft(&self, identity: &Identity, machine: StateMachine) -> Result<()> {
        let (cluster_id, id) = (identity.cluster_id, identity.node_id);
        let config = Arc::new(raft_config(self.election_timeout())?);
        self.peers.call_as(id);
        let network = Network { peers: self.peers.clone(), cluster_id };
        let vote = self.log.clone().read_vote().await?;
        let has_led_last = vote.is_some_and(|vote| vote.committed && vote.leader_id.node_id == id);
        let raft = Raft::new(id, config, network, self.log.clone(), machine).await?;
        // The first metrics are blank. A round trip through Raft's loop ends after the real ones are out.
        raft.is_initialized().await?;
        info!("this is node {id} of cluster {cluster_id:016x}");
        let member = Member { cluster_id, id, raft, has_led_last, may_stand: SetOnce::new() };
        self.member.set(member).ok().context("Raft is running already")
    }

    /// Publishes who leads, and fails when Raft does.
    pub(super) async fn follow_raft(self: Arc<Self>, metrics: Arc<Metrics>) -> Result<()> {
        let raft = &self.member.wait().await.raft;
        let mut changes = raft.server_metrics();
        let mut last_vote = None;
        loop {
            let now = changes.borrow_watched().clone();
            let leader = now.current_leader.and_then(|id| {
                let address = now.membership_config.get_node(&id)?.addr.clone();
                Some(KnownLeader { id, address, vote: now.vote })
            });
            if let Some(leader) = &leader
                && last_vote.replace(leader.vote) != Some(leader.vote)
            {
                info!(term = leader.vote.leader_id.term, "node {} leads", leader.id);
                metrics.leader_changes.inc();
            }
            self.leader.send_if_modified(|old| std::mem::replace(old, leader.clone()) != leader);

            if changes.changed().await.is_err() {
                let state = raft.metrics().borrow_watched().running_state.clone();
                // Its message has its causes in it already.
                bail!("{}", state.err().unwrap_or(Fatal::Stopped));
            }
        }
    }
}
