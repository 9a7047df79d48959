//! Starting all the clients, and bringing them to an end.

use std::{mem, sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    ballast::{Ballast, GoodReads},
    caller::{Caller, Role},
    connection::{Dialer, Line, Protocol},
    journal::Journal,
    nodes::SharedNodes,
    subscriber, watcher,
    worker::Worker,
};
use crate::{PATIENCE, eventually, history::Workload};

/// Workers that share one Rust client.
const CLIENT_WORKERS: usize = 4;
/// Each records one stream, and one more for each time that it loses its history.
pub const WATCHERS: usize = 3;
/// The writes that each workload must have had answered before the traffic ends.
const WRITES_MIN: usize = 20;

#[derive(Clone, Copy)]
pub struct Load {
    pub seed: u64,
    /// The longest that a worker rests between two operations.
    pub rest: Duration,
    /// Adds queues, a hash lock and subscribers, which need feature level 2.
    pub collections: bool,
}

impl Default for Load {
    /// Light enough to leave two cores time for other tests.
    fn default() -> Self {
        Self { seed: rand::random(), rest: Duration::from_millis(60), collections: false }
    }
}

/// All the workers, watchers and subscribers of one history.
pub struct Clients {
    nodes: SharedNodes,
    seats: usize,
    rest: Duration,
    seeds: SmallRng,
    journal: Arc<Journal>,
    dialer: Arc<Dialer>,
    stop: CancellationToken,
    tasks: JoinSet<()>,
    /// They stop before the others. There are none without collections.
    subscribers: JoinSet<()>,
    stop_subscribers: CancellationToken,
    ballast_reads: Option<GoodReads>,
}

impl Clients {
    /// Each of the `seats` gets a set of clients: see [`Nodes::seated`](super::Nodes::seated). The
    /// history's times count from `origin`.
    pub fn start(nodes: SharedNodes, seats: usize, load: Load, origin: Instant) -> Self {
        let stop = CancellationToken::new();
        let mut this = Self {
            seats,
            rest: load.rest,
            seeds: SmallRng::seed_from_u64(load.seed),
            journal: Arc::new(Journal::new(origin)),
            dialer: Arc::new(Dialer::new(nodes.clone())),
            nodes,
            tasks: JoinSet::new(),
            subscribers: JoinSet::new(),
            stop_subscribers: stop.child_token(),
            ballast_reads: None,
            stop,
        };
        let mut roles = vec![(Protocol::Client, 0, false); CLIENT_WORKERS];
        for seat in 0..seats {
            let writers = [Protocol::Grpc, Protocol::Redis].repeat(2);
            roles.extend(writers.into_iter().map(|protocol| (protocol, seat, false)));
            let reader = if this.seeds.random() { Protocol::Grpc } else { Protocol::Redis };
            roles.push((reader, seat, true));
        }
        for (id, (protocol, seat, reads_only)) in (1..).zip(roles) {
            let worker = this.worker(id, protocol, seat);
            this.tasks.spawn(worker.run(reads_only, load.rest, this.stop.clone()));
        }
        let prefixes: [&str; WATCHERS] = ["", "", &Workload::Lease.prefix()];
        for (seat, prefix) in prefixes.into_iter().enumerate() {
            let (nodes, journal) = (this.nodes.clone(), this.journal.clone());
            this.tasks.spawn(watcher::run(
                nodes,
                seat,
                prefix.to_owned(),
                journal,
                this.stop.clone(),
            ));
        }
        if load.collections {
            this.add_collections();
        }
        this
    }

    pub fn has_collections(&self) -> bool {
        !self.subscribers.is_empty()
    }

    /// See [`Load::collections`].
    pub fn add_collections(&mut self) {
        for seat in 0..self.seats {
            for role in [Role::Producer, Role::Consumer] {
                let caller = self.caller(seat);
                self.tasks.spawn(caller.run(role, self.rest, self.stop.clone()));
            }
            let (nodes, journal) = (self.nodes.clone(), self.journal.clone());
            let (seed, stop) = (self.seeds.random(), self.stop_subscribers.clone());
            self.subscribers.spawn(subscriber::run(nodes, seat, journal, seed, stop));
        }
    }

    /// Keeps the state's background steps going at a node's default bounds. It needs feature level 2.
    pub fn add_ballast(&mut self) {
        let seat = self.seeds.random_range(0..self.seats);
        let reads = self.ballast_reads.get_or_insert_default().clone();
        let ballast = Ballast::new(self.line(Protocol::Redis, seat), self.seeds.random(), reads);
        self.tasks.spawn(ballast.run(self.stop.clone()));
    }

    /// A connection for calls that the history leaves out.
    pub fn line(&self, protocol: Protocol, seat: usize) -> Line {
        self.dialer.line(protocol, seat)
    }

    /// One more client, whose requests go into the history.
    pub fn worker(&mut self, id: u32, protocol: Protocol, seat: usize) -> Worker {
        Worker::new(id, self.line(protocol, seat), self.journal.clone(), self.seeds.random())
    }

    fn caller(&mut self, seat: usize) -> Caller {
        Caller::new(self.line(Protocol::Redis, seat), self.journal.clone(), self.seeds.random())
    }

    /// Records what the test is doing, for whoever reads the history.
    pub fn note(&self, what: impl Into<String>) {
        self.journal.note(what.into());
    }

    /// Waits until this many more writes have been answered.
    pub async fn progress(&self, writes: usize) {
        let answered = || self.journal.answered_writes().iter().sum::<usize>();
        let goal = answered() + writes;
        while answered() < goal {
            let next = goal.min(answered() + 100);
            eventually("writes to be answered", async || answered() >= next).await;
        }
    }

    /// Demands progress of a healthy cluster, stops the clients, and reads every key once more.
    pub async fn finish(&mut self) {
        self.note("finish");
        let before = self.journal.answered_writes();
        eventually("every workload to make progress", async || {
            let now = self.journal.answered_writes();
            now.iter().zip(before).all(|(&now, before)| now > before && now >= WRITES_MIN)
        })
        .await;
        if let Some(reads) = &self.ballast_reads {
            let before = reads.count();
            eventually("the ballast to check its keys", async || reads.count() > before).await;
        }

        let has_collections = self.has_collections();
        if has_collections {
            self.finish_subscribers().await;
        }
        self.stop().await;
        self.worker(0, Protocol::Client, 0).audit().await;
        if has_collections {
            self.caller(0).audit().await;
        }
    }

    /// Returns once every call that was begun is in the history.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        for tasks in [&mut self.tasks, &mut self.subscribers].map(mem::take) {
            tokio::time::timeout(2 * PATIENCE, tasks.join_all()).await.expect("every call ends");
        }
    }

    pub fn journal(&self) -> Arc<Journal> {
        self.journal.clone()
    }

    /// Demands progress of the workloads on collections, and then lets the subscribers leave.
    async fn finish_subscribers(&mut self) {
        for (at, (work, before)) in self.journal.collection_work().into_iter().enumerate() {
            let has_grown = async || self.journal.collection_work()[at].1 > before;
            eventually(&format!("more {work}"), has_grown).await;
        }
        self.stop_subscribers.cancel();
        mem::take(&mut self.subscribers).join_all().await;
    }
}
