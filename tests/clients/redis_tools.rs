//! Redis's own command-line programs, and Debian's redis_exporter, against a follower.

use std::{net::SocketAddr, process::Stdio};

use nxkv_tests::{Cluster, Node, command, eventually_some, http_get, run, within};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{scenario::Subject, wire::Wire};

fn tool(node: &Node, program: &str, args: &str) -> Command {
    let address = node.redis_address();
    let mut tool = command(program);
    tool.args(["-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    tool.args(args.split(' '));
    tool
}

async fn output(node: &Node, program: &str, args: &str) -> String {
    let finished = run(&mut tool(node, program, args)).await;
    assert_eq!(finished.stderr, "");
    finished.success()
}

/// 304 keys in database 0, of which 100 expire, and one that expires in database 3. It takes 306 commands.
fn fill(node: &Node) -> Wire {
    let mut lines: Vec<_> = (0..200).map(|n| format!("SET plain:{n} v")).collect();
    lines.extend((0..100).map(|n| format!("SET brief:{n} v EX 3600")));
    lines.push(format!("SET long {}", "v".repeat(5_000)));
    let rest =
        ["RPUSH jobs a b c", "HSET user f v g w", "ZADD top 1 a", "SELECT 3", "SETEX k 3600 v"];
    lines.extend(rest.map(String::from));
    let mut wire = Wire::to(node.redis_address());
    wire.pipeline(&lines.iter().map(|line| line.split(' ').collect()).collect::<Vec<Vec<_>>>());
    wire
}

#[tokio::test]
async fn redis_cli_and_redis_benchmark() {
    let cluster = Cluster::start(3).await;
    let node = cluster.follower().await;
    assert_eq!(output(&node, "redis-cli", "SETNX goldbucket 100").await, "1\n");
    assert_eq!(output(&node, "redis-cli", "-3 GET goldbucket").await, "100\n");

    output(&node, "redis-benchmark", "-q -n 1000 -t ping,set,get,incr").await;
    assert_eq!(output(&node, "redis-cli", "GET counter:__rand_int__").await, "1000\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn stat_bigkeys_and_scan_give_the_right_figures() {
    let cluster = Cluster::start(3).await;
    let node = cluster.follower().await;
    let _connected = fill(&node);

    let mut stat =
        tool(&node, "redis-cli", "--stat -i 0.1").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(stat.stdout.take().unwrap()).lines();
    let mut printed = Vec::new();
    while printed.len() < 4 {
        printed.push(within("a line of --stat", lines.next_line()).await.unwrap().unwrap());
    }
    // Keys, memory, clients, blocked, requests and connections. It has sent a CONFIG GET and an INFO itself.
    let memory = format!("{:.2}K", node.status().await.data_bytes as f64 / 1024.0);
    let row: Vec<_> = printed[3].split_whitespace().collect();
    assert_eq!(row, ["305", &memory, "2", "0", "308", "(+1)", "2"], "{printed:#?}");

    let sizes = output(&node, "redis-cli", "--bigkeys").await;
    let sizes = sizes.split_whitespace().collect::<Vec<_>>().join(" ");
    for figure in [
        "Sampled 304 keys",
        "string found \"long\" has 5000 bytes",
        "list found \"jobs\" has 3 items",
        "hash found \"user\" has 2 fields",
        "301 strings with 5300 bytes",
        "1 zsets with 1 members",
    ] {
        assert!(sizes.contains(figure), "{figure}: {sizes}");
    }

    let scanned = output(&node, "redis-cli", "--scan").await;
    let scanned: Vec<_> = scanned.lines().collect();
    assert!(scanned.len() == 304 && scanned.is_sorted_by(|a, b| a < b), "{scanned:?}");
    assert_eq!(output(&node, "redis-cli", "--scan --pattern brief:*").await.lines().count(), 100);
    assert_eq!(output(&node, "redis-cli", "-n 3 --scan").await, "k\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_exporter_gives_the_right_figures_and_none_that_nxkv_lacks() {
    let cluster = Cluster::start(3).await;
    let node = cluster.follower().await;
    let mut wire = fill(&node);
    wire.send(&["CLIENT", "SETNAME", "filler"]);
    wire.send(&["EVAL", "while true do end", "0"]);
    let slow = wire.send(&["SLOWLOG", "LEN"]);

    // The node's IP address is this test's alone.
    let address = SocketAddr::from((node.ip(), 9121));
    let mut exporter = command("prometheus-redis-exporter");
    exporter.arg(format!("-redis.addr=redis://{}", node.redis_address()));
    exporter.arg(format!("-web.listen-address={address}")).arg("-export-client-list");
    let _exporter = exporter.stderr(Stdio::null()).spawn().unwrap();
    let scrape = async || http_get(address, "/metrics", "").await.ok();
    let (_, _, page) = eventually_some("the exporter", scrape).await;

    let value = |name: &str| {
        let line = page.lines().find_map(|it| it.strip_prefix(&format!("redis_{name} ")));
        line.map(|value| value.parse::<f64>().unwrap())
    };
    let status = node.status().await;
    for (name, expected) in [
        ("up", 1),
        ("db_keys{db=\"db0\"}", 304),
        ("db_keys_expiring{db=\"db0\"}", 100),
        ("db_keys{db=\"db3\"}", 1),
        ("db_keys_expiring{db=\"db3\"}", 1),
        ("db_keys{db=\"db1\"}", 0),
        ("connected_clients", 2),
        ("connections_received_total", 2),
        ("blocked_clients", 0),
        ("evicted_keys_total", 0),
        ("memory_used_bytes", status.data_bytes),
        ("memory_max_bytes", status.data_bytes_max),
    ] {
        assert_eq!(value(name), Some(expected as f64), "{name}\n{page}");
    }
    assert!((309.0..320.0).contains(&value("commands_processed_total").unwrap()), "{page}");
    assert!(value("slowlog_length").unwrap() >= slow.parse::<f64>().unwrap().max(1.0), "{page}");
    assert!(page.contains("name=\"filler\""), "{page}");
    for absent in
        ["redis_db_avg_ttl", "redis_keyspace_hits", "redis_mem_fragmentation", "redis_rdb_"]
    {
        assert!(!page.contains(absent), "{absent}\n{page}");
    }
}
