//! Sources that are not what they seem, or do not stay so.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use redis::pipe;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{
    failures::source_with_a_long_list,
    gate::{HeldImport, MARK},
    *,
};

/// A proxy that changes or drops what Redis says. Each connection gets its own `edit`.
async fn relay<E>(redis: &Redis, edit: impl Fn() -> E + Send + 'static) -> (String, JoinSet<()>)
where
    E: FnMut(String) -> String + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, address) = (format!("redis://{}", listener.local_addr().unwrap()), redis.address);
    let mut proxy = JoinSet::new();
    proxy.spawn(async move {
        let mut connections = JoinSet::<io::Result<u64>>::new();
        loop {
            let (mut requests, mut to_client) = listener.accept().await.unwrap().0.into_split();
            let (mut replies, mut to_redis) =
                TcpStream::connect(address).await.unwrap().into_split();
            connections.spawn(async move { io::copy(&mut requests, &mut to_redis).await });
            let (mut edit, mut bytes) = (edit(), Vec::with_capacity(1 << 16));
            connections.spawn(async move {
                while replies.read_buf(&mut bytes).await? > 0 {
                    let edited = edit(String::from_utf8(bytes.split_off(0)).unwrap());
                    to_client.write_all(edited.as_bytes()).await?;
                }
                Ok(0)
            });
        }
    });
    (url, proxy)
}

#[tokio::test]
async fn a_redis_whose_scripts_ignore_the_freeze_is_not_frozen() {
    let (cluster, redis) = pair("").await;
    let older = || |reply: String| reply.replace("redis_version:8", "redis_version:6");
    let (url, _proxy) = relay(&redis, older).await;
    let finished = run(&mut import_command(&cluster, &url, "--freeze")).await;
    assert_ends(&finished, 2, &["scripts would go on writing", "leave out --freeze"]);
    assert!(!redis.is_frozen().await);
    run(&mut import_command(&cluster, &url, "")).await.success();
}

#[tokio::test]
async fn keys_that_scan_gives_twice_are_copied_once() {
    let (cluster, redis) = pair("").await;
    let mut fill = pipe();
    (0..100).for_each(|n| _ = fill.set(n, n));
    redis.console().await.send(&fill).await;
    // The first page has every key. From cursor 1, Redis goes through half of its table again.
    let (url, _proxy) = relay(&redis, || {
        |reply: String| reply.replace("*2\r\n$1\r\n0\r\n*100\r\n", "*2\r\n$1\r\n1\r\n*100\r\n")
    })
    .await;
    let finished = run(&mut import_command(&cluster, &url, "")).await;
    assert_ends(&finished, 0, &["verified 100 keys"]);
    assert!(!finished.stdout.contains("there already"), "{finished:?}");
    let calls: String = redis.console().await.get("INFO commandstats").await;
    assert!(calls.contains("cmdstat_scan:calls=4,"), "{calls}");
}

#[tokio::test]
async fn a_freeze_is_confirmed_though_its_idle_connection_was_dropped_in_silence() {
    let (cluster, redis) = source_with_a_long_list("").await;
    let is_dropping = Arc::new(AtomicBool::new(false));
    let shared = is_dropping.clone();
    let (url, _proxy) = relay(&redis, move || {
        let (is_dropping, mut has_frozen) = (shared.clone(), false);
        let is_new = is_dropping.load(Relaxed);
        move |reply: String| {
            has_frozen |= reply.contains("min-replicas-to-write");
            if has_frozen && !is_new && is_dropping.load(Relaxed) { String::new() } else { reply }
        }
    })
    .await;
    let held = HeldImport::start_from(&cluster, &url, "--freeze --timeout 5s").await;
    is_dropping.store(true, Relaxed);
    held.release().await.success();
}

#[tokio::test]
async fn a_replica_that_is_promoted_during_the_check_or_the_copy_fails_the_import() {
    // A key's name goes to nxkv in the check, and its value only in the copy.
    for (key, value, why) in [(MARK, "1", "has left its master"), ("k", MARK, "changed its role")] {
        let (cluster, master) = pair("").await;
        let mut source = master.console().await;
        source.run(&format!("SET {key} {value}")).await;
        let replica = master.replicate(&cluster, 6380, "").await;
        let held = HeldImport::start(&cluster, &master, "--freeze").await;
        replica.console().await.run("REPLICAOF NO ONE").await;
        eventually("the master to miss it", async || {
            source.get::<String>("INFO replication").await.contains("connected_slaves:0")
        })
        .await;
        assert_ends(&held.release().await, 3, &[why]);
        assert!(!master.is_frozen().await && !replica.is_frozen().await);
        assert_empty(&cluster).await;
    }
}

#[tokio::test]
async fn a_stranger_at_a_replica_s_address_is_left_alone() {
    let (cluster, master) = pair("").await;
    let stranger = Redis::start(&cluster, 6380, "").await;
    let its_replica = stranger.replicate(&cluster, 6381, "").await;
    for (port, announced) in [(6382, &stranger), (6383, &its_replica)] {
        let (ip, announced_port) = (master.address.ip(), announced.address.port());
        let settings = format!(
            "replicaof {ip} 6379\nreplica-announce-ip {ip}\nreplica-announce-port {announced_port}"
        );
        let _replica = Redis::start(&cluster, port, &settings).await;
        let mut source = master.console().await;
        eventually("it to be the only replica", async || {
            let info: String = source.get("INFO replication").await;
            info.contains(&format!("slave0:ip={ip},port={announced_port},"))
        })
        .await;
        let finished = import(&cluster, &master, "--freeze").await;
        assert_ends(&finished, 2, &["is another server", "--master-only"]);
        assert_eq!(announced.console().await.setting("min-replicas-to-write").await, 0);
    }
}

#[tokio::test]
async fn an_eviction_fails_the_import() {
    let (cluster, redis) = source_with_a_long_list("maxmemory-policy volatile-random").await;
    let held = HeldImport::start(&cluster, &redis, "--freeze").await;
    let mut source = redis.console().await;
    source.run("CONFIG SET maxmemory 1").await;
    eventually("an eviction", async || !source.get::<bool>("EXISTS lock:a").await).await;
    source.run("CONFIG SET maxmemory 0").await;
    assert_ends(&held.release().await, 3, &["evicted keys"]);
    assert_empty(&cluster).await;
}

#[tokio::test]
async fn small_collections_of_large_members_are_read_a_few_at_a_time() {
    for (limit, acl) in [("4mb", ""), ("16mb", "-memory")] {
        let settings = format!(
            "client-output-buffer-limit normal {limit} 0 0\nuser default on nopass ~* +@all {acl}"
        );
        let (cluster, redis) = pair(settings.trim()).await;
        let mut fill = pipe();
        (0..64).for_each(|n| _ = fill.hset(n, "field", vec![b'v'; 500_000]));
        redis.console().await.send(&fill).await;
        assert_ends(&import(&cluster, &redis, "--dry-run").await, 0, &["copy 64 keys"]);
    }
}
