//! A running node whose durable files are taken from it stops, and names the file.

use std::time::Duration;

use nxkv_tests::{Cluster, Node, command, eventually, run};

use crate::assert_says;

/// A lone node with a snapshot, and a copy of its directory in `old` that lacks its latest writes.
async fn with_an_old_copy() -> (Cluster, Node) {
    let cluster = Cluster::solo().await;
    let (node, client) = (cluster.node(1), cluster.client());
    let snapshot = async |name: &str| {
        client.set(name, "v").await.unwrap();
        cluster.cli(&["backup", cluster.dir().join(name).to_str().unwrap()]).await.success();
    };
    snapshot("first").await;
    node.pause();
    shell(&cluster, "cp -r node1 old").await;
    node.resume();
    snapshot("second").await;
    (cluster, node)
}

async fn shell(cluster: &Cluster, script: &str) {
    run(command("sh").current_dir(cluster.dir()).args(["-ec", script])).await.success();
}

async fn assert_stops(cluster: &Cluster, node: &Node, script: &str, why: &str) {
    node.pause();
    shell(cluster, script).await;
    node.resume();
    assert_eq!(node.exited().await.code(), Some(1), "after {script}");
    assert_says(&node.log(), why);
    assert_says(&node.log(), "while the node was running");
}

#[tokio::test]
async fn an_idle_node_stops_when_a_durable_file_is_deleted_or_replaced() {
    for (script, why) in [
        ("rm -r node1/log", "1.log\" was deleted"),
        ("rm -r node1", "node1\" was deleted"),
        ("mv node1 away; cp -r away node1", "node1\" was replaced"),
        ("mv node1/log away; cp -r away node1/log", "1.log\" was replaced"),
        ("cp old/log/* node1/log", "1.log\" was overwritten"),
        ("rm node1/snapshots/current.snap", "current.snap\" was deleted"),
        ("mv old/snapshots/current.snap node1/snapshots", "current.snap\" was replaced"),
        ("cp old/snapshots/current.snap node1/snapshots", "current.snap\" was overwritten"),
        ("rm node1/identity", "identity\" was deleted"),
        ("rm node1/format", "format\" was deleted"),
    ] {
        let (cluster, node) = with_an_old_copy().await;
        assert_stops(&cluster, &node, script, why).await;
    }
}

#[tokio::test]
async fn a_busy_node_stops_when_its_log_is_deleted() {
    let cluster = Cluster::solo().await;
    let (node, client) = (cluster.node(1), cluster.client());
    // So few that the segment does not fill: making the next one would fail by itself.
    let write = async {
        for _ in 0..1_000 {
            client.incr("n", 1).await.ok();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        std::future::pending().await
    };
    let lose = async {
        eventually("a write", async || client.get("n").await.unwrap().is_some()).await;
        assert_stops(&cluster, &node, "rm -r node1/log", "1.log\" was deleted").await;
    };
    tokio::select! { () = write => {}, () = lose => {} }
}

#[tokio::test]
async fn a_node_whose_directory_was_only_moved_loses_nothing() {
    let (cluster, node) = with_an_old_copy().await;
    assert_stops(&cluster, &node, "mv node1 away", "node1\" was deleted or moved").await;
    shell(&cluster, "mv away node1").await;
    node.start().await;
    assert!(cluster.client().get("second").await.unwrap().is_some());
}
