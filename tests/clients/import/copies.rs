//! What arrives.

use nxkv_tests::{checkout, run};
use redis::pipe;
use serde_json::Value;

use super::*;
use crate::secrets::secure_cluster;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn every_type_in_every_database_arrives_and_a_second_run_changes_nothing() {
    // With this setting a scan gives a whole hash, whatever it is asked for.
    let (cluster, redis) = pair("hash-max-listpack-entries 100000").await;
    let mut source = redis.console().await;
    let (binary, mut fill) = (b"\xff\x00\r\n *", pipe());
    for db in [0, 3, 15] {
        fill.cmd("SELECT").arg(db).set(binary, binary).set("", "").set("db", db);
        fill.hset("h", binary, "").rpush("l", &["a", "", "a"]).sadd("s", &[3, 1, 2]);
        for score in ["-inf", "-0", "0.1", "5e-324", "1.7976931348623157e308", "inf"] {
            fill.zadd("z", score, score);
        }
    }
    fill.set(vec![b'k'; 4096], vec![b'v'; MIB]).hset("wide", vec![b'f'; MIB], vec![b'v'; MIB]);
    let numbers: Vec<_> = (0..9_000).collect();
    let pairs: Vec<_> = numbers.iter().map(|n| (n, n * 7)).collect();
    fill.rpush("long:l", &numbers).sadd("long:s", &numbers);
    fill.hset_multiple("long:h", &pairs).zadd_multiple("long:z", &pairs);
    source.send(&fill).await;

    let foreseen = import(&cluster, &redis, "--dry-run --freeze --json").await.success();
    assert!(!redis.is_frozen().await);
    assert_empty(&cluster).await;
    let done = import(&cluster, &redis, "--json").await.success();
    assert_same_keys(&cluster, &redis).await;
    let status = cluster.node(1).status().await;
    for report in [foreseen, done] {
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["copied"], status.keys);
        assert_eq!(report["bytes"], status.data_bytes);
    }

    let revision = async || cluster.client().get("db").await.unwrap().unwrap().revision;
    let before = revision().await;
    let again = import(&cluster, &redis, "").await;
    assert_ends(&again, 0, &["verified 0 keys", "27 there already"]);
    assert_eq!(revision().await, before);
}

#[tokio::test]
async fn a_collection_of_few_members_may_be_too_large_for_one_reply() {
    let (cluster, redis) = pair("").await;
    let mut fill = pipe();
    fill.rpush("heavy", (0..24).collect::<Vec<_>>());
    (0..20).for_each(|n| _ = fill.rpush("heavy", vec![n as u8; MIB]));
    redis.console().await.send(&fill).await;
    assert_ends(&import(&cluster, &redis, "").await, 0, &["verified 1 key "]);
    assert_ends(&import(&cluster, &redis, "").await, 0, &["1 there already"]);
    let last: Vec<u8> = Console::of(&cluster).await.get("LINDEX heavy 43").await;
    assert!(last == vec![19; MIB]);
}

#[tokio::test]
async fn no_ttl_comes_out_shorter_even_after_a_renewal() {
    let (cluster, redis) = pair("").await;
    let (mut source, mut target) = (redis.console().await, Console::of(&cluster).await);
    source.send(pipe().rpush("long", (0..1_000).collect::<Vec<_>>())).await;
    source
        .run("SET lock a; HSET hash a 1; COPY long lasting; SET far a PXAT 9223372036854775807")
        .await;
    for ttl_s in [1_000, 2_000] {
        let keys = ["lock", "hash", "long"];
        for key in keys {
            source.run(&format!("EXPIRE {key} {ttl_s}")).await;
        }
        import(&cluster, &redis, "").await.success();
        for key in keys {
            // nxkv is asked first, so that time which passes cannot fail this.
            let ask = format!("PTTL {key}");
            let (ours, theirs): (i64, i64) = (target.get(&ask).await, source.get(&ask).await);
            assert!((theirs..theirs + 100_000).contains(&ours), "{key}: {ours} for {theirs}");
        }
    }
    assert_eq!(target.get::<i64>("PTTL lasting").await, -1);
    assert!(target.get::<i64>("PTTL far").await > 1 << 61);
}

