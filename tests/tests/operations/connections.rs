//! The cap on connections.

use std::{fs::File, net::SocketAddr};

use nxkv_tests::{
    Cluster, command, connect_redis, eventually, eventually_some,
    harness::{grpc::Access, program::binary},
    within,
};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::{
    await_log, read,
    secrets::secure_cluster,
    wire::{self, call, get},
};

const CROWDED: &str = "max number of clients reached";

/// A node accepts in order, so these are counted before any later connection.
async fn occupy(address: SocketAddr, count: usize) -> Vec<TcpStream> {
    let mut held = Vec::new();
    for _ in 0..count {
        held.push(TcpStream::connect(address).await.unwrap());
    }
    held
}

#[tokio::test]
async fn a_full_redis_port_says_so_serves_those_it_has_and_recovers() {
    let cluster = Cluster::start_with(1, &["--max-connections", "8"]).await;
    let node = cluster.node(1);
    let mut first = node.redis().await;
    let held = occupy(node.redis_address(), 7).await;

    assert_eq!(
        wire::plain(node.redis_address(), "SET k v\r\n").await,
        format!("-ERR {CROWDED}\r\n")
    );
    await_log(&node, CROWDED).await;
    assert_eq!(redis::cmd("SETNX").arg("k").arg("v").query_async(&mut first).await, Ok(1));
    assert_eq!(node.cli(&["get", "k"]).await.success(), "v\n");

    drop(held);
    eventually("room", async || {
        let Ok(mut next) = connect_redis(node.redis_address()).await else { return false };
        redis::cmd("PING").exec_async(&mut next).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_full_grpc_port_hangs_up_logs_why_and_recovers() {
    let cluster = Cluster::start_with(1, &["--max-connections", "8"]).await;
    let (node, access) = (cluster.node(1), Access::default());
    let describe = async || call(&access, node.grpc_address(), "/nxkv.v1.Cluster/Describe").await;

    // Some of the harness's own connections may still be closing, and make room.
    let mut held = Vec::new();
    eventually_some("a refusal", async || {
        held.extend(occupy(node.grpc_address(), 1).await);
        describe().await.err().filter(|_| held.len() >= 8)
    })
    .await;
    await_log(&node, CROWDED).await;
    assert_eq!(node.http_get("/readyz").await.0, 200);

    drop(held);
    eventually("room", async || describe().await.is_ok()).await;
}

#[tokio::test]
async fn a_full_http_port_says_so() {
    let cluster = Cluster::solo().await;
    let address = cluster.node(1).http_address();
    let _held = occupy(address, 256).await;
    let answer = wire::plain(address, &get("/livez", None)).await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains(CROWDED), "{answer}");
}

#[tokio::test]
async fn a_caller_that_never_begins_its_handshake_holds_up_nobody_and_is_dropped() {
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let node = cluster.node(1);
    let _silent = occupy(node.grpc_address(), 8).await;
    let (said, set) =
        tokio::join!(wire::plain(node.grpc_address(), ""), secrets.cli(&node, &["set", "k", "v"]));
    set.success();
    assert_eq!(said, "");
}

#[tokio::test]
async fn idle_connections_do_not_keep_the_probes_out() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    for mut idle in occupy(node.http_address(), 256).await {
        within("the node to hang up", idle.read_to_end(&mut Vec::new())).await.unwrap();
    }
    assert_eq!(node.http_get("/readyz").await.0, 200);
}

#[tokio::test]
async fn a_node_takes_all_the_open_files_it_may_and_fits_its_connections_to_them() {
    for (connections, is_cut) in [("8", false), ("10000", true)] {
        let cluster = Cluster::plan(1, &[]).await;
        let (node, log) = (cluster.node(1), cluster.dir().join("limited.log"));
        let settings = node.serve_command();
        let settings = settings.as_std().get_envs().filter_map(|(name, it)| Some((name, it?)));
        let mut serve = command("prlimit");
        serve.arg("--nofile=256:1000").arg(binary()).envs(settings);
        serve.args(["serve", "--max-connections", connections]);
        let process = serve.stderr(File::create(&log).unwrap()).spawn().unwrap();
        eventually("an answer", async || node.describe().await.is_some()).await;

        let limits = read(format!("/proc/{}/limits", process.id().unwrap()));
        let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
        assert_eq!(files.split_whitespace().next(), Some("1000"));
        assert_eq!(read(&log).contains("room for 116 connections"), is_cut);
    }
}
