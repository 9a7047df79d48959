//! Many seeds. Each has a fresh process, as libraries keep counters and random states in statics.

use std::{
    collections::BTreeMap,
    env,
    num::NonZero,
    process::Command,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{paths::RarePath, plan::FaultKind};

const SEEDS_PER_REPORT: u64 = 100;

/// The sums of what the seeds have printed, by name.
type Totals = BTreeMap<String, u64>;

/// Tells whether every seed was clean, and every fault and rare path came up.
pub fn run(first_seed: u64, steps: usize, time: Duration, keep_going: bool) -> bool {
    println!("from seed {first_seed}");
    let (started, totals) = (uptime(), Mutex::new(Totals::new()));
    let (begun, has_failed) = (AtomicU64::new(0), AtomicBool::new(false));
    let work = || {
        while uptime() - started < time && (keep_going || !has_failed.load(Relaxed)) {
            let seed = first_seed.wrapping_add(begun.fetch_add(1, Relaxed));
            let Some(printed) = run_seed(seed, steps) else {
                has_failed.store(true, Relaxed);
                continue;
            };
            let mut totals = totals.lock();
            for (count, name) in printed.lines().filter_map(parse_count).chain([(1, "seeds")]) {
                *totals.entry(name.to_owned()).or_default() += count;
            }
            if totals["seeds"].is_multiple_of(SEEDS_PER_REPORT) {
                println!("{}", headline(uptime() - started, &totals));
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));

    let totals = totals.into_inner();
    let headline = headline(uptime() - started, &totals);
    let has_failed = has_failed.into_inner();
    if has_failed && !keep_going {
        println!("FAILED after {headline}");
        return false;
    }
    totals.iter().for_each(|(name, count)| println!("{count:>11} {name}"));
    let wanted = FaultKind::all().map(FaultKind::label).chain(RarePath::labels());
    let missed: Vec<_> = wanted.filter(|label| !totals.contains_key(label)).collect();
    missed.iter().for_each(|label| println!("never reached: {label}"));
    let is_clean = !has_failed && missed.is_empty();
    println!("{}: {headline}", if is_clean { "clean" } else { "FAILED" });
    is_clean
}

/// What the seed printed, if it was clean.
fn run_seed(seed: u64, steps: usize) -> Option<String> {
    let mut command = Command::new(env::current_exe().expect("this program has a path"));
    let args = format!("--seed {seed} --steps {steps}");
    let output = command.args(args.split(' ')).output().expect("this program can be started");
    if output.status.success() {
        return Some(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    print!("{}", String::from_utf8_lossy(&output.stderr));
    println!("seed {seed} failed ({}); to repeat it: tests/simulate.sh {args}", output.status);
    None
}

fn parse_count(line: &str) -> Option<(u64, &str)> {
    let (count, name) = line.trim_start().split_once(' ')?;
    Some((count.parse().ok()?, name))
}

fn headline(took: Duration, totals: &Totals) -> String {
    let [seeds, faults, operations] =
        ["seeds", "faults", "operations"].map(|name| totals.get(name).unwrap_or(&0));
    format!("{} s, {seeds} seeds, {faults} faults, {operations} operations", took.as_secs())
}

/// In this program the standard library's clocks are the simulation's, and stand still outside it.
fn uptime() -> Duration {
    nix::sys::sysinfo::sysinfo().expect("the system tells its uptime").uptime()
}
