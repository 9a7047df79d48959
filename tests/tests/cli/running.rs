//! A program that a test talks to while it runs.

use std::{fs, process::Stdio};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use nxkv_client::Client;
use nxkv_tests::{Cluster, Finished, command, within};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
};

pub struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub async fn line(&mut self) -> String {
        let mut line = String::new();
        let read = within("a line", self.stdout.read_line(&mut line)).await.unwrap();
        assert!(read > 0, "the output ended: {:?}", self.finish().await);
        line.trim_end().to_owned()
    }

    pub async fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).await.unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().unwrap().cast_signed()), signal).unwrap();
    }

    /// Waits for the program, and for every process that shares its output, to end.
    pub async fn finish(&mut self) -> Finished {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        let mut errors = self.child.stderr.take().unwrap();
        let (status, ..) = within("the program to end", async {
            let output = self.stdout.read_to_string(&mut stdout);
            tokio::join!(self.child.wait(), output, errors.read_to_string(&mut stderr))
        })
        .await;
        assert!(!stderr.contains("panicked at"), "{stderr}");
        Finished { code: status.unwrap().code(), stdout, stderr }
    }
}

/// `env`, to run a program with these signal settings and none of the test runner's.
pub fn inheriting(cluster: &Cluster, settings: &str) -> Command {
    let mut env = command("env");
    env.arg("--default-signal").args(settings.split_whitespace());
    env.env("NXKV_ENDPOINTS", cluster.endpoints().join(","));
    env
}

/// Whether a process runs. A zombie does not.
pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Waits until this many owners are in line for a lock.
pub async fn in_line(client: &Client, lock: &str, waiters: u32) {
    nxkv_tests::eventually(&format!("{waiters} waiters"), async || {
        let page = client.list_locks(lock, None).await.unwrap();
        page.locks.first().is_some_and(|lock| lock.waiters == waiters)
    })
    .await;
}
