//! Scripts under contention, across restarts, and when they misbehave.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use nxkv_tests::{Cluster, Node, eventually_some};

use crate::{
    own::hostile_scripts,
    scenario::{Subject, encode},
    wire::Wire,
};

const COUNT: &[&str] = &[
    "EVAL",
    "local n = (redis.call('get', KEYS[1]) or 0) + 1 redis.call('set', KEYS[1], n) return n",
    "1",
    "n",
];

/// 64 connections, spread over the nodes, must be given each number once.
async fn count_together(commands: &[&[&str]]) {
    const TURNS: u32 = 20;
    let cluster = Cluster::start(3).await;
    let mut counts: Vec<u32> = thread::scope(|scope| {
        let callers = std::array::from_fn::<_, 64, _>(|index| {
            let mut wire = Wire::to(cluster.node(index % 3 + 1).redis_address());
            let command = commands[index % commands.len()];
            scope.spawn(move || (0..TURNS).map(|_| wire.send(command)).collect::<Vec<_>>())
        });
        let replies = callers.into_iter().flat_map(|caller| caller.join().unwrap());
        replies.map(|reply| reply.parse().expect(&reply)).collect()
    });
    counts.sort_unstable();
    assert_eq!(counts, (1..=64 * TURNS).collect::<Vec<_>>());
    cluster.assert_replicas_agree().await;
}

#[tokio::test]
async fn one_counter_script_on_64_connections_counts_exactly() {
    count_together(&[COUNT]).await;
}

#[tokio::test]
async fn so_it_does_among_plain_increments() {
    count_together(&[COUNT, &["INCR", "n"]]).await;
}

#[tokio::test]
async fn a_pipeline_of_claims_and_release_scripts_shares_commits() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let release = "return redis.call('delifeq', KEYS[1], ARGV[1])";
    let keys: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    let cycles = keys.iter().flat_map(|key| {
        [vec!["SET", key, "me", "NX", "PX", "60000"], vec!["EVAL", release, "1", key, "me"]]
    });
    let replies = Wire::to(node.redis_address()).pipeline(&cycles.collect::<Vec<_>>());
    assert_eq!(replies, ["OK", "1"].repeat(50));
    assert!(node.metric("nxkv_transactions_applied_total").await < 50.0);
}

/// Runs `work` while another connection sends `command` over and over, and must get integers.
fn meanwhile(mut wire: Wire, command: &[&str], work: impl FnOnce() + Send) {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            while !done.load(Relaxed) {
                let reply = wire.send(command);
                reply.parse::<i64>().expect(&reply);
            }
        });
        let worked = scope.spawn(work).join();
        done.store(true, Relaxed);
        worked.and(other.join()).unwrap();
    });
}

#[tokio::test]
async fn a_long_script_gets_through_on_a_busy_key() {
    let cluster = Cluster::start(3).await;
    let long = "local n = redis.call('incr', KEYS[1]) for i = 1, 300000 do end return n > 0";
    let mut wire = Wire::to(cluster.follower().await.redis_address());
    meanwhile(Wire::to(cluster.leader().await.redis_address()), &["INCR", "n"], || {
        for _ in 0..5 {
            assert_eq!(wire.send(&["EVAL", long, "1", "n"]), "1");
        }
    });
}

#[tokio::test]
async fn a_write_that_a_script_holds_back_waits_outside_the_log() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let long = "redis.call('incr', KEYS[1]) for i = 1, 3000000 do end return 1";
    let mut wire = Wire::to(node.redis_address());
    meanwhile(Wire::to(node.redis_address()), &["INCR", "n"], || {
        (0..5).for_each(|_| assert_eq!(wire.send(&["EVAL", long, "1", "n"]), "1"));
    });
    let increments: f64 = wire.send(&["INCR", "n"]).parse().unwrap();
    // Each script loses a few times, and holds the writer back a few times.
    let in_vain = node.metric("nxkv_transactions_applied_total").await - increments;
    assert!(in_vain < 40.0, "{in_vain}");
}

#[tokio::test]
async fn a_script_deletes_what_keys_finds_while_other_keys_expire() {
    let cluster = Cluster::start(3).await;
    let mut wire = Wire::to(cluster.follower().await.redis_address());
    let fill = "for n = 1, 1000 do redis.call('set', 'cache:' .. n, 1) end";
    let purge = "local keys = redis.call('keys', 'cache:*') \
                 for _, key in ipairs(keys) do redis.call('del', key) end return #keys";
    let brief = "for n = 1, 2500 do redis.call('set', 'brief:' .. n, 1, 'px', 4 * n) end";
    assert_eq!(wire.send(&["EVAL", fill, "0"]), "nil");
    assert_eq!(wire.send(&["EVAL", brief, "0"]), "nil");
    meanwhile(Wire::to(cluster.leader().await.redis_address()), &["INCR", "n"], || {
        assert_eq!(wire.send(&["EVAL", purge, "0"]), "1000");
    });
    assert_eq!(wire.send(&["KEYS", "cache:*"]), "[]");
}

