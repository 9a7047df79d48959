//! Disks that stall, fail and fill up, and wall clocks that jump.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nxkv_tests::{Cluster, eventually, harness::shim::Shim};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

#[tokio::test]
async fn no_write_is_acknowledged_until_a_majority_has_synced_it() {
    let cluster = Cluster::start_shimmed(3, &[]).await;
    let (leader, client) = (cluster.leader().await, cluster.client());
    let followers = cluster.others(&leader);
    for stalled in [[&leader, &followers[0]], [&followers[0], &followers[1]]] {
        client.incr("count", 1).await.unwrap();
        cluster.assert_replicas_agree().await;
        stalled.iter().for_each(|node| node.shim().stall_syncs());
        let mut write = std::pin::pin!(client.incr("count", 1));
        let stall = async {
            eventually("syncs", async || stalled.iter().all(|node| node.shim().has_struck())).await;
            sleep(Duration::from_millis(400)).await;
        };
        tokio::select! {
            answer = &mut write => panic!("{answer:?} came while {stalled:?} could not sync"),
            () = stall => stalled.iter().for_each(|node| node.shim().mend_disk()),
        }
        write.await.unwrap();
    }
    assert_eq!(client.incr("count", 0).await.unwrap(), 4);
}

/// A lone node has no other copy to fall back on.
async fn assert_stops_and_loses_nothing(break_disk: fn(&Shim), words: &str) {
    let cluster = Cluster::start_shimmed(1, &[]).await;
    let (node, client) = (cluster.node(1), cluster.client());
    client.set("gold", "100").await.unwrap();
    break_disk(&node.shim());
    let (write, status) = tokio::join!(client.incr("count", 1), async {
        let status = node.exited().await;
        assert!(node.log().contains(words), "no {words:?} in the log");
        node.shim().mend_disk();
        node.start().await;
        status
    });
    assert_eq!(status.code(), Some(1), "{status}");
    assert_eq!(write.unwrap(), 1);
    assert_eq!(client.get("gold").await.unwrap().unwrap().value, "100");
}

#[tokio::test]
async fn a_failed_sync_stops_the_node() {
    assert_stops_and_loses_nothing(Shim::fail_syncs, "Input/output error").await;
}

#[tokio::test]
async fn a_full_disk_stops_the_node_until_there_is_room() {
    assert_stops_and_loses_nothing(Shim::fill_disk, "No space left on device").await;
}

/// A node ends as soon as Raft fails, unless it is stopping already, and waits for a client.
#[tokio::test]
async fn a_leader_whose_disk_fails_as_it_stops_does_not_spin_on_its_stamps() {
    let cluster = Cluster::start_shimmed(1, &["--log-level", "debug"]).await;
    let (node, client) = (cluster.node(1), cluster.client());
    client.set_nx("large", vec![0; 1 << 20], Some(Duration::from_secs(3_600))).await.unwrap();
    let mut unread = TcpStream::connect(node.redis_address()).await.unwrap();
    unread.write_all("GET large\r\n".repeat(64).as_bytes()).await.unwrap();
    unread.read_u8().await.unwrap();

    node.signal(Signal::SIGTERM);
    eventually("the stop to begin", async || node.log().contains("stopping")).await;
    node.shim().fail_syncs();
    eventually("a sync to fail", async || node.log().contains("takes no more writes")).await;
    node.shim().mend_disk();
    node.exited().await;
    // One for each 20 ms of the 5 s that it waits.
    let offers = node.log().matches("failed to send RaftMsg to RaftCore: ClientWrite").count();
    assert!((1..=300).contains(&offers), "{offers} were offered after Raft had stopped");
}

#[tokio::test]
async fn wall_clocks_have_no_say_in_expiry() {
    let cluster = Cluster::start_shimmed(3, &[]).await;
    let client = cluster.client();
    let step_clocks = async |offset_s: i64| {
        cluster.nodes().iter().for_each(|node| node.shim().offset_wall_clock(offset_s));
        let leader = cluster.leader().await;
        client.incr("writes", 1).await.unwrap();
        leader.kill();
        leader.start().await;
        client.incr("writes", 1).await.unwrap();
    };

    client.set_nx("long", "", Some(Duration::from_secs(1_800))).await.unwrap();
    step_clocks(3_600).await;
    assert!(client.get("long").await.unwrap().is_some());
    let node = cluster.leader().await;
    let (shown_s, _): (u64, u64) =
        redis::cmd("TIME").query_async(&mut node.redis().await).await.unwrap();
    let true_s = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(shown_s > true_s + 3_000, "the clock was not stepped");

    let (ttl, sent) = (Duration::from_millis(500), Instant::now());
    client.set_nx("short", "", Some(ttl)).await.unwrap();
    step_clocks(-3_600).await;
    eventually("expiry", async || client.get("short").await.unwrap().is_none()).await;
    assert!(sent.elapsed() >= ttl);
    assert!(client.get("long").await.unwrap().is_some());
}
