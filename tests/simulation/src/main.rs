//! A whole cluster and its clients in one process, on one thread, from one seed.
//!
//! The nodes are the real ones, from the Redis parser down to the log's frames. What they take from
//! their machines is simulated: clocks, chance, the network, threads, sled, and what a disk keeps.
//!
//! ```text
//! campaign            runs many seeds, each in a process of its own
//! run                 one seed: it steps the world, and leaves evidence if anything fails
//! scenario            what happens: steps of faults, each followed by a healing; restores; the verdict
//! nemesis  chores     the faults; clients that provoke rare paths, beside those of the fault suite
//! operator            founds, mends and restores the cluster
//! world               turmoil's hosts and network, and the node on each
//! truth               what was really applied and when, and the checks that need it
//! plan  paths  trace  what a seed draws; the rare paths, counted; the time, the log and the hash
//! ```

mod campaign;
mod chores;
mod nemesis;
mod operator;
mod paths;
mod plan;
mod run;
mod scenario;
mod trace;
mod truth;
mod world;

use std::{process::ExitCode, time::Duration};

use clap::{ArgGroup, Parser};
use tracing_subscriber::filter::Targets;

/// Simulates an nxkv cluster under faults, and checks every promise.
#[derive(Parser)]
#[command(group(ArgGroup::new("what").args(["seed", "time"]).required(true).multiple(true)))]
struct Options {
    /// Run this seed, and end with its trace's hash. With --time, the first of many
    #[arg(long)]
    seed: Option<u64>,
    /// Run one seed after another on every core, until this much time has passed or one fails
    #[arg(long, value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// With --time, go on after a seed has failed
    #[arg(long, requires = "time")]
    keep_going: bool,
    /// The steps of faults in each run
    #[arg(long, default_value_t = 16)]
    steps: usize,
    /// What one seed logs, such as nxkv=debug,openraft=debug. It keeps the log even if it is clean
    #[arg(long, conflicts_with = "time")]
    log: Option<Targets>,
}

fn main() -> ExitCode {
    let Options { seed, time, keep_going, steps, log } = Options::parse();
    let seed = seed.unwrap_or_else(|| rand::random::<u32>().into());
    let is_clean = match time {
        Some(time) => campaign::run(seed, steps, time, keep_going),
        None => run::run(seed, steps, log),
    };
    if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
