//! What a Redis client sees of elections and outages.

use std::{io::Write, net::Shutdown, thread};

use nxkv_tests::{Cluster, eventually, eventually_some};
use redis::{AsyncCommands, ExistenceCheck, SetExpiry, SetOptions};

use crate::{
    scenario::{Subject, encode},
    wire::Wire,
};

#[tokio::test]
async fn no_lock_is_granted_twice_when_the_leader_is_cut_off_and_killed() {
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let followers = cluster.others(&leader);
    let claim = || {
        SetOptions::default()
            .conditional_set(ExistenceCheck::NX)
            .with_expiration(SetExpiry::EX(3600))
    };

    let (mut first, mut stale) = (followers[0].redis().await, leader.redis().await);
    for lock in 0..200 {
        match lock {
            100 => {
                cluster.isolate(&leader);
                eventually_some("a successor", async || cluster.leader_among(&followers).await)
                    .await;
            }
            101 => {
                let stale = stale.set_options::<_, _, bool>(100, "stale", claim()).await;
                assert!(stale.is_err(), "the old leader answered {stale:?}");
            }
            150 => leader.kill(),
            _ => {}
        }
        assert_eq!(first.set_options(lock, "first", claim()).await, Ok(true), "lock {lock}");
    }
    let mut second = followers[1].redis().await;
    for lock in 0..200 {
        assert_eq!(second.set_options(lock, "second", claim()).await, Ok(false), "lock {lock}");
    }
}

#[tokio::test]
async fn commands_and_scripts_count_once_each_across_a_leader_kill() {
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let commands = [&["INCR", "n"][..], &["EVAL", "return redis.call('incr', KEYS[1])", "1", "n"]];
    let mut counts: Vec<u32> = thread::scope(|scope| {
        let mut callers = Vec::new();
        for node in cluster.others(&leader) {
            for command in commands {
                let (mut wire, leader) = (Wire::to(node.redis_address()), &leader);
                let is_killer = callers.is_empty();
                callers.push(scope.spawn(move || {
                    let count = |turn| {
                        if is_killer && turn == 20 {
                            leader.kill();
                        }
                        let reply = wire.send(command);
                        reply.parse().expect(&reply)
                    };
                    (0..50).map(count).collect::<Vec<_>>()
                }));
            }
        }
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    counts.sort_unstable();
    assert_eq!(counts, (1..=200).collect::<Vec<_>>());
}

#[tokio::test]
async fn without_a_quorum_errors_are_honest_and_connections_then_close() {
    let cluster = Cluster::start(3).await;
    let survivor = cluster.leader().await;
    let connect = || Wire::to(survivor.redis_address());
    let mut idle = connect();
    assert_eq!(idle.send(&["PING"]), "PONG");
    cluster.others(&survivor).iter().for_each(|node| node.kill());

    let writes = [
        vec!["SET", "a", "v"],
        vec!["EVAL", "return redis.call('set', KEYS[1], 'v')", "1", "b"],
        vec!["SET", "c", "v"],
    ];
    let replies = writes.map(|write| {
        let mut wire = connect();
        let mut replies = wire.pipeline(&[write, vec!["GET", "a"]]);
        assert!(replies[1].starts_with("(TRYAGAIN ") && wire.is_closed(), "{replies:?}");
        replies.remove(0)
    });
    assert!(idle.is_closed());

    // A new connection stays for as long as it needs no quorum.
    let mut wire = connect();
    assert_eq!(
        wire.pipeline(&[vec!["PING"], vec!["MULTI"], vec!["DISCARD"]]),
        ["PONG", "OK", "OK"]
    );
    assert!(wire.send(&["HELLO"]).contains("master") && wire.send(&["INFO"]).contains("loading:0"));
    cluster.start_all().await;
    cluster.ready().await;
    assert_eq!(wire.send(&["SET", "d", "v"]), "OK");
    for (key, reply) in ["a", "b", "c"].into_iter().zip(replies) {
        if !reply.starts_with("(ERR outcome unknown") {
            assert!(reply.starts_with("(TRYAGAIN "), "{reply}");
            assert_eq!(wire.send(&["GET", key]), "nil");
        }
    }
}

#[tokio::test]
async fn a_node_that_is_only_behind_says_so() {
    let cluster = Cluster::start_with(3, &["--election-timeout", "10s"]).await;
    let (leader, behind) = (cluster.leader().await, cluster.follower().await);
    cluster.cut_calls(&leader, &behind);
    leader.client().set("k", "1").await.unwrap();
    let reply = Wire::to(behind.redis_address()).send(&["GET", "k"]);
    assert!(reply.starts_with("(TRYAGAIN not applied: this node is behind"), "{reply}");
}

#[tokio::test]
async fn a_stopping_node_answers_every_write_that_it_applies() {
    let cluster = Cluster::start(3).await;
    let (leader, other) = (cluster.leader().await, cluster.follower().await);
    let mut wire = Wire::to(leader.redis_address());
    assert_eq!(wire.send(&["INCR", "n"]), "1");

    let mut sender = wire.0.get_ref().try_clone().unwrap();
    let burst = encode(&["INCR", "n"]).repeat(100);
    let sending = thread::spawn(move || while sender.write_all(&burst).is_ok() {});
    let reading = thread::spawn(move || {
        let mut last = String::new();
        while !wire.is_closed() {
            last = wire.read();
        }
        wire.0.get_ref().shutdown(Shutdown::Both).ok();
        last
    });
    let count = || Wire::to(other.redis_address()).send(&["INCRBY", "n", "0"]);
    eventually("the first burst", async || count() != "1").await;
    leader.stop().await;
    sending.join().unwrap();
    assert_eq!(reading.join().unwrap(), count());
}
