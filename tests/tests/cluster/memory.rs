//! Clients that send or ask for more than a node can hold.

use std::time::Duration;

use futures::{
    StreamExt,
    future::join_all,
    stream::{self, FuturesUnordered},
};
use nxkv_proto::v1::{pipeline_response::answer, *};
use nxkv_tests::{Cluster, Node, PATIENCE, Refusal, eventually, eventually_some, refusal, within};
use tonic::{Request, Status, Streaming, client::Grpc};
use tonic_prost::ProstCodec;

use crate::calls::*;

/// Of 1 MiB each, which is well past the 256 MiB that calls may hold.
const CALLS: usize = 600;
const GROWTH_MIB_MAX: u64 = 450;
const OVER_BUDGET: Refusal = Refusal { reason: Reason::Overloaded, not_applied: true };

fn get(key: &str) -> GetRequest {
    GetRequest { key: bytes(key), db: 0 }
}

fn timed<T>(message: T, timeout: Duration) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(timeout);
    request
}

async fn with_a_large_value() -> (Cluster, Node) {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    node.client().set("large", vec![0; MIB]).await.unwrap();
    (cluster, node)
}

async fn assert_small_calls_work(node: &Node) {
    assert!(node.client().set_nx("small", "v", None).await.unwrap().set);
    assert!(node.kv().get(get("small")).await.unwrap().into_inner().item.is_some());
}

#[tokio::test]
async fn a_burst_of_large_reads_is_served_or_refused_as_not_applied() {
    let (_cluster, node) = with_a_large_value().await;
    let kv = node.kv();
    let read = async |_| match kv.clone().get(timed(get("large"), PATIENCE)).await {
        Ok(reply) => Some(reply.into_inner().item.unwrap().value.len()),
        Err(status) => {
            assert_eq!(refusal(&status), Some(OVER_BUDGET));
            None
        }
    };
    let served: Vec<_> = join_all((0..CALLS).map(read)).await.into_iter().flatten().collect();
    assert!(served.len() > 200 && served.iter().all(|&bytes| bytes == MIB), "{served:?}");
}

#[tokio::test]
async fn a_burst_of_small_writes_that_return_values_takes_turns() {
    let cluster = Cluster::solo().await;
    let (kv, client) = (cluster.node(1).kv(), cluster.node(1).client());
    let request = GetSetRequest { key: bytes("k"), ..Default::default() };
    let unary = async |_| kv.clone().get_set(timed(request.clone(), PATIENCE)).await.unwrap();
    join_all((0..CALLS).map(unary)).await;
    join_all((0..CALLS).map(async |_| client.get_set("k", "v").await.unwrap())).await;
}

/// Makes many calls and reads no reply. Returns them, and the failure of one that found no room.
async fn hoard<Q>(
    node: &Node,
    method: &str,
    request: impl Fn() -> Request<Q>,
) -> (Vec<Streaming<()>>, Status)
where
    Q: prost::Message + 'static,
{
    let (before_mib, channel) = (node.resident_mib(), node.channel());
    let call = async |_| {
        let path = format!("/nxkv.v1.Kv/{method}").parse().unwrap();
        let mut grpc = Grpc::new(channel.clone());
        grpc.ready().await.unwrap();
        // As a stream, the reply is not read until it is asked for.
        grpc.server_streaming(request(), path, ProstCodec::default()).await
    };
    let (mut unread, mut failure) = (Vec::new(), None);
    for reply in join_all((0..CALLS).map(call)).await {
        match reply {
            Ok(reply) => unread.push(reply.into_inner()),
            Err(status) if status.message().contains("256 MiB") => failure = Some(status),
            Err(status) => assert!(refusal(&status).is_some(), "{status:?}"),
        }
    }
    assert!(node.resident_mib() < before_mib + GROWTH_MIB_MAX);
    assert_small_calls_work(node).await;
    (unread, failure.expect("a call found no room"))
}

