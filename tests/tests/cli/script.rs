//! `deploy/cluster.sh`.

use std::{
    fs,
    net::TcpListener,
    path::PathBuf,
    process::{self, Stdio},
};

use nxkv_tests::{Finished, command, connect_redis, harness::program::binary, nxkv, run};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    examples::in_repository,
    running::{Running, is_alive},
};

/// A directory and ports for the script, whose nodes end with this value.
struct Local {
    dir: PathBuf,
    base: u16,
    _parent: TempDir,
    /// Listening on the base port, which no node uses, keeps other tests off the range.
    _claim: TcpListener,
}

impl Local {
    fn new() -> Self {
        let bind = |port: u16| TcpListener::bind(("127.0.0.1", port)).ok();
        let (base, claim) = (20_000..30_000)
            .step_by(500)
            .find_map(|base| {
                let claim = bind(base)?;
                let ports =
                    (0..5).flat_map(|kind| (1..=3).map(move |node| base + 100 * kind + node));
                ports.into_iter().all(|port| bind(port).is_some()).then_some((base, claim))
            })
            .unwrap();
        let parent = tempfile::tempdir().unwrap();
        Self { dir: parent.path().join("my clüster"), base, _parent: parent, _claim: claim }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command(in_repository("deploy/cluster.sh"));
        command.env("NXKV_BIN", binary()).env("NXKV_DIR", &self.dir);
        command.env("NXKV_PORT_BASE", self.base.to_string()).args(line.split(' '));
        command
    }

    async fn script(&self, line: &str) -> Finished {
        run(&mut self.command(line)).await
    }

    async fn cli(&self, line: &str) -> String {
        let endpoints = [1, 2, 3].map(|node| format!("127.0.0.1:{}", self.base + node)).join(",");
        run(nxkv().args(line.split(' ')).args(["--timeout=1m", "--endpoints", &endpoints]))
            .await
            .stdout
    }

    fn pid(&self, node: &str) -> String {
        fs::read_to_string(self.dir.join(format!("node{node}.pid"))).unwrap().trim().to_owned()
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        let mut wipe = process::Command::new(in_repository("deploy/cluster.sh"));
        wipe.arg("wipe").env("NXKV_DIR", &self.dir).stdin(Stdio::null()).status().unwrap();
    }
}

#[tokio::test]
async fn the_cluster_goes_up_survives_its_leader_and_keeps_its_data_until_wiped() {
    let local = Local::new();
    let up = run(local.command("up").env("NXKV_LOG_FORMAT", "json").env("NXKV_JSON", "1")).await;
    let up = up.success();
    assert!(
        up.contains("nxkv setnx goldbucket 100") && up.contains("Status page: http://"),
        "{up}"
    );
    assert!(fs::read_to_string(local.dir.join("node1.log")).unwrap().starts_with('{'));
    assert_eq!(local.cli("setnx goldbucket 100").await, "1\n");
    let mut sentinel = connect_redis(([127, 0, 0, 1], local.base + 403).into()).await.unwrap();
    let (role, _): (String, Vec<String>) =
        redis::cmd("ROLE").query_async(&mut sentinel).await.unwrap();
    assert_eq!(role, "sentinel");

    for ending in ["kill", "stop"] {
        let leader = local.script("leader").await.success().trim().to_owned();
        let pid = local.pid(&leader);
        local.script(&format!("{ending} {leader}")).await.success();
        assert!(!is_alive(&pid));
        assert_ne!(local.script("leader").await.success().trim(), leader);
        assert_eq!(local.cli("setnx goldbucket 200").await, "0\n");
        assert!(local.script("status").await.success().contains("unreachable"));
        run(local.command(&format!("start {leader}")).env_remove("NXKV_BIN")).await.success();

        let pids = ["1", "2", "3"].map(|node| local.pid(node));
        local.script("up").await.success();
        assert_eq!(["1", "2", "3"].map(|node| local.pid(node)), pids);
    }

    let pids = ["1", "2", "3"].map(|node| local.pid(node));
    local.script("down").await.success();
    assert!(!pids.iter().any(|pid| is_alive(pid)));
    local.script("start 2").await.success();
    assert_eq!(local.script("status").await.code, Some(1));
    local.script("up").await.success();
    assert_eq!(local.cli("get goldbucket").await, "100\n");

    fs::write(local.dir.join("notes"), "").unwrap();
    local.script("wipe").await.success();
    assert_eq!(fs::read_dir(&local.dir).unwrap().count(), 1);
    local.script("up").await.success();
    assert_eq!(local.cli("setnx goldbucket 200").await, "1\n");
}

#[tokio::test]
async fn a_pid_that_is_no_longer_a_node_is_left_alone() {
    let local = Local::new();
    let mut bystander =
        Running::start(command("sh").args(["-c", "echo $$; read line; echo alive"]));
    let pid = bystander.line().await;
    for line in ["kill 1", "stop 1", "down", "wipe"] {
        fs::create_dir_all(&local.dir).unwrap();
        fs::write(local.dir.join("node1.pid"), &pid).unwrap();
        local.script(line).await.success();
    }
    bystander.type_in("\n").await;
    assert_eq!(bystander.finish().await.success(), "alive\n");
}

#[tokio::test]
async fn a_failure_to_start_names_its_cause() {
    let local = Local::new();
    for (variable, value, cause) in [
        ("NXKV_BIN", "/no/such/nxkv", "/no/such/nxkv"),
        ("NXKV_PORT_BASE", "70000", "NXKV_PORT_BASE"),
        ("NXKV_ELECTION_TIMEOUT", "soon", "--election-timeout"),
    ] {
        let finished = run(local.command("up").env(variable, value)).await;
        assert!(finished.code > Some(1) && finished.stderr.contains(cause), "{finished:?}");
    }
    for line in ["kill 4", "start", "up now", "sideways"] {
        assert_eq!(local.script(line).await.code, Some(2), "{line}");
    }

    let taken = TcpListener::bind(("127.0.0.1", local.base + 101)).unwrap();
    let finished = local.script("up").await;
    let cause = format!("{}, which is in use", taken.local_addr().unwrap());
    assert!(finished.code == Some(2) && finished.stderr.contains(&cause), "{finished:?}");
}
