//! A few short runs. `tests/simulate.sh --time` is the long one.

use std::process::Command;

/// What a clean run prints.
fn simulate(seed: u64) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_simulate"));
    let output = command.args(["--steps", "3", "--seed", &seed.to_string()]).output().unwrap();
    assert!(output.status.success(), "seed {seed}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn trace(seed: u64) -> String {
    simulate(seed).split_whitespace().last().unwrap().to_owned()
}

#[test]
fn a_seed_has_one_trace_in_every_process_and_another_seed_another() {
    let first = trace(2);
    assert_eq!(trace(2), first);
    assert_ne!(trace(4), first);
}

#[test]
fn five_nodes_are_clean() {
    simulate(1);
}

#[test]
fn a_cluster_whose_level_rises_is_clean() {
    assert!(simulate(3).contains("path LevelRose"));
}

#[test]
fn a_restore_among_faults_is_clean() {
    assert!(simulate(10).contains("path RestoredFrom"));
}
