//! Calls that pile up or are cancelled while a node stalls must not end their connection.

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream};
use nxkv_proto::v1::{pipeline_response::answer, *};
use nxkv_tests::{
    Cluster, Node, eventually,
    harness::grpc::{Admin, Channel, Kv, Locks},
    within,
};
use tokio::{sync::oneshot, task::JoinHandle};
use tonic::{Request, Status};

use crate::calls::*;

type Waiter = JoinHandle<Result<tonic::Response<AcquireResponse>, Status>>;

/// A call that waits on `channel` for a lock that another holds.
async fn waiter(node: &Node, channel: &Channel) -> Waiter {
    let acquire = |owner: &str| AcquireRequest {
        key: bytes("job"),
        owner: bytes(owner),
        ttl_ms: HOUR_MS,
        wait_ms: HOUR_MS,
        db: 0,
    };
    node.locks().acquire(acquire("ann")).await.unwrap();
    let (mut locks, request) = (Locks::new(channel.clone()), acquire("bob"));
    let waiter = tokio::spawn(async move { locks.acquire(request).await });
    eventually("the waiter to be in line", async || {
        node.locks().list(ListRequest::default()).await.unwrap().into_inner().locks[0].waiters == 1
    })
    .await;
    waiter
}

async fn assert_is_granted(node: &Node, waiter: Waiter) {
    node.client().del(["job"]).await.unwrap();
    assert!(within("the lock", waiter).await.unwrap().unwrap().into_inner().acquired);
}

#[tokio::test]
async fn reads_that_time_out_in_a_stall_leave_a_waiter_in_line() {
    let cluster = Cluster::start_with(1, STEADY).await;
    let (node, channel) = (cluster.node(1), cluster.node(1).channel());
    let waiter = waiter(&node, &channel).await;

    node.pause();
    join_all((0..500).map(async |_| {
        let mut request = Request::new(GetRequest { key: bytes("k"), db: 0 });
        request.set_timeout(Duration::from_millis(300));
        Kv::new(channel.clone()).get(request).await.unwrap_err();
    }))
    .await;
    node.resume();
    Admin::new(channel).describe(DescribeRequest {}).await.unwrap();
    assert_is_granted(&node, waiter).await;
}

#[tokio::test]
async fn a_pipeline_of_small_messages_is_held_back_and_leaves_a_waiter_in_line() {
    const CALLS: usize = 5_000;
    let cluster = Cluster::start_shimmed(1, STEADY).await;
    let (node, channel) = (cluster.node(1), cluster.node(1).channel());
    let waiter = waiter(&node, &channel).await;

    node.shim().stall_syncs();
    let requests = stream::iter(1..=CALLS as u64).then(async |tag| {
        // Messages that are ready together would share a frame.
        tokio::task::yield_now().await;
        let then = vec![Operation { request: Some(operation::Request::Set(set("k", "v"))) }];
        let txn = Some(TxnRequest { then, ..Default::default() });
        PipelineRequest { calls: vec![pipeline_request::Call { tag, txn, timeout_ms: 90_000 }] }
    });
    let (sent, all_sent) = oneshot::channel();
    let end = stream::once(async { sent.send(()).ok() }).filter_map(async |_| None);
    let responses = Kv::new(channel.clone()).pipeline(requests.chain(end)).await.unwrap();
    within("the calls to be sent", all_sent).await.expect("the stream stays open");
    // Its answer shows that the node has taken in what was sent before it.
    Admin::new(channel).describe(DescribeRequest {}).await.unwrap();
    node.shim().mend_disk();

    let answers = responses.into_inner().flat_map(|it| stream::iter(it.unwrap().answers));
    let answers: Vec<_> = within("the answers", answers.collect()).await;
    assert_eq!(answers.len(), CALLS);
    assert!(answers.iter().all(|it| matches!(it.result, Some(answer::Result::Txn(_)))));
    assert_is_granted(&node, waiter).await;
}
