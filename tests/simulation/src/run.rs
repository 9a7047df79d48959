//! One seed, in this process.
//!
//! mad-turmoil replaces libc's clocks and randomness. So even what reads them directly, such as h2's
//! timers, a `HashMap`'s order or the branch that `select!` tries first, follows from the seed.

use std::{
    backtrace::Backtrace,
    env, fs,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, OnceLock},
    thread::{self, JoinHandle},
    time::Duration,
};

use mad_turmoil::time::SimClocksGuard;
use nxkv_tests::{checks::Violation, evidence::leave_evidence};
use rand::{SeedableRng, rngs::StdRng};
use tokio::sync::oneshot;
use tracing_subscriber::filter::Targets;

use crate::{
    paths,
    plan::Plan,
    scenario::{self, Eras, Verdict},
    trace,
    world::{Simulation, World},
};

/// Scripts run on this thread too, and may recurse deeply.
const STACK_BYTES: usize = 64 << 20;
/// A run that spins or deadlocks never reaches a simulated timeout. It fails once its clock has stood
/// still for so many looks, which is far longer than the checks at its end take.
const STILL_LOOKS_MAX: u32 = 6_000;
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

/// The first panic. tokio catches those of tasks, and the run must not go on without them.
static PANIC: OnceLock<String> = OnceLock::new();

/// Tells whether the run was clean.
pub fn run(seed: u64, steps: usize, log: Option<Targets>) -> bool {
    let prefix = format!("nxkv-seed-{seed}-");
    let dir = tempfile::Builder::new().prefix(&prefix).tempdir().expect("there is room for files");
    // Paths get into errors, which must be the same in every run.
    env::set_current_dir(&dir).expect("the directory can be entered");
    panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}\n{}", Backtrace::capture());
        PANIC.get_or_init(|| format!("{} {panic}", trace::place()));
    }));
    let keeps_log = log.is_some();
    trace::start_logging(log);
    mad_turmoil::rand::set_rng(StdRng::seed_from_u64(seed));

    // A new thread has drawn none of its random states yet.
    let thread = thread::Builder::new().stack_size(STACK_BYTES);
    let (eras, plan) = (Eras::default(), Plan::draw(seed, steps));
    let recorded = eras.clone();
    let simulating = thread.spawn(move || simulate(plan, &recorded));
    let verdict = await_verdict(simulating.expect("a thread starts"), &eras);

    if verdict.is_err() || keeps_log {
        let dir = dir.keep();
        fs::write(dir.join("log.txt"), trace::take_log()).expect("the log can be written");
        if let Some((violation, history)) = verdict.as_ref().err().map(Box::as_ref) {
            eprintln!("{violation}");
            leave_evidence(&dir, history, violation.key);
        }
        eprintln!("the log and the nodes' data are in {}", dir.display());
    }
    paths::counts().iter().for_each(|(name, count)| println!("{count:>7} {name}"));
    let word = if verdict.is_ok() { "is clean" } else { "FAILED" };
    println!("seed {seed} {word}, with trace {:016x}", trace::hash());
    verdict.is_ok()
}

fn await_verdict(simulating: JoinHandle<Verdict>, eras: &Eras) -> Verdict {
    let (mut last, mut still_looks) = (trace::now(), 0);
    while !simulating.is_finished() {
        thread::sleep(LOOK_INTERVAL);
        still_looks = if trace::now() == last { still_looks + 1 } else { 0 };
        last = trace::now();
        if still_looks == STILL_LOOKS_MAX {
            let what = format!(
                "{} a node spins or is deadlocked, or the checks take too long",
                trace::place()
            );
            return Err(Box::new((Violation { key: None, what }, eras.last_history())));
        }
    }
    simulating.join().expect("its panics are caught")
}

fn simulate(plan: Plan, eras: &Eras) -> Verdict {
    tracing::info!("{plan}");
    let stepping = panic::catch_unwind(AssertUnwindSafe(|| {
        let _clocks = SimClocksGuard::init();
        let world = Arc::new(World::new(plan));
        let (done, mut is_done) = oneshot::channel();
        let scenario = scenario::run(world.clone(), eras.clone());
        let mut simulation = Simulation::new(world, async {
            scenario.await;
            _ = done.send(());
        });
        while PANIC.get().is_none() && is_done.try_recv().is_err() {
            simulation.step();
        }
        // Stopping the nodes would change their files, and tell nothing.
        std::mem::forget(simulation);
    }));
    let checked = stepping.and_then(|()| match PANIC.get() {
        None => panic::catch_unwind(AssertUnwindSafe(|| eras.check())),
        Some(_) => Ok(Ok(())),
    });
    match (PANIC.get(), checked) {
        (None, Ok(verdict)) => verdict,
        (panic, _) => {
            let what = panic.cloned().unwrap_or_default();
            Err(Box::new((Violation { key: None, what }, eras.last_history())))
        }
    }
}
