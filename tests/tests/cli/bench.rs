//! `nxkv bench` does the work that it reports, and leaves only what it is told to.

use nix::sys::signal::Signal;
use nxkv_client::Scan;
use nxkv_tests::{Cluster, eventually, harness::program::binary, nxkv, run};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::running::{Running, inheriting};

async fn bench(cluster: &Cluster, line: &str) -> Value {
    let mut command = cluster.cli_command();
    command.args(["bench", "--json", "--timeout=1m"]).args(line.split(' '));
    serde_json::from_str(&run(&mut command).await.success()).unwrap()
}

#[tokio::test]
async fn every_load_runs_over_every_protocol_and_cleans_up() {
    let cluster = Cluster::solo().await;
    cluster.cli(&["set", "nxkv-bench:mine", "v"]).await.success();
    let mut lines = vec!["queue".to_owned(), "publish".to_owned()];
    lines.extend(
        ["script-cycles", "rate-limits", "hash-locks"].map(|load| format!("{load} --pipeline 7")),
    );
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
        let client = cluster.client();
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
async fn a_rate_limiters_keys_count_one_and_expire() {
    let cluster = Cluster::solo().await;
    bench(&cluster, "rate-limits --count 30 --ttl 1h").await;
    let items = cluster.client().scan(Scan::prefix("")).await.unwrap().items;
    assert_eq!(items.len(), 30);
    for item in items {
        assert_eq!(item.value, "1");
        assert!(item.ttl_ms.is_some_and(|ms| ms > 30_000), "{item:?}");
    }
}

#[tokio::test]
async fn each_release_of_a_hash_lock_is_published() {
    let cluster = Cluster::solo().await;
    bench(&cluster, "hash-locks --count 30").await;
    let published = async || cluster.node(1).metric("nxkv_messages_published_total").await == 30.0;
    eventually("a message for each lock", published).await;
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
    let client = cluster.client();
    let mut bench = Running::start(cluster.cli_command().args(["bench", "reads", "--duration=1h"]));
    let key = nxkv_tests::eventually_some("the first key", async || {
        Some(client.scan(Scan::prefix("").limit(1)).await.unwrap().items.pop()?.key)
    });
    client.set(key.await, "another value").await.unwrap();
    let finished = bench.finish().await;
    assert_eq!((finished.code, &*finished.stdout), (Some(1), ""), "{finished:?}");
    assert!(finished.stderr.contains("wrong reply"), "{finished:?}");
}

#[tokio::test]
async fn a_message_that_no_caller_published_ends_the_run() {
    let cluster = Cluster::solo().await;
    let (node, line) = (cluster.node(1), ["bench", "publish", "--duration=1h"]);
    let mut bench = Running::start(cluster.cli_command().args(line));
    eventually("the first message", async || {
        node.metric("nxkv_messages_published_total").await > 0.0
    })
    .await;
    let mut redis = node.redis().await;
    let channels: Vec<String> =
        redis::cmd("PUBSUB").arg("CHANNELS").query_async(&mut redis).await.unwrap();
    let subscribers =
        redis::cmd("PUBLISH").arg(&channels).arg("stray").query_async::<u32>(&mut redis).await;
    assert_eq!(subscribers.unwrap(), 10);
    let finished = bench.finish().await;
    assert_eq!((finished.code, &*finished.stdout), (Some(1), ""), "{finished:?}");
    assert!(finished.stderr.contains("never published"), "{finished:?}");
}

/// Gives replies of the right shape, but stores nothing and delivers nothing.
async fn answer_carelessly(socket: TcpStream) -> Option<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut words = Vec::new();
        for _ in 0..length(&mut socket).await? {
            let mut word = vec![0; length(&mut socket).await? + 2];
            socket.read_exact(&mut word).await.ok()?;
            words.push(String::from_utf8(word).ok()?.trim_end().to_owned());
        }
        let reply = match (&*words[0], &words[1]) {
            ("BRPOP", list) => format!("*2\r\n$32\r\n{list}\r\n$5\r\nstale\r\n"),
            ("SUBSCRIBE", channel) => {
                format!("*3\r\n$9\r\nsubscribe\r\n$32\r\n{channel}\r\n:1\r\n")
            }
            _ => ":10\r\n".to_owned(),
        };
        socket.write_all(reply.as_bytes()).await.ok()?;
    }
}

async fn length(socket: &mut BufReader<TcpStream>) -> Option<usize> {
    let mut line = String::new();
    socket.read_line(&mut line).await.ok()?;
    line.get(1..)?.trim_end().parse().ok()
}

#[tokio::test]
async fn a_server_that_only_pretends_gets_no_rate() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let mut server = JoinSet::new();
    server.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            connections.spawn(answer_carelessly(socket));
        }
    });
    for (line, code, cause) in [
        ("rate-limits", 1, "did not count 1"),
        ("hash-locks", 1, "a fresh key was taken"),
        ("queue", 1, "never pushed"),
        ("publish --timeout 3s", 4, "did not reach every subscriber"),
    ] {
        let mut command = nxkv();
        command.args(["bench", "--count=1", "--callers=2", "--redis", &address]);
        let finished = run(command.args(line.split(' '))).await;
        assert_eq!((finished.code, &*finished.stdout), (Some(code), ""), "{line}: {finished:?}");
        assert!(finished.stderr.contains(cause), "{line}: {finished:?}");
    }
}
