//! The gRPC API of a healthy cluster, and the standard services beside it.

use futures::{future::join_all, stream};
use nxkv_proto::v1::*;
use nxkv_tests::{Cluster, Node};

use crate::calls::*;

#[tokio::test]
async fn every_node_serves_and_followers_say_so() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let leader = cluster.leader().await;
    for writer in cluster.nodes() {
        let written = writer.kv().set(set("author", writer.to_string())).await.unwrap();
        assert_eq!(written.metadata().contains_key("nxkv-follower"), writer != leader);
        for reader in cluster.nodes() {
            let read = reader.kv().get(GetRequest { key: bytes("author"), db: 0 }).await.unwrap();
            assert_eq!(read.into_inner().item.unwrap().value, writer.to_string());
        }
    }
}

#[tokio::test]
async fn one_racer_wins_and_the_losers_are_told_who() {
    let cluster = Cluster::start(3).await;
    let clients: Vec<_> = cluster.nodes().iter().map(Node::client).collect();
    let racers = clients.iter().cycle().take(60).enumerate();
    let results = join_all(racers.map(async |(racer, client)| {
        client.set_nx("goldbucket", racer.to_string(), Some(HOUR)).await.unwrap()
    }))
    .await;

    let winners: Vec<_> = (0..results.len()).filter(|&racer| results[racer].set).collect();
    let [winner] = winners[..] else { panic!("the winners are {winners:?}") };
    for holder in
        results.iter().filter(|result| !result.set).map(|lost| lost.holder.as_ref().unwrap())
    {
        assert_eq!(
            (&holder.value, holder.token),
            (&bytes(winner.to_string()), results[winner].token)
        );
        assert!((1..=HOUR_MS).contains(&holder.ttl_ms.unwrap()));
    }
}

#[tokio::test]
async fn ttls_and_scans_work_through_their_own_methods() {
    let cluster = Cluster::solo().await;
    let mut kv = cluster.node(1).kv();
    for key in ["a/1", "a/2", "a/3", "b"] {
        kv.set(set(key, key)).await.unwrap();
    }

    let key = bytes("b");
    let ttl = TtlRequest { key: key.clone(), db: 0 };
    let expire = ExpireRequest { key: key.clone(), ttl_ms: HOUR_MS, ..Default::default() };
    assert!(kv.expire(expire).await.unwrap().into_inner().changed);
    assert!(kv.ttl(ttl.clone()).await.unwrap().into_inner().ttl_ms.unwrap() <= HOUR_MS);
    let persist = PersistRequest { key, ..Default::default() };
    assert!(kv.persist(persist).await.unwrap().into_inner().changed);
    assert_eq!(
        kv.ttl(ttl).await.unwrap().into_inner(),
        TtlResponse { exists: true, ..Default::default() }
    );

    let (mut found, mut after) = (Vec::new(), None);
    loop {
        let scan = ScanRequest { prefix: bytes("a/"), after, limit: 2, ..Default::default() };
        let page = kv.scan(scan).await.unwrap().into_inner();
        found.extend(page.items.into_iter().map(|item| item.value));
        after = page.next_after;
        if after.is_none() {
            break;
        }
    }
    assert_eq!(found, ["a/1", "a/2", "a/3"]);
}

#[tokio::test]
async fn reflection_lists_the_public_services_only() {
    let cluster = Cluster::solo().await;
    macro_rules! services {
        ($version:ident) => {{
            use tonic_reflection::pb::$version::{
                ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
                server_reflection_request::MessageRequest,
                server_reflection_response::MessageResponse,
            };
            let message_request = Some(MessageRequest::ListServices(String::new()));
            let request = ServerReflectionRequest { host: String::new(), message_request };
            let mut client = ServerReflectionClient::new(cluster.node(1).channel());
            let answers = client.server_reflection_info(stream::iter([request])).await.unwrap();
            let answer = answers.into_inner().message().await.unwrap().unwrap().message_response;
            let Some(MessageResponse::ListServicesResponse(list)) = answer else {
                panic!("{answer:?}")
            };
            let mut names: Vec<_> = list.service.into_iter().map(|service| service.name).collect();
            names.retain(|name| name.starts_with("nxkv"));
            names.sort();
            names
        }};
    }
    let public = ["Cluster", "Insight", "Kv", "Lock", "Users", "Watch"];
    let public = public.map(|name| format!("nxkv.v1.{name}"));
    assert_eq!(services!(v1), public);
    assert_eq!(services!(v1alpha), public);
}

#[tokio::test]
async fn a_pipelines_messages_that_wait_share_commits() {
    const CALLS: u64 = 2_000;
    let cluster = Cluster::start_with(3, STEADY).await;
    let leader = cluster.leader().await;
    for follower in cluster.others(&leader) {
        cluster.delay(&leader, &follower, std::time::Duration::from_millis(20));
    }
    let message = |tag: u64| {
        let incr = IncrRequest { key: bytes("n"), ..Default::default() };
        let then = vec![Operation { request: Some(operation::Request::Incr(incr)) }];
        let txn = Some(TxnRequest { then, ..Default::default() });
        PipelineRequest { calls: vec![pipeline_request::Call { tag, txn, timeout_ms: 90_000 }] }
    };
    let before = leader.status().await.applied_index;
    let answers = leader.kv().pipeline(stream::iter((0..CALLS).map(message))).await;
    let mut answers = answers.unwrap().into_inner();
    while answers.message().await.unwrap().is_some() {}

    assert_eq!(value(&cluster.client(), "n").await, Some(bytes(CALLS.to_string())));
    // Sixteen messages run at once. If each ran alone, no entry could have more calls than that.
    let entries = leader.status().await.applied_index - before;
    assert!(entries < CALLS / 16, "{entries}");
}
