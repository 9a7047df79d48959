//! Blocking pops: who is served, what wakes them, and that no element is lost or doubled.

use std::{net::Shutdown, thread};

use nxkv_tests::{Cluster, Node, eventually};

use crate::{
    scenario::{Subject, encode},
    wire::Wire,
};

async fn blocked_become(node: &Node, count: usize) {
    let (mut wire, line) = (Wire::to(node.redis_address()), format!("blocked_clients:{count}\r"));
    eventually(&line, async || wire.send(&["INFO", "clients"]).contains(&line)).await;
}

/// Sends a command that makes `count` blocked clients on its node.
async fn block(node: &Node, command: &[&str], count: usize) -> Wire {
    let mut wire = Wire::to(node.redis_address());
    wire.write(&encode(command));
    blocked_become(node, count).await;
    // The pop's first read has been answered by the time that this later one has.
    Wire::to(node.redis_address()).send(&["DBSIZE"]);
    wire
}

/// A cluster that has run this command, and its leader. Reads go on, but nothing more commits.
pub async fn stalled_after(command: &[&str]) -> (Cluster, Node) {
    let cluster = Cluster::start_shimmed(3, &["--election-timeout", "10s"]).await;
    let leader = cluster.leader().await;
    let reply = Wire::to(leader.redis_address()).send(command);
    assert!(!reply.starts_with('('), "{reply}");
    cluster.others(&leader).iter().for_each(|node| node.shim().stall_syncs());
    (cluster, leader)
}

/// Sends a write to the leader of a stalled cluster, and waits until it is in the log.
async fn send_uncommitted(leader: &Node, command: &[&str]) -> Wire {
    let lag = async || leader.metric("nxkv_apply_lag_entries").await;
    let (before, mut wire) = (lag().await, Wire::to(leader.redis_address()));
    wire.write(&encode(command));
    eventually("the write's entry", async || lag().await > before).await;
    wire
}

