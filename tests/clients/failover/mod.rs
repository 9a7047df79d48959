//! Seven libraries in Sentinel mode, side by side, through faults of the node that they were sent to.
//!
//! Their settings are those of docs/failover.md. With `--nocapture` each test prints every library's
//! longest pause and its errors, for each fault.

mod app;

use std::sync::Arc;

use futures::future::join_all;
use nxkv_tests::{Cluster, Node, eventually};
use parking_lot::Mutex;
use redis::AsyncCommands;
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use self::app::{App, LIBRARIES, Library, RESENDING, Record};

/// The answers after which a library counts as having gone on.
const PROGRESS: usize = 50;

/// A cluster with an application of each library at work.
struct Run {
    cluster: Cluster,
    records: Vec<(&'static str, Arc<Mutex<Record>>)>,
    apps: JoinSet<()>,
    stop: CancellationToken,
}

impl Run {
    async fn start(libraries: &[Library]) -> Self {
        let cluster = Cluster::start_with_sentinels(3).await;
        // The worst order: a library that keeps to its first sentinel loses that with the master.
        let master = cluster.master().await;
        let sentinels = [vec![master.clone()], cluster.others(&master)].concat();
        let started =
            join_all(libraries.iter().map(|&it| App::start(it, &cluster, &sentinels))).await;
        let records = started.iter().map(|app| (app.library, app.record.clone())).collect();
        let (turns, stop) = (Arc::default(), CancellationToken::new());
        let apps = started.into_iter().map(|app| app.work(Arc::clone(&turns), stop.clone()));
        let run = Self { apps: apps.collect(), cluster, records, stop };
        run.progress().await;
        run
    }

    async fn progress(&self) {
        let done = |record: &Mutex<Record>| record.lock().successes.len();
        let goals: Vec<_> = self.records.iter().map(|(_, it)| done(it) + PROGRESS).collect();
        for ((library, record), goal) in self.records.iter().zip(goals) {
            eventually(&format!("{library} to go on"), async || done(record) >= goal).await;
        }
    }

    /// Every library must go on while the fault lasts.
    async fn endure(&self, title: &str, node: &Node, fault: impl AsyncFnOnce(&Node)) {
        let began = Instant::now();
        fault(node).await;
        self.cluster.master_among(&self.cluster.others(node)).await;
        self.progress().await;
        let cells = self.records.iter().map(|(library, record)| {
            let Record { successes, errors, .. } = &*record.lock();
            let gaps = successes.windows(2).filter(|pair| pair[1] > began);
            let pause = gaps.map(|pair| pair[1] - pair[0]).max().unwrap_or_default();
            let errors = errors.iter().filter(|&&at| at > began).count();
            format!("{library} {:.2} s, {errors} errors", pause.as_secs_f64())
        });
        println!("{title}: {}", cells.collect::<Vec<_>>().join(" | "));
    }

    async fn recover(&self) {
        self.cluster.heal();
        self.cluster.nodes().iter().filter(|node| node.is_paused()).for_each(Node::resume);
        self.cluster.start_all().await;
        self.cluster.ready().await;
        self.progress().await;
    }

    /// Ends the work, and checks that no lock was granted twice. Returns what resends have done.
    async fn finish(self) -> Vec<String> {
        self.stop.cancel();
        self.apps.join_all().await;
        let mut redis = self.cluster.master().await.redis().await;
        let (mut harms, mut losses) = (Vec::new(), 0);
        for (library, record) in self.records {
            let record = std::mem::take(&mut *record.lock());
            for claims in record.claims.chunks(1_000) {
                let keys: Vec<_> = claims.iter().map(|(key, ..)| key).collect();
                let holders: Vec<Option<String>> = redis.mget(keys).await.unwrap();
                for ((key, value, won), holder) in claims.iter().zip(holders) {
                    // No two claims have the same value, so at most one winner is the holder.
                    match (won, holder.map(|holder| holder == *value)) {
                        (None, _) | (Some(true), Some(true)) => {}
                        (Some(false), Some(false)) => losses += 1,
                        (Some(false), Some(true)) => harms.push(format!("{value} won unawares")),
                        (Some(true), _) => {
                            panic!("{value} was granted {key}, and does not hold it")
                        }
                        (Some(false), None) => panic!("{value} lost {key} to nobody"),
                    }
                }
            }
            if let doubled @ 1.. = record.doubled() {
                harms.push(format!("{library} counted {doubled} too many"));
            }
        }
        assert!(losses > 0, "no claim was contested");
        self.cluster.assert_replicas_agree().await;
        harms
    }
}

/// The second time, the libraries have only what they learned in the first.
async fn twice_to_the_master(
    libraries: &[Library],
    title: &str,
    fault: impl AsyncFn(&Cluster, &Node),
) {
    let run = Run::start(libraries).await;
    for _ in 0..2 {
        let master = run.cluster.master().await;
        run.endure(title, &master, async |node| fault(&run.cluster, node).await).await;
        run.recover().await;
    }
    println!("{title}, by resends: {:?}", run.finish().await);
}

#[tokio::test]
async fn the_master_is_killed() {
    twice_to_the_master(&[&LIBRARIES[..], &RESENDING].concat(), "killed", async |_, node| {
        node.kill()
    })
    .await;
}

#[tokio::test]
async fn the_master_is_frozen() {
    twice_to_the_master(&LIBRARIES, "frozen", async |_, node| node.pause()).await;
}

#[tokio::test]
async fn the_master_is_cut_off() {
    twice_to_the_master(&LIBRARIES, "cut off", async |cluster, node| cluster.isolate(node)).await;
}

#[tokio::test]
async fn a_rolling_restart_doubles_no_incr_and_reports_no_won_claim_as_lost() {
    let run = Run::start(&[&LIBRARIES[..], &RESENDING].concat()).await;
    for _ in 0..2 {
        // The master first, and then its successor, so that most stops move the clients.
        let mut left = run.cluster.nodes();
        while !left.is_empty() {
            let master = run.cluster.master().await;
            let node = left.remove(left.iter().position(|it| *it == master).unwrap_or(0));
            let title = if node == master { "stopped" } else { "another node stopped" };
            run.endure(title, &node, Node::stop).await;
            run.recover().await;
        }
    }
    assert_eq!(run.finish().await, [""; 0]);
}
