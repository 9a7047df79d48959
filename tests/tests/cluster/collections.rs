//! What gRPC and the Rust client make of the keys that the Redis port has made collections.

use std::time::Duration;

use nxkv_client::{Error, ErrorKind, EventKind, Guard, Op, Outcome, Scan, Set, Txn, ValueType};
use nxkv_proto::v1::{GetRequest, Reason};
use nxkv_tests::{Cluster, connect_redis, eventually};

use crate::calls::*;

/// Each key is named after its type.
const COLLECTIONS: [(&str, ValueType, &str); 4] = [
    ("hash", ValueType::Hash, "HSET hash field value"),
    ("list", ValueType::List, "RPUSH list element"),
    ("set", ValueType::Set, "SADD set member"),
    ("zset", ValueType::SortedSet, "ZADD zset 1 member"),
];

async fn redis(cluster: &Cluster, line: &str) -> redis::RedisResult<()> {
    let mut connection = connect_redis(cluster.node(1).redis_address()).await?;
    redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).exec_async(&mut connection).await
}

async fn with_collections() -> Cluster {
    let cluster = Cluster::solo().await;
    for (_, _, line) in COLLECTIONS {
        redis(&cluster, line).await.unwrap();
    }
    cluster
}

#[track_caller]
fn assert_wrong_type(error: Error, name: &str) {
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::WrongType, Outcome::NotApplied));
    assert!(error.message().contains(&format!("holds a {name},")), "{error}");
}

#[tokio::test]
async fn whatever_needs_a_string_is_refused_whole_and_told_the_type() {
    let cluster = with_collections().await;
    let client = cluster.node(1).client();
    for (key, value_type, _) in COLLECTIONS {
        let ops = [
            Op::get(key),
            Op::get_set(key, "v"),
            Op::set_nx(key, "v", None),
            Op::incr(key, 1),
            Op::del_if_equal([key], ""),
            Set::new(key, "v").if_equal("").into(),
            Set::new(key, "v").if_not_equal("x").into(),
            Set::new(key, "v").return_previous().into(),
        ];
        let write = || Txn::new().then(Set::new("beside", "v")).otherwise(Set::new("beside", "v"));
        let alone = ops.clone().map(|op| Txn::new().then(op));
        let guarded =
            [Guard::equal(key, ""), Guard::not_equal(key, "x")].map(|it| write().when(it));
        for txn in alone.into_iter().chain(ops.map(|op| write().then(op))).chain(guarded) {
            assert_wrong_type(client.txn(txn).await.unwrap_err(), key);
        }
        for wait in [Duration::ZERO, HOUR] {
            assert_wrong_type(client.acquire_lock(key, "me", HOUR, wait).await.unwrap_err(), key);
        }
        let get = GetRequest { key: bytes(key), db: 0 };
        assert_refused(cluster.node(1).kv().get(get).await, Reason::WrongType, key);
        let locked = redis(&cluster, &format!("NX.LOCK {key} me 1000 WAIT 1000")).await;
        assert_eq!(locked.unwrap_err().code(), Some("WRONGTYPE"));
        assert_eq!(client.value_type(key).await.unwrap(), Some(value_type));
    }
    assert_eq!(client.value_type("beside").await.unwrap(), None);

    let txn = Txn::new().then(Op::del(["hash"])).then(Op::get("hash")).then(Op::get("list"));
    assert_wrong_type(client.txn(txn).await.unwrap_err(), "list");
    let election = client.election("hash");
    assert_wrong_type(election.leader().await.unwrap_err(), "hash");
    assert_wrong_type(election.observe().next().await.unwrap_err(), "collection");
}

#[tokio::test]
async fn any_key_can_be_listed_guarded_expired_overwritten_and_deleted() {
    let cluster = with_collections().await;
    let client = cluster.node(1).client();
    let types = COLLECTIONS.map(|(_, value_type, _)| value_type);
    let items = client.scan(Scan::prefix("")).await.unwrap().items;
    assert_eq!(items.iter().map(|item| item.r#type()).collect::<Vec<_>>(), types);
    let locks = client.list_locks("", None).await.unwrap().locks;
    assert_eq!(locks.iter().map(|lock| lock.r#type()).collect::<Vec<_>>(), types);

    let fenced = Txn::new().when(Guard::present("hash")).when(Guard::token("hash", items[0].token));
    assert!(client.txn(fenced).await.unwrap().succeeded);
    assert!(!client.set_with(Set::new("hash", "v").if_absent()).await.unwrap().set);
    assert!(client.expire("hash", HOUR).await.unwrap());
    assert!(client.ttl("hash").await.unwrap().ttl_ms.is_some());
    assert!(client.persist("hash").await.unwrap());

    assert_eq!(client.del(["hash", "list"]).await.unwrap(), 2);
    client.set("set", "v").await.unwrap();
    assert_eq!(client.value_type("set").await.unwrap(), Some(ValueType::String));
    assert!(client.expire("zset", Duration::from_millis(1)).await.unwrap());
    eventually("it to expire", async || client.value_type("zset").await.unwrap().is_none()).await;
}

#[tokio::test]
async fn a_watch_shows_the_type_of_each_put() {
    let cluster = with_collections().await;
    let client = cluster.node(1).client();
    let (state, mut watcher) = client.watch("list").start_with_state().await.unwrap();
    assert_eq!(state[0].r#type(), ValueType::List);
    for (line, kind, value_type) in [
        ("RPUSH list another", EventKind::Put, ValueType::List),
        ("LPOP list 2", EventKind::Delete, ValueType::String),
        ("SET list v", EventKind::Put, ValueType::String),
    ] {
        redis(&cluster, line).await.unwrap();
        let event = watcher.next().await.unwrap();
        assert_eq!((event.kind(), event.r#type()), (kind, value_type));
    }
}

#[tokio::test]
async fn a_holder_hears_that_its_lock_has_given_way_to_a_collection() {
    let cluster = with_collections().await;
    let client = cluster.node(1).client();
    let token = client.acquire_lock("job", "me", HOUR, Duration::ZERO).await.unwrap().token;
    redis(&cluster, "RENAME hash job").await.unwrap();
    for token in [token, 0] {
        assert!(!client.renew_lock("job", "me", token, HOUR).await.unwrap().held);
        assert!(!client.release_lock("job", "me", token).await.unwrap());
    }
    assert_eq!(client.value_type("job").await.unwrap(), Some(ValueType::Hash));
}

#[tokio::test]
async fn a_gauge_counts_the_deleted_collections_that_are_not_yet_cleared_out() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    for first in (0..50_000).step_by(5_000) {
        let members: Vec<_> = (first..first + 5_000).map(|number| number.to_string()).collect();
        redis(&cluster, &format!("SADD large {}", members.join(" "))).await.unwrap();
    }
    let before = node.status().await.applied_index;
    node.client().del(["large"]).await.unwrap();
    // The node does not wait for this look. But an entry clears 2,048 members at most.
    let gauge = node.metric("nxkv_garbage_collections").await;
    let entries = node.status().await.applied_index - before;
    assert!(gauge == 1.0 || entries > 50_000 / 2_048, "{gauge} after {entries} entries");
    eventually("it to be cleared out", async || {
        node.metric("nxkv_garbage_collections").await == 0.0
    })
    .await;
}

#[tokio::test]
async fn a_new_cluster_takes_a_collection_as_its_very_first_command() {
    for line in ["HSET hash field value", "HLEN hash", "EVAL redis.call('sadd','set','member') 0"] {
        redis(&Cluster::solo().await, line).await.unwrap();
    }
}
