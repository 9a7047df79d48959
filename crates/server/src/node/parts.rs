//! Building a node's parts, and starting their tasks.

use std::sync::Arc;

use anyhow::Result;
use nxkv_store::{DataDir, State, Store, watch_files};
use tokio::{sync::Mutex, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    Compaction, Consensus, Digests, Failover, LeaderDuties,
    announcer::Announcer,
    execute::Submitter,
    listings::Listings,
    locks::Locks,
    logins::Logins,
    pops::Pops,
    pubsub::PubSub,
    read::ReadRounds,
    starvation::{Starvation, hand_over_when_starved},
    status::Reporter,
    watches::Watches,
    write::{self, Route, Writer},
};
use crate::{
    access::PortAccess,
    activity::{self, Callers},
    budget::MemoryBudget,
    config::Config,
    env::Env,
    metrics::Metrics,
    peer::Peers,
    stalls::Stalls,
    turns::Turns,
};

/// The parts that run the cluster itself, as against those that serve clients' requests.
pub struct Control {
    pub config: Arc<Config>,
    pub consensus: Arc<Consensus>,
    pub leadership: Arc<LeaderDuties>,
    pub failover: Arc<Failover>,
    pub compaction: Arc<Compaction>,
    pub digests: Arc<Digests>,
    /// It checks no rights, so a caller's transactions reach it only through `Node`.
    pub submitter: Arc<Submitter>,
    /// Held while the leader changes the membership, or needs it to stay as it is.
    pub changing_members: Mutex<()>,
}

/// What a `Node` passes its calls to. No part sees this whole.
pub struct Parts {
    pub control: Control,
    pub reads: Arc<ReadRounds>,
    pub listings: Arc<Listings>,
    pub watches: Arc<Watches>,
    pub locks: Arc<Locks>,
    pub logins: Logins,
    pub pops: Pops,
    pub pubsub: Arc<PubSub>,
    pub budget: MemoryBudget,
    pub reporter: Reporter,
    pub state: State,
    pub stalls: Stalls,
    pub turns: Turns,
    pub metrics: Arc<Metrics>,
    pub callers: Arc<Callers>,
    pub env: Env,
    /// This process's random name.
    pub origin: u64,
    pub stopping: CancellationToken,
}

impl Parts {
    /// Opens the store, and builds each part after those that it uses. Each task runs until it is
    /// stopped. Whoever owns `tasks` stops the node if one ends.
    pub async fn start(
        config: Config,
        env: Env,
        dir: Arc<DataDir>,
        peers: Peers,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<Self> {
        let access = PortAccess::new(config.tokens.clone());
        let announcer = Arc::new(Announcer::new(env.clone(), access.clone()));
        let (opening, listener) = (dir.clone(), announcer.clone());
        let Store { log, machine, state, snapshots } =
            env.threads().blocking(move || Store::open(&opening, listener)).await??;
        let replica = announcer.start_from(state.clone());
        let (origin, metrics) = (announcer.origin, announcer.metrics.clone());
        let (history, digests) = (announcer.history.clone(), announcer.digests.clone());
        let (config, stalls, stopping) =
            (Arc::new(config), Stalls::new(), CancellationToken::new());

        let files = watch_files(dir.clone(), log.clone(), snapshots.clone());
        tasks.spawn(async { Ok(files.await?) });
        tasks.spawn(stalls.clone().beat());
        let turns = Turns::default();
        tasks.spawn(turns.clone().give_out());

        let consensus = Arc::new(Consensus::new(&config, peers, dir.clone(), log.clone(), machine));
        tasks.spawn(consensus.clone().follow_raft(metrics.clone()));

        let clock = announcer.clock.clone();
        let leadership =
            Arc::new(LeaderDuties::new(consensus.clone(), replica.clone(), clock, env.clone()));
        tasks.spawn(leadership.clone().tick());

        let failover = Arc::new(Failover::new(consensus.clone()));
        tasks.spawn(failover.clone().replace_dead_leaders());
        let starvation =
            Arc::new(parking_lot::Mutex::new(Starvation::new(config.election_timeout)));
        tasks.spawn(hand_over_when_starved(
            consensus.clone(),
            failover.clone(),
            stalls.clone(),
            starvation.clone(),
        ));

        let compaction = Arc::new(Compaction::new(consensus.clone(), log, snapshots));
        tasks.spawn(compaction.clone().run(
            config.snapshot_log_bytes,
            env.kept().catch_up_bytes,
            replica.clone(),
            metrics.clone(),
        ));

        let reads =
            ReadRounds::new(consensus.clone(), leadership.clone(), replica.clone(), stalls.clone());
        let reads = Arc::new(reads);
        tasks.spawn(reads.clone().run());
        tasks.spawn(reads.clone().keep_in_touch());

        let (writer, jobs) = Writer::new(consensus.clone(), reads.clone());
        let writer = Arc::new(writer);
        let route = Route::new(consensus.clone(), leadership.clone(), failover.clone());
        tasks.spawn(write::run(origin, jobs, announcer.inbox.clone(), route, metrics.clone()));

        let submitter = Submitter::new(
            reads.clone(),
            writer.clone(),
            replica.clone(),
            turns.clone(),
            metrics.clone(),
            origin,
        );
        let submitter = Arc::new(submitter);
        let listings = Arc::new(Listings::new(
            submitter.clone(),
            reads.clone(),
            replica.clone(),
            env.threads().clone(),
        ));
        let watches = Arc::new(Watches::new(
            history.clone(),
            reads.clone(),
            listings.clone(),
            replica.clone(),
            config.election_timeout,
            stopping.clone(),
        ));

        let locks = Arc::new(Locks::new(
            announcer.waiters.clone(),
            submitter.clone(),
            reads.clone(),
            stalls.clone(),
            env.clone(),
            stopping.clone(),
        ));
        tasks.spawn(locks.clone().renew_and_withdraw());

        let budget = MemoryBudget::new();
        let pops = Pops {
            budget: budget.clone(),
            lines: announcer.lines.clone(),
            submitter: submitter.clone(),
            reads: reads.clone(),
            replica: replica.clone(),
            stalls: stalls.clone(),
            stopping: stopping.clone(),
        };

        let pubsub = Arc::new(PubSub::new(
            announcer.backlog.clone(),
            reads.clone(),
            budget.clone(),
            turns.clone(),
        ));
        tasks.spawn(pubsub.clone().fan_out(metrics.clone()));
        tasks.spawn(pubsub.clone().disconnect_when_cut_off());

        let callers = Arc::new(Callers::new());
        tasks.spawn(activity::sample(metrics.traffic.clone(), callers.clone()));

        let reporter = Reporter {
            config: config.clone(),
            origin,
            dir,
            consensus: consensus.clone(),
            replica,
            reads: reads.clone(),
            writer,
            history,
            pubsub: pubsub.clone(),
            lines: pops.lines.clone(),
            compaction: compaction.clone(),
            digests: digests.clone(),
            starvation,
            stalls: stalls.clone(),
            stopping: stopping.clone(),
        };
        let control = Control {
            config,
            consensus,
            leadership,
            failover,
            compaction,
            digests,
            submitter,
            changing_members: Mutex::default(),
        };
        Ok(Self {
            control,
            logins: Logins::new(access, reads.clone()),
            reads,
            listings,
            watches,
            locks,
            pops,
            pubsub,
            budget,
            reporter,
            state,
            stalls,
            turns,
            metrics,
            callers,
            env,
            origin,
            stopping,
        })
    }
}
