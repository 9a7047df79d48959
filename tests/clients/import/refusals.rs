//! What is reported before anything is frozen or written.

use redis::pipe;

use super::*;

#[tokio::test]
async fn keys_that_nxkv_cannot_hold_are_named_and_skipped_only_on_request() {
    let (cluster, redis) = pair("databases 20").await;
    let mut source = redis.console().await;
    let huge = vec![b'x'; (1 << 20) + 1];
    source.send(pipe().set("huge", &huge).sadd("member", &huge).set(&huge[..4097], 1)).await;
    source
        .run("HSET good a 1; XADD a\nlog * a 1; HSET timed a 1 b 2; HEXPIRE timed 999 FIELDS 1 b")
        .await;
    source.run("SELECT 16; SET beyond 1").await;
    let named = [
        r"'a\nlog' of database 0: nxkv has no type stream",
        "'huge' of database 0: its value is over",
        "'member' of database 0: it has a member",
        "xx...' of database 0: its name is over",
        "'timed' of database 0: it has a field with a TTL",
        "'beyond' of database 16",
    ];
    for flags in ["--dry-run", "--freeze"] {
        let finished = import(&cluster, &redis, flags).await;
        assert_ends(&finished, 1, &named);
        assert_ends(&finished, 1, &["cannot hold 6 keys"]);
        assert!(!finished.stderr.contains("freezing") && !redis.is_frozen().await);
        assert_empty(&cluster).await;
    }
    let finished = import(&cluster, &redis, "--skip-unsupported").await;
    assert_ends(&finished, 0, &named);
    assert_ends(&finished, 0, &["verified 1 key ", "6 left behind"]);
}

#[tokio::test]
async fn keys_that_differ_are_named_and_overwritten_only_on_request() {
    let (cluster, redis) = pair("").await;
    let (mut source, mut target) = (redis.console().await, Console::of(&cluster).await);
    source.run("MSET same 1 value 1 type 1 new 1; SET ttl 1 EX 999; RPUSH order a b").await;
    target.run("MSET same 1 value 2 ttl 1; SADD type 1; RPUSH order b a").await;
    source.send(pipe().sadd("long", (0..999).collect::<Vec<_>>())).await;
    target.send(pipe().sadd("long", (1..1000).collect::<Vec<_>>())).await;
    let before = target.dump().await;

    let named = ["'value'", "'type'", "'ttl'", "'order'", "'long'"];
    assert_ends(&import(&cluster, &redis, "--freeze").await, 1, &named);
    assert!(target.dump().await == before && !redis.is_frozen().await);
    let listed = import(&cluster, &redis, "--json").await.stdout;
    assert_eq!(listed.lines().filter(|line| line.contains(r#""problem":"#)).count(), 5);

    let finished = import(&cluster, &redis, "--overwrite").await;
    assert_ends(&finished, 0, &named);
    assert_ends(&finished, 0, &["1 there already; 5 overwritten"]);
    assert_same_keys(&cluster, &redis).await;
}

#[tokio::test]
async fn too_little_room_is_known_beforehand() {
    let (cluster, redis) = pair("").await;
    redis.console().await.send(pipe().set("k", vec![0u8; 935])).await;
    // The key takes 1,000 bytes, and the import's lease 98.
    cluster.client().cluster().set_limit(1097).await.unwrap();
    assert_ends(&import(&cluster, &redis, "--freeze").await, 1, &["nxkv cluster limit"]);
    assert!(!redis.is_frozen().await);
    cluster.client().cluster().set_limit(1098).await.unwrap();
    import(&cluster, &redis, "").await.success();
}

#[tokio::test]
async fn the_wrong_kind_of_server_is_refused() {
    let (cluster, master) = pair("").await;
    let replica = master.replicate(&cluster, 6380, "").await;
    let watch = format!("sentinel monitor m {} 6379 1", master.address.ip());
    let sentinel = Redis::start(&cluster, 26379, &watch).await;
    let sharded = Redis::start(&cluster, 6381, "cluster-enabled yes").await;
    let give_master = format!("give its master, {}", master.address);
    for (source, why) in
        [(replica, &*give_master), (sentinel, "is a Sentinel"), (sharded, "Cluster mode")]
    {
        assert_ends(&import(&cluster, &source, "--freeze").await, 2, &[why]);
    }
    let onto_itself = import(&cluster, &master, &format!("--redis {}", master.address)).await;
    assert_ends(&onto_itself, 2, &["is not the node"]);
}

#[tokio::test]
async fn a_source_that_forbids_config_can_be_copied_but_not_frozen() {
    for settings in ["rename-command CONFIG \"\"", "user default on nopass ~* +@all -config|set"] {
        let (cluster, redis) = pair(settings).await;
        redis.console().await.run("SET k v").await;
        for flags in ["--freeze --dry-run", "--freeze"] {
            assert_ends(&import(&cluster, &redis, flags).await, 2, &["leave out --freeze"]);
        }
        assert_empty(&cluster).await;
        import(&cluster, &redis, "").await.success();
        assert_same_keys(&cluster, &redis).await;
    }
}

#[tokio::test]
async fn a_replica_that_cannot_be_frozen_needs_a_flag() {
    let (cluster, master) = pair("").await;
    let _replica = master.replicate(&cluster, 6380, "requirepass other").await;
    assert_ends(&import(&cluster, &master, "--freeze").await, 2, &[":6380", "--master-only"]);
    assert!(!master.is_frozen().await);
    import(&cluster, &master, "--freeze --master-only").await.success();
    assert!(master.is_frozen().await);
}
