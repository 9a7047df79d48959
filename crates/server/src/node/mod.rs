//! The node: one cheap handle through which the front ends reach the replicated state.
//!
//! Behind [`Node`] are parts, each a type with its own state. A part uses only those below it:
//!
//! ```text
//! Locks  Pops  Watches  PubSub          calls that wait for something to be applied
//! Listings                              many keys at one revision
//! Submitter                             chooses between a local read and the log
//! Writer                                sees each write into the log exactly once
//! ReadRounds                            makes local reads linearizable
//! LeaderDuties  Failover  Compaction    stamping and proposing; quick elections; snapshots
//! Consensus  Replica                    Raft and who leads; this node's copy of the state
//! ```
//!
//! News travels up by one way only: the store tells the `Announcer` of each entry that it has applied.
//!
//! A SETNX on a follower goes from [`Node::execute`] to the `Writer`, whose task batches it and sends
//! it to the leader's `LeaderDuties`. That stamps the batch and proposes it. Once Raft has committed it,
//! every node applies it, and on this one the `Announcer` hands its outcome back to the `Writer`.

mod announcer;
mod clock;
mod compaction;
mod consensus;
mod digests;
mod execute;
mod failover;
mod leadership;
mod listings;
mod locks;
mod parts;
mod pops;
mod pubsub;
mod read;
mod replica;
mod status;
mod watches;
mod write;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use nxkv_machine::{
    CheckedTxn,
    command::{Clock, Outcome},
};
use nxkv_proto::{peer::Greeting, v1::NodeStatus};
use nxkv_store::{DataDir, StateGuard};
use tokio::{
    sync::watch,
    task::{JoinSet, spawn_blocking},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use self::{
    compaction::Compaction, consensus::KnownLeader, digests::Digests, failover::Failover,
    leadership::LeaderDuties, parts::Parts,
};
pub use self::{
    consensus::{Consensus, Member},
    execute::{Execution, Order, accepted, only_reply},
    listings::Listing,
    locks::{LockClaim, LockResult},
    parts::Control,
    pops::BlockingPop,
    pubsub::{PubSub, Subscriber, Topic},
    read::Contact,
    watches::{Filter, OpenWatch, Start, Update},
};
use crate::{
    budget::{MemoryBudget, MemoryPermit},
    config::Config,
    env::Env,
    error::Error,
    limits::WAIT,
    metrics::{Gauge, Metrics},
    peer::Peers,
};

/// A running node. Clones share it.
#[derive(Clone)]
pub struct Node(Arc<Parts>);

impl Node {
    /// Opens the store, and adds the node's background work to `tasks`. Raft starts with its identity.
    pub async fn open(
        config: Config,
        env: Env,
        dir: Arc<DataDir>,
        peers: Peers,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Parts::start(config, env, dir, peers, tasks).await?)))
    }

    /// Stops Raft, and spares the next start a long replay.
    pub async fn close(&self) -> Result<()> {
        if let Ok(member) = self.0.control.consensus.member() {
            member.raft.shutdown().await?;
        }
        let (compaction, state) =
            (self.0.control.compaction.clone(), self.0.state.freeze(&[], None));
        Ok(spawn_blocking(move || compaction.snapshot_at_stop(state)).await?)
    }

    /// The deadline of a request that this node makes for itself.
    pub fn deadline() -> Instant {
        Instant::now() + WAIT
    }

    /// The earliest that a request may have arrived, if it has just been read. Its wait limit counts
    /// from then.
    pub fn arrival(&self) -> Instant {
        self.0.stalls.arrival()
    }

    /// Runs transactions, each exactly once, holding them through an election. No outcome is `DEFERRED`.
    pub fn execute(&self, txns: Vec<CheckedTxn>, order: Order, deadline: Instant) -> Execution<'_> {
        self.0.executor.execute(txns, order, deadline)
    }

    /// [`Self::execute`] for one transaction.
    pub fn transact(
        &self,
        txn: CheckedTxn,
        deadline: Instant,
    ) -> impl Future<Output = Result<Outcome, Error>> {
        self.0.executor.transact(txn, deadline)
    }

    /// Returns, with the leader's clock, once this node has applied every write that was acknowledged
    /// before the call.
    pub async fn barrier(&self, deadline: Instant) -> Result<Clock, Error> {
        self.0.reads.barrier(deadline).await
    }

    /// This node's state, which is current only after [`Self::barrier`]. Applying waits while it is held.
    pub fn view(&self) -> StateGuard<'_> {
        self.0.state.read()
    }

    /// Reads `key`, or with `as_prefix` every key that starts with it, without stopping writes.
    pub async fn list(
        &self,
        db: u32,
        key: &[u8],
        as_prefix: bool,
        with_values: bool,
        deadline: Instant,
    ) -> Result<Listing, Error> {
        self.0.listings.list(db, key, as_prefix, with_values, deadline).await
    }

    /// Returns the watch, and the initial state if that was asked for.
    pub async fn watch(
        &self,
        filter: Filter,
        start: Start,
        deadline: Instant,
    ) -> Result<(OpenWatch, Option<Listing>), Error> {
        self.0.watches.watch(filter, start, deadline).await
    }

    /// Takes a lock, waiting for up to `wait`, or until `gone`. Dropping the future gives up the place.
    pub fn acquire(
        &self,
        claim: LockClaim,
        wait: Duration,
        deadline: Instant,
        gone: impl Future<Output = ()>,
    ) -> impl Future<Output = Result<LockResult, Error>> {
        self.0.locks.acquire(claim, wait, deadline, gone)
    }

    /// Returns once the lock calls whose callers have gone are out of their queues.
    pub async fn withdrawals_done(&self) {
        self.0.locks.withdrawals_done().await
    }

    /// Pops once there is something to take. `None` if the time runs out first. Nothing is sent to the
    /// log once `gone` has completed.
    pub fn pop(
        &self,
        pop: BlockingPop,
        gone: impl Future<Output = ()>,
    ) -> impl Future<Output = Result<Option<(Outcome, MemoryPermit)>, Error>> {
        self.0.pops.pop(pop, gone)
    }

    pub fn blocked_pops(&self) -> usize {
        self.0.pops.lines.calls()
    }

    pub fn pubsub(&self) -> &Arc<PubSub> {
        &self.0.pubsub
    }

    /// The memory for this node's clients.
    pub fn budget(&self) -> &MemoryBudget {
        &self.0.budget
    }

    /// Finds out whether this node can serve now, by doing what a read does.
    pub async fn probe(&self) -> Result<(), Error> {
        if self.stopping().is_cancelled() {
            return Err(Error::stopping());
        }
        self.barrier(Instant::now() + self.0.control.config.election_timeout).await.map(drop)
    }

    /// Whether this node is in touch with a quorum, and each change of that.
    pub fn contact(&self) -> watch::Receiver<Contact> {
        self.0.reads.contact()
    }

    /// Cancelled when the front ends should finish what they have begun, and take no more.
    pub fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    /// Only a hint: it may have been deposed without knowing.
    pub fn is_leader(&self) -> bool {
        self.0.control.consensus.is_leader()
    }

    /// It fails until this node is in a cluster.
    pub fn cluster_id(&self) -> Result<u64, Error> {
        self.0.control.consensus.member().map(|member| member.cluster_id)
    }

    /// How many members vote, by this node's log.
    pub fn voters(&self) -> usize {
        self.0
            .control
            .consensus
            .member()
            .map_or(0, |member| member.membership().voter_ids().count())
    }

    pub fn status(&self) -> NodeStatus {
        self.0.reporter.status()
    }

    /// What this node tells a peer that asks who it is.
    pub fn greeting(&self) -> Greeting {
        self.0.reporter.greeting()
    }

    pub fn gauges(&self) -> Vec<Gauge> {
        self.0.reporter.gauges()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// This process's random name.
    pub fn origin(&self) -> u64 {
        self.0.origin
    }

    pub fn env(&self) -> &Env {
        &self.0.env
    }

    /// The parts that run the cluster itself. A front end has no use for them.
    pub fn control(&self) -> &Control {
        &self.0.control
    }
}
