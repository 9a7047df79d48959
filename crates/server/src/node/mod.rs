//! The node: one cheap handle through which the front ends reach the replicated state.
//!
//! Each job has a file, which adds its methods to [`Node`]:
//!
//! - `execute` takes transactions, and sends each to `write` or `read`;
//! - `write` batches them and sees each batch into the log exactly once, over a route to the leader;
//! - `read` shares ReadIndex rounds;
//! - `lead` is the leader's side of both, with the `clock`;
//! - `applied` hears from the store, and tells `write`, `waiters`, `history` and `digests`;
//! - `member` runs Raft, `failover` replaces a dead leader early, and `upkeep` snapshots and purges;
//! - `status` describes it all.

mod applied;
mod clock;
mod digests;
mod execute;
mod failover;
mod history;
mod lead;
mod member;
mod read;
mod status;
mod upkeep;
mod waiters;
mod watch;
mod write;

use std::{ops::Deref, sync::Arc, time::Duration};

use anyhow::Result;
pub use execute::{Order, accepted, only_reply};
pub use member::{Leader, Member};
use nxkv_store::{DataDir, Log, Snapshots, State, StateGuard, StateMachine, Store, watch_files};
use tokio::{
    sync::{Mutex, Notify, Semaphore, SetOnce},
    task::{JoinSet, spawn_blocking},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
pub use waiters::{Attempt, Claim};
pub use watch::{Start, Update};

pub use self::history::Filter;
use crate::{
    config::Config,
    limits::{LISTING_BYTES_MAX, LISTINGS_MAX, WAIT},
    metrics::Metrics,
    peer::Peers,
    stalls::Stalls,
};

#[derive(Clone)]
pub struct Node(Arc<Parts>);

pub struct Parts {
    pub config: Config,
    pub peers: Peers,
    pub snapshots: Snapshots,
    /// Held while the leader changes the membership.
    pub changing: Mutex<()>,
    dir: Arc<DataDir>,
    log: Log,
    state: State,
    applied: Arc<applied::Applied>,
    writes: write::Queue,
    reads: read::Rounds,
    started: Instant,
    stalls: Stalls,
    /// Held from when the leader checks an entry's deadline until Raft has the entry.
    proposing: Mutex<()>,
    listings: Semaphore,
    /// Room for listings that are made and not yet sent.
    listed_bytes: Arc<Semaphore>,
    /// Raft takes the state machine when the node gets its identity.
    machine: Mutex<Option<StateMachine>>,
    pub member: SetOnce<Member>,
    leader: tokio::sync::watch::Sender<Option<Leader>>,
    /// Notified when the connection to the leader closes.
    leader_lost: Notify,
    stopping: CancellationToken,
}

impl Deref for Node {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Node {
    /// Opens the store, and adds the node's background work to `tasks`. Raft starts with its identity.
    pub async fn open(
        config: Config,
        dir: Arc<DataDir>,
        peers: Peers,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<Self> {
        let applied = Arc::new(applied::Applied::new());
        let (opening, observer) = (dir.clone(), applied.clone());
        let Store { log, machine, state, snapshots } =
            spawn_blocking(move || Store::open(&opening, observer)).await??;
        applied.start_from(state.clone());

        let (writes, jobs) = write::Queue::new();
        let node = Self(Arc::new(Parts {
            config,
            peers,
            snapshots,
            changing: Mutex::default(),
            dir,
            log,
            state,
            applied,
            writes,
            reads: read::Rounds::default(),
            started: Instant::now(),
            stalls: Stalls::new(),
            proposing: Mutex::default(),
            listings: Semaphore::new(LISTINGS_MAX),
            listed_bytes: Arc::new(Semaphore::new(LISTINGS_MAX * LISTING_BYTES_MAX)),
            machine: Mutex::new(Some(machine)),
            member: SetOnce::new(),
            leader: Default::default(),
            leader_lost: Notify::new(),
            stopping: CancellationToken::new(),
        }));
        let files = watch_files(node.dir.clone(), node.log.clone(), node.snapshots.clone());
        tasks.spawn(async { Ok(files.await?) });
        tasks.spawn(node.stalls.clone().beat());
        tasks.spawn(write::run(node.clone(), jobs));
        tasks.spawn(node.clone().run_read_rounds());
        tasks.spawn(node.clone().keep_in_touch());
        tasks.spawn(node.clone().tick());
        tasks.spawn(node.clone().follow_raft());
        tasks.spawn(node.clone().replace_dead_leaders());
        tasks.spawn(node.clone().compact());
        tasks.spawn(node.clone().tend_waiters());
        Ok(node)
    }

    /// Stops Raft, and closes `state/` so that the next start can reuse it.
    pub async fn close(&self) -> Result<()> {
        if let Some(member) = self.member.get() {
            member.raft.shutdown().await?;
        }
        let state = self.state.clone();
        Ok(spawn_blocking(move || state.close()).await??)
    }

    /// The deadline of a request that this node makes for itself.
    pub fn deadline() -> Instant {
        Instant::now() + WAIT
    }

    /// The earliest that a request may have arrived, if it has just been read. Its wait limit counts
    /// from then.
    pub fn arrival(&self) -> Instant {
        self.stalls.arrival()
    }

    /// This node's state, which is current only after [`Self::barrier`]. Applying waits while it is held.
    pub fn view(&self) -> StateGuard<'_> {
        self.state.read()
    }

    /// Cancelled when the front ends should finish what they have begun, and take no more.
    pub fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    pub fn metrics(&self) -> &Metrics {
        &self.applied.metrics
    }

    /// This process's random name.
    pub fn origin(&self) -> u64 {
        self.applied.origin
    }

    pub fn uptime_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub fn election_timeout(&self) -> Duration {
        self.config.election_timeout
    }
}
