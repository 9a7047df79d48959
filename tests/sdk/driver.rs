//! One small program for each client, which reads commands and answers each with a line.
//!
//! | Command | Answer |
//! |---|---|
//! | `setnx KEY VALUE_BYTES TTL_MS` | `won` or `lost` |
//! | `incr KEY` | the sum |
//! | `count KEY` | after one more line of input: every sum that three workers were given meanwhile |
//! | `lock KEY TTL_MS NAME` | the fencing token, once it holds the lock |
//! | `held`, `fenced KEY`, `unlock` | whether it trusts that lock, could write under it, or still had it |
//! | `leader KEY` | the holder's name |
//! | `watch PREFIX FROM_REVISION`, `next` | `watching`, and the next event's value |
//! | `once KEY TTL_MS` | the result, or `under way`. Its work says `working`, and reads the result or `fail` |
//!
//! A failure is `KIND: MESSAGE (OUTCOME)`.

use std::{ffi::OsStr, process::Stdio, time::Duration};

use futures::future::join_all;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use nxkv_tests::{Cluster, PATIENCE, command, within};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use crate::checkout;

pub const NAMES: [&str; 4] = ["rust", "blocking", "asynchronous", "go"];

pub struct Driver {
    pub name: &'static str,
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

/// A driver of each client. They go through a scenario side by side, and so share its faults.
pub struct Drivers(pub Vec<Driver>);

impl Driver {
    fn start(name: &'static str, variables: &[(&str, &OsStr)]) -> Self {
        let mut program = command(match name {
            "rust" => env!("CARGO_BIN_EXE_rust-driver"),
            "go" => "driver",
            _ => "python",
        });
        if !matches!(name, "rust" | "go") {
            program.args(["-W", "error"]).arg(checkout(&format!("tests/sdk/drivers/{name}.py")));
        }
        program.env("GORACE", "halt_on_error=1").env("GRPC_VERBOSITY", "error");
        program.envs(variables.iter().copied());
        let mut process = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { name, process, answers }
    }

    /// `@` stands for the driver's name.
    pub async fn tell(&mut self, line: &str) {
        let line = format!("{}\n", line.replace('@', self.name));
        self.process.stdin.as_mut().unwrap().write_all(line.as_bytes()).await.unwrap();
    }

    pub async fn answer(&mut self) -> String {
        let answer = within(self.name, self.answers.next_line()).await.unwrap();
        answer.unwrap_or_else(|| panic!("{} has ended", self.name))
    }

    /// `*` in the pattern stands for any text, and `@` for the driver's name.
    pub async fn expect(&mut self, pattern: &str) {
        let (answer, pattern) = (self.answer().await, pattern.replace('@', self.name));
        assert!(fits(&answer, &pattern), "{}: {answer:?} is not {pattern:?}", self.name);
    }

    pub async fn ask(&mut self, line: &str, pattern: &str) {
        self.tell(line).await;
        self.expect(pattern).await;
    }
}

fn fits(text: &str, pattern: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return text == pattern };
    text.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|skip| rest.get(skip..)).any(|rest| fits(rest, pattern))
    })
}

impl Drivers {
    pub fn of(cluster: &Cluster) -> Self {
        Self::start(&cluster.endpoints().join(","), PATIENCE, &[])
    }

    /// The further variables are `TOKEN` and `TLS_CA`.
    pub fn start(endpoints: &str, timeout: Duration, more: &[(&str, &OsStr)]) -> Self {
        let timeout = timeout.as_millis().to_string();
        let variables = [("ENDPOINTS", endpoints.as_ref()), ("TIMEOUT_MS", timeout.as_ref())];
        Self(NAMES.map(|name| Driver::start(name, &[&variables, more].concat())).into())
    }

    pub async fn tell(&mut self, line: &str) {
        join_all(self.0.iter_mut().map(|driver| driver.tell(line))).await;
    }

    pub async fn answers(&mut self) -> Vec<String> {
        join_all(self.0.iter_mut().map(Driver::answer)).await
    }

    pub async fn expect(&mut self, pattern: &str) {
        join_all(self.0.iter_mut().map(|driver| driver.expect(pattern))).await;
    }

    pub async fn ask(&mut self, line: &str, pattern: &str) {
        self.tell(line).await;
        self.expect(pattern).await;
    }

    /// The answers, which must be fencing tokens.
    pub async fn tokens(&mut self) -> Vec<u64> {
        self.answers().await.iter().map(|answer| answer.parse().expect(answer)).collect()
    }

    pub fn signal(&self, signal: Signal) {
        for driver in &self.0 {
            kill(Pid::from_raw(driver.process.id().unwrap().cast_signed()), signal).unwrap();
        }
    }

    /// Ends their input. Each must then close its client and exit.
    pub async fn finish(self) {
        for mut driver in self.0 {
            let status = within(driver.name, driver.process.wait()).await.unwrap();
            assert!(status.success(), "{}: {status}", driver.name);
        }
    }
}
