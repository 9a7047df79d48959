//! `nxkv serve` refuses to start where it would do harm, says why, and leaves what is there alone.

use std::{
    fs,
    io::ErrorKind,
    net::{TcpListener, TcpStream},
};

use nxkv_tests::{Cluster, harness::shim::SLOW_KEY_BYTES, run};
use tokio::process::Command;

use crate::await_log;

async fn assert_will_not_start(command: &mut Command, words: &[&str]) {
    let finished = run(command).await;
    assert!(matches!(finished.code, Some(1..)), "{finished:#?}");
    for word in words {
        assert!(finished.stderr.contains(word), "no {word:?} in {finished:#?}");
    }
}

/// A lone node that holds one key, and is stopped.
async fn stopped_with_a_key() -> Cluster {
    let cluster = Cluster::solo().await;
    cluster.client().set("gold", "100").await.unwrap();
    cluster.node(1).stop().await;
    cluster
}

async fn assert_key_is_kept(cluster: &Cluster) {
    cluster.start_all().await;
    assert_eq!(cluster.client().get("gold").await.unwrap().unwrap().value, "100");
}

#[tokio::test]
async fn a_port_in_use() {
    let cluster = stopped_with_a_key().await;
    let node = cluster.node(1);
    for address in
        [node.grpc_address(), node.redis_address(), node.peer_listen_address(), node.http_address()]
    {
        let _squatter = TcpListener::bind(address).unwrap();
        assert_will_not_start(&mut node.serve_command(), &[&address.to_string(), "in use"]).await;
    }
    assert_key_is_kept(&cluster).await;
}

#[tokio::test]
async fn a_data_directory_in_use() {
    let cluster = stopped_with_a_key().await;
    cluster.start_all().await;
    let mut second = cluster.new_node().serve_command();
    second.arg("--data-dir").arg(cluster.node(1).data_dir());
    assert_will_not_start(&mut second, &["node1", "in use"]).await;
    assert_eq!(cluster.node(1).client().get("gold").await.unwrap().unwrap().value, "100");
}

#[tokio::test]
async fn another_nodes_directory() {
    let cluster = Cluster::start(3).await;
    cluster.client().set("gold", "100").await.unwrap();
    cluster.kill_all();
    let mut swapped = cluster.node(2).serve_command();
    swapped.arg("--data-dir").arg(cluster.node(1).data_dir());
    let address = cluster.node(1).peer_listen_address().to_string();
    assert_will_not_start(&mut swapped, &[&address, "--moved"]).await;
    assert_key_is_kept(&cluster).await;
}

#[tokio::test]
async fn a_newer_format() {
    let cluster = stopped_with_a_key().await;
    let path = cluster.node(1).data_dir().join("format");
    let format = fs::read(&path).unwrap();
    fs::write(&path, "nxkv data format 999\n").unwrap();
    assert_will_not_start(&mut cluster.node(1).serve_command(), &["999", "upgrade"]).await;
    fs::write(&path, format).unwrap();
    assert_key_is_kept(&cluster).await;
}

#[tokio::test]
async fn a_directory_of_other_files() {
    let cluster = Cluster::plan(1, &[]).await;
    let dir = cluster.node(1).data_dir();
    fs::create_dir(&dir).unwrap();
    fs::write(dir.join("notes.txt"), "mine").unwrap();
    assert_will_not_start(&mut cluster.node(1).serve_command(), &["not an nxkv data directory"])
        .await;
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[tokio::test]
async fn a_damaged_log() {
    let cluster = Cluster::solo().await;
    let (node, client) = (cluster.node(1), cluster.client());
    for value in ["the-marked-value", "later", "later still"] {
        client.set("k", value).await.unwrap();
    }
    node.kill();
    for entry in fs::read_dir(node.data_dir().join("log")).unwrap() {
        let path = entry.unwrap().path();
        let mut content = fs::read(&path).unwrap();
        if let Some(at) = content.windows(10).position(|window| window == b"the-marked") {
            content[at] ^= 1;
            fs::write(path, content).unwrap();
        }
    }
    assert_will_not_start(&mut node.serve_command(), &["damaged"]).await;
}

#[tokio::test]
async fn a_node_that_is_loading_its_state_takes_no_connection_and_can_be_stopped() {
    let cluster = Cluster::start_shimmed(1, &[]).await;
    let (node, client) = (cluster.node(1), cluster.client());
    client.set("gold", "100").await.unwrap();
    // Enough for the stop to take a snapshot, and keys at which the shim can hold up its load.
    for key in 0..2 {
        client.set([key; SLOW_KEY_BYTES], vec![0; 1 << 20]).await.unwrap();
    }
    node.stop().await;
    node.shim().delay_keys(i64::MAX);
    node.spawn();
    await_log(&node, "rebuilding the state").await;

    for address in [node.grpc_address(), node.redis_address(), node.http_address()] {
        assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
    node.stop().await;
    node.shim().delay_keys(0);
    assert_key_is_kept(&cluster).await;
}