#[tokio::test]
async fn the_recipe_for_the_way_back_copies_every_type_to_an_empty_redis() {
    let (cluster, redis) = pair("").await;
    let (mut ours, mut theirs) = (Console::of(&cluster).await, redis.console().await);
    ours.run("SET lock ann EX 999; HSET h a 1; SELECT 2; SADD s a b; ZADD z -inf a 0.1 b").await;
    ours.send(pipe().rpush(b"\xff", (0..1_200).collect::<Vec<_>>()).expire(b"\xff", 999)).await;
    // Together they pass the limit of one reply.
    for n in 0..20u8 {
        ours.send(pipe().rpush("heavy", vec![n; MIB]).hset("wide", n, vec![n; MIB])).await;
    }
    let mut copy_back = command("python");
    copy_back.arg(checkout("examples/recipes/copy_back.py"));
    copy_back.env("TO_URL", format!("{}/3", redis.url()));
    copy_back.env("FROM_URL", format!("redis://{}/0", cluster.node(1).redis_address()));
    assert_ends(&run(&mut copy_back).await, 1, &["must name no database"]);
    copy_back.env("TO_URL", format!("{}/0", redis.url()));
    assert_ends(&run(&mut copy_back).await, 0, &["copied 7 keys"]);
    theirs.run("SELECT 2").await;
    assert_eq!(theirs.get::<u64>("LLEN heavy").await, 20);
    assert_eq!(theirs.get::<u64>("HLEN wide").await, 20);
    ours.run("DEL heavy wide").await;
    theirs.run("DEL heavy wide; SELECT 0").await;
    assert_same_keys(&cluster, &redis).await;
    assert!(theirs.get::<i64>("TTL lock").await > 0);
    assert_ends(&run(&mut copy_back).await, 1, &["not empty"]);
}

#[tokio::test]
async fn a_pattern_or_a_database_in_the_url_picks_the_keys() {
    let (cluster, redis) = pair("").await;
    let mut source = redis.console().await;
    source.run("MSET lock:a 1 cache:a 1; XADD log * a 1; SELECT 2; MSET lock:b 1 cache:b 1").await;
    import(&cluster, &redis, "--match lock:*").await.success();
    let one = run(&mut import_command(&cluster, &format!("{}/2", redis.url()), "")).await;
    assert_ends(&one, 0, &["leaves out database 0, with 3 keys", "also holds 1 key"]);
    let keys: Vec<_> = Console::of(&cluster).await.dump().await.into_keys().collect();
    assert_eq!(
        keys,
        [(0, "lock:a"), (2, "cache:b"), (2, "lock:b")].map(|(db, key)| (db, key.into()))
    );
}

#[tokio::test]
async fn both_sides_may_have_tls_and_passwords() {
    const PASSWORD: &str = "s3cret/@:#";
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let node = cluster.node(1);
    let files = [secrets.path("ca.pem"), secrets.cert(&node), secrets.key(&node)];
    let [ca, cert, key] = files.map(|path| path.display().to_string());
    let settings = format!(
        "tls-port 6380\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n\
         requirepass {PASSWORD}\nuser ann on >{PASSWORD}2 ~* +@all"
    );
    let redis = Redis::start(&cluster, 6379, &settings).await;
    redis.console().await.run(&format!("AUTH {PASSWORD}; SET k v")).await;

    let all = format!("--source-ca {ca} --source-cert {cert} --source-key {key}");
    let (only_ca, freeze) = (format!("--source-ca {ca}"), format!("{all} --freeze"));
    for (login, variable, flags, code, says) in [
        ("", "", &*all, 3, "it needs a password"),
        (":s3cret-not@", "", &all, 3, "refuses the password"),
        ("", PASSWORD, "", 3, "not signed by the authority in --source-ca"),
        ("", PASSWORD, &only_ca, 3, "client certificate"),
        ("", PASSWORD, "redis://:s3cret@again", 2, "one URL"),
        ("", PASSWORD, &all, 0, "verified 1 key "),
        (&format!("ann:{PASSWORD}2@"), "", &freeze, 0, "redis-cli --tls -h"),
    ] {
        let mut import =
            import_command(&cluster, &format!("rediss://{login}{}:6380", node.ip()), flags);
        import.env("NXKV_TLS_CA", &ca).env("NXKV_TOKEN", secrets.client_token());
        let finished = run(import.env("NXKV_IMPORT_PASSWORD", variable)).await;
        assert_ends(&finished, code, &[says]);
        assert!(!format!("{finished:?}").contains("s3cret"), "{finished:?}");
    }
    assert_eq!(secrets.cli(&node, &["get", "k"]).await.success(), "v\n");
}
