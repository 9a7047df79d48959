//! Every gRPC method, as users with each kind of right.

use std::{fs, path::Path};

use bytes::Bytes;
use futures::stream;
use nxkv_proto::v1::{pipeline_request::Call, pipeline_response::answer, *};
use nxkv_tests::{
    Node,
    harness::grpc::{Admin, Kv, Locks, Watches},
};
use tonic::{Code, Request, Status, client::Grpc};
use tonic_prost::ProstCodec;

use crate::{CLIENT_TOKEN, assert_says, channel, cli, cluster_with_tokens, user};

/// `Service/Method` for all that the public protos declare.
fn methods() -> Vec<String> {
    let mut methods = Vec::new();
    let protos = Path::new(env!("CARGO_MANIFEST_DIR")).join("../proto/nxkv/v1");
    for file in fs::read_dir(protos).unwrap() {
        let (text, mut service) = (fs::read_to_string(file.unwrap().path()).unwrap(), "");
        for line in text.lines() {
            match line.trim().split([' ', '(']).collect::<Vec<_>>()[..] {
                ["service", name, ..] => service = name,
                ["rpc", name, ..] => methods.push(format!("{service}/{name}")),
                _ => {}
            }
        }
    }
    methods
}

/// Calls a method, with `key` if it takes one, and returns its answer as text. One that is not named
/// here is sent an empty message.
async fn call(node: &Node, token: &str, method: &str, key: &'static str) -> Result<String, Status> {
    let (channel, key, owner) = (channel(node, token), Bytes::from(key), Bytes::from("me"));
    let (mut kv, mut locks) = (Kv::new(channel.clone()), Locks::new(channel.clone()));
    macro_rules! unary {
        ($client:ident.$method:ident, $request:ident { $($fields:tt)* }) => {
            format!("{:?}", $client.$method($request { $($fields)*, ..Default::default() }).await?.into_inner())
        };
    }
    let get = Operation {
        request: Some(operation::Request::Get(GetRequest { key: key.clone(), db: 0 })),
    };
    Ok(match method {
        "Kv/Set" => unary!(kv.set, SetRequest { key, return_previous: true }),
        "Kv/SetNx" => unary!(kv.set_nx, SetNxRequest { key }),
        "Kv/GetSet" => unary!(kv.get_set, GetSetRequest { key }),
        "Kv/Del" => unary!(kv.del, DelRequest { keys: vec!["own:k".into(), key] }),
        "Kv/Get" => unary!(kv.get, GetRequest { key }),
        "Kv/Expire" => unary!(kv.expire, ExpireRequest { key, ttl_ms: 100_000 }),
        "Kv/Persist" => unary!(kv.persist, PersistRequest { key }),
        "Kv/Ttl" => unary!(kv.ttl, TtlRequest { key }),
        "Kv/Incr" => unary!(kv.incr, IncrRequest { key, db: 1 }),
        "Kv/Scan" => unary!(kv.scan, ScanRequest { limit: 100 }),
        "Kv/Txn" => {
            let condition = Some(guard::Condition::Exists(true));
            unary!(kv.txn, TxnRequest { guards: vec![Guard { key, condition, db: 0 }] })
        }
        "Kv/Pipeline" => {
            // The branch that would not run counts too.
            let txn = Some(TxnRequest { otherwise: vec![get], ..Default::default() });
            let request = PipelineRequest { calls: vec![Call { txn, ..Default::default() }] };
            let mut responses = kv.pipeline(stream::iter([request])).await?.into_inner();
            match responses.message().await?.unwrap().answers.remove(0).result.unwrap() {
                answer::Result::Failure(it) if it.reason() == Reason::Forbidden => {
                    return Err(Status::permission_denied(it.message));
                }
                other => format!("{other:?}"),
            }
        }
        "Lock/Acquire" => unary!(locks.acquire, AcquireRequest { key, owner, ttl_ms: 100_000 }),
        "Lock/Renew" => unary!(locks.renew, RenewRequest { key, owner, ttl_ms: 100_000 }),
        "Lock/Release" => unary!(locks.release, ReleaseRequest { key, owner }),
        "Lock/List" => unary!(locks.list, ListRequest { limit: 100 }),
        "Insight/Locks" => {
            let mut insight = insight_client::InsightClient::new(channel);
            unary!(insight.locks, LocksRequest { db: 0 })
        }
        "Watch/Watch" => {
            let request = WatchRequest { key, initial_state: true, ..Default::default() };
            let mut responses = Watches::new(channel).watch(request).await?.into_inner();
            format!("{:?}", responses.message().await?)
        }
        _ => {
            let (mut grpc, path) = (Grpc::new(channel), format!("/nxkv.v1.{method}"));
            grpc.ready().await.unwrap();
            let (request, codec) = (Request::new(stream::iter([()])), ProstCodec::<(), ()>::new());
            grpc.streaming(request, path.parse().unwrap(), codec).await.map(|_| String::new())?
        }
    })
}

