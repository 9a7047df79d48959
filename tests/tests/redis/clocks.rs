//! Deadlines, when nodes are down and when their clocks are wrong.

use std::time::{Duration, Instant, UNIX_EPOCH};

use nxkv_tests::{Cluster, eventually};

use crate::{scenario::Subject, wire::Wire};

fn in_ten_minutes() -> String {
    (UNIX_EPOCH.elapsed().unwrap().as_secs() + 600).to_string()
}

#[tokio::test]
async fn an_exat_key_is_gone_if_its_moment_passed_while_all_nodes_were_down() {
    let cluster = Cluster::start_shimmed(3, &[]).await;
    let mut wire = Wire::to(cluster.node(1).redis_address());
    assert_eq!(wire.send(&["SET", "moment", "1", "EXAT", &in_ten_minutes()]), "OK");
    let script =
        "redis.call('set', 'scripted', 1) return redis.call('expireat', 'scripted', ARGV[1])";
    assert_eq!(wire.send(&["EVAL", script, "0", &in_ten_minutes()]), "1");
    assert_eq!(wire.send(&["SET", "span", "1", "EX", "600"]), "OK");
    let backup = cluster.dir().join("backup");
    cluster.cli(&["backup", backup.to_str().unwrap()]).await.success();

    cluster.kill_all();
    cluster.nodes().iter().for_each(|node| node.shim().offset_wall_clock(3_600));
    cluster.start_all().await;
    cluster.ready().await;

    let restored = Cluster::plan(1, &[]).await;
    let node = restored.node(1);
    node.restore(&backup).await.success();
    node.install_shim();
    node.shim().offset_wall_clock(3_600);
    restored.start_all().await;
    restored.ready().await;

    for node in [cluster.node(2), node] {
        let mut wire = Wire::to(node.redis_address());
        assert_eq!(wire.send(&["MGET", "moment", "scripted", "span"]), "[nil, nil, \"1\"]");
        assert_eq!(wire.send(&["DBSIZE"]), "1");
    }
}

#[tokio::test]
async fn one_wall_clock_that_is_ahead_ends_no_exat_key() {
    let cluster = Cluster::start_shimmed(3, &[]).await;
    let wrong = cluster.follower().await;
    let mut wire = Wire::to(wrong.redis_address());
    assert_eq!(wire.send(&["SET", "before", "1", "EXAT", &in_ten_minutes()]), "OK");
    wrong.shim().offset_wall_clock(3_600);
    cluster.make_leader(&wrong).await;
    assert_eq!(wire.send(&["SET", "after", "1", "EXAT", &in_ten_minutes()]), "OK");

    cluster.others(&wrong)[0].kill();
    assert_eq!(wire.send(&["INCR", "writes"]), "1");
    assert_eq!(wire.send(&["EXISTS", "before", "after"]), "2");
}

#[tokio::test]
async fn a_monotonic_clock_that_ntp_speeds_up_shortens_no_ttl() {
    let cluster = Cluster::plan(1, &[]).await;
    let node = cluster.node(1);
    node.install_shim();
    node.set_env("SHIM_SLEW_PERCENT", "8");
    cluster.start_all().await;
    cluster.init().await;

    let (client, ttl, sent) = (node.client(), Duration::from_secs(3), Instant::now());
    client.set_nx("job", "ann", Some(ttl)).await.unwrap();
    eventually("expiry", async || client.get("job").await.unwrap().is_none()).await;
    assert!(sent.elapsed() >= ttl, "{:?}", sent.elapsed());
}
