//! What happens in the middle of a copy, and what is left afterwards.

use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM};
use redis::pipe;

use super::{
    gate::{HeldImport, MARK},
    *,
};

/// When an import of this is held, database 0 has arrived, and so has half of a list in database 1.
pub async fn source_with_a_long_list(settings: &str) -> (Cluster, Redis) {
    let (cluster, redis) = pair(settings).await;
    let mut source = redis.console().await;
    source.run("SET lock:a ann EX 999; SET lock:b bob; HSET job a 1; SELECT 1").await;
    let half: Vec<_> = (0..1_000).collect();
    source.send(pipe().rpush("long", &half).rpush("long", MARK).rpush("long", &half)).await;
    (cluster, redis)
}

#[tokio::test]
async fn a_signal_unfreezes_the_source_and_takes_the_keys_back() {
    // Without a lag, the count of replicas has no effect.
    let (cluster, redis) =
        source_with_a_long_list("min-replicas-to-write 2\nmin-replicas-max-lag 0").await;
    for (signal, code) in [(SIGINT, 130), (SIGTERM, 143)] {
        let held = HeldImport::start(&cluster, &redis, "--freeze").await;
        assert!(redis.is_frozen().await);
        // As its `timeout` setting does to connections that are idle.
        redis.console().await.run("CLIENT KILL TYPE normal").await;
        held.signal(signal);
        assert_ends(&held.release().await, code, &["no longer frozen", "deleted again"]);
        assert_empty(&cluster).await;
        let mut source = redis.console().await;
        assert_eq!(source.setting("min-replicas-to-write").await, 2);
        assert_eq!(source.setting("min-replicas-max-lag").await, 0);
    }
}

#[tokio::test]
async fn a_key_that_is_on_its_way_at_the_signal_is_taken_back_too() {
    let (cluster, redis) = pair("").await;
    redis.console().await.run(&format!("SET lock {MARK}; SADD set a; SET timed 1 EX 999")).await;
    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    held.signal(SIGINT);
    assert_ends(&held.release().await, 130, &["deleted again"]);
    assert_empty(&cluster).await;
}

#[tokio::test]
async fn after_a_kill_no_half_list_shows_and_the_next_run_finishes() {
    let (cluster, redis) = source_with_a_long_list("").await;
    let _replica = redis.replicate(&cluster, 6380, "").await;
    redis.console().await.run("CONFIG SET min-replicas-to-write 1").await;
    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    held.signal(SIGKILL);
    assert!(held.ended().await.stderr.contains("CONFIG SET min-replicas-to-write 1\n"));
    let mut target = Console::of(&cluster).await;
    assert!(target.get::<i64>("TTL nxkv-import:lease").await != -1);
    target.run("DEL nxkv-import:lease; SELECT 1").await;
    let left: Vec<String> = target.get("KEYS *").await;
    assert!(matches!(&left[..], [only] if only.starts_with("nxkv-import:partial:")), "{left:?}");
    assert!(target.get::<i64>(&format!("TTL {}", left[0])).await > 0);

    // A run that fails does not undo a freeze that is not its own.
    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    held.signal(SIGINT);
    assert_ends(&held.release().await, 130, &["an earlier run froze it"]);
    assert!(redis.is_frozen().await);

    let finished = import(&cluster, &redis, "--freeze").await;
    assert_ends(&finished, 0, &["verified 1 key ", "3 there already"]);
    assert_same_keys(&cluster, &redis).await;
    unfreeze_as_told(&finished).await;
    assert_eq!(redis.console().await.setting("min-replicas-to-write").await, 1);
}

#[tokio::test]
async fn a_source_that_changes_fails_the_import_and_freeze_then_works() {
    let (cluster, redis) = source_with_a_long_list("").await;
    for (flags, change) in [
        ("", "SET brief 1; DEL brief"),
        ("", "SET new 1; SAVE"),
        ("", "SELECT 1; LSET long -1 other"),
        ("--match l*", "EXPIRE lock:a 5000"),
        ("--match l*", "INCR late"),
        ("--match l*", "SET lock:b eve"),
        ("--match l*", "DEL lock:b"),
    ] {
        let held = HeldImport::start(&cluster, &redis, flags).await;
        redis.console().await.run(change).await;
        assert_ends(&held.release().await, 3, &["the source changed", "--freeze"]);
        assert_empty(&cluster).await;
    }
    let held = HeldImport::start(&cluster, &redis, "--match l*").await;
    redis.console().await.run("INCR unmatched").await;
    held.release().await.success();
    import(&cluster, &redis, "--freeze").await.success();
    assert_same_keys(&cluster, &redis).await;
    assert!(redis.is_frozen().await);
}

#[tokio::test]
async fn keys_that_expire_meanwhile_are_no_change() {
    for flags in ["", "--match *", "--freeze"] {
        let (cluster, redis) = source_with_a_long_list("").await;
        let mut source = redis.console().await;
        source.run("SET copied 1 PX 1500; SELECT 3; SET uncopied 1 PX 1500").await;
        let held = HeldImport::start(&cluster, &redis, flags).await;
        eventually("the keys to expire", async || !source.get::<bool>("EXISTS uncopied").await)
            .await;
        held.release().await.success();
        let mut target = Console::of(&cluster).await;
        eventually("the copy to expire", async || !target.get::<bool>("EXISTS copied").await).await;
        assert_same_keys(&cluster, &redis).await;
    }
}

#[tokio::test]
async fn a_lost_freeze_a_full_store_and_a_dead_node_each_fail_it() {
    let (cluster, redis) = source_with_a_long_list("").await;
    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    redis.console().await.run("CONFIG SET min-replicas-to-write 0").await;
    assert_ends(&held.release().await, 3, &["no longer frozen"]);

    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    cluster.client().cluster().set_limit(1).await.unwrap();
    assert_ends(&held.release().await, 3, &["OOM"]);
    assert!(!redis.is_frozen().await);
    assert_empty(&cluster).await;

    cluster.client().cluster().set_limit(1 << 30).await.unwrap();
    let held = HeldImport::start(&cluster, &redis, "--freeze --timeout 5s").await;
    cluster.node(1).kill();
    assert_ends(&held.release().await, 4, &["may still have keys"]);
    assert!(!redis.is_frozen().await);
    cluster.node(1).start().await;
    Console::of(&cluster).await.run("DEL nxkv-import:lease").await;
    import(&cluster, &redis, "--freeze").await.success();
    assert_same_keys(&cluster, &redis).await;
}