#[tokio::test]
async fn every_method_is_refused_unless_a_right_opens_it() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    cli(&node, CLIENT_TOKEN, "set other:k secret").await.success();
    let keyless = "Cluster/Describe Kv/OpenSession Kv/Scan Lock/List Insight/Locks";
    let reads = format!("{keyless} Kv/Get Kv/Ttl Kv/Txn Kv/Pipeline Watch/Watch");
    let writes = format!(
        "{reads} Kv/Set Kv/SetNx Kv/GetSet Kv/Del Kv/Expire Kv/Persist Kv/Incr Lock/Acquire \
         Lock/Renew Lock/Release"
    );
    let confined = user(&node, "add confined --prefix own:").await;
    for (token, key, opened) in [
        (confined.clone(), "other:k", keyless),
        (confined, "own:k", &writes),
        (user(&node, "add reader --prefix own: --read-only").await, "own:k", &reads),
        (
            user(&node, "add meter --metrics").await,
            "other:k",
            "Cluster/Describe Cluster/Status Insight/Clients",
        ),
        (user(&node, "add saver --backup").await, "other:k", "Cluster/Describe Cluster/Backup"),
    ] {
        for method in methods() {
            let answer = call(&node, &token, &method, key).await;
            assert!(!format!("{answer:?}").contains("secret"), "{method}: {answer:?}");
            let is_open = opened.split(' ').any(|it| it == method);
            let code = answer.as_ref().map_or_else(Status::code, |_| Code::Ok);
            let expected = if is_open { Code::Ok } else { Code::PermissionDenied };
            assert_eq!(code, expected, "{method} of {key}, with {opened}: {answer:?}");
        }
    }
    assert_eq!(cli(&node, CLIENT_TOKEN, "get other:k").await.success().trim(), "secret");
}

#[tokio::test]
async fn listings_watches_and_figures_are_of_the_users_own_keys() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let token = user(&node, "add app --prefix a: --prefix c:").await;
    for key in ["a", "a:1", "a:2", "b:1", "c:1", "d:1"] {
        cli(&node, CLIENT_TOKEN, &format!("set {key} v")).await.success();
    }
    let channel = channel(&node, &token);
    for (prefix, expected) in [("", "a:1 a:2 c:1"), ("a", "a:1 a:2"), ("a:2", "a:2"), ("b", "")] {
        let (mut found, mut after) = (Vec::new(), None);
        loop {
            let request =
                ScanRequest { prefix: prefix.into(), after, limit: 1, ..Default::default() };
            let page = Kv::new(channel.clone()).scan(request).await.unwrap().into_inner();
            found
                .extend(page.items.into_iter().map(|it| String::from_utf8(it.key.into()).unwrap()));
            after = page.next_after;
            if after.is_none() {
                break;
            }
        }
        assert_eq!(found.join(" "), expected);
    }
    assert_eq!(cli(&node, &token, "locks --json").await.success().lines().count(), 3);

    for (key, is_allowed) in [("a:", true), ("a", false), ("", false)] {
        let request = WatchRequest { key: key.into(), prefix: true, ..Default::default() };
        assert_eq!(Watches::new(channel.clone()).watch(request).await.is_ok(), is_allowed, "{key}");
    }
    let status = Admin::new(channel).describe(DescribeRequest {}).await.unwrap().into_inner();
    assert_eq!((status.keys, status.data_bytes, status.ready), (0, 0, true));
}

#[tokio::test]
async fn a_request_id_brings_back_no_other_users_reply() {
    let cluster = cluster_with_tokens(1).await;
    let node = cluster.node(1);
    let mut ann = Kv::new(channel(&node, &user(&node, "add ann --prefix ann:").await));
    let mut bob = Kv::new(channel(&node, &user(&node, "add bob --prefix bob:").await));
    cli(&node, CLIENT_TOKEN, "set ann:k secret").await.success();

    let session = ann.open_session(OpenSessionRequest {}).await.unwrap().into_inner().session;
    let id = Some(RequestId { session, sequence: 1, done_below: 0 });
    let swap = |key: &'static str| GetSetRequest { key: key.into(), id, ..Default::default() };
    for _ in 0..2 {
        let previous = ann.get_set(swap("ann:k")).await.unwrap().into_inner().previous;
        assert_eq!(previous.unwrap().value, "secret");
        let refused = bob.get_set(swap("bob:k")).await.unwrap_err();
        assert_says(refused.message(), "the session is not known");
    }
}
