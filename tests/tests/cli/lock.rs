//! `nxkv lock`.

use std::{fs, time::Duration};

use futures::future::join_all;
use nix::sys::signal::Signal;
use nxkv_tests::{
    Cluster, command, eventually, harness::program::binary, run, run_with_input, within,
};
use tokio::process::Command;

use crate::running::{Running, in_line, inheriting, is_alive};

/// Prints its pid and those of a child and of an orphan in another session. All ignore SIGTERM.
const STUBBORN: &str =
    "trap '' TERM; sleep 200 & echo $$ $! $(setsid sleep 200 >/dev/null & echo $!); wait";

fn lock(cluster: &Cluster, flags: &str, script: &str) -> Command {
    let mut command = inheriting(cluster, "");
    command.arg(binary()).args(["lock", "name"]).args(flags.split(' '));
    command.args(["--", "sh", "-c", script]);
    command
}

async fn assert_free(cluster: &Cluster) {
    assert_eq!(cluster.cli(&["locks"]).await.success(), "");
}

#[tokio::test]
async fn the_command_gets_its_streams_a_rising_token_and_the_last_word() {
    let cluster = Cluster::solo().await;
    let mut last_token = 0;
    for (ending, code) in [("true", 0), ("exit 7", 7), ("kill -KILL $$", 137), ("kill -40 $$", 168)]
    {
        let script = format!("echo $NXKV_FENCING_TOKEN; cat >&2; {ending}");
        let finished = run_with_input(&mut lock(&cluster, "--ttl 10m", &script), b"input").await;
        assert_eq!((finished.code, &*finished.stderr), (Some(code), "input"));
        let token: u64 = finished.stdout.trim().parse().unwrap();
        assert!(token > last_token);
        last_token = token;
        assert_free(&cluster).await;
    }
}

#[tokio::test]
async fn a_command_that_cannot_start_leaves_no_lock() {
    let cluster = Cluster::solo().await;
    for program in ["no-such-program", "/dev/null"] {
        let finished = cluster.cli(&["lock", "name", "--ttl=10m", "--", program]).await;
        assert_eq!(finished.code, Some(2), "{finished:?}");
        assert!(finished.stderr.contains(&format!("cannot run {program}")), "{finished:?}");
        assert_free(&cluster).await;
    }
}

#[tokio::test]
async fn a_loss_that_only_the_release_finds_is_still_reported() {
    let cluster = Cluster::solo().await;
    let script = format!("'{}' del name", binary().display());
    let finished = run(&mut lock(&cluster, "--ttl 10m", &script)).await;
    assert_eq!((finished.code, &*finished.stdout), (Some(4), "1\n"), "{finished:?}");
    assert!(finished.stderr.contains("lost"), "{finished:?}");
}

#[tokio::test]
async fn a_busy_lock_is_waited_for_or_reported() {
    let cluster = Cluster::solo().await;
    let client = cluster.client();
    let mut holder = Running::start(&mut lock(&cluster, "--label ann", "echo held; read line"));
    holder.line().await;
    for wait in ["--wait 0", "--wait 200ms"] {
        let busy = run(&mut lock(&cluster, wait, "echo ran")).await;
        assert_eq!((busy.code, &*busy.stdout), (Some(1), ""), "{busy:?}");
        assert!(busy.stderr.contains("name is held by ann#"), "{busy:?}");
    }

    for (flags, code) in [("--wait 0 -E 75", 75), ("--wait 0 --conflict-exit-code 0", 0)] {
        let busy = run(&mut lock(&cluster, flags, "echo ran")).await;
        assert_eq!((busy.code, &*busy.stdout), (Some(code), ""), "{busy:?}");
    }
    assert_eq!(run(&mut lock(&cluster, "-E 256", "true")).await.code, Some(2));

    let mut quitter = Running::start(&mut lock(&cluster, "--ttl 10m", "echo ran"));
    in_line(&client, "name", 1).await;
    let mut waiter = Running::start(&mut lock(&cluster, "--ttl 10m", "echo ran"));
    in_line(&client, "name", 2).await;
    let table = cluster.cli(&["locks"]).await.success();
    assert!(table.contains("name  ann#") && table.contains("s  2 "), "{table}");
    quitter.signal(Signal::SIGTERM);
    assert_eq!(quitter.finish().await.stdout, "");
    in_line(&client, "name", 1).await;

    holder.type_in("\n").await;
    holder.finish().await.success();
    assert_eq!(waiter.finish().await.success(), "ran\n");
}