#[tokio::test]
async fn a_script_that_only_reads_sees_one_moment() {
    let cluster = Cluster::start(3).await;
    let both = ["EVAL", "redis.call('incr', 'a') return redis.call('incr', 'b')", "0"];
    let compare = "local a = redis.call('get', 'a') for i = 1, 20000 do end \
                   assert(a == redis.call('get', 'b')) return 1";
    let mut wire = Wire::to(cluster.follower().await.redis_address());
    meanwhile(Wire::to(cluster.leader().await.redis_address()), &both, || {
        for _ in 0..50 {
            assert_eq!(wire.send(&["EVAL_RO", compare, "0"]), "1");
        }
    });
}

#[tokio::test]
async fn scripts_are_known_everywhere_and_after_a_restart() {
    let cluster = Cluster::start(3).await;
    let mut wire = Wire::to(cluster.node(1).redis_address());
    let loaded = wire.send(&["SCRIPT", "LOAD", "return 'loaded'"]);
    assert_eq!(wire.send(&["EVAL", "return 1", "0"]), "1");

    cluster.kill_all();
    cluster.start_all().await;
    cluster.ready().await;
    for node in cluster.nodes() {
        let mut wire = Wire::to(node.redis_address());
        assert_eq!(wire.send(&["EVALSHA", loaded.trim_matches('"'), "0"]), "\"loaded\"");
        assert_eq!(wire.send(&["EVALSHA", "e0e1f9fabfc9d4800c877a703b823ac0578ff8db", "0"]), "1");
    }
}

#[tokio::test]
async fn hostile_scripts_fail_and_disturb_nobody() {
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let term = leader.status().await.term;
    let mut wire = Wire::to(leader.redis_address());
    let innocent = ["EVAL", "return redis.call('incr', 'innocent')", "0"];
    meanwhile(Wire::to(leader.redis_address()), &innocent, || {
        for script in hostile_scripts() {
            let reply = wire.send(&["EVAL", script, "0"]);
            assert!(reply.starts_with("(ERR ") && !reply.contains("unknown"), "{script}: {reply}");
        }
    });
    assert_eq!(wire.send(&["KEYS", "*"]), "[\"innocent\"]");
    cluster.assert_no_election_since(term).await;
}

#[tokio::test]
async fn a_setnx_that_loses_in_a_script_goes_through_the_log() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let mut wire = Wire::to(node.redis_address());
    let claim = ["EVAL", "return redis.call('setnx', 'job', 'ann')", "0"];
    assert_eq!(wire.send(&claim), "1");
    let before = node.status().await.applied_index;
    assert_eq!(wire.send(&claim), "0");
    assert_eq!(node.status().await.applied_index, before + 1);
}

/// Has the others elect a new leader at once, while the old one still thinks that they answer it.
async fn depose_unnoticed(cluster: &Cluster, leader: &Node) -> Node {
    let others = cluster.others(leader);
    others.iter().for_each(|other| cluster.cut_calls(leader, other));
    cluster.refuse(leader);
    eventually_some("a new leader", async || cluster.leader_among(&others).await).await
}

#[tokio::test]
async fn a_deposed_leader_answers_no_script_from_its_old_state() {
    let cluster = Cluster::start_with(3, &["--election-timeout", "6s"]).await;
    let old = cluster.leader().await;
    let [mut reader, mut writer] = [(); 2].map(|()| Wire::to(old.redis_address()));
    assert_eq!(writer.send(&["SET", "job", "ann"]), "OK");
    let get = reader.send(&["SCRIPT", "LOAD", "return redis.call('get', KEYS[1])"]);
    let sha = writer.send(&["SCRIPT", "LOAD", "return redis.call('incr', 'runs')"]);

    let mut new = Wire::to(depose_unnoticed(&cluster, &old).await.redis_address());
    assert_eq!(new.send(&["SCRIPT", "FLUSH"]), "OK");
    // No guard covers the table of scripts, so only the change of leader can stop these.
    writer.write(&encode(&["EVALSHA", sha.trim_matches('"'), "0"]));
    reader.write(&encode(&["EVALSHA", get.trim_matches('"'), "1", "job"]));
    Wire::to(old.redis_address()).send(&["PING"]);
    cluster.heal();

    let (read, written) = (reader.read(), writer.read());
    // NOSCRIPT, unless the wait limit was over first.
    assert!(read.starts_with('(') && written.starts_with('('), "{read}, {written}");
    assert_eq!(new.send(&["EXISTS", "runs"]), "0");
}

#[tokio::test]
async fn slow_scripts_that_have_waited_away_their_time_are_refused_unrun() {
    let cluster = Cluster::solo().await;
    // Each would have the thread for a second.
    let wires = std::array::from_fn::<_, 20, _>(|key| {
        let mut wire = Wire::to(cluster.node(1).redis_address());
        wire.write(&encode(&["EVAL", "while true do end", "1", &key.to_string()]));
        wire
    });
    let replies = wires.map(|mut wire| wire.read());
    let count = |text| replies.iter().filter(|reply| reply.contains(text)).count();
    let (ran, refused) = (count("had no effect"), count("other scripts kept this one waiting"));
    assert!(ran + refused == replies.len() && refused > replies.len() / 2, "{replies:?}");
}