#[tokio::test]
async fn unread_reads_are_bounded_and_hold_up_no_write() {
    let (_cluster, node) = with_a_large_value().await;
    let (unread, failure) = hoard(&node, "Get", || Request::new(get("large"))).await;
    assert_eq!(refusal(&failure), Some(OVER_BUDGET));
    node.kv().set(set("large", vec![1; MIB])).await.unwrap();

    drop(unread);
    eventually("room", async || node.kv().get(get("large")).await.is_ok()).await;
}

#[tokio::test]
async fn a_watch_waits_for_memory_for_a_large_event() {
    let next = async |watch: &mut Streaming<_>| -> WatchResponse {
        within("a response", watch.message()).await.unwrap().unwrap()
    };
    let (_cluster, node) = with_a_large_value().await;
    let (mut unread, _) = hoard(&node, "Get", || Request::new(get("large"))).await;
    let (mut watch, mut responses) = eventually_some("a watch with no room", async || {
        // Sockets have taken some of those replies since.
        node.client().del(["small"]).await.unwrap();
        unread.extend(hoard(&node, "Get", || Request::new(get("large"))).await.0);
        let request = WatchRequest { key: bytes("large"), from_revision: 1, ..Default::default() };
        let mut watch = node.watches().watch(request).await.unwrap().into_inner();
        let responses = vec![next(&mut watch).await, next(&mut watch).await];
        responses.iter().all(|it| it.events.is_empty()).then_some((watch, responses))
    })
    .await;

    drop(unread);
    eventually("the event", async || {
        responses.push(next(&mut watch).await);
        responses.iter().any(|response| response.revision > 0)
    })
    .await;
    let events: Vec<_> = responses.into_iter().flat_map(|response| response.events).collect();
    assert!(events.len() == 1 && events[0].value.len() == MIB);
}

#[tokio::test]
async fn a_write_that_is_refused_for_memory_has_not_run() {
    let (_cluster, node) = with_a_large_value().await;
    let incr = IncrRequest { key: bytes("runs"), ..Default::default() };
    let then = [operation::Request::Incr(incr), operation::Request::Get(get("large"))];
    let then = then.map(|request| Operation { request: Some(request) }).to_vec();
    let txn = TxnRequest { then, ..Default::default() };
    let (answered, failure) = hoard(&node, "Txn", || timed(txn.clone(), PATIENCE)).await;
    assert_eq!(refusal(&failure), Some(OVER_BUDGET));
    let runs = node.kv().get(get("runs")).await.unwrap().into_inner().item.unwrap().value;
    assert_eq!(runs, answered.len().to_string());
}

#[tokio::test]
async fn a_lost_claim_whose_reply_does_not_fit_is_not_applied() {
    let (_cluster, node) = with_a_large_value().await;
    let loser = SetNxRequest { key: bytes("large"), ..Default::default() };
    let (unread, failure) = hoard(&node, "SetNx", || timed(loser.clone(), PATIENCE)).await;
    assert_eq!(refusal(&failure), Some(OVER_BUDGET));
    // Together they are one large message.
    let client = node.client();
    let claims = (0..500).map(|number| client.set_nx(format!("k{number}"), [0; 64], None));
    assert!(join_all(claims).await.into_iter().all(|claim| claim.unwrap().set));

    drop(unread);
    eventually("room", async || node.kv().set_nx(loser.clone()).await.is_ok()).await;
}

