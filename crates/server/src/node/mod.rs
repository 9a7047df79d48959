//! The node: one cheap handle through which the front ends reach the replicated state.
//!
//! Behind [`Node`] are parts, each a type with its own state. A part uses only those below it:
//!
//! ```text
//! Locks  Pops  Watches  PubSub          calls that wait for something to be applied
//! Listings  Logins                      many keys at one revision; tokens that are new
//! Submitter                             chooses between a local read and the log; paces long work
//! Writer                                sees each write into the log exactly once
//! ReadRounds                            makes local reads linearizable
//! LeaderDuties  Failover  Compaction    stamping and proposing; quick elections; snapshots
//! Consensus  Replica                    Raft and who leads; this node's copy of the state
//! ```
//!
//! Every way to a key here takes a [`PermittedTxn`] or the caller's [`Principal`], so a front end cannot
//! forget to check its rights.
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
mod logins;
mod long_work;
mod parts;
mod pops;
mod pubsub;
mod read;
mod replica;
mod starvation;
mod status;
mod watches;
mod write;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use nxkv_machine::{
    Glob, LockSlice, PermittedTxn, Principal,
    command::{Clock, Leader, Outcome},
    lock_slice,
};
use nxkv_proto::{
    peer::Greeting,
    v1::{LocksRequest, NodeStatus},
};
use nxkv_store::{DataDir, StateGuard};
use tokio::{sync::watch, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use self::{
    compaction::Compaction, consensus::KnownLeader, digests::Digests, failover::Failover,
    leadership::LeaderDuties, listings::Selection, parts::Parts,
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
    watches::{Filter, OpenWatch, Start},
};
use crate::{
    access::PortAccess,
    activity::Callers,
    budget::{MemoryBudget, MemoryPermit},
    config::Config,
    env::Env,
    error::Error,
    limits::WAIT,
    metrics::{Metrics, Reading},
    peer::Peers,
    turns::Turns,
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
        Ok(self.env().threads().blocking(move || compaction.snapshot_at_stop(state)).await?)
    }

    /// The deadline of a request that begins now.
    pub fn deadline() -> Instant {
        Instant::now() + WAIT
    }

    /// The earliest that a request may have arrived, if it has just been read. Its wait limit counts
    /// from then.
    pub fn arrival(&self) -> Instant {
        self.0.stalls.arrival()
    }

    /// Runs transactions, each exactly once, holding them through an election. No outcome is `DEFERRED`.
    pub fn execute(
        &self,
        txns: Vec<PermittedTxn>,
        order: Order,
        deadline: Instant,
    ) -> Execution<'_> {
        let txns = txns.into_iter().map(PermittedTxn::into_checked).collect();
        self.0.control.submitter.execute(txns, order, deadline)
    }

    /// [`Self::execute`] for one transaction.
    pub fn transact(
        &self,
        txn: PermittedTxn,
        deadline: Instant,
    ) -> impl Future<Output = Result<Outcome, Error>> {
        self.0.control.submitter.transact(txn.into_checked(), deadline)
    }

    /// Returns, with the leader's clock, once this node has applied every write that was acknowledged
    /// before the call.
    pub async fn barrier(&self, deadline: Instant) -> Result<Clock, Error> {
        self.0.reads.barrier(deadline).await
    }

    /// A quicker [`Self::barrier`] for scripts. If it names a leader, what is then read holds only once
    /// a transaction marked `only_under` that leader has succeeded, or [`Self::confirm`] has said so.
    pub async fn unconfirmed_barrier(
        &self,
        deadline: Instant,
    ) -> Result<(Clock, Option<Leader>), Error> {
        self.0.reads.unconfirmed_barrier(deadline).await
    }

    /// Whether the leader that [`Self::unconfirmed_barrier`] named did lead at that time.
    pub async fn confirm(&self, leader: Leader, deadline: Instant) -> Result<bool, Error> {
        self.0.reads.confirm(leader, deadline).await
    }

    /// This node's state, which is current only after [`Self::barrier`]. Applying waits while it is held.
    pub fn view(&self) -> StateGuard<'_> {
        self.0.state.read()
    }

    /// The names of the caller's keys that match, read without stopping writes.
    pub async fn list(&self, by: &Principal, db: u32, glob: Arc<Glob>) -> Result<Listing, Error> {
        let prefixes = by.rights.keys.under(glob.prefix());
        self.0.listings.names(db, Selection::Prefixes(&prefixes), glob, Self::deadline()).await
    }

    /// How many keys the caller has. It takes time in proportion.
    pub async fn count(&self, by: &Principal, db: u32) -> Result<u64, Error> {
        let prefixes = by.rights.keys.under(&Bytes::new());
        self.0.listings.count(db, Selection::Prefixes(&prefixes), Self::deadline()).await
    }

    /// A stretch of the caller's keys as locks. It is current only after [`Self::barrier`].
    pub fn lock_slice(&self, by: &Principal, request: &LocksRequest) -> LockSlice {
        let (prefixes, after) = (by.rights.keys.under(&request.prefix), request.after.as_deref());
        lock_slice(&self.view(), request.db, &prefixes, after, request.only_acquired)
    }

    /// Returns the watch, and the initial state if that was asked for.
    pub async fn watch(
        &self,
        by: &Principal,
        filter: Filter,
        start: Start,
        deadline: Instant,
    ) -> Result<(OpenWatch, Option<Listing>), Error> {
        if filter.prefix { by.check_prefix(&filter.key) } else { by.check_key(&filter.key) }?;
        self.0.watches.watch(filter, start, deadline).await
    }

    /// Takes a lock, waiting for up to `wait`, or until `gone`. Dropping the future gives up the place.
    pub async fn acquire(
        &self,
        by: &Principal,
        claim: LockClaim,
        wait: Duration,
        deadline: Instant,
        gone: impl Future<Output = ()>,
    ) -> Result<LockResult, Error> {
        self.0.locks.acquire(by, claim, wait, deadline, gone).await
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

    /// The tokens that open this node's ports.
    pub fn access(&self) -> &PortAccess {
        &self.0.logins.access
    }

    /// Returns once [`Self::access`] would know this token, if it was right at the time of the call.
    pub async fn catch_up_for(&self, token: &[u8], deadline: Instant) -> Result<(), Error> {
        self.0.logins.catch_up_for(token, deadline).await
    }

    pub fn pubsub(&self) -> &Arc<PubSub> {
        &self.0.pubsub
    }

    /// The memory for this node's clients.
    pub fn budget(&self) -> &MemoryBudget {
        &self.0.budget
    }

    /// Where bulk work waits, so that it holds up nothing else.
    pub fn turns(&self) -> &Turns {
        &self.0.turns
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

    pub fn gauges(&self) -> Vec<Reading> {
        self.0.reporter.gauges()
    }

    pub fn counters(&self) -> [Reading; 4] {
        self.0.reporter.replica.counters()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// How busy each of this node's callers is.
    pub fn callers(&self) -> &Callers {
        &self.0.callers
    }

    /// This process's random name.
    pub fn origin(&self) -> u64 {
        self.0.origin
    }

    pub fn env(&self) -> &Env {
        &self.0.env
    }

    /// The parts that run the cluster itself, and the node's settings.
    pub fn control(&self) -> &Control {
        &self.0.control
    }
}
