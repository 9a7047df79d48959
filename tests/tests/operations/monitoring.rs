//! Probes and metrics.

use std::collections::BTreeSet;

use nxkv_tests::{Cluster, Node, eventually};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::{
    assert_says, checkout, read,
    secrets::Secrets,
    wire::{self, get},
};

async fn await_readyz(node: &Node, status: u16, body: &str) {
    eventually(&format!("{node}'s /readyz to say {body:?}"), async || {
        let answer = node.http_get("/readyz").await;
        answer.0 == status && answer.1.contains(body)
    })
    .await;
}

async fn grpc_health(node: &Node) -> ServingStatus {
    let check = HealthClient::new(node.channel()).check(HealthCheckRequest::default()).await;
    check.unwrap().into_inner().status()
}

async fn await_metric(node: &Node, name: &str, value: f64) {
    eventually(&format!("{name} to be {value}"), async || node.metric(name).await == value).await;
}

#[tokio::test]
async fn a_node_is_always_live_but_ready_only_while_it_can_serve() {
    let cluster = Cluster::plan(3, &[]).await;
    cluster.start_all().await;
    let node = cluster.node(1);
    assert_eq!(node.http_get("/livez").await, (200, "ok\n".into()));
    await_readyz(&node, 503, "no cluster yet").await;
    assert_eq!(node.http_get("/healthz").await.0, 404);
    cluster.init().await;

    for survivor in [cluster.leader().await, cluster.follower().await] {
        await_readyz(&survivor, 200, "ok").await;
        eventually("health", async || grpc_health(&survivor).await == ServingStatus::Serving).await;
        cluster.others(&survivor).iter().for_each(Node::kill);
        // At once: the answer is found out, and not remembered.
        let (status, why) = survivor.http_get("/readyz").await;
        assert_eq!(status, 503);
        assert_says(&why, "no quorum");
        assert_eq!(grpc_health(&survivor).await, ServingStatus::NotServing);
        assert_eq!(survivor.http_get("/livez").await.0, 200);
        await_metric(&survivor, "nxkv_ready", 0.0).await;

        cluster.start_all().await;
        await_metric(&survivor, "nxkv_ready", 1.0).await;
    }
}

#[tokio::test]
async fn metrics_follow_what_happens() {
    let cluster = Cluster::start(3).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let commands = "SETNX a 1\r\nSETNX a 2\r\nSET b 1 PX 1\r\nMYOWN\r\nQUIT\r\n";
    wire::plain(follower.redis_address(), commands).await;
    follower.cli(&["get", "a"]).await.success();

    let requests = async |protocol, command| {
        let labels = format!("{{protocol=\"{protocol}\",command=\"{command}\"}}");
        follower.metric(&format!("nxkv_request_seconds_count{labels}")).await
    };
    assert_eq!(requests("redis", "setnx").await, 2.0);
    assert_eq!(requests("grpc", "get").await, 1.0);
    assert!(!follower.http_get("/metrics").await.1.to_lowercase().contains("myown"));
    for node in cluster.nodes() {
        await_metric(&node, "nxkv_expired_keys_total", 1.0).await;
        await_metric(&node, "nxkv_keys", 1.0).await;
        assert_eq!(node.metric("nxkv_data_bytes").await, 66.0);
        assert!(node.metric("nxkv_fsync_seconds_count").await > 0.0);
    }
    assert!(follower.metric("nxkv_batch_transactions_sum").await >= 3.0);

    let changes = follower.metric("nxkv_leader_changes_total").await;
    leader.kill();
    let next = cluster.leader().await;
    await_metric(&next, "nxkv_leader", 1.0).await;
    next.client().set("c", "1").await.unwrap();
    follower.client().get("c").await.unwrap();
    assert!(follower.metric("nxkv_leader_changes_total").await > changes);
    assert!(next.metric("nxkv_replication_lag_entries").await > 0.0);

    next.kill();
    let last = cluster.running().remove(0);
    wire::plain(last.redis_address(), "GET a\r\nQUIT\r\n").await;
    assert!(last.metric("nxkv_unavailable_total").await > 0.0);
}

#[tokio::test]
async fn the_alerts_and_the_manual_name_the_metrics_that_are_served() {
    fn names(text: &str) -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("nxkv_")).map(str::to_owned).collect()
    }

    let cluster = Cluster::plan(1, &[]).await;
    let (node, secrets) = (cluster.node(1), Secrets::make(&cluster.nodes()).await);
    secrets.redate(&node, 2020, 2200).await;
    secrets.give_all(&node);
    node.start().await;
    cluster.init().await;
    secrets.cli(&node, &["set", "k", "v"]).await.success();
    let request = get("/metrics", Some(&secrets.client_token()));
    let page = wire::secure(node.http_address(), &secrets.path("ca.pem"), None, &request).await;
    let page = page.unwrap();
    assert_says(&page, "\nnxkv_certificate_expiry_timestamp_seconds 7258118400\n");

    let samples: Vec<_> = page.lines().filter(|line| !line.starts_with('#')).collect();
    let served = names(&samples.join("\n"));
    let alerts = names(&read(checkout("deploy/alerts.yml")));
    assert!(!alerts.is_empty() && alerts.is_subset(&served), "{:?}", alerts.difference(&served));

    let families =
        served.iter().filter(|name| !name.ends_with("_sum") && !name.ends_with("_count"));
    let families: BTreeSet<_> = families.map(|name| name.replace("_bucket", "")).collect();
    let manual = read(checkout("docs/operations.md"));
    let table: Vec<_> = manual.lines().filter(|line| line.starts_with("| `nxkv_")).collect();
    assert_eq!(names(&table.join("\n")), families);
}