#[tokio::test]
async fn six_processes_never_overlap_while_the_leader_is_killed() {
    let cluster = Cluster::start(3).await;
    let (log, done) = (cluster.dir().join("turns"), cluster.dir().join("done"));
    let turn = r#"echo in $NXKV_FENCING_TOKEN >>"$LOG"; sleep 0.03; echo out $NXKV_FENCING_TOKEN >>"$LOG""#;
    let contend = async |_| {
        while !done.exists() {
            run(lock(&cluster, "--ttl 1m --timeout 1m", turn).env("LOG", &log)).await.success();
        }
    };
    let lines = || fs::read_to_string(&log).unwrap_or_default().lines().count();
    let faults = async {
        for _ in 0..3 {
            let leader = cluster.leader().await;
            for step in ["kill", "start"] {
                let enough = lines() + 12;
                eventually("six more turns", async || lines() >= enough).await;
                if step == "kill" { leader.kill() } else { leader.start().await }
            }
            leader.ready().await;
        }
        fs::write(&done, "").unwrap();
    };
    tokio::join!(join_all((0..6).map(contend)), faults);

    let log = fs::read_to_string(&log).unwrap();
    let mut last_token = 0;
    for turn in log.lines().collect::<Vec<_>>().chunks(2) {
        let token: u64 = turn[0].strip_prefix("in ").expect(&log).parse().unwrap();
        assert!(token > last_token && turn[1] == format!("out {token}"), "{log}");
        last_token = token;
    }
}

#[tokio::test]
async fn signals_are_passed_on_and_the_lock_is_held_until_all_has_ended() {
    let cluster = Cluster::solo().await;
    let script = "for name in USR1 USR2 INT QUIT; do trap \"echo $name\" $name; done
                  trap 'echo TERM; read line; exit 9' TERM
                  sleep 200 & echo $!
                  while true; do wait; done";
    let mut holder = Running::start(&mut lock(&cluster, "--ttl 10m", script));
    let child = holder.line().await;
    for name in ["USR1", "USR2", "INT", "QUIT", "TERM"] {
        holder.signal(format!("SIG{name}").parse().unwrap());
        assert_eq!(holder.line().await, name);
    }
    assert_eq!(cluster.cli(&["setnx", "name", "me"]).await.code, Some(1));
    holder.type_in("\n").await;
    assert_eq!(holder.finish().await.code, Some(9));
    assert!(!is_alive(&child));
    assert_free(&cluster).await;
}

#[tokio::test]
async fn under_nohup_a_hangup_stays_ignored() {
    let cluster = Cluster::solo().await;
    let mut nohup = command("nohup");
    nohup.arg(binary()).env("NXKV_ENDPOINTS", cluster.endpoints().join(","));
    let script = "trap 'exit 9' USR1; kill -HUP $$; echo ready; while true; do sleep 0.05; done";
    let mut holder = Running::start(nohup.args(["lock", "name", "--", "sh", "-c", script]));
    holder.line().await;
    holder.signal(Signal::SIGHUP);
    holder.signal(Signal::SIGUSR1);
    assert_eq!(holder.finish().await.code, Some(9));
}

#[tokio::test]
async fn the_command_inherits_the_signal_settings_that_it_would_under_flock() {
    // Rust's runtime overwrites SIGPIPE's setting before `main`, and 32 and 33 are glibc's own.
    const NOT_COMPARED: u64 = 1 << (Signal::SIGPIPE as u64 - 1) | 1 << 31 | 1 << 32;
    let cluster = Cluster::solo().await;
    let masks_under = async |locker: &mut Command| {
        let output = run(locker.args(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])).await;
        let mask = |line: &str| u64::from_str_radix(line.split_once('\t').unwrap().1, 16).unwrap();
        output.success().lines().map(|line| mask(line) & !NOT_COMPARED).collect::<Vec<_>>()
    };
    for settings in [
        "",
        "--ignore-signal=CHLD",
        "--block-signal=CHLD",
        "--ignore-signal=INT,QUIT",
        "--ignore-signal=ALRM --block-signal=VTALRM,TERM",
        "--ignore-signal",
        "--block-signal",
        "--ignore-signal --block-signal",
    ] {
        let (mut flock, mut nxkv) =
            (inheriting(&cluster, settings), inheriting(&cluster, settings));
        let wanted = masks_under(flock.arg("flock").arg(cluster.dir().join("flock"))).await;
        let found = masks_under(nxkv.arg(binary()).args(["lock", "name", "--"])).await;
        assert_eq!(found, wanted, "{settings}");
        assert_free(&cluster).await;
    }
}

