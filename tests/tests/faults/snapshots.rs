//! Kills and stalls in the middle of building, sending and installing snapshots.

use std::time::Duration;

use nxkv_client::Client;
use nxkv_tests::{Cluster, Node, eventually, faults::FLAGS};

/// A snapshot's file is written, synced and renamed, and then its directory is synced.
const STEPS: i64 = 5;

/// Counts up while `scenario` runs. Every sum must be the next, or a write was lost or repeated.
async fn while_counting(client: &Client, scenario: impl Future<Output = ()>) {
    let count = async {
        for sum in 1.. {
            assert_eq!(client.incr([b'n'; 512], 1).await.unwrap(), sum);
        }
    };
    tokio::select! { () = scenario => {}, () = count => unreachable!() }
}

async fn restart_after_trap(node: &Node) {
    assert!(node.shim().has_struck());
    node.shim().mend_disk();
    node.start().await;
}

#[tokio::test]
async fn a_lone_node_is_killed_while_building() {
    let cluster = Cluster::start_shimmed(1, FLAGS).await;
    let node = cluster.node(1);
    while_counting(&cluster.client(), async {
        for step in 1..=STEPS {
            node.shim().kill_at_snapshot_write(step);
            node.exited().await;
            restart_after_trap(&node).await;
            node.ready().await;
        }
        cluster.assert_replicas_agree().await;
    })
    .await;
}

#[tokio::test]
async fn a_follower_is_killed_while_installing_and_a_leader_while_sending() {
    let cluster = Cluster::start_shimmed(3, FLAGS).await;
    while_counting(&cluster.client(), async {
        let laggard = cluster.follower().await;
        cluster.leave_behind(&laggard).await;
        let cut_off = || cluster.nodes().iter().for_each(|other| cluster.reset(&laggard, other));

        // The lead may move before the snapshot is sent, so either of the others may be its sender.
        let senders = cluster.others(&laggard);
        senders.iter().for_each(|sender| sender.shim().kill_at_snapshot_read(1));
        cluster.heal();
        let has_struck = async || senders.iter().any(|sender| sender.shim().has_struck());
        eventually("a sender to be killed", has_struck).await;
        cut_off();
        for sender in &senders {
            sender.kill();
            sender.shim().mend_disk();
            sender.start().await;
        }

        // Until the last step the snapshot is not in place, so it is sent again each time.
        for step in 1..=STEPS {
            laggard.shim().kill_at_snapshot_write(step);
            cluster.heal();
            laggard.exited().await;
            cut_off();
            restart_after_trap(&laggard).await;
        }
        cluster.heal();
        cluster.assert_replicas_agree().await;
    })
    .await;
}

#[tokio::test]
async fn the_log_after_a_snapshot_is_kept_while_a_follower_installs_it() {
    let flags = ["--election-timeout", "3s", "--snapshot-log-bytes", "4KiB"];
    let cluster = Cluster::start_shimmed(3, &flags).await;
    let (leader, laggard) = (cluster.leader().await, cluster.follower().await);
    let purged_after_snapshots = async |count: f64| {
        let snapshots = async || leader.metric("nxkv_snapshots_total").await;
        let wanted = snapshots().await + count;
        eventually("snapshots", async || snapshots().await >= wanted).await;
        leader.metric("nxkv_purged_index").await
    };
    while_counting(&leader.client(), async {
        cluster.leave_behind(&laggard).await;
        laggard.shim().stall_syncs();
        cluster.heal();
        eventually("a transfer", async || leader.log().contains("sending a snapshot")).await;
        // A purge may have been under way when the transfer began.
        let purged = purged_after_snapshots(2.0).await;
        assert_eq!(purged_after_snapshots(4.0).await, purged);

        laggard.shim().mend_disk();
        cluster.assert_replicas_agree().await;
    })
    .await;
}

#[tokio::test]
async fn a_slow_follower_does_not_keep_the_leaders_log_past_its_bound() {
    const MIB: usize = 1 << 20;
    // The entries that may be kept, and a segment that is partly used at each end.
    const LOG_BYTES_MAX: usize = (256 + 2 * 16) * MIB;
    let flags = ["--election-timeout", "6s", "--snapshot-log-bytes", "8MiB"];
    let cluster = Cluster::start_with(3, &flags).await;
    let (leader, laggard) = (cluster.leader().await, cluster.follower().await);
    // It goes on answering, and takes in at most one window of 1 MiB a second.
    cluster.delay(&leader, &laggard, Duration::from_millis(500));
    let client = leader.client();
    let write = async |mib| {
        for _ in 0..mib {
            client.set("large", vec![7; MIB]).await.unwrap();
        }
    };

    write(100).await;
    assert!(!leader.log().contains("needs a snapshot"), "it is within the bound");
    write(300).await;
    let is_bounded = async || leader.metric("nxkv_log_bytes").await <= LOG_BYTES_MAX as f64;
    eventually("the leader to purge its log", is_bounded).await;
    cluster.heal();
    cluster.assert_replicas_agree().await;
}
