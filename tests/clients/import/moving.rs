//! Follows docs/moving-from-redis.md, from a Redis with a replica and a Sentinel, under an application.
//!
//! `NXKV_MOVE_KEYS` sets the number of keys. With `--nocapture` it prints the pause.

use std::{
    env,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use redis::{RedisResult, pipe};
use tokio::{task::JoinSet, time::sleep};

use super::*;

const KEYS: usize = 3_000;
const WORKERS: usize = 3;
const HELD_LOCKS: usize = 20;

/// Workers that all race for `claim:0`, `claim:1` and so on.
struct Application {
    /// Its one setting.
    sentinel: SocketAddr,
    /// The claim, and when it was granted.
    grants: Vec<(usize, Instant)>,
}

async fn master(sentinel: SocketAddr) -> RedisResult<SocketAddr> {
    let ask = cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg("mymaster").take();
    let (ip, port): (String, u16) = ask.query_async(&mut connect_redis(sentinel).await?).await?;
    Ok(SocketAddr::new(ip.parse().unwrap(), port))
}

async fn claim(
    connection: &mut MultiplexedConnection,
    key: &str,
    owner: &str,
) -> RedisResult<bool> {
    let set = cmd("SET").arg(key).arg(owner).arg(&["NX", "GET", "EX", "3600"]).take();
    let holder: Option<String> = set.query_async(connection).await?;
    Ok(holder.is_none_or(|holder| holder == owner))
}

async fn work(application: Arc<Mutex<Application>>, owner: String) {
    let mut next = 0;
    loop {
        let sentinel = application.lock().sentinel;
        let mut connection = connect_redis(master(sentinel).await.unwrap()).await.unwrap();
        while let Ok(won) = claim(&mut connection, &format!("claim:{next}"), &owner).await {
            application.lock().grants.extend(won.then_some((next, Instant::now())));
            next += 1;
            sleep(Duration::from_millis(2)).await;
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// Six keys in ten are strings, and one is of each other type. A third have a TTL.
async fn fill(source: &mut Console, keys: usize) {
    let mut commands = pipe();
    for n in 0..keys {
        let (key, members) = (format!("key:{n:028}"), [(1, "a"), (2, "b"), (3, "c")]);
        match n % 10 {
            0 => commands.hset_multiple(&key, &members),
            1 => commands.rpush(&key, &["a", "b", "c"]),
            2 => commands.sadd(&key, &["a", "b", "c"]),
            3 => commands.zadd_multiple(&key, &members),
            _ => commands.set(&key, format!("{n:064}")),
        };
        if n % 3 == 0 {
            commands.expire(&key, 3600);
        }
    }
    (0..HELD_LOCKS).for_each(|n| _ = commands.set_ex(format!("held:{n}"), "holder", 3600));
    source.send(&commands).await;
}

#[tokio::test]
async fn an_application_moves_over_and_no_claim_is_granted_twice() {
    let keys = env::var("NXKV_MOVE_KEYS").map_or(KEYS, |keys| keys.parse().unwrap());
    let cluster = Cluster::start_with_sentinels(3).await;
    cluster.master_among(&cluster.nodes()).await;
    let redis = Redis::start(&cluster, 6379, "").await;
    fill(&mut redis.console().await, keys).await;
    let replica = redis.replicate(&cluster, 6380, "").await;
    let watch = format!("sentinel monitor mymaster {} 6379 1", redis.address.ip());
    let sentinel = Redis::start(&cluster, 26379, &watch).await;

    let application =
        Arc::new(Mutex::new(Application { sentinel: sentinel.address, grants: vec![] }));
    let mut workers = JoinSet::new();
    (0..WORKERS).for_each(|n| _ = workers.spawn(work(application.clone(), format!("worker-{n}"))));
    let grants = || application.lock().grants.len();
    eventually("claims on Redis", async || grants() >= 100).await;

    print!("{}", import(&cluster, &redis, "--freeze --dry-run").await.success());
    let finished = import(&cluster, &redis, "--freeze").await;
    assert_ends(&finished, 0, &[]);
    let before = grants();
    application.lock().sentinel = cluster.node(1).sentinel_address();
    eventually("claims on nxkv", async || grants() >= before + 100).await;
    workers.shutdown().await;

    let mut granted = std::mem::take(&mut application.lock().grants);
    let pause = granted[before].1 - granted[before - 1].1;
    println!(
        "{}{before} claims were granted before the move; the pause was {pause:.2?}",
        finished.stdout
    );
    granted.sort();
    assert_eq!(granted.windows(2).find(|pair| pair[0].0 == pair[1].0), None);
    let mut target = Console::of(&cluster).await;
    let claims = granted.iter().map(|(n, _)| format!("claim:{n}"));
    for key in claims.chain((0..HELD_LOCKS).map(|n| format!("held:{n}"))) {
        assert!(!claim(&mut target.0, &key, "latecomer").await.unwrap(), "{key} was granted again");
    }
    assert!(target.get::<bool>("DELIFEQ held:0 holder").await);
    let (ours, mut theirs) = (target.dump().await, redis.console().await.dump().await);
    theirs.remove(&(0, "held:0".into()));
    assert!(theirs.iter().all(|(key, value)| ours.get(key) == Some(value)));

    // An application that was forgotten gains nothing by a failover.
    let mut console = sentinel.console().await;
    eventually("a failover to begin", async || {
        cmd("SENTINEL").arg("FAILOVER").arg("mymaster").exec_async(&mut console.0).await.is_ok()
    })
    .await;
    let is_promoted = async || master(sentinel.address).await.unwrap() == replica.address;
    eventually("the replica to be promoted", is_promoted).await;
    assert!(replica.is_frozen().await);
    drop(sentinel);
    unfreeze_as_told(&finished).await;
    assert!(claim(&mut replica.console().await.0, "back", "worker").await.unwrap());
}
