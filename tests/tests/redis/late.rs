//! A write whose caller has given up never lands on top of a later one.

use std::time::Duration;

use nxkv_proto::v1::SetRequest;
use nxkv_tests::{Cluster, Node, eventually, refusal};
use tokio::time::sleep;

use crate::{
    scenario::{Subject, encode},
    wire::Wire,
};

/// Longer than the wait limit of any request.
pub const PAST_THE_LIMIT: Duration = Duration::from_millis(5_500);

async fn set_done(node: &Node) {
    node.client().set("k", "done").await.unwrap();
}

async fn assert_done(node: &Node) {
    assert_eq!(node.client().get("k").await.unwrap().unwrap().value, "done");
}

#[tokio::test]
async fn writes_that_lay_at_a_paused_node_are_refused() {
    let cluster = Cluster::start(3).await;
    let (leader, paused) = (cluster.leader().await, cluster.follower().await);
    let mut open = Wire::to(paused.redis_address());
    assert_eq!(open.send(&["PING"]), "PONG");
    let mut kv = paused.kv();
    let set = |value: &'static str| SetRequest {
        key: "k".into(),
        value: value.into(),
        ..Default::default()
    };
    kv.set(set("first")).await.unwrap();

    paused.pause();
    let long = vec![encode(&["SET", "k", "pending"]); 1_000].concat();
    open.write(&long);
    let script = ["EVAL", "return redis.call('set', 'k', 'pending')", "0"];
    let others = [
        &script[..],
        &["SET", "k", "pending"],
        &["NX.LOCK", "job", "ann", "600000", "WAIT", "100"],
    ];
    let others = others.map(|args| {
        let mut wire = Wire::to(paused.redis_address());
        wire.write(&encode(args));
        wire
    });
    let call = tokio::spawn(async move { kv.set(set("pending")).await });
    sleep(PAST_THE_LIMIT).await;
    set_done(&leader).await;
    paused.resume();

    let status = call.await.unwrap().unwrap_err();
    assert!(refusal(&status).unwrap().not_applied, "{status:?}");
    for reply in (0..1_000).map(|_| open.read()).chain(others.map(|mut wire| wire.read())) {
        assert!(reply.starts_with("(TRYAGAIN ") && reply.contains("paused"), "{reply}");
    }
    assert_done(&leader).await;
    eventually("the connection to serve again", async || open.send(&["SET", "other", "1"]) == "OK")
        .await;
}

#[tokio::test]
async fn a_write_that_was_held_up_on_its_way_to_the_leader_is_rejected() {
    let cluster = Cluster::start_with(3, &["--election-timeout", "3s"]).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let mut wire = Wire::to(follower.redis_address());
    assert_eq!(wire.send(&["SET", "k", "first"]), "OK");

    cluster.cut_calls(&follower, &leader);
    assert!(wire.send(&["SET", "k", "pending"]).starts_with("(ERR outcome unknown"));
    set_done(&leader).await;
    cluster.heal();
    // It follows the first on their one link.
    follower.client().set("other", "1").await.unwrap();
    assert_done(&leader).await;
}

#[tokio::test]
async fn what_came_behind_a_command_that_found_no_quorum_fails_with_it() {
    let cluster = Cluster::start(3).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let mut wire = Wire::to(follower.redis_address());
    cluster.isolate(&follower);
    wire.write(&vec![encode(&["SET", "k", "pending"]); 1_000].concat());
    wire.read();
    set_done(&leader).await;
    cluster.heal();
    assert!((1..1_000).all(|_| wire.read() != "OK"));
    assert_done(&leader).await;
}

#[tokio::test]
async fn a_subscriber_that_reads_late_may_unsubscribe_but_its_old_write_is_refused() {
    const MESSAGES: usize = 24;
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let [mut writes, mut leaves] = [(); 2].map(|()| {
        let mut wire = Wire::to(node.redis_address());
        wire.pipeline(&[vec!["HELLO", "3"], vec!["SUBSCRIBE", "c"]]);
        wire
    });
    // Far more than the sockets take.
    let (mut publisher, message) = (Wire::to(node.redis_address()), "m".repeat(1 << 20));
    for _ in 0..MESSAGES {
        assert_eq!(publisher.send(&["PUBLISH", "c", &message]), "2");
    }
    writes.write(&encode(&["SET", "k", "pending"]));
    leaves.write(&[encode(&["PING"]), encode(&["UNSUBSCRIBE", "c"])].concat());
    sleep(PAST_THE_LIMIT).await;
    set_done(&node).await;

    let replies = |wire: &mut Wire, count| -> Vec<_> {
        (0..MESSAGES + count).map(|_| wire.read()).filter(|it| it.len() < message.len()).collect()
    };
    let refused = replies(&mut writes, 1).remove(0);
    assert!(refused.starts_with("(TRYAGAIN "), "{refused}");
    assert_done(&node).await;
    assert_eq!(replies(&mut leaves, 2), ["PONG", r#">["unsubscribe", "c", 0]"#]);
}
