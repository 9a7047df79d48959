//! The fault suite. A round starts a cluster, keeps it under traffic through a schedule of faults,
//! heals it, demands progress, and checks the history.
//!
//! A seed fixes the schedule and each worker's choices. It cannot fix the timing of real processes, so
//! a failure may take several runs of its seed to show again.

mod background;
mod nemesis;
mod schedule;

use std::{collections::BTreeMap, fmt, thread, time::Duration};

pub use self::schedule::{Kind, Schedule};
use crate::{
    Cluster,
    faults::{background::Background, nemesis::Nemesis},
    history::{History, Outcome},
    traffic::{Load, Traffic},
};

/// Quick elections, and a snapshot every few dozen entries.
pub const FLAGS: &[&str] = &["--election-timeout", "300ms", "--snapshot-log-bytes", "4KiB"];

/// How busy a round is.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The longest that a worker rests between two operations.
    pub rest: Duration,
    /// The writes that a healed cluster must answer before the next faults.
    pub calm_writes: usize,
}

/// What was done and checked.
#[derive(Debug, Default)]
pub struct Tally {
    /// Only those that struck: a trap that nothing walked into is not counted.
    pub faults: BTreeMap<Kind, usize>,
    pub answered: usize,
    pub not_applied: usize,
    pub unknown: usize,
    pub events: usize,
    /// What the workloads on collections got done, and the nodes in the background.
    pub work: BTreeMap<&'static str, usize>,
}

/// Runs one round and adds it to `tally`. It panics if a promise is broken.
pub async fn run_round(schedule: &Schedule, pace: Pace, tally: &mut Tally) {
    let _on_failure = PrintOnPanic(schedule);
    let cluster = Cluster::start_shimmed(schedule.nodes, FLAGS).await;
    let mut traffic =
        Traffic::start(&cluster, Load { seed: schedule.seed, rest: pace.rest, collections: true });
    traffic.add_ballast();
    let mut background = Background::default();
    for step in &schedule.steps {
        for kind in Nemesis::new(&cluster, &traffic).run(step).await {
            *tally.faults.entry(kind).or_default() += 1;
        }
        traffic.progress(pace.calm_writes).await;
        background.look(&cluster).await;
    }
    background.demand_every_step(&cluster).await;
    for (step, count) in background.sums() {
        *tally.work.entry(step).or_default() += count;
    }
    tally.count(&traffic.finish().await);
}

struct PrintOnPanic<'a>(&'a Schedule);

impl Drop for PrintOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the round that failed: {}", self.0);
        }
    }
}

impl Tally {
    pub fn count(&mut self, history: &History) {
        for outcome in history.outcomes() {
            match outcome {
                Outcome::Answered { .. } => self.answered += 1,
                Outcome::NotApplied(_) | Outcome::Full => self.not_applied += 1,
                Outcome::Unknown(_) | Outcome::Nonsense(_) => self.unknown += 1,
            }
        }
        self.events += history.streams.iter().map(|stream| stream.events.len()).sum::<usize>();
        for (work, count) in history.collections.iter().flat_map(|it| it.work()) {
            *self.work.entry(work).or_default() += count;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { answered, not_applied, unknown, events, .. } = self;
        write!(
            f,
            "{} faults; {} operations checked ({answered} answered, {not_applied} not applied, \
             {unknown} unknown); {events} watch events",
            self.faults.values().sum::<usize>(),
            answered + not_applied + unknown,
        )?;
        self.work.iter().try_for_each(|(work, count)| write!(f, "; {count} {work}"))
    }
}
