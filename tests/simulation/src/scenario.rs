//! What happens in a run, and the verdict on it.
//!
//! The cluster is founded, and then goes through the plan's steps under traffic. After each it must heal.
//! A restore goes back in time, so it ends one *era* and begins another, each with its own history:
//!
//! ```text
//! found | step  heal  step  heal  step, all nodes lost | restore  step  heal ... audit |
//!       +--------------- era 1 ------------------------+----------- era 2 -------------+
//! ```

use std::{fs, path::Path, sync::Arc, time::Duration};

use futures::future::join_all;
use nxkv_machine::{
    level::LEVEL_MAX,
    limits::{Capacities, DATA_BYTES_DEFAULT},
};
use nxkv_tests::{
    checkout,
    checks::{self, Violation},
    eventually,
    faults::{Kind, Tally},
    history::{History, Key, Outcome, Request, Workload, collections::Action},
    traffic::{Clients, Journal, Line, Load, Protocol, WATCHERS},
};
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use redis::Pipeline;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::{
    chores::{Chores, Pairs, check_pairs},
    nemesis::{self, BACKUP},
    operator::{Operator, insist},
    paths::{self, RarePath},
    plan::{FaultKind, Step},
    trace,
    truth::{SharedTruth, timing},
    world::World,
};

const LEVEL_1_BACKUP: &str = "crates/store/fixtures/format-1/snapshots/current.snap";
/// The writes that a healed cluster must answer before the next faults.
const CALM_WRITES: usize = 5;

/// A failure comes with the history that it was found in.
pub type Verdict = Result<(), Box<(Violation, History)>>;

/// The eras so far. They are kept here so that a run which panics still has a history to show.
#[derive(Clone, Default)]
pub struct Eras(Arc<Mutex<Vec<Era>>>);

/// The life of one cluster, and what is needed to judge it.
struct Era {
    journal: Arc<Journal>,
    truth: SharedTruth,
    pairs: Pairs,
    may_be_full: bool,
    may_evict: bool,
    /// It ended with a healthy cluster, and every key was read again.
    is_audited: bool,
}

/// A run under way.
struct Scenario {
    operator: Operator,
    eras: Eras,
    /// The moment that the true time counts from.
    origin: Instant,
}

pub async fn run(world: Arc<World>, eras: Eras) {
    let scenario =
        Scenario { operator: Operator::new(world.clone()), eras, origin: Instant::now() };
    let operator = &scenario.operator;
    if world.plan.rises_at.is_some() {
        world.machines.iter().for_each(|machine| machine.controls().holds_level = true);
        operator.restore(&checkout(LEVEL_1_BACKUP), &world.machines[0]).await;
    } else {
        operator.found().await;
    }
    operator.heal().await;

    let (mut clients, mut chores) = scenario.begin_era();
    for step in &world.plan.steps {
        let (truth, began_us) = (operator.truth(), trace::now_us());
        let faults = step.faults.iter().map(|&fault| nemesis::inflict(fault, operator, &clients));
        join_all(faults).await;
        if has(step, FaultKind::Restore) {
            join_all(world.machines.iter().map(|machine| machine.kill())).await;
            tokio::join!(clients.stop(), chores.stop());
            scenario.restore(step, &clients).await;
            (clients, chores) = scenario.begin_era();
        } else {
            scenario.heal(step, &mut clients).await;
        }
        truth.lock().troubled_us.push(began_us..trace::now_us());
    }

    operator.resize().await;
    if world.plan.rises_at.is_some() {
        eventually("the level to rise", async || scenario.is_at_highest_level()).await;
    }
    scenario.add_collections(&mut clients);
    tokio::join!(clients.finish(), chores.stop());
    scenario.idle(&mut clients).await;
    operator.assert_replicas_agree().await;
    scenario.eras.0.lock().last_mut().expect("there is an era").is_audited = true;
    paths::count("simulated seconds", trace::now().as_secs());
}

fn has(step: &Step, kind: FaultKind) -> bool {
    step.faults.iter().any(|fault| fault.kind == kind)
}

impl Scenario {
    fn begin_era(&self) -> (Clients, Chores) {
        let world = &self.operator.world;
        let load = Load { seed: rand::random(), rest: world.plan.rest, collections: false };
        let mut clients = Clients::start(world.clone(), world.plan.nodes, load, self.origin);
        self.add_collections(&mut clients);
        let (truth, pairs) = (self.operator.truth(), Pairs::default());
        let chores = Chores::start(world, &mut clients, pairs.clone());
        let journal = clients.journal();
        let may_be_full = world.plan.steps.iter().any(|step| has(step, FaultKind::FullStore));
        let may_evict = world.plan.store.capacities.sessions < Capacities::DEFAULT.sessions;
        self.eras.0.lock().push(Era {
            journal,
            truth,
            pairs,
            may_be_full,
            may_evict,
            is_audited: false,
        });
        (clients, chores)
    }

    fn is_at_highest_level(&self) -> bool {
        self.operator.truth().lock().summary().level == LEVEL_MAX
    }

    /// The cluster must be healthy, so that no node is still behind the rise.
    fn add_collections(&self, clients: &mut Clients) {
        if self.is_at_highest_level() && !clients.has_collections() {
            clients.add_collections();
        }
    }

