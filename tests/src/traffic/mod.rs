//! Clients that keep a cluster busy, over both protocols and on every node, and record a history.
//!
//! A worker stays with one node, so that the others go on while a cut-off node holds its callers.
//! Each node also has a worker that only reads: it is never stuck in a write, and so is there to
//! hear a stale answer.

mod caller;
mod connection;
mod grpc;
mod journal;
mod redis;
mod subscriber;
mod watcher;
mod worker;

use std::{sync::Arc, thread, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::{
    caller::{Caller, Role},
    connection::{Dialer, Protocol},
    journal::Journal,
    worker::Worker,
};
use crate::{
    Cluster, PATIENCE, checks, eventually,
    evidence::leave_evidence,
    history::{History, Workload},
};

/// Workers that share one Rust client.
const CLIENT_WORKERS: usize = 4;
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

pub struct Traffic<'a> {
    cluster: &'a Cluster,
    journal: Arc<Journal>,
    dialer: Arc<Dialer>,
    stop: CancellationToken,
    tasks: JoinSet<()>,
    /// They stop before the others. There are none without [`Load::collections`].
    subscribers: JoinSet<()>,
    stop_subscribers: CancellationToken,
}

impl<'a> Traffic<'a> {
    pub fn start(cluster: &'a Cluster, load: Load) -> Self {
        let mut traffic = Self {
            cluster,
            journal: Arc::new(Journal::new()),
            dialer: Arc::new(Dialer::new(cluster.roster.clone())),
            stop: CancellationToken::new(),
            tasks: JoinSet::new(),
            subscribers: JoinSet::new(),
            stop_subscribers: CancellationToken::new(),
        };
        let mut seeds = SmallRng::seed_from_u64(load.seed);
        let seats = cluster.nodes().len().max(3);

        let mut roles = vec![(Protocol::Client, 0, false); CLIENT_WORKERS];
        for seat in 0..seats {
            let writers = [Protocol::Grpc, Protocol::Redis].repeat(2);
            roles.extend(writers.into_iter().map(|protocol| (protocol, seat, false)));
            roles.push((if seeds.random() { Protocol::Grpc } else { Protocol::Redis }, seat, true));
        }
        for (id, (protocol, seat, reads_only)) in (1..).zip(roles) {
            let worker = traffic.worker(id, protocol, seat, seeds.random());
            traffic.tasks.spawn(worker.run(reads_only, load.rest, traffic.stop.clone()));
        }
        for (seat, prefix) in ["", "", &Workload::Lease.prefix()].into_iter().enumerate() {
            let (roster, journal) = (cluster.roster.clone(), traffic.journal.clone());
            let stop = traffic.stop.clone();
            traffic.tasks.spawn(watcher::run(roster, seat, prefix.to_owned(), journal, stop));
        }
        for seat in (0..seats).filter(|_| load.collections) {
            for role in [Role::Producer, Role::Consumer] {
                let caller = traffic.caller(seat, seeds.random());
                traffic.tasks.spawn(caller.run(role, load.rest, traffic.stop.clone()));
            }
            let (roster, journal) = (cluster.roster.clone(), traffic.journal.clone());
            let stop = traffic.stop_subscribers.clone();
            traffic.subscribers.spawn(subscriber::run(roster, seat, journal, seeds.random(), stop));
        }
        traffic
    }

    fn caller(&self, seat: usize, seed: u64) -> Caller {
        Caller::new(self.dialer.line(Protocol::Redis, seat), self.journal.clone(), seed)
    }

    fn worker(&self, id: u32, protocol: Protocol, seat: usize, seed: u64) -> Worker {
        Worker::new(id, self.dialer.line(protocol, seat), self.journal.clone(), seed)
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

    /// Demands progress of a healthy cluster, reads every key once more, and checks the history.
    pub async fn finish(mut self) -> History {
        self.note("finish");
        let before = self.journal.answered_writes();
        eventually("every workload to make progress", async || {
            let now = self.journal.answered_writes();
            now.iter().zip(before).all(|(&now, before)| now > before && now >= WRITES_MIN)
        })
        .await;

        let has_collections = !self.subscribers.is_empty();
        if has_collections {
            self.finish_subscribers().await;
        }

        self.stop.cancel();
        let tasks = std::mem::take(&mut self.tasks).join_all();
        tokio::time::timeout(2 * PATIENCE, tasks).await.expect("every call ends");
        self.worker(0, Protocol::Client, 0, 0).audit().await;
        if has_collections {
            self.caller(0, 0).audit().await;
        }
        self.cluster.assert_replicas_agree().await;
        let complaints = self.cluster.complaints();
        assert!(complaints.is_empty(), "{}", complaints.join("\n"));

        let history = self.journal.take();
        if let Err(violation) = checks::check(&history) {
            leave_evidence(self.cluster.dir(), &history, violation.key);
            panic!("{violation}");
        }
        history
    }

    /// Demands progress of the workloads on collections, and then lets the subscribers leave.
    async fn finish_subscribers(&mut self) {
        for (at, (work, before)) in self.journal.collection_work().into_iter().enumerate() {
            let has_grown = async || self.journal.collection_work()[at].1 > before;
            eventually(&format!("more {work}"), has_grown).await;
        }
        self.stop_subscribers.cancel();
        std::mem::take(&mut self.subscribers).join_all().await;
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        let history = self.journal.take();
        if thread::panicking() && !history.operations.is_empty() {
            leave_evidence(self.cluster.dir(), &history, None);
        }
    }
}
