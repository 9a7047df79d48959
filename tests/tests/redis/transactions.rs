//! MULTI and scripts when the cluster or the store cannot take them.

use nxkv_tests::{Cluster, eventually};
use tokio::time::sleep;

use crate::{
    late::PAST_THE_LIMIT,
    scenario::{Subject, encode},
    wire::Wire,
};

#[tokio::test]
async fn a_full_store_applies_none_of_a_transfer() {
    let cluster = Cluster::solo().await;
    let mut wire = Wire::to(cluster.node(1).redis_address());
    assert_eq!(wire.send(&["MSET", "a", "90", "b", "95"]), "OK");
    cluster.cli(&["cluster", "limit", "1"]).await.success();

    let queued = [vec!["MULTI"], vec!["DECRBY", "a", "10"], vec!["SET", "b", "105"], vec!["EXEC"]];
    let mut replies = vec![wire.pipeline(&queued).remove(3)];
    for call in ["call", "pcall"] {
        let script = format!("redis.call('decrby', 'a', 10) return redis.{call}('set', 'b', 105)");
        replies.push(wire.send(&["EVAL", &script, "0"]));
    }
    assert_eq!(wire.send(&["MGET", "a", "b"]), "[\"90\", \"95\"]");
    assert!(replies.iter().all(|reply| reply.starts_with("(OOM ")), "{replies:?}");
}

#[tokio::test]
async fn an_exec_that_is_sent_again_is_still_guarded() {
    let cluster = Cluster::start(3).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let mut wire = Wire::to(follower.redis_address());
    assert_eq!(wire.send(&["WATCH", "k"]), "OK");
    let transaction = [vec!["MULTI"], vec!["SET", "k", "mine"], vec!["EXEC"]];
    follower.pause();
    transaction.iter().for_each(|command| wire.write(&encode(command)));
    sleep(PAST_THE_LIMIT).await;
    leader.client().set("k", "theirs").await.unwrap();
    follower.resume();
    assert!([(); 3].map(|()| wire.read())[2].starts_with("(TRYAGAIN "));
    eventually("reads", async || wire.send(&["GET", "k"]) == "\"theirs\"").await;

    let mut exec = || wire.pipeline(&transaction).remove(2);
    assert_eq!(exec(), "nil");
    assert_eq!(leader.client().get("k").await.unwrap().unwrap().value, "theirs");
    // That EXEC was answered, so the watch has ended.
    assert_eq!(exec(), "[OK]");
}
