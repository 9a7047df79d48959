//! Every kind of fault once, shared between a cluster of three and one of five. Set `NXKV_SEED` to
//! repeat a schedule.

use std::{env, time::Duration};

use nxkv_tests::faults::{Kind, Pace, Schedule, Tally, run_round};

/// The seed's parity decides which half of the kinds each size gets.
async fn run_half(nodes: usize, half: u64) {
    let seed =
        env::var("NXKV_SEED").map_or(std::process::id().into(), |seed| seed.parse().unwrap());
    let kinds = Kind::ALL.into_iter().skip(usize::from(seed % 2 == half)).step_by(2);
    let schedule = Schedule::new(seed, nodes, &kinds.collect::<Vec<_>>());
    let mut tally = Tally::default();
    let pace = Pace { rest: Duration::from_millis(50), calm_writes: 30 };
    run_round(&schedule, pace, &mut tally).await;
    println!("{schedule}\n{tally}");
    assert!(tally.faults.len() >= 5 && tally.events > 0, "too little happened: {tally:?}");
}

#[tokio::test]
async fn three_nodes() {
    run_half(3, 0).await;
}

#[tokio::test]
async fn five_nodes() {
    run_half(5, 1).await;
}
