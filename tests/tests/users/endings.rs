//! A token that ends while its requests are under way.

use std::{io::BufRead, thread};

use nxkv_proto::v1::{AcquireRequest, SetRequest, WatchRequest};
use nxkv_tests::{
    Cluster, Node, eventually,
    harness::grpc::{Kv, Locks, Watches},
};

use crate::{
    CLIENT_TOKEN, channel, cluster_with_tokens, give_tokens, logged_in, metrics,
    scenario::{Subject, encode},
    user,
};

async fn metric(node: &Node, name: &str) -> u64 {
    let page = metrics(node, CLIENT_TOKEN).await;
    let line = page.lines().find(|line| line.starts_with(name)).expect(name);
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

/// Runs `nxkv user CHANGE` while the only node that `write` calls can send to the leader, and hears nothing
/// from it. Returns what `read` then shows.
async fn after_late_write(
    change: &str,
    write: impl AsyncFn(&Node, &str, u64),
    read: &[&str],
) -> String {
    let cluster = Cluster::plan(3, &["--election-timeout", "5s"]).await;
    cluster.nodes().iter().for_each(give_tokens);
    cluster.start_all().await;
    cluster.init().await;
    let (leader, node) = (cluster.leader().await, cluster.follower().await);
    let token = user(&leader, "add app").await;
    write(&node, &token, 600_000).await;

    cluster.cut_calls(&leader, &node);
    user(&leader, change).await;
    let applied = async || metric(&leader, "nxkv_transactions_applied").await;
    let before = applied().await;
    let late = async {
        write(&node, &token, 900_000).await;
        std::future::pending().await
    };
    tokio::select! {
        () = late => {}
        () = eventually("the write to reach the log", async || applied().await > before) => {}
    }
    logged_in(&leader, CLIENT_TOKEN).send(read)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_refuses_an_ended_tokens_write_from_a_node_that_is_behind() {
    let set = async |node: &Node, token: &str, n: u64| {
        let set = SetRequest { key: "k".into(), value: n.to_string().into(), ..Default::default() };
        Kv::new(channel(node, token)).set(set).await.ok();
    };
    assert_eq!(after_late_write("rotate app --keep 0s", set, &["GET", "k"]).await, r#""600000""#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_user_cannot_extend_its_lock_through_a_node_that_is_behind() {
    let acquire = async |node: &Node, token: &str, ttl_ms: u64| {
        let (key, owner) = ("k".into(), "me".into());
        let acquire = AcquireRequest { key, owner, ttl_ms, ..Default::default() };
        Locks::new(channel(node, token)).acquire(acquire).await.ok();
    };
    let ttl_ms: i64 =
        after_late_write("remove app", acquire, &["PTTL", "k"]).await.parse().unwrap();
    assert!((1..=600_000).contains(&ttl_ms), "{ttl_ms}");
}

#[tokio::test(flavor = "multi_thread")]
async fn scripts_of_a_token_that_ends_take_none_of_the_new_tokens_with_them() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let old = user(&node, "add app").await;
    let olds = [(); 4].map(|()| logged_in(&node, &old));
    let new = user(&node, "rotate app --keep 3s").await;
    let script = |name| ["EVAL", "return redis.call('incr', ARGV[1])", "1", "hot", name];
    thread::scope(|scope| {
        let olds = olds.map(|mut wire| {
            scope.spawn(move || {
                let request = encode(&script("old"));
                while std::io::Write::write_all(wire.0.get_mut(), &request).is_ok()
                    && wire.0.read_line(&mut String::new()).is_ok_and(|bytes| bytes > 0)
                {
                }
            })
        });
        let (mut wire, mut count) = (logged_in(&node, &new), 0);
        while !olds.iter().all(|old| old.is_finished()) {
            count += 1;
            assert_eq!(wire.send(&script("new")), count.to_string());
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_nobody_reads_ends_with_its_user() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let token = user(&node, "add app").await;
    let request = WatchRequest { key: "k".into(), ..Default::default() };
    let _unread = Watches::new(channel(&node, &token)).watch(request).await.unwrap();
    // Several times what the stream's window takes.
    let (mut writer, value) = (logged_in(&node, CLIENT_TOKEN), "v".repeat(1_000_000));
    for _ in 0..16 {
        assert_eq!(writer.send(&["SET", "k", &value]), "OK");
    }
    assert_eq!(metric(&node, "nxkv_watchers").await, 1);

    user(&node, "remove app").await;
    eventually("the watch to end", async || metric(&node, "nxkv_watchers").await == 0).await;
}
