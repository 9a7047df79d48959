//! Stopping a node on purpose, and the signals that must not stop it.

use nix::sys::signal::Signal;
use nxkv_tests::{Cluster, eventually};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::{assert_says, await_log, wire};

#[tokio::test]
async fn a_leader_has_handed_over_by_the_time_that_it_exits() {
    let cluster = Cluster::start_with(3, &["--election-timeout", "3s"]).await;
    let leader = cluster.leader().await;
    let id = leader.status().await.id;
    cluster.client().set("k", "v").await.unwrap();
    leader.stop().await;

    let log = leader.log();
    let (_, farewell) = log.rsplit_once("stopping").unwrap();
    assert_says(farewell, " leads");
    assert!(!farewell.contains(&format!("node {id} leads")) && !farewell.contains("WARN"), "{log}");
    assert_eq!(cluster.cli(&["get", "k"]).await.success(), "v\n");
}

#[tokio::test]
async fn a_stop_takes_a_snapshot_if_that_spares_the_next_start_much_replay() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let snapshot = node.data_dir().join("snapshots/current.snap");
    for (count, signal, large_values) in [(1, Signal::SIGINT, 0), (2, Signal::SIGTERM, 2)] {
        for _ in 0..large_values {
            node.client().set("large", vec![0; 1 << 20]).await.unwrap();
        }
        assert_eq!(node.client().incr("n", 1).await.unwrap(), count);
        node.signal(signal);
        assert!(node.exited().await.success());
        assert_eq!(snapshot.exists(), large_values > 0);
        node.start().await;
    }
    assert_eq!(node.client().incr("n", 1).await.unwrap(), 3);
    let is_logged = async || node.log().matches("is listening").count() == 3;
    eventually("the start to be logged", is_logged).await;
    assert_eq!(node.log().matches("replaying the log").count(), 1, "{}", node.log());
}

#[tokio::test]
async fn idle_waiting_and_half_spoken_clients_do_not_hold_up_a_stop() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    node.client().set("job", "holder").await.unwrap();
    let _idle = (node.redis().await, TcpStream::connect(node.http_address()).await.unwrap());
    let mut half = TcpStream::connect(node.redis_address()).await.unwrap();
    half.write_all(b"*3\r\n$3\r\nSET\r\n").await.unwrap();
    let _watch = node.cli_command().args(["watch", "job"]).spawn().unwrap();

    let request = "NX.LOCK job me 1000 WAIT 3600000\r\n";
    let (answer, ()) = tokio::join!(wire::plain(node.redis_address(), request), async {
        for gauge in ["nxkv_waiters", "nxkv_watchers"] {
            eventually(gauge, async || node.metric(gauge).await == 1.0).await;
        }
        node.stop().await;
    });
    assert_says(&answer, "this node is stopping");
    assert!(!node.log().contains("have not finished"), "{}", node.log());
}

#[tokio::test]
async fn a_node_stops_cleanly_with_no_quorum_and_with_no_cluster() {
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    cluster.others(&leader).iter().for_each(|node| node.kill());
    leader.stop().await;
    leader.start().await;
    await_log(&leader, "replayed the log").await;

    let empty = cluster.new_node();
    empty.start().await;
    empty.stop().await;
}

#[tokio::test]
async fn a_hangup_or_a_stray_signal_is_logged_and_the_node_goes_on() {
    use Signal::*;
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    for signal in [SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGIO, SIGXFSZ] {
        node.signal(signal);
        eventually(&format!("{signal} to be logged"), async || {
            node.assert_alive();
            node.log().contains(&format!("got {signal}, and goes on"))
        })
        .await;
        node.client().incr("n", 1).await.unwrap();
    }
    node.stop().await;
    assert_says(&node.log(), "got SIGTERM");
}
