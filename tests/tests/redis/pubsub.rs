//! Pub/sub: its replies, its one order, and the ways in which a subscriber is disconnected.

use std::{io::Read, thread};

use nxkv_tests::{Cluster, Node, eventually};

use crate::{
    scenario::{Subject, encode},
    wire::Wire,
};

fn subscriber(node: &Node, channel: &str) -> Wire {
    let mut wire = Wire::to(node.redis_address());
    assert_eq!(wire.send(&["SUBSCRIBE", channel]), format!(r#"["subscribe", "{channel}", 1]"#));
    wire
}

fn payload(wire: &mut Wire) -> String {
    let frame = wire.read();
    assert!(frame.starts_with(r#"["message", "#), "{frame}");
    frame.rsplit('"').nth(1).unwrap().to_owned()
}

fn assert_closed_with_nothing_more(mut wire: Wire) {
    assert_eq!(wire.0.read(&mut [0]).unwrap(), 0);
}

#[tokio::test]
async fn a_subscriber_in_resp2_may_send_few_commands() {
    let cluster = Cluster::solo().await;
    let [mut wire, mut other] = [(); 2].map(|()| Wire::to(cluster.node(1).redis_address()));
    wire.write(b"SUBSCRIBE a a b\r\nPSUBSCRIBE a*\r\nPING\r\nPING x\r\n");
    for expected in [
        r#"["subscribe", "a", 1]"#,
        r#"["subscribe", "a", 1]"#,
        r#"["subscribe", "b", 2]"#,
        r#"["psubscribe", "a*", 3]"#,
        r#"["pong", ""]"#,
        r#"["pong", "x"]"#,
    ] {
        assert_eq!(wire.read(), expected);
    }
    assert!(wire.send(&["GET", "a"]).starts_with("(ERR Can't execute 'get': only (P|S)SUB"));

    assert_eq!(other.send(&["PUBSUB", "CHANNELS"]), r#"["a", "b"]"#);
    assert_eq!(other.send(&["PUBSUB", "CHANNELS", "[b-z]"]), r#"["b"]"#);
    assert_eq!(other.send(&["PUBSUB", "NUMSUB", "a", "ab"]), r#"["a", 1, "ab", 0]"#);
    assert_eq!(other.send(&["PUBSUB", "NUMPAT"]), "1");
    assert!(other.send(&["INFO"]).contains("pubsub_channels:2\r\npubsub_patterns:1\r\n"));

    // Channels belong to no database.
    assert_eq!(other.pipeline(&[vec!["SELECT", "3"], vec!["PUBLISH", "a", "1"]]), ["OK", "2"]);
    assert_eq!(wire.send(&["UNSUBSCRIBE"]), r#"["message", "a", "1"]"#);
    assert_eq!(wire.read(), r#"["pmessage", "a*", "a", "1"]"#);
    assert_eq!(wire.read(), r#"["unsubscribe", "a", 2]"#);
    assert_eq!(wire.read(), r#"["unsubscribe", "b", 1]"#);
    assert_eq!(wire.send(&["RESET"]), "RESET");
    assert_eq!(other.send(&["PUBLISH", "a", "2"]), "0");
    assert_eq!(wire.send(&["GET", "a"]), "nil");

    let mut leaver = subscriber(&cluster.node(1), "a");
    assert_eq!(leaver.send(&["QUIT"]), "OK");
    assert_closed_with_nothing_more(leaver);
    eventually("no channels", async || other.send(&["PUBSUB", "CHANNELS"]) == "[]").await;
}

#[tokio::test]
async fn a_subscriber_in_resp3_may_send_any_command_and_hears_while_one_waits() {
    let cluster = Cluster::solo().await;
    let [mut wire, mut other] = [(); 2].map(|()| Wire::to(cluster.node(1).redis_address()));
    wire.send(&["HELLO", "3"]);
    assert_eq!(wire.send(&["SUBSCRIBE", "a"]), r#">["subscribe", "a", 1]"#);
    assert_eq!(wire.send(&["PUBLISH", "a", "own"]), "1");
    assert_eq!(wire.send(&["PING"]), r#">["message", "a", "own"]"#);
    assert_eq!(wire.read(), "PONG");

    assert_eq!(other.send(&["SET", "job", "ann"]), "OK");
    wire.write(b"PING\r\nNX.LOCK job bob 600000 WAIT 600000\r\n");
    assert_eq!(wire.read(), "PONG");
    assert_eq!(other.send(&["PUBLISH", "a", "meanwhile"]), "1");
    assert_eq!(wire.read(), r#">["message", "a", "meanwhile"]"#);
    assert_eq!(other.send(&["DEL", "job"]), "1");
    wire.read().parse::<u64>().unwrap();
}

#[tokio::test]
async fn every_node_hears_each_message_once_and_in_one_order_through_a_leader_kill() {
    const EACH: usize = 60;
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let followers = cluster.others(&leader);
    let mut subscribers: Vec<_> = followers.iter().map(|node| subscriber(node, "c")).collect();
    thread::scope(|scope| {
        for (name, node) in followers.iter().enumerate() {
            let (mut wire, leader) = (Wire::to(node.redis_address()), &leader);
            scope.spawn(move || {
                for turn in 0..EACH {
                    if (name, turn) == (0, EACH / 3) {
                        leader.kill();
                    }
                    assert_eq!(wire.send(&["PUBLISH", "c", &format!("{name}:{turn}")]), "1");
                }
            });
        }
    });
    let heard = |wire: &mut Wire| {
        let heard: Vec<_> = (0..2 * EACH).map(|_| payload(wire)).collect();
        assert_eq!(wire.send(&["UNSUBSCRIBE"]), r#"["unsubscribe", "c", 0]"#);
        heard
    };
    let first = heard(&mut subscribers[0]);
    assert_eq!(heard(&mut subscribers[1]), first);
    for name in ["0:", "1:"] {
        let turns = first.iter().filter_map(|it| it.strip_prefix(name)?.parse::<usize>().ok());
        assert!(turns.eq(0..EACH), "{first:?}");
    }
}

#[tokio::test]
async fn a_subscription_covers_exactly_what_is_published_while_it_lasts() {
    let cluster = Cluster::start(3).await;
    let mut publisher = Wire::to(cluster.leader().await.redis_address());
    let mut wire = Wire::to(cluster.follower().await.redis_address());
    for _ in 0..30 {
        publisher.send(&["PUBLISH", "c", "before"]);
        assert_eq!(wire.send(&["SUBSCRIBE", "c"]), r#"["subscribe", "c", 1]"#);
        publisher.send(&["PUBLISH", "c", "during"]);
        assert_eq!(wire.send(&["UNSUBSCRIBE", "c"]), r#"["message", "c", "during"]"#);
        assert_eq!(wire.read(), r#"["unsubscribe", "c", 0]"#);
    }
}

#[tokio::test]
async fn a_transaction_or_script_publishes_once_if_it_commits_and_otherwise_never() {
    const EACH: usize = 40;
    let cluster = Cluster::start(3).await;
    let mut listener = subscriber(&cluster.node(1), "c");
    let [mut wire, mut other] = [2, 3].map(|n| Wire::to(cluster.node(n).redis_address()));
    let multi = |text| [vec!["MULTI"], vec!["PUBLISH", "c", text], vec!["EXEC"]];
    wire.send(&["WATCH", "k"]);
    other.send(&["SET", "k", "1"]);
    assert_eq!(wire.pipeline(&multi("aborted"))[2], "nil");
    assert_eq!(wire.pipeline(&multi("committed"))[2], "[0]");
    assert_eq!(payload(&mut listener), "committed");

    // Scripts on different nodes that read one key void each other's runs.
    let script = "local n = (redis.call('get', KEYS[1]) or 0) + 1 \
                  redis.call('publish', 'c', n) return redis.call('set', KEYS[1], n)";
    thread::scope(|scope| {
        for node in cluster.nodes() {
            let mut wire = Wire::to(node.redis_address());
            scope.spawn(move || {
                (0..EACH).for_each(|_| assert_eq!(wire.send(&["EVAL", script, "1", "n"]), "OK"))
            });
        }
    });
    (1..=3 * EACH).for_each(|n| assert_eq!(payload(&mut listener), n.to_string()));
    assert_eq!(listener.send(&["UNSUBSCRIBE"]), r#"["unsubscribe", "c", 0]"#);
}

#[tokio::test]
async fn a_subscriber_that_does_not_read_is_disconnected_and_holds_up_nobody() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let (mut slow, mut quick) = (subscriber(&node, "c"), subscriber(&node, "c"));
    let (mut publisher, mut sent) = (Wire::to(node.redis_address()), Vec::new());
    for turn in 0.. {
        assert!(turn < 100, "the queue has no bound");
        let text = format!("{turn:08}").repeat(1 << 17);
        let receivers = publisher.send(&["PUBLISH", "c", &text]);
        assert!(payload(&mut quick) == text);
        sent.extend(encode(&["message", "c", &text]));
        if receivers == "1" {
            break;
        }
    }
    assert_eq!(node.metric("nxkv_subscribers_disconnected_total").await, 1.0);
    eventually("a hang-up", async || publisher.send(&["INFO"]).contains("connected_clients:2\r"))
        .await;
    let mut received = Vec::new();
    slow.0.read_to_end(&mut received).unwrap();
    assert!(received.len() < sent.len() && sent.starts_with(&received));
}

#[tokio::test]
async fn a_node_that_is_cut_off_disconnects_its_subscribers_and_takes_no_new_ones() {
    let cluster = Cluster::start(3).await;
    let node = cluster.follower().await;
    let listener = subscriber(&node, "c");
    cluster.isolate(&node);
    assert!(Wire::to(node.redis_address()).send(&["SUBSCRIBE", "c"]).starts_with("(TRYAGAIN "));
    assert_closed_with_nothing_more(listener);
}

#[tokio::test]
async fn a_node_that_catches_up_by_snapshot_disconnects_its_subscribers() {
    // The long timeout keeps the node from disconnecting them for being cut off.
    let flags = ["--snapshot-log-bytes", "4KiB", "--election-timeout", "10s"];
    let cluster = Cluster::start_with(3, &flags).await;
    let (leader, laggard) = (cluster.leader().await, cluster.follower().await);
    let (listener, client) = (subscriber(&laggard, "c"), leader.client());
    let mut former = subscriber(&laggard, "c");
    former.send(&["UNSUBSCRIBE"]);
    let write = async {
        loop {
            client.set("k", [0; 1_024]).await.unwrap();
        }
    };
    tokio::select! { () = cluster.leave_behind(&laggard) => {}, () = write => unreachable!() }
    let mut publisher = Wire::to(leader.redis_address());
    publisher.send(&["PUBLISH", "c", "after the gap"]);
    cluster.heal();
    assert_closed_with_nothing_more(listener);
    eventually("the reason", async || laggard.log().contains("caught up by a snapshot")).await;
    assert_eq!(former.send(&["PING"]), "PONG");

    let mut listener = subscriber(&laggard, "c");
    publisher.send(&["PUBLISH", "c", "again"]);
    assert_eq!(payload(&mut listener), "again");
}
