//! The Rust client's retries, and the honesty of its errors.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use nxkv_client::{
    Client, ErrorKind, Guard, Op, Outcome, Reply, Set, Txn, VALUE_BYTES_MAX,
    proto::{OpenSessionRequest, node_status::Role},
};
use nxkv_tests::{Cluster, PATIENCE, Proxy, eventually};
use tokio_util::sync::CancellationToken;

/// A client that has its session and stream, and the proxy that they go through.
async fn through_proxy(cluster: &Cluster) -> (Client, Proxy) {
    let proxy = cluster.proxy_to(cluster.node(1).grpc_address());
    let client = Client::builder(proxy.address().to_string()).timeout(PATIENCE).build().unwrap();
    client.set("first", "write").await.unwrap();
    (client, proxy)
}

/// Has the cluster evict every session that is open now.
async fn evict_sessions(cluster: &Cluster) {
    let kv = cluster.node(1).kv();
    for _ in 0..17 {
        let open = async |_| kv.clone().open_session(OpenSessionRequest {}).await;
        try_join_all((0..1_000).map(open)).await.unwrap();
    }
}

#[tokio::test]
async fn a_transaction_takes_one_branch_and_is_all_or_nothing() {
    let cluster = Cluster::solo().await;
    let client = cluster.client();
    let token = client.set("order", "paid").await.unwrap();
    let ship = Txn::new()
        .when(Guard::equal("order", "paid"))
        .when(Guard::token("order", token))
        .when(Guard::absent("order").in_db(1))
        .then(Set::new("order", "shipped"))
        .then(Op::incr("count", 1).in_db(1))
        .otherwise(Op::get("order"));

    let error = client.txn(ship.clone().then(Op::incr("order", 1))).await.unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::NotANumber, Outcome::NotApplied));
    assert!(client.txn(ship.clone()).await.unwrap().succeeded);
    let again = client.txn(ship).await.unwrap();
    assert!(!again.succeeded);
    let [Reply::Get(order)] = &again.replies[..] else { panic!("{again:?}") };
    assert_eq!(order.item.as_ref().unwrap().value, "shipped");
    assert_eq!(client.with_db(1).get("count").await.unwrap().unwrap().value, "1");
}

#[tokio::test]
async fn large_calls_share_the_stream_and_one_past_the_limit_harms_none() {
    let cluster = Cluster::solo().await;
    let client = cluster.client();
    let value = vec![b'v'; VALUE_BYTES_MAX];
    let sets = |count| (0..count).fold(Txn::new(), |txn, key| txn.then(Set::new([key], &value)));
    let results = join_all([3, 1, 4, 3, 2].map(|count| client.txn(sets(count)))).await;
    let kinds: Vec<_> =
        results.iter().map(|it| it.as_ref().err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, None, Some(ErrorKind::Invalid), None, None]);

    let gets = (0..6).fold(Txn::new(), |txn, _| txn.then(Op::get([0])));
    assert_eq!(client.txn(gets).await.unwrap().replies.len(), 6);
}

#[tokio::test]
async fn a_winner_whose_reply_is_lost_still_wins() {
    let cluster = Cluster::solo().await;
    let ((client, proxy), direct) = (through_proxy(&cluster).await, cluster.client());
    proxy.hold_replies();
    let (won, ()) = tokio::join!(client.set_nx("k", "mine", None), async {
        eventually("the write", async || direct.get("k").await.unwrap().is_some()).await;
        proxy.sever();
        proxy.heal();
    });
    assert!(won.unwrap().set);
}

#[tokio::test]
async fn a_write_in_doubt_stays_so_and_one_never_sent_is_not_applied() {
    let cluster = Cluster::solo().await;
    let ((client, proxy), direct) = (through_proxy(&cluster).await, cluster.client());
    let client = client.with_timeout(Duration::from_secs(2));
    proxy.hold_replies();
    let (write, read, ()) = tokio::join!(client.incr("n", 1), client.get("n"), async {
        eventually("the write", async || direct.get("n").await.unwrap().is_some()).await;
        proxy.close();
    });
    assert_eq!(write.unwrap_err().outcome(), Outcome::Unknown);
    assert_eq!(read.unwrap_err().outcome(), Outcome::NotApplied);
    assert_eq!(client.incr("n", 1).await.unwrap_err().outcome(), Outcome::NotApplied);
    assert_eq!(direct.get("n").await.unwrap().unwrap().value, "1");
}

#[tokio::test]
async fn after_an_eviction_only_a_write_that_is_not_in_doubt_is_sent_again() {
    let cluster = Cluster::solo().await;
    let ((doubting, proxy), idle) = (through_proxy(&cluster).await, cluster.client());
    idle.set("first", "write").await.unwrap();
    proxy.hold_replies();
    let (write, ()) = tokio::join!(doubting.incr("n", 1), async {
        eventually("the write", async || idle.get("n").await.unwrap().is_some()).await;
        proxy.close();
        proxy.heal();
        evict_sessions(&cluster).await;
        proxy.open();
    });
    let error = write.unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::SessionExpired, Outcome::Unknown));
    assert_eq!(idle.incr("n", 1).await.unwrap(), 2);
    assert_eq!(doubting.incr("n", 1).await.unwrap(), 3);
}

#[tokio::test]
async fn it_follows_the_leader() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    for node in cluster.nodes() {
        cluster.make_leader(&node).await;
        eventually("the client to move", async || {
            client.get("k").await.unwrap();
            client.cluster().describe().await.unwrap().role() == Role::Leader
        })
        .await;
    }
}

#[tokio::test]
async fn no_write_fails_or_doubles_while_leaders_stop_die_and_freeze() {
    let cluster = Cluster::start(3).await;
    let (client, done) = (cluster.client(), CancellationToken::new());
    let count = async |_| {
        let mut sums = Vec::new();
        while !done.is_cancelled() {
            sums.push(client.incr("n", 1).await.unwrap());
        }
        sums
    };
    let faults = async {
        let progress = async || {
            let before = client.get("n").await.unwrap();
            eventually("more writes", async || client.get("n").await.unwrap() != before).await;
        };
        for fault in ["stop", "kill", "freeze"] {
            progress().await;
            let leader = cluster.leader().await;
            match fault {
                "stop" => leader.stop().await,
                "kill" => leader.kill(),
                _ => leader.pause(),
            }
            progress().await;
            if leader.is_paused() {
                leader.resume()
            } else {
                leader.start().await
            }
            cluster.ready().await;
        }
        done.cancel();
    };
    let (sums, ()) = tokio::join!(join_all((0..16).map(count)), faults);
    let mut sums = sums.concat();
    sums.sort_unstable();
    assert!(sums.iter().copied().eq(1..=sums.len() as i64));
    assert_eq!(client.incr("n", 0).await.unwrap(), sums.len() as i64);
}