#[tokio::test]
async fn a_nodes_waiters_are_served_in_order_after_a_leader_kill_and_past_the_wait_limit() {
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let followers = cluster.others(&leader);
    let mut waiters = Vec::new();
    for place in 1..=5 {
        waiters.push(block(&followers[0], &["BLPOP", "other", "q", "0"], place).await);
    }
    leader.kill();
    let mut wire = Wire::to(followers[1].redis_address());
    assert_eq!(wire.send(&["BLPOP", "idle", "4.1"]), "nil");
    assert_eq!(followers[0].metric("nxkv_blocked_pops").await, 5.0);

    assert_eq!(wire.send(&["RPUSH", "q", "0", "1", "2", "3", "4", "left"]), "6");
    for (place, waiter) in waiters.iter_mut().enumerate() {
        assert_eq!(waiter.read(), format!(r#"["q", "{place}"]"#));
    }
    assert_eq!(wire.send(&["LRANGE", "q", "0", "-1"]), r#"["left"]"#);
    blocked_become(&followers[0], 0).await;
}

#[tokio::test]
async fn every_element_is_popped_once_through_a_leader_kill() {
    const ELEMENTS: usize = 300;
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let followers = cluster.others(&leader);
    let mut popped: Vec<usize> = thread::scope(|scope| {
        let consume = |(node, timeout): (&Node, &'static str)| {
            let mut wire = Wire::to(node.redis_address());
            scope.spawn(move || {
                let mut popped = Vec::new();
                loop {
                    match wire.send(&["BLPOP", "q", timeout]).as_str() {
                        r#"["q", "end"]"# => return popped,
                        "nil" => {}
                        // A short wait may end before the election does.
                        reply if timeout != "0" && reply.starts_with("(TRYAGAIN") => {}
                        reply => popped.push(reply[7..reply.len() - 2].parse().expect(reply)),
                    }
                }
            })
        };
        let kinds = followers.iter().flat_map(|node| ["0", "0", "0.003"].map(|it| (node, it)));
        let consumers: Vec<_> = kinds.map(consume).collect();
        let mut wire = Wire::to(followers[0].redis_address());
        for number in 0..ELEMENTS {
            wire.send(&["RPUSH", "q", &number.to_string()]).parse::<u64>().unwrap();
            if number == ELEMENTS / 2 {
                leader.kill();
            }
        }
        consumers.iter().for_each(|_| drop(wire.send(&["RPUSH", "q", "end"])));
        consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()).collect()
    });
    popped.sort_unstable();
    assert_eq!(popped, (0..ELEMENTS).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_pop_whose_outcome_is_unknown_at_its_deadline_still_gives_its_element() {
    let (cluster, leader) = stalled_after(&["RPUSH", "q", "1", "2"]).await;
    let mut wire = send_uncommitted(&leader, &["BLPOP", "q", "1"]).await;
    let reply = Wire::to(leader.redis_address()).send(&["SET", "k", "v"]);
    assert!(reply.starts_with("(ERR outcome unknown"), "{reply}");
    cluster.others(&leader).iter().for_each(|node| node.shim().mend_disk());
    assert_eq!(wire.read(), r#"["q", "1"]"#);
    assert_eq!(wire.send(&["LRANGE", "q", "0", "-1"]), r#"["2"]"#);
}

#[tokio::test]
async fn a_pop_behind_one_that_is_held_up_does_not_wait_for_ever() {
    let (cluster, leader) = stalled_after(&["RPUSH", "q", "1", "2", "3"]).await;
    let pop_two = ["BLMPOP", "0", "1", "q", "LEFT", "COUNT", "2"];
    let mut first = send_uncommitted(&leader, &pop_two).await;
    let reply = Wire::to(leader.redis_address()).send(&["BLPOP", "q", "0.1"]);
    assert!(reply.starts_with("(TRYAGAIN not applied: an earlier blocking pop"), "{reply}");
    cluster.others(&leader).iter().for_each(|node| node.shim().mend_disk());
    assert_eq!(first.read(), r#"["q", ["1", "2"]]"#);
    assert_eq!(first.send(&["LRANGE", "q", "0", "-1"]), r#"["3"]"#);
}

#[tokio::test]
async fn a_pop_of_the_wrong_type_is_refused_even_if_its_first_attempt_does_not_run() {
    let fill = "for n = 1, 12 do redis.call('rpush', n, 'x') end redis.call('set', 'string', 'v')";
    let (cluster, leader) = stalled_after(&["EVAL", fill, "0"]).await;
    // These take all of the node's eight batches in flight, and keep them past any deadline.
    let mut others = Vec::new();
    for list in 1..=12 {
        others.push(block(&leader, &["BLPOP", &list.to_string(), "0"], list).await);
    }
    let mut waiter = block(&leader, &["BLPOP", "string", "0"], 13).await;
    // The pop's attempt was ahead of this in the queue, and has run out of time too.
    let reply = Wire::to(leader.redis_address()).send(&["SET", "k", "v"]);
    assert!(reply.starts_with("(TRYAGAIN not applied"), "{reply}");
    cluster.others(&leader).iter().for_each(|node| node.shim().mend_disk());
    assert!(waiter.read().starts_with("(WRONGTYPE"));
}

#[tokio::test]
async fn a_waiter_that_hangs_up_takes_nothing_and_holds_up_nobody() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let gone = block(&node, &["BLPOP", "q", "0"], 1).await;
    let mut half_closed = block(&node, &["BLMOVE", "q", "to", "LEFT", "LEFT", "0"], 2).await;
    let mut last = block(&node, &["BLPOP", "q", "0"], 3).await;
    drop(gone);
    half_closed.write(b"LPOP q\r\n");
    half_closed.0.get_ref().shutdown(Shutdown::Write).unwrap();
    blocked_become(&node, 1).await;

    assert_eq!(Wire::to(node.redis_address()).send(&["RPUSH", "q", "1", "2"]), "2");
    assert_eq!(last.read(), r#"["q", "1"]"#);
    assert!(half_closed.read().starts_with("(TRYAGAIN") && half_closed.read().starts_with("(TRY"));
    assert_eq!(last.send(&["LRANGE", "q", "0", "-1"]), r#"["2"]"#);
}

#[tokio::test]
async fn whatever_fills_a_key_wakes_its_waiter() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let (list, sorted) = (("BLPOP", r#"["q", "x"]"#), ("BZPOPMIN", r#"["q", "x", "1"]"#));
    for ((pop, expected), commands) in [
        (list, "RPUSH a x; RENAME a q"),
        (list, "RPUSH a x; COPY a q"),
        (list, "SELECT 1; RPUSH q x; MOVE q 0"),
        (list, "RPUSH a x; LMOVE a q LEFT LEFT"),
        (list, "RPUSH a x; BRPOPLPUSH a q 0"),
        (list, "EVAL redis.call('rpush',KEYS[1],'x') 1 q"),
        (list, "MULTI; RPUSH q gone; DEL q; EXEC; SET q string; FLUSHALL; RPUSH q x"),
        (list, "SELECT 1; RPUSH q elsewhere; SELECT 0; ZADD q 1 sorted; DEL q; RPUSH q x"),
        (sorted, "ZADD q 1 x"),
        (sorted, "ZADD a 1 x; ZUNIONSTORE q 1 a"),
        (sorted, "ZADD a 1 x; ZRANGESTORE q a 0 -1"),
    ] {
        let mut wire = Wire::to_empty_store(node.redis_address());
        let mut waiter = block(&node, &[pop, "q", "0"], 1).await;
        for command in commands.split("; ") {
            let reply = wire.send(&command.split(' ').collect::<Vec<_>>());
            assert!(!reply.starts_with('('), "{command}: {reply}");
        }
        assert_eq!(waiter.read(), expected, "{commands}");
    }
}

#[tokio::test]
async fn a_waiter_is_woken_by_a_push_that_its_node_learns_of_by_snapshot() {
    // The long timeout keeps the node from failing the wait for being cut off.
    let flags = ["--snapshot-log-bytes", "4KiB", "--election-timeout", "10s"];
    let cluster = Cluster::start_with(3, &flags).await;
    let (leader, laggard) = (cluster.leader().await, cluster.follower().await);
    let (mut waiter, client) = (block(&laggard, &["BLPOP", "q", "0"], 1).await, leader.client());
    cluster.nodes().iter().for_each(|other| cluster.reset(&laggard, other));
    assert_eq!(Wire::to(leader.redis_address()).send(&["RPUSH", "q", "x"]), "1");
    let write = async {
        loop {
            client.set("k", [0; 1_024]).await.unwrap();
        }
    };
    tokio::select! { () = cluster.leave_behind(&laggard) => {}, () = write => unreachable!() }
    cluster.heal();
    assert_eq!(waiter.read(), r#"["q", "x"]"#);
}

#[tokio::test]
async fn a_node_that_is_cut_off_or_stops_tells_its_waiters_that_they_took_nothing() {
    let cluster = Cluster::start(3).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let mut waiter = block(&follower, &["BLPOP", "q", "0"], 1).await;
    cluster.isolate(&follower);
    assert!(waiter.read().starts_with("(TRYAGAIN not applied"));

    let mut waiter = block(&leader, &["BLPOP", "q", "0"], 1).await;
    leader.stop().await;
    assert_eq!(waiter.read(), "(TRYAGAIN not applied: this node is stopping)");
}

#[tokio::test]
async fn waiters_that_one_push_serves_share_commits_and_try_once_each() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let mut waiters = Vec::new();
    for place in 1..=40 {
        waiters.push(block(&node, &["BLPOP", "q", "0"], place).await);
    }
    let done = async || {
        (node.status().await.applied_index, node.metric("nxkv_transactions_applied_total").await)
    };
    let before = done().await;
    let push = ["RPUSH", "q"].map(String::from).into_iter().chain((0..30).map(|n| n.to_string()));
    assert_eq!(Wire::to(node.redis_address()).pipeline(&[push.collect()]), ["30"]);
    for (place, waiter) in waiters[..30].iter_mut().enumerate() {
        assert_eq!(waiter.read(), format!(r#"["q", "{place}"]"#));
    }
    let after = done().await;
    assert!(after.0 - before.0 < 30, "{} entries", after.0 - before.0);
    assert_eq!(after.1 - before.1, 31.0);
}
