//! NX.LOCK and NX.TOKEN.

use std::net::Shutdown;

use nxkv_proto::v1::ListRequest;
use nxkv_tests::{Cluster, Node, eventually};

use crate::{
    scenario::{Subject, encode},
    wire::Wire,
};

async fn waiters_become(node: &Node, waiters: u32) {
    eventually(&format!("{waiters} waiters"), async || {
        let listed = node.locks().list(ListRequest::default()).await;
        listed.is_ok_and(|listed| listed.into_inner().locks[0].waiters == waiters)
    })
    .await;
}

async fn join_line(node: &Node, owner: &str, place: u32) -> Wire {
    let mut wire = Wire::to(node.redis_address());
    wire.write(&encode(&["NX.LOCK", "job", owner, "600000", "WAIT", "600000"]));
    waiters_become(node, place).await;
    wire
}

fn token(reply: String) -> u64 {
    reply.parse().expect(&reply)
}

#[tokio::test]
async fn waiters_are_served_in_order_with_rising_tokens() {
    let cluster = Cluster::start(3).await;
    let mut ann = Wire::to(cluster.node(1).redis_address());
    let first = token(ann.send(&["NX.LOCK", "job", "ann", "600000"]));
    assert_eq!(token(ann.send(&["NX.LOCK", "job", "ann", "600000", "WAIT", "1000"])), first);
    assert_eq!(ann.send(&["SET", "job", "ann", "IFEQ", "ann", "PX", "600000"]), "OK");
    assert_eq!(token(ann.send(&["NX.TOKEN", "job"])), first);

    let mut bob = join_line(&cluster.node(2), "bob", 1).await;
    let mut cy = join_line(&cluster.node(3), "cy", 2).await;
    bob.write(b"GET job\r\n");

    let release_and_retake = [vec!["DELIFEQ", "job", "ann"], vec!["SETNX", "job", "ann"]];
    assert_eq!(ann.pipeline(&release_and_retake), ["1", "0"]);
    let second = token(bob.read());
    assert_eq!(bob.read(), "\"bob\"");

    let release = "redis.call('del', KEYS[1]) return redis.call('get', KEYS[1])";
    assert_eq!(bob.send(&["EVAL", release, "1", "job"]), "\"cy\"");
    let third = token(cy.read());
    assert!(first < second && second < third);
    assert_eq!(token(ann.send(&["NX.TOKEN", "job"])), third);
}

#[tokio::test]
async fn a_waiter_that_hangs_up_or_times_out_leaves_the_line() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let mut ann = Wire::to(node.redis_address());
    token(ann.send(&["NX.LOCK", "job", "ann", "600000"]));

    let mut bob = join_line(&node, "bob", 1).await;
    bob.write(b"PING\r\n");
    drop(bob);
    waiters_become(&node, 0).await;

    assert_eq!(ann.send(&["NX.LOCK", "job", "cy", "600000", "WAIT", "50"]), "nil");
    waiters_become(&node, 0).await;
    assert_eq!(ann.pipeline(&[vec!["DEL", "job"], vec!["GET", "job"]]), ["1", "nil"]);
}

#[tokio::test]
async fn a_node_that_stops_answers_its_waiters() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    token(Wire::to(node.redis_address()).send(&["NX.LOCK", "job", "ann", "600000"]));
    let mut bob = join_line(&node, "bob", 1).await;
    node.stop().await;
    let reply = bob.read();
    assert!(reply.contains("stopping"), "{reply}");
}

#[tokio::test]
async fn replies_before_a_wait_are_not_held_up_by_it() {
    let cluster = Cluster::solo().await;
    let mut wire = Wire::to(cluster.node(1).redis_address());
    wire.write(b"SET job ann\r\nNX.LOCK job bob 600000 WAIT 600000\r\n");
    assert_eq!(wire.read(), "OK");
    assert_eq!(Wire::to(cluster.node(1).redis_address()).send(&["PEXPIRE", "job", "50"]), "1");
    token(wire.read());
}

#[tokio::test]
async fn a_client_that_closes_its_sending_side_is_still_answered() {
    let cluster = Cluster::solo().await;
    let ask = |owner| {
        let mut wire = Wire::to(cluster.node(1).redis_address());
        wire.write(&encode(&["NX.LOCK", "job", owner, "600000", "WAIT", "600000"]));
        wire.0.get_ref().shutdown(Shutdown::Write).unwrap();
        wire.read()
    };
    token(ask("ann"));
    assert_eq!(ask("bob"), "nil");
}

#[tokio::test]
async fn a_hand_over_does_not_wait_for_the_keys_that_expired_before_it() {
    const KEYS: u64 = 9_000;
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let mut ann = Wire::to(node.redis_address());
    token(ann.send(&["NX.LOCK", "job", "ann", "600000"]));
    let mut bob = join_line(&node, "bob", 1).await;

    // All get one deadline, and the lock's name sorts last.
    let keys: Vec<_> = (0..KEYS).map(|number| number.to_string()).collect();
    let mut commands = vec![vec!["MULTI"], vec!["PEXPIRE", "job", "1"]];
    commands.extend(keys.iter().map(|key| vec!["SET", key, "1", "PX", "1"]));
    commands.push(vec!["EXEC"]);
    ann.pipeline(&commands);
    // Tokens count changes: the keys were set, but few have expired.
    assert!(token(bob.read()) < KEYS + KEYS / 10);
}

#[tokio::test]
async fn a_lock_that_its_caller_has_seen_is_not_taken_back() {
    let cluster = Cluster::start(3).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let mut wire = Wire::to(leader.redis_address());
    token(wire.send(&["NX.LOCK", "job", "ann", "600000"]));
    let mut bob = join_line(&follower, "bob", 1).await;

    cluster.isolate(&follower);
    assert_eq!(wire.send(&["DEL", "job"]), "1");
    assert!(bob.read().starts_with("(ERR outcome unknown"));
    assert_eq!(wire.send(&["SET", "job", "bob", "NX", "GET", "PX", "600000"]), "\"bob\"");
    cluster.heal();
    // The follower withdraws bob's call a few seconds after it is back in touch.
    follower.ready().await;
    assert_eq!(wire.send(&["NX.LOCK", "job", "cy", "600000", "WAIT", "6000"]), "nil");
}

#[tokio::test]
async fn a_node_that_hears_nothing_keeps_no_waiter_in_line() {
    let cluster = Cluster::start(3).await;
    let (leader, deaf) = (cluster.leader().await, cluster.follower().await);
    token(Wire::to(leader.redis_address()).send(&["NX.LOCK", "job", "ann", "600000"]));
    let bob = join_line(&deaf, "bob", 1).await;
    cluster.cut_calls(&leader, &deaf);
    waiters_become(&leader, 0).await;
    drop(bob);
}
