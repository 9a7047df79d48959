//! What a node's log and files give away, and what happens when nobody reads the log.

use std::{
    fs,
    io::{self, PipeReader, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{OpenOptionsExt, PermissionsExt},
    },
    path::Path,
};

use nix::{libc::O_NONBLOCK, sys::signal::Signal};
use nxkv_tests::{Cluster, Node, command, eventually, nxkv, run, within};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::unix::pipe::Receiver,
};

use crate::{
    assert_says, await_log, read,
    secrets::secure_cluster,
    wire::{self, call, get},
};

/// Each level's log includes those of the levels below, so this takes the highest.
#[tokio::test]
async fn no_secret_key_or_value_reaches_the_log() {
    let flags = ["--log-level", "debug", "--snapshot-log-bytes", "1"];
    let (cluster, secrets) = secure_cluster(3, &flags).await;
    let (node, laggard) = (cluster.leader().await, cluster.follower().await);
    let (token, authority) = (secrets.client_token(), secrets.path("ca.pem"));
    let word = "swordfish";
    laggard.stop().await;

    let follower = cluster.follower().await;
    secrets.cli(&follower, &["set", word, word]).await.success();
    assert_eq!(secrets.cli(&follower, &["incr", word]).await.code, Some(2));
    let commands = format!(
        "AUTH {word}\r\nAUTH {token}\r\nGETSET {word} {word}\r\n{word} {word}\r\n\
         EVAL \"error(ARGV[1])\" 0 {word}\r\n*1\r\n{word}\r\n"
    );
    let replies = wire::secure(node.redis_address(), &authority, None, &commands).await.unwrap();
    assert_says(&replies, &format!("$9\r\n{word}"));
    wire::plain(node.redis_address(), &commands).await;
    wire::plain(node.http_address(), &get("/metrics", Some(&token))).await;
    let guess = secrets.access(Some(word.to_owned()));
    call(&guess, node.grpc_address(), "/nxkv.v1.Kv/Get").await.unwrap_err();

    // Catching up, an election and a replay are where Raft has most to say of entries.
    laggard.start().await;
    laggard.ready().await;
    node.kill();
    cluster.leader().await;
    node.start().await;
    cluster.assert_replicas_agree().await;

    for node in cluster.nodes() {
        node.stop().await;
        let (log, key) = (node.log(), read(secrets.key(&node)));
        assert_says(&log, "vote");
        for secret in [word, &token, &secrets.admin_token(), key.lines().nth(1).unwrap()] {
            let as_numbers = format!("{:?}", secret.as_bytes());
            for form in [secret, as_numbers.trim_matches(['[', ']'])] {
                assert_eq!(log.lines().find(|line| line.contains(form)), None);
            }
        }
    }
}

#[tokio::test]
async fn json_logs_are_one_object_a_line_even_for_a_failed_start() {
    let cluster = Cluster::start_with(1, &["--log-format", "JSON"]).await;
    let node = cluster.node(1);
    let second = run(&mut node.serve_command()).await;
    node.stop().await;

    let log = node.log() + &second.stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for field in ["timestamp", "level", "message"] {
        assert!(lines.iter().all(|line| line[field].is_string()), "{log}");
    }
    assert!(lines.iter().any(|line| line["grpc"] == node.grpc_address().to_string()), "{log}");
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}

#[tokio::test]
async fn serving_adds_nothing_to_the_log() {
    let cluster = Cluster::solo().await;
    let (node, client) = (cluster.node(1), cluster.client());
    client.set("k", "v").await.unwrap();
    await_log(&node, "leads").await;
    let before = node.log();
    node.cli(&["lock", "job", "--", "true"]).await.success();
    node.cli(&["incr", "k"]).await;
    wire::plain(node.redis_address(), "GET k\r\nNONSENSE\r\nQUIT\r\n").await;
    node.http_get("/metrics").await;
    assert_eq!(node.log(), before);
}

