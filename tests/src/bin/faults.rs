//! Runs the fault suite for as long as it is asked to.

use std::time::{Duration, Instant};

use clap::Parser;
use nxkv_tests::faults::{Kind, Pace, Schedule, Tally, run_round};

/// Runs rounds of faults against real nxkv processes, and checks every operation. Each round has a
/// fresh cluster and every kind of fault. Set NXKV_BIN to test another binary than the debug build.
#[derive(Parser)]
struct Options {
    /// Start rounds until this much time has passed; 0s runs one round
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    time: Duration,
    /// The first round's seed. Each round takes the next; even ones have three nodes, odd ones five
    #[arg(long)]
    seed: Option<u64>,
    /// The longest that a client rests between two operations
    #[arg(long, default_value = "2ms", value_parser = humantime::parse_duration)]
    rest: Duration,
    /// The writes that a healed cluster must answer before the next faults
    #[arg(long, default_value_t = 3_000)]
    calm_writes: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = Options::parse();
    let mut seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
    nxkv_tests::harness::program::binary();

    let pace = Pace { rest: options.rest, calm_writes: options.calm_writes };
    let (started, mut tally) = (Instant::now(), Tally::default());
    loop {
        let nodes = if seed.is_multiple_of(2) { 3 } else { 5 };
        run_round(&Schedule::new(seed, nodes, &Kind::ALL), pace, &mut tally).await;
        println!("{:>5} s, after seed {seed}: {tally}", started.elapsed().as_secs());
        if started.elapsed() >= options.time {
            break;
        }
        seed = seed.wrapping_add(1);
    }
    for (kind, count) in &tally.faults {
        println!("{count:>7} {kind:?}");
    }
    println!("clean: {tally}");
}
