//! Losing the leader loses nothing, and repeats nothing.

use nxkv_proto::v1::*;
use nxkv_tests::{
    Cluster, Node, Refusal, client_of, eventually,
    faults::FLAGS,
    harness::grpc::{Access, Kv},
    refusal,
    traffic::{Load, Traffic},
};

use crate::calls::*;

async fn first_id(node: &Node) -> RequestId {
    let opened = node.kv().open_session(OpenSessionRequest {}).await.unwrap();
    RequestId { session: opened.into_inner().session, sequence: 1, done_below: 1 }
}

/// Sends a request until it is answered, as its id allows.
async fn incr(node: &Node, id: RequestId) -> i64 {
    let request = IncrRequest { key: bytes("count"), id: Some(id), ..Default::default() };
    loop {
        node.ready().await;
        match node.kv().incr(request.clone()).await {
            Ok(response) => return response.into_inner().value,
            Err(status) => assert_eq!(refusal(&status).unwrap().reason, Reason::Unavailable),
        }
    }
}

#[tokio::test]
async fn the_history_is_linearizable_through_ten_leader_kills() {
    let cluster = Cluster::start(3).await;
    let traffic = Traffic::start(&cluster, Load::default());
    for _ in 0..10 {
        traffic.progress(50).await;
        let leader = cluster.leader().await;
        traffic.note(format!("kill {leader}"));
        leader.kill();
        traffic.progress(30).await;
        leader.start().await;
        leader.ready().await;
    }
    traffic.finish().await;
}

#[tokio::test]
async fn a_winner_whose_reply_is_dropped_still_wins_on_the_next_leader() {
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let (proxy, id) = (leader.grpc_proxy(), Some(first_id(&leader).await));
    let request =
        SetNxRequest { key: bytes("gold"), value: bytes("100"), id, ..Default::default() };
    let mut kv = Kv::new(Access::default().channel(proxy.address()));
    kv.set(set("connected", "")).await.unwrap();

    proxy.hold_replies();
    let client = cluster.client();
    let (lost, ()) = tokio::join!(kv.set_nx(request.clone()), async {
        eventually("the write to commit", async || value(&client, "gold").await.is_some()).await;
        leader.kill();
    });
    assert_eq!(refusal(&lost.unwrap_err()), None);

    let rival = client.set_nx("gold", "200", None).await.unwrap();
    let again = cluster.leader().await.kv().set_nx(request).await.unwrap().into_inner();
    assert!(again.set && !rival.set);
    assert_eq!(again.token, rival.holder.unwrap().token);
}

#[tokio::test]
async fn the_rust_client_retries_a_dropped_reply_under_the_same_id() {
    let cluster = Cluster::start(3).await;
    let proxies: Vec<_> = cluster.nodes().iter().map(Node::grpc_proxy).collect();
    let winner = client_of(&proxies.iter().map(|proxy| proxy.address()).collect::<Vec<_>>());
    let onlooker = cluster.client();
    // The client must have settled on a node, or it waits for a greeting and never sends the write.
    for _ in 0..20 {
        winner.set("connected", "").await.unwrap();
    }

    proxies.iter().for_each(|proxy| proxy.hold_replies());
    let (won, ()) = tokio::join!(winner.set_nx("gold", "100", None), async {
        eventually("the write to commit", async || value(&onlooker, "gold").await.is_some()).await;
        cluster.leader().await.kill();
        proxies.iter().for_each(|proxy| proxy.sever());
        cluster.heal();
    });
    assert!(won.unwrap().set);
}

#[tokio::test]
async fn a_retry_gets_its_first_reply_after_snapshots_and_a_crash_of_all() {
    let cluster = Cluster::start_with(3, FLAGS).await;
    let (client, id) = (cluster.client(), first_id(&cluster.leader().await).await);
    assert_eq!(incr(&cluster.node(1), id).await, 1);
    let index = cluster.node(1).status().await.applied_index;
    for node in cluster.nodes() {
        eventually("a snapshot", async || {
            client.set("filler", [0; 1_024]).await.unwrap();
            node.status().await.snapshot_index > index
        })
        .await;
    }
    cluster.kill_all();
    cluster.start_all().await;

    for node in cluster.nodes() {
        assert_eq!(incr(&node, id).await, 1);
    }
    assert_eq!(incr(&cluster.node(2), RequestId { sequence: 2, done_below: 2, ..id }).await, 2);

    let late = IncrRequest { key: bytes("count"), id: Some(id), ..Default::default() };
    let status = cluster.leader().await.kv().incr(late).await.unwrap_err();
    assert_eq!(
        refusal(&status),
        Some(Refusal { reason: Reason::StaleRequest, not_applied: false })
    );
    assert_eq!(value(&client, "count").await, Some(bytes("2")));
}

#[tokio::test]
async fn a_follower_holds_a_request_through_an_election_and_applies_it_once() {
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let follower = cluster.others(&leader).remove(0);
    leader.pause();
    let mut request =
        tonic::Request::new(IncrRequest { key: bytes("count"), ..Default::default() });
    request.set_timeout(nxkv_tests::PATIENCE);
    assert_eq!(follower.kv().incr(request).await.unwrap().into_inner().value, 1);

    // It wakes to find the copy that was forwarded to it.
    leader.resume();
    cluster.assert_replicas_agree().await;
    assert_eq!(value(&leader.client(), "count").await, Some(bytes("1")));
}
