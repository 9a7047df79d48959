//! `nxkv bench` does the work that it reports, and leaves only what it is told to.

use nix::sys::signal::Signal;
use nxkv_client::Scan;
use nxkv_tests::{Cluster, eventually, harness::program::binary, run};
use serde_json::Value;

use crate::running::{Running, client_of, inheriting};

async fn bench(cluster: &Cluster, line: &str) -> Value {
    let mut command = cluster.cli_command();
    command.args(["bench", "--json", "--timeout=1m"]).args(line.split(' '));
    serde_json::from_str(&run(&mut command).await.success()).unwrap()
}

#[tokio::test]
async fn every_load_runs_over_every_protocol_and_cleans_up() {
    let cluster = Cluster::solo().await;
    cluster.cli(&["set", "nxkv-bench:mine", "v"]).await.success();
    let mut lines = vec!["script-cycles --pipeline 7".to_owned()];
    for via in ["client", "grpc", "redis"] {
        lines.extend(["claims", "cycles", "contended"].map(|load| format!("{load} --via {via}")));
    }
    lines.extend(
        ["client", "grpc --connections 2", "redis --pipeline 7"]
            .map(|via| format!("reads --via {via}")),
    );
    for line in lines {
        let report = bench(&cluster, &format!("{line} --count 100 --callers 50")).await;
        assert_eq!(report["operations"], 100, "{line}");
        let latency = |name: &str| report["latency_ms"][name].as_f64().unwrap();
        assert!(0.0 < latency("p50") && latency("p50") <= latency("max"), "{line}: {report}");
        assert_eq!(cluster.cli(&["scan"]).await.success(), "nxkv-bench:mine\n", "{line}");
    }
}

#[tokio::test]
async fn kept_keys_match_the_report() {
    let cluster = Cluster::solo().await;
    for (line, expires) in [("--keep", false), ("--ttl 1h --via redis --pipeline 16", true)] {
        let report = bench(&cluster, &format!("--count 300 {line}")).await;
        let client = client_of(&cluster);
        let scan = Scan::prefix(report["prefix"].as_str().unwrap());
        let items = client.scan(scan).await.unwrap().items;
        assert_eq!(items.len(), 300);
        client.del(items.iter().map(|item| &item.key)).await.unwrap();
        for item in items {
            assert_eq!(
                (item.key.len(), item.value.len(), item.ttl_ms.is_some()),
                (32, 64, expires)
            );
        }
    }
}

#[tokio::test]
async fn an_interrupted_run_reports_and_cleans_up() {
    let cluster = Cluster::solo().await;
    let mut nxkv = inheriting(&cluster, "");
    let mut bench = Running::start(nxkv.arg(binary()).args(["bench", "--duration=1h"]));
    let keys = async || cluster.cli(&["scan", "--limit=1"]).await.success();
    eventually("the first key", async || !keys().await.is_empty()).await;
    bench.signal(Signal::SIGINT);
    assert!(bench.finish().await.success().contains("p99"));
    assert_eq!(keys().await, "");
}

#[tokio::test]
async fn a_wrong_reply_ends_the_run() {
    let cluster = Cluster::solo().await;
    let client = client_of(&cluster);
    let mut bench = Running::start(cluster.cli_command().args(["bench", "reads", "--duration=1h"]));
    let key = nxkv_tests::eventually_some("the first key", async || {
        Some(client.scan(Scan::prefix("").limit(1)).await.unwrap().items.pop()?.key)
    });
    client.set(key.await, "another value").await.unwrap();
    let finished = bench.finish().await;
    assert_eq!((finished.code, &*finished.stdout), (Some(1), ""), "{finished:?}");
    assert!(finished.stderr.contains("wrong reply"), "{finished:?}");
}