#[tokio::test]
async fn no_inherited_signal_setting_lets_a_command_outlive_its_lock() {
    let cluster = Cluster::solo().await;
    for settings in ["--ignore-signal", "--block-signal", "--ignore-signal --block-signal"] {
        for is_killed in [false, true] {
            let mut nxkv = inheriting(&cluster, settings);
            nxkv.arg(binary()).args(["lock", "name", "--ttl=5s", "--", "sh", "-c"]);
            let mut holder = Running::start(nxkv.arg("sleep 200 & echo $$ $!; exec sleep 200"));
            let pids = holder.line().await;
            if is_killed {
                holder.signal(Signal::SIGKILL);
            }
            cluster.cli(&["del", "name"]).await.success();
            assert_eq!(holder.finish().await.code, (!is_killed).then_some(4), "{settings}");
            eventually("the command to die", async || !pids.split(' ').any(is_alive)).await;
        }
    }
}

#[tokio::test]
async fn without_renewals_everything_is_stopped_before_the_next_holder_starts() {
    let cluster = Cluster::solo().await;
    let proxy = cluster.proxy_to(cluster.node(1).grpc_address());
    let flags = format!("--ttl 5s --endpoints {}", proxy.address());
    let mut holder = Running::start(&mut lock(&cluster, &flags, STUBBORN));
    let pids = holder.line().await;
    assert_eq!(pids.split(' ').filter(|pid| is_alive(pid)).count(), 3);
    proxy.stall();

    let next = cluster.client().lock("name", Duration::from_secs(60));
    let _guard = within("the next turn", next.acquire()).await.unwrap();
    assert!(!pids.split(' ').any(is_alive));
    let finished = holder.finish().await;
    assert_eq!(finished.code, Some(4));
    assert!(finished.stderr.contains("could not be renewed"), "{finished:?}");
}

#[tokio::test]
async fn deleting_the_lock_stops_everything_and_sigterm_comes_first() {
    let cluster = Cluster::solo().await;
    let script = "trap 'echo TERM' TERM; sh -c \"$0\" & wait; wait";
    let mut holder = Running::start(lock(&cluster, "--ttl 5s", script).arg(STUBBORN));
    let pids = holder.line().await;
    cluster.cli(&["set", "name", "another"]).await.success();
    let finished = holder.finish().await;
    assert_eq!((finished.code, &*finished.stdout), (Some(4), "TERM\n"), "{finished:?}");
    assert!(!pids.split(' ').any(is_alive));
    assert_eq!(cluster.cli(&["get", "name"]).await.success(), "another\n");
}

#[tokio::test]
async fn everything_dies_with_a_killed_holder() {
    let cluster = Cluster::solo().await;
    let mut holder = Running::start(&mut lock(&cluster, "--ttl 10m", STUBBORN));
    let pids = holder.line().await;
    holder.signal(Signal::SIGKILL);
    eventually("the command to die", async || !pids.split(' ').any(is_alive)).await;
}

#[tokio::test]
async fn on_a_terminal_the_command_reads_it_and_gets_ctrl_c_once() {
    let cluster = Cluster::solo().await;
    let script = "trap 'echo INT' INT; trap 'echo USR1; exit 9' USR1
                  read line </dev/tty; echo \"read $line\"; read line; read line
                  kill -USR1 $HOLDER; while true; do sleep 0.05; done";
    let mut terminal = inheriting(&cluster, "script");
    terminal.args(["--quiet", "--return", "--echo=never", "/dev/null", "--command"]);
    terminal.arg(r#"HOLDER=$$ exec "$NXKV" lock name -- sh -c "$SCRIPT""#);
    terminal.env("SHELL", "/bin/sh").env("NXKV", binary()).env("SCRIPT", script);
    let mut holder = Running::start(&mut terminal);
    holder.type_in("typed\n").await;
    while holder.line().await != "read typed" {}
    holder.type_in("\x03").await;
    assert_eq!(holder.line().await, "INT");
    // SIGUSR1 takes the way that a second SIGINT would, and comes after it.
    holder.type_in("\n\n").await;
    assert_eq!(holder.line().await, "USR1");
    assert_eq!(holder.finish().await.code, Some(9));
    assert_free(&cluster).await;
}

#[tokio::test]
async fn ctrl_c_reaches_a_command_that_has_its_own_process_group() {
    let cluster = Cluster::solo().await;
    let mut terminal = inheriting(&cluster, "script");
    terminal.args(["--quiet", "--return", "--echo=never", "/dev/null", "--command"]);
    terminal.arg(r#"exec "$NXKV" lock name -- timeout 600 sh -c "$SCRIPT""#);
    let script = "trap 'exit 9' INT; echo ready; while true; do sleep 0.05; done";
    terminal.env("SHELL", "/bin/sh").env("NXKV", binary()).env("SCRIPT", script);
    let mut holder = Running::start(&mut terminal);
    while holder.line().await != "ready" {}
    holder.type_in("\x03").await;
    assert_eq!(holder.finish().await.code, Some(9));
    assert_free(&cluster).await;
}
