//! Bad requests get an error that names the cause, and change nothing.

use nxkv_proto::v1::{operation::Request, set_request::Expiry, *};
use nxkv_tests::{Cluster, Node, Refusal, eventually, refusal, within};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::{Code, client::Grpc};

use crate::calls::*;

fn txn(steps: impl IntoIterator<Item = SetRequest>) -> TxnRequest {
    let then =
        steps.into_iter().map(|set| Operation { request: Some(Request::Set(set)) }).collect();
    TxnRequest { then, ..Default::default() }
}

async fn assert_untouched(node: &Node) {
    let status = node.status().await;
    assert_eq!((status.keys, status.revision), (0, 0));
    node.client().set("still", "serving").await.unwrap();
}

#[tokio::test]
async fn what_is_past_a_limit_is_refused_and_what_is_at_it_is_not() {
    let cluster = Cluster::solo().await;
    let mut kv = cluster.node(1).kv();
    let with_ttl = |ttl_ms| SetRequest { expiry: Some(Expiry::TtlMs(ttl_ms)), ..set("k", "v") };
    let bad = [
        (set([b'k'; 4_097], "v"), "4 KiB"),
        (set("k", vec![0; MIB + 1]), "1 MiB"),
        (with_ttl(0), "at least 1 ms"),
        (with_ttl(u64::MAX), "100 years"),
        (with_ttl(i64::MAX as u64), "100 years"),
        (SetRequest { db: 16, ..set("k", "v") }, "0 to 15"),
    ];
    for (request, words) in bad {
        assert_refused(kv.set(request.clone()).await, Reason::Invalid, words);
        assert_refused(kv.txn(txn([set("good", "v"), request])).await, Reason::Invalid, words);
    }
    let setnx = SetNxRequest { key: bytes("k"), ttl_ms: Some(u64::MAX), ..Default::default() };
    assert_refused(kv.set_nx(setnx).await, Reason::Invalid, "100 years");
    let expire = ExpireRequest { key: bytes("k"), ttl_ms: u64::MAX, ..Default::default() };
    assert_refused(kv.expire(expire).await, Reason::Invalid, "100 years");
    assert_refused(kv.txn(txn(vec![set("k", "v"); 10_001])).await, Reason::Invalid, "10,000");
    assert_refused(kv.txn(txn(vec![set("k", vec![0; MIB]); 4])).await, Reason::Invalid, "4 MiB");
    assert_refused(kv.set(set("k", vec![0; 20 * MIB])).await, Reason::Invalid, "4 MiB");
    assert_untouched(&cluster.node(1)).await;

    kv.set(set([b'k'; 4_096], vec![0; MIB])).await.unwrap();
    kv.txn(txn(vec![set("k", "v"); 10_000])).await.unwrap();
}

#[tokio::test]
async fn incomplete_requests_are_refused() {
    let cluster = Cluster::solo().await;
    let mut kv = cluster.node(1).kv();
    assert_refused(kv.del(DelRequest::default()).await, Reason::Invalid, "key");
    let empty_step = TxnRequest { then: vec![Operation::default()], ..Default::default() };
    assert_refused(kv.txn(empty_step).await, Reason::Invalid, "empty");
    let empty_guard = TxnRequest { guards: vec![Guard::default()], ..txn([set("k", "v")]) };
    assert_refused(kv.txn(empty_guard).await, Reason::Invalid, "empty");
    let step_with_id = txn([SetRequest { id: Some(RequestId::default()), ..set("k", "v") }]);
    assert_refused(kv.txn(step_with_id).await, Reason::Invalid, "id");
    let scan = ScanRequest { limit: 10_001, ..Default::default() };
    assert_refused(kv.scan(scan).await, Reason::Invalid, "10,000");

    let id = Some(RequestId { session: 12_345, sequence: 1, done_below: 0 });
    let status = kv.set(SetRequest { id, ..set("k", "v") }).await.unwrap_err();
    assert_eq!(
        refusal(&status),
        Some(Refusal { reason: Reason::SessionExpired, not_applied: false })
    );
    assert_untouched(&cluster.node(1)).await;
}

#[tokio::test]
async fn a_refused_step_undoes_its_transaction() {
    let cluster = Cluster::solo().await;
    let incr = Request::Incr(IncrRequest { key: bytes("word"), ..Default::default() });
    let mut request = txn([set("word", "gold")]);
    request.then.push(Operation { request: Some(incr) });
    assert_refused(cluster.node(1).kv().txn(request).await, Reason::NotANumber, "not an integer");
    assert_untouched(&cluster.node(1)).await;
}

#[tokio::test]
async fn a_malformed_message_is_refused() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    // Its first field is a number, where SetNx has bytes.
    let message = tonic::Request::new(RemoveRequest { id: 7 });
    let codec = tonic_prost::ProstCodec::<_, SetNxResponse>::default();
    let mut grpc = Grpc::new(node.channel());
    grpc.ready().await.unwrap();
    let result = grpc.unary(message, "/nxkv.v1.Kv/SetNx".parse().unwrap(), codec).await;
    assert_refused(result, Reason::Invalid, "malformed");

    for address in [node.grpc_address(), node.peer_listen_address()] {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(b"SETNX goldbucket 100\r\nGET goldbucket\r\n").await.unwrap();
        within("the node to hang up", stream.read_to_end(&mut Vec::new())).await.ok();
    }
    assert_untouched(&node).await;
}

#[tokio::test]
async fn without_a_quorum_calls_fail_and_say_what_became_of_them() {
    let cluster = Cluster::start(3).await;
    let survivor = cluster.follower().await;
    cluster.others(&survivor).iter().for_each(Node::kill);
    eventually("the survivor to notice", async || !survivor.status().await.ready).await;

    let (mut writer, mut reader) = (survivor.kv(), survivor.kv());
    let read = reader.get(GetRequest { key: bytes("k"), db: 0 });
    let (write, read) =
        within("errors", async { tokio::join!(writer.set(set("k", "v")), read) }).await;
    assert_eq!(write.as_ref().unwrap_err().code(), Code::Unavailable);
    assert_refused(write, Reason::Unavailable, "no quorum");
    assert_refused(read, Reason::Unavailable, "no quorum");

    cluster.start_all().await;
    cluster.client().set("later", "v").await.unwrap();
    assert_eq!(value(&survivor.client(), "k").await, None);
}

#[tokio::test]
async fn a_node_that_is_in_no_cluster_says_what_to_do() {
    let cluster = Cluster::plan(3, &[]).await;
    let node = cluster.node(1);
    node.start().await;
    assert_refused(node.kv().set(set("k", "v")).await, Reason::Unavailable, "cluster init");
}