#[tokio::test]
async fn unread_pipelines_are_bounded_and_hold_up_no_write() {
    let (_cluster, node) = with_a_large_value().await;
    let before_mib = node.resident_mib();
    let then = vec![Operation { request: Some(operation::Request::Get(get("large"))) }];
    let txn = Some(TxnRequest { then, ..Default::default() });
    let request =
        PipelineRequest { calls: vec![pipeline_request::Call { tag: 1, txn, timeout_ms: 90_000 }] };
    let mut unread = Vec::new();
    for _ in 0..CALLS / 15 {
        let requests = stream::iter(vec![request.clone(); 15]);
        unread.push(node.kv().pipeline(requests).await.unwrap().into_inner());
    }
    let answered = r#"nxkv_request_seconds_count{protocol="grpc",command="get"}"#;
    let line = format!("{answered} {CALLS}\n");
    eventually("every read", async || node.http_get("/metrics").await.1.contains(&line)).await;
    assert!(node.resident_mib() < before_mib + GROWTH_MIB_MAX);
    assert_small_calls_work(&node).await;

    let answers = stream::iter(unread).flatten().flat_map(|it| stream::iter(it.unwrap().answers));
    let (mut values, mut refusals) = (0, 0);
    for result in within("the answers", answers.map(|it| it.result).collect::<Vec<_>>()).await {
        match result.unwrap() {
            answer::Result::Txn(_) => values += 1,
            answer::Result::Failure(failure) => {
                assert_eq!((failure.reason(), failure.not_applied), (Reason::Overloaded, true));
                refusals += 1;
            }
        }
    }
    assert!(values > 200 && refusals > 0 && values + refusals == CALLS, "{values}, {refusals}");
}

#[tokio::test]
async fn requests_that_wait_for_a_quorum_are_bounded() {
    let cluster = Cluster::start(3).await;
    let node = cluster.follower().await;
    cluster.others(&node).iter().for_each(Node::kill);
    let (kv, request) = (node.kv(), set("large", vec![0; MIB]));
    let write = async |_| kv.clone().set(timed(request.clone(), HOUR)).await;
    let mut writes: FuturesUnordered<_> = (0..CALLS).map(write).collect();
    let first = within("a refusal", writes.next()).await.unwrap();
    assert_refused(first, Reason::Overloaded, "256 MiB");
}

#[tokio::test]
async fn an_open_stream_does_not_keep_its_request() {
    /// To a health watch, the name of a service. To a watch of keys, a key and an unknown field.
    #[derive(Clone, prost::Message)]
    struct Padded {
        #[prost(bytes, tag = 1)]
        name: Vec<u8>,
        #[prost(bytes, tag = 99)]
        unknown: Vec<u8>,
    }
    const STREAMS: u64 = 100;
    let cluster = Cluster::solo().await;
    let (node, large) = (cluster.node(1), vec![b'x'; 3 * MIB]);
    for (path, request) in [
        ("/grpc.health.v1.Health/Watch", Padded { name: large.clone(), unknown: Vec::new() }),
        ("/nxkv.v1.Watch/Watch", Padded { name: b"k".into(), unknown: large }),
    ] {
        let (before_mib, mut grpc) = (node.resident_mib(), Grpc::new(node.channel()));
        let mut open = Vec::<Streaming<()>>::new();
        for _ in 0..STREAMS {
            grpc.ready().await.unwrap();
            let (request, path) = (Request::new(request.clone()), path.parse().unwrap());
            let stream = grpc.server_streaming(request, path, ProstCodec::default()).await;
            open.push(stream.unwrap().into_inner());
        }
        assert!(node.resident_mib() < before_mib + STREAMS, "{path}");
    }
}

#[tokio::test]
async fn a_message_of_more_calls_than_there_is_memory_for_ends_its_pipeline() {
    let cluster = Cluster::solo().await;
    // Two bytes each, until they are decoded.
    let request = PipelineRequest { calls: vec![Default::default(); 2_000_000] };
    let mut unread = Vec::new();
    let failure = loop {
        assert!(unread.len() < 3, "the node holds them all");
        let answers = cluster.node(1).kv().pipeline(stream::iter([request.clone()])).await;
        let mut answers = answers.unwrap().into_inner();
        match within("an answer", answers.message()).await {
            Ok(_) => unread.push(answers),
            Err(status) => break status,
        }
    };
    assert_eq!(refusal(&failure), Some(OVER_BUDGET));
}