    async fn heal(&self, step: &Step, clients: &mut Clients) {
        tracing::info!("healing");
        clients.note("heal");
        let had_risen = self.is_at_highest_level();
        self.operator.heal().await;
        if has(step, FaultKind::FullStore) {
            self.lift_limit().await;
        }
        if had_risen {
            self.add_collections(clients);
        }
        // A cluster that is not its size stays so for a step or two.
        if rand::random() {
            self.operator.resize().await;
        }
        clients.progress(CALM_WRITES).await;
    }

    /// Leaves a key to expire while no write moves the clock.
    async fn idle(&self, clients: &mut Clients) {
        let key = Key { workload: Workload::Lease, number: u32::MAX };
        let mut worker = clients.worker(0, Protocol::Grpc, 0);
        worker.ask(key, Request::SetNx { value: -1, ttl_ms: Some(200) }).await;
        sleep(Duration::from_secs(1)).await;
    }

    async fn lift_limit(&self) {
        insist("lift the data limit", async || self.operator.set_limit(DATA_BYTES_DEFAULT).await)
            .await;
    }

    /// From the backup, if one could be taken, or else from what a node has left. Another old node then boots.
    async fn restore(&self, step: &Step, clients: &Clients) {
        let (operator, world) = (&self.operator, &self.operator.world);
        let (mut old, leader) = (world.roster(), operator.truth().lock().leader);
        old.shuffle(&mut rand::rng());
        let source = Path::new("source");
        _ = fs::remove_file(source).or_else(|_| fs::remove_dir_all(source));
        if fs::rename(BACKUP, source).is_ok() {
            RarePath::RestoredFromBackup.take();
        } else {
            // One that has only just joined may hold no data.
            old.sort_by_key(|machine| Some(machine.number) != leader);
            fs::rename(old[0].data_dir(), source).expect("the survivor has a directory");
            RarePath::RestoredFromSurvivor.take();
        }
        // The clock must be about right, or tokens may repeat.
        old[0].controls().wall_offset_ms = 0.0;
        operator.restore(source, &old[0]).await;
        // The step's faults strike again as the new cluster starts, but for those that are an operator's acts.
        let acts = [
            FaultKind::Restore,
            FaultKind::Rise,
            FaultKind::FullStore,
            FaultKind::Real(Kind::Replace),
        ];
        let again = step.faults.iter().filter(|fault| !acts.contains(&fault.kind));
        join_all(again.map(|&fault| nemesis::inflict(fault, operator, clients))).await;
        operator.heal().await;
        self.lift_limit().await;

        // The clients of the new era know nothing of the old one's keys.
        let mut line = Line::to(world.clone(), Protocol::Redis, 0);
        insist("flush", async || {
            line.connect().await.ok_or_else(|| Status::unavailable("no connection"))?;
            let flushed = line.exchange(Pipeline::new().cmd("FLUSHALL")).await;
            flushed.map_err(|outcome| Status::unavailable(format!("{outcome:?}")))
        })
        .await;
        old.iter().skip(1).take(1).for_each(|machine| machine.start());
    }
}

impl Eras {
    pub fn check(&self) -> Verdict {
        let mut last_revision = 0;
        for era in self.0.lock().iter() {
            let mut history = era.journal.take();
            count(&history);
            let verdict = era.check(&mut history, last_revision);
            verdict.map_err(|violation| Box::new((violation, history)))?;
            last_revision = era.truth.lock().summary().revision;
        }
        Ok(())
    }

    pub fn last_history(&self) -> History {
        self.0.try_lock().and_then(|eras| Some(eras.last()?.journal.take())).unwrap_or_default()
    }
}

impl Era {
    /// `last_revision` is the highest of the era before.
    fn check(&self, history: &mut History, last_revision: u64) -> checks::Verdict {
        let truth = self.truth.lock();
        let changes = truth.as_stream();
        if changes.after < last_revision && !changes.events.is_empty() {
            let what =
                format!("a restore took the revision from {last_revision} to {}", changes.after);
            return Err(Violation { key: None, what });
        }
        history.streams.push(changes);
        (history.may_be_full, history.may_evict) = (self.may_be_full, self.may_evict);
        if let Some(collections) = history.collections.as_mut().filter(|_| !self.is_audited) {
            // Nobody saw what was left in the queues.
            let is_queued = |action| matches!(action, Action::Push { .. } | Action::Take { .. });
            collections.calls.retain(|call| !is_queued(call.action));
        }
        checks::promises(history, None)?;
        timing::check(history, &truth.timeline())?;
        check_pairs(&self.pairs, &truth)
    }
}

/// Adds a history to the figures that the run prints.
fn count(history: &History) {
    let mut tally = Tally::default();
    tally.count(history);
    let Tally { answered, not_applied, unknown, .. } = tally;
    let figures = [
        ("operations", answered + not_applied + unknown),
        ("operations answered", answered),
        ("operations not applied", not_applied),
        ("operations of unknown outcome", unknown),
    ];
    figures.into_iter().for_each(|(name, count)| paths::count(name, count as u64));
    for outcome in history.outcomes() {
        if let Outcome::NotApplied(error) | Outcome::Unknown(error) = outcome {
            paths::find_in(error);
        }
    }
    history.streams.iter().skip(WATCHERS).for_each(|_| RarePath::WatchHistoryLost.take());
}
