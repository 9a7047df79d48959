//! A few short runs, and the runs that have found bugs.

use std::process::Command;

/// What a clean run prints.
fn simulate(seed: u64, steps: usize) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_simulate"));
    command.args(["--seed", &seed.to_string(), "--steps", &steps.to_string()]);
    let output = command.output().expect("the simulator starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).expect("it prints text")
}

#[test]
fn a_seed_gives_one_trace_in_every_process() {
    assert_eq!(simulate(1, 2), simulate(1, 2));
}
