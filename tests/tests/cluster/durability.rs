//! What was acknowledged is kept: through a crash of every node, and on a node that was left behind.

use std::{fs, path::Path};

use nxkv_tests::{
    Cluster, eventually,
    faults::FLAGS,
    traffic::{Load, Traffic},
};

use crate::calls::*;

/// The history's check fails if any acknowledged write is missing afterwards.
async fn crash_all_under_load(flags: &[&str], meddle: impl Fn(&Path)) {
    let cluster = Cluster::start_with(3, flags).await;
    let traffic = Traffic::start(&cluster, Load::default());
    for _ in 0..2 {
        traffic.progress(150).await;
        traffic.note("kill all");
        cluster.kill_all();
        cluster.nodes().iter().for_each(|node| meddle(&node.data_dir().join("state")));
        cluster.start_all().await;
    }
    traffic.finish().await;
}

/// Flips one byte in every 64 of every file.
fn damage(path: &Path) {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().for_each(|entry| damage(&entry.unwrap().path()));
    }
    let mut content = fs::read(path).unwrap();
    content.iter_mut().step_by(64).for_each(|byte| *byte ^= 0x10);
    fs::write(path, content).unwrap();
}

#[tokio::test]
async fn all_nodes_are_killed() {
    crash_all_under_load(&[], |_| ()).await;
}

#[tokio::test]
async fn all_nodes_are_killed_and_lose_their_state() {
    crash_all_under_load(FLAGS, |state| fs::remove_dir_all(state).unwrap()).await;
}

#[tokio::test]
async fn all_nodes_are_killed_and_their_state_is_damaged() {
    crash_all_under_load(FLAGS, damage).await;
}

#[tokio::test]
async fn state_that_is_damaged_after_a_clean_stop_is_not_trusted() {
    let cluster = Cluster::solo().await;
    let (node, client) = (cluster.node(1), cluster.client());
    fill(&client, "k", 2_000, None).await;
    let before = client.scan(nxkv_client::Scan::prefix("").limit(5_000)).await.unwrap();
    node.stop().await;
    damage(&node.data_dir().join("state"));
    node.start().await;
    assert_eq!(client.scan(nxkv_client::Scan::prefix("").limit(5_000)).await.unwrap(), before);
}

#[tokio::test]
async fn a_node_far_behind_catches_up_by_snapshot_under_load() {
    let cluster = Cluster::start_with(3, &["--snapshot-log-bytes", "4KiB"]).await;
    let (laggard, client) = (cluster.follower().await, cluster.client());
    let traffic = Traffic::start(&cluster, Load::default());
    let large = |number: u8| vec![number; MIB];

    // Snapshots come less often as the state grows, so it takes large writes to bring more on.
    let rewrite = async {
        for number in (0..6).cycle() {
            client.set([number], large(number)).await.unwrap();
        }
    };
    for number in 0..6 {
        client.set([number], large(number)).await.unwrap();
    }
    tokio::select! {
        () = rewrite => unreachable!(),
        () = cluster.leave_behind(&laggard) => {}
    }
    let logged_bytes = laggard.log().len();
    cluster.heal();
    traffic.finish().await;

    let is_logged = async || laggard.log()[logged_bytes..].contains("installing a snapshot");
    eventually("the snapshot to be logged", is_logged).await;
    for number in 0..6 {
        let item = laggard.client().get([number]).await.unwrap().unwrap();
        assert!(item.value == large(number));
    }
}

#[tokio::test]
async fn a_dead_member_is_sent_no_snapshot_and_holds_back_no_purge() {
    let cluster =
        Cluster::start_with(3, &[STEADY, &["--snapshot-log-bytes", "4KiB"]].concat()).await;
    let (leader, client) = (cluster.leader().await, cluster.client());
    cluster.follower().await.kill();
    for _ in 0..10 {
        let index = leader.status().await.applied_index as f64;
        eventually("a purge", async || {
            client.set("k", [0; 1_024]).await.unwrap();
            leader.metric("nxkv_purged_index").await > index
        })
        .await;
    }
    assert!(!leader.log().contains("sending a snapshot"));
}