#[tokio::test]
async fn data_backups_and_restored_data_are_private_to_their_owner() {
    fn assert_private(path: &Path) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        if path.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| assert_private(&entry.unwrap().path()));
        }
    }

    let cluster = Cluster::plan(1, &[]).await;
    let node = cluster.node(1);
    let (backup, restored) = (cluster.dir().join("backup"), cluster.dir().join("restored"));
    for dir in [&node.data_dir(), &restored] {
        fs::create_dir(dir).unwrap();
        fs::set_permissions(dir, fs::Permissions::from_mode(0o755)).unwrap();
    }
    node.start().await;
    cluster.init().await;
    node.cli(&["set", "k", "v"]).await.success();
    run(node.cli_command().arg("backup").arg(&backup)).await.success();
    run(nxkv().arg("restore").arg(&backup).arg("--data-dir").arg(&restored)).await.success();
    node.stop().await;
    [node.data_dir(), backup, restored].iter().for_each(|path| assert_private(path));
}

/// Starts a node whose standard error is a pipe, and returns the end that is read.
async fn start_piped(node: &Node) -> PipeReader {
    let (reader, writer) = io::pipe().unwrap();
    node.spawn_as(node.serve_command().stderr(writer));
    node.status().await;
    reader
}

/// Leaves no room in a pipe. It is opened anew, so that the node's end still blocks.
fn fill(pipe: &PipeReader) {
    let path = format!("/proc/self/fd/{}", pipe.as_raw_fd());
    let mut writer = fs::File::options().write(true).custom_flags(O_NONBLOCK).open(path).unwrap();
    while writer.write(b"\n").is_ok() {}
}

#[tokio::test]
async fn nodes_whose_logs_nobody_reads_fail_over_and_stop() {
    let cluster = Cluster::plan(3, &[]).await;
    let mut pipes = Vec::new();
    for node in cluster.nodes() {
        pipes.push(start_piped(&node).await);
    }
    cluster.init().await;
    let leader = cluster.leader().await;
    pipes.iter().for_each(fill);

    leader.kill();
    cluster.client().set("k", "v").await.unwrap();
    for node in cluster.running() {
        assert_eq!(node.http_get("/livez").await.0, 200);
        node.stop().await;
    }
}

#[tokio::test]
async fn lines_that_are_dropped_are_counted_and_the_last_gets_out() {
    let cluster = Cluster::plan(1, &["--log-level", "debug"]).await;
    let node = cluster.node(1);
    let pipe = start_piped(&node).await;
    cluster.init().await;
    assert_eq!(node.metric("nxkv_log_lines_dropped_total").await, 0.0);

    let chatter = "local word = string.rep('x', 128)
                   for i = 1, 3000 do redis.log(redis.LOG_WARNING, word, word, word, word) end";
    let (script, mut redis) = (redis::Script::new(chatter), node.redis().await);
    within("the script", script.invoke_async::<_, ()>(&mut redis)).await.unwrap();
    assert!(node.metric("nxkv_log_lines_dropped_total").await > 0.0);

    let mut lines = BufReader::new(Receiver::from_owned_fd(pipe.into()).unwrap()).lines();
    let mut read_until = async |wanted| {
        let find = async { while !lines.next_line().await.unwrap().unwrap().contains(wanted) {} };
        within(wanted, find).await;
    };
    read_until("log lines that standard error did not take").await;
    // The signal would leave a core file.
    let limit = ["--core=0", "--pid", &node.pid().to_string()];
    run(command("prlimit").args(limit)).await.success();
    node.signal(Signal::SIGXCPU);
    read_until("got SIGXCPU").await;
    assert!(!node.exited().await.success());
}

#[tokio::test]
async fn a_node_whose_log_reader_has_gone_goes_on() {
    let cluster = Cluster::plan(1, &[]).await;
    let node = cluster.node(1);
    drop(start_piped(&node).await);
    cluster.init().await;
    let has_dropped = async || node.metric("nxkv_log_lines_dropped_total").await > 0.0;
    eventually("a line to be dropped", has_dropped).await;
    node.stop().await;
}

#[tokio::test]
async fn a_start_after_a_crash_tells_of_the_logs_replay() {
    let cluster = Cluster::solo().await;
    let (node, client) = (cluster.node(1), cluster.client());
    for _ in 0..10 {
        client.incr("n", 1).await.unwrap();
    }
    node.kill();
    let before = node.log().len();
    node.start().await;
    await_log(&node, "replayed the log").await;
    assert_says(&node.log()[before..], "replaying the log");
}
