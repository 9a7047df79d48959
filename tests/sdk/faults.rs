//! Writes and watches, while replies are lost and nodes die or freeze.

use std::time::Duration;

use futures::future::try_join_all;
use nxkv_client::{Client, proto::OpenSessionRequest};
use nxkv_tests::{Cluster, PATIENCE, Proxy, eventually};

use crate::{
    await_keys, await_waiters,
    driver::{Drivers, NAMES},
};

/// Drivers that have their sessions, and the proxy that they go through.
pub async fn through_proxy(cluster: &Cluster, timeout: Duration) -> (Drivers, Proxy) {
    let proxy = cluster.proxy_to(cluster.node(1).grpc_address());
    let mut drivers = Drivers::start(&proxy.address().to_string(), timeout, &[]);
    drivers.ask("incr first/@", "1").await;
    (drivers, proxy)
}

/// Waits until every driver's count has risen.
async fn await_progress(client: &Client) {
    for key in NAMES.map(|name| format!("n/{name}")) {
        let before = client.get(&key).await.unwrap();
        eventually(&key, async || client.get(&key).await.unwrap() != before).await;
    }
}

/// Stops the counting. Each increment must have been applied once, and have been given its own sum.
async fn assert_exact_counts(client: &Client, drivers: &mut Drivers) {
    drivers.tell("stop").await;
    for (name, answer) in NAMES.iter().zip(drivers.answers().await) {
        let mut sums: Vec<i64> =
            answer.split_whitespace().map(|sum| sum.parse().expect(&answer)).collect();
        sums.sort_unstable();
        let count = client.incr(format!("n/{name}"), 0).await.unwrap();
        assert!(sums.iter().copied().eq(1..=count), "{name}: {count} is not the last of {sums:?}");
    }
}

#[tokio::test]
async fn a_winner_whose_reply_is_dropped_still_wins() {
    let cluster = Cluster::solo().await;
    let (mut drivers, proxy) = through_proxy(&cluster, PATIENCE).await;
    proxy.hold_replies();
    drivers.tell("setnx k/@ 1 600000").await;
    await_keys(&cluster.client(), "k/@", true).await;
    proxy.sever();
    proxy.heal();
    drivers.expect("won").await;
    drivers.ask("setnx k/@ 1 600000", "lost").await;
    drivers.finish().await;
}

#[tokio::test]
async fn a_write_in_doubt_stays_so_and_one_never_sent_is_not_applied() {
    let cluster = Cluster::solo().await;
    let (mut drivers, proxy) = through_proxy(&cluster, Duration::from_secs(4)).await;
    proxy.hold_replies();
    drivers.tell("incr n/@").await;
    await_keys(&cluster.client(), "n/@", true).await;
    proxy.close();
    drivers.expect("Unavailable: *(outcome unknown)").await;
    drivers.ask("incr n/@", "Unavailable: *refused*(not applied)").await;
    proxy.heal();
    proxy.open();
    drivers.ask("incr n/@", "2").await;
}

#[tokio::test]
async fn after_an_eviction_only_a_write_that_is_not_in_doubt_is_sent_again() {
    let cluster = Cluster::solo().await;
    let (mut doubting, proxy) = through_proxy(&cluster, PATIENCE).await;
    let mut idle = Drivers::of(&cluster);
    idle.ask("incr n/@", "1").await;
    proxy.hold_replies();
    doubting.tell("incr doubt/@").await;
    await_keys(&cluster.client(), "doubt/@", true).await;
    proxy.close();
    proxy.heal();
    let kv = cluster.node(1).kv();
    for _ in 0..17 {
        let open = async |_| kv.clone().open_session(OpenSessionRequest {}).await;
        try_join_all((0..1_000).map(open)).await.unwrap();
    }
    proxy.open();
    doubting.expect("SessionExpired: *(outcome unknown)").await;
    doubting.ask("incr doubt/@", "2").await;
    idle.ask("incr n/@", "2").await;
}

#[tokio::test]
async fn counts_are_exact_and_watches_have_no_gap_through_ten_leader_kills() {
    let cluster = Cluster::start(3).await;
    let (client, mut counters, mut watchers) =
        (cluster.client(), Drivers::of(&cluster), Drivers::of(&cluster));
    watchers.ask("watch seen 0", "watching").await;
    counters.tell("count n/@").await;
    for _ in 0..10 {
        await_progress(&client).await;
        let leader = cluster.leader().await;
        // One change that the watchers may have heard of, and one that they cannot have.
        let before = client.incr("seen", 1).await.unwrap();
        leader.kill();
        let after = client.incr("seen", 1).await.unwrap();
        for sum in [before, after] {
            watchers.ask("next", &sum.to_string()).await;
        }
        leader.start().await;
        cluster.ready().await;
    }
    assert_exact_counts(&client, &mut counters).await;
    counters.finish().await;
    watchers.finish().await;
}

#[tokio::test]
async fn writers_watchers_holders_and_waiters_leave_a_frozen_leader() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    let [mut holders, mut waiters] = [(); 2].map(|()| Drivers::of(&cluster));
    holders.ask("watch seen 0", "watching").await;
    holders.tell("lock lock/@ 60000 holder").await;
    holders.tokens().await;
    waiters.tell("lock lock/@ 60000 waiter").await;
    await_waiters(&client, "lock/", 1).await;
    holders.tell("count n/@").await;
    await_progress(&client).await;

    let leader = cluster.leader().await;
    leader.pause();
    client.incr("seen", 1).await.unwrap();
    await_progress(&client).await;
    assert_exact_counts(&client, &mut holders).await;
    holders.ask("next", "1").await;
    holders.ask("unlock", "true").await;
    waiters.tokens().await;

    leader.resume();
    cluster.ready().await;
    waiters.ask("fenced data/@", "true").await;
    holders.finish().await;
    waiters.finish().await;
}

#[tokio::test]
async fn history_is_gone_only_when_no_endpoint_has_it() {
    let cluster = Cluster::start(3).await;
    let revision = cluster.client().set("k", "v").await.unwrap();
    let watch = format!("watch k {revision}");
    let latest = cluster.outgrow_replay().await;
    for (node, last) in cluster.nodes().into_iter().zip([false, false, true]) {
        eventually("the writes", async || node.status().await.revision >= latest).await;
        node.stop().await;
        node.start().await;
        cluster.ready().await;
        cluster.make_leader(&node).await;
        let mut drivers = Drivers::of(&cluster);
        if last {
            drivers.ask(&watch, "HistoryGone: *").await;
        } else {
            drivers.ask(&watch, "watching").await;
            drivers.ask("next", "v").await;
        }
    }
}

#[tokio::test]
async fn they_follow_the_leader() {
    let cluster = Cluster::start(3).await;
    let (first, mut drivers) = (cluster.leader().await, Drivers::of(&cluster));
    let served = r#"nxkv_request_seconds_count{protocol="grpc",command="incr"}"#;
    drivers.ask("incr n/@", "1").await;
    assert_eq!(first.metric(served).await, NAMES.len() as f64);
    cluster.make_leader(&cluster.follower().await).await;
    eventually("every client to leave the old leader", async || {
        let before = first.metric(served).await;
        drivers.ask("incr n/@", "*").await;
        first.metric(served).await == before
    })
    .await;
}
