//! `nxkv clients` and `nxkv locks`.

use std::time::Duration;

use futures::future::join_all;
use nxkv_client::{Set, Txn};
use nxkv_tests::Cluster;
use serde_json::{Value, json};

use crate::running::in_line;

const HOUR: Duration = Duration::from_secs(3_600);

async fn rows(cluster: &Cluster, args: &[&str]) -> Vec<Value> {
    let printed = cluster.cli(&[args, &["--json"]].concat()).await.success();
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn callers_are_added_up_over_nodes_and_connections_even_without_a_quorum() {
    let cluster = Cluster::start(3).await;
    let mut pings = redis::pipe();
    pings.cmd("CLIENT").arg(("SETNAME", "hammer"));
    (1..1_000).for_each(|_| _ = pings.cmd("PING"));
    for node in [1, 1, 2].map(|number| cluster.node(number)) {
        pings.exec_async(&mut node.redis().await).await.unwrap();
    }
    let client = cluster.node(3).client();
    assert!(join_all((0..500).map(|_| client.get("k"))).await.iter().all(Result::is_ok));

    let listed = rows(&cluster, &["clients"]).await;
    let find = |field: &str, value: &str| listed.iter().find(|row| row[field] == value).unwrap();
    let (hammer, grpc) = (find("name", "hammer"), find("protocol", "grpc"));
    assert_eq!((&hammer["last_minute"], &hammer["protocol"]), (&json!(3_000), &json!("redis")));
    assert_eq!(hammer["nodes"].as_array().unwrap().len(), 2);
    assert!(grpc["last_minute"].as_u64().unwrap() > 500, "{grpc}");
    assert!(listed.is_sorted_by(|a, b| a["per_second"].as_f64() >= b["per_second"].as_f64()));
    assert_eq!(rows(&cluster, &["clients", "--limit", "1"]).await.len(), 1);

    [2, 3].iter().for_each(|&number| cluster.node(number).kill());
    let alone = cluster.node(1).cli(&["clients"]).await;
    assert_eq!(alone.stderr.matches("without the callers of node").count(), 2, "{alone:?}");
    let table = alone.success();
    assert!(table.lines().any(|row| row.contains(" 2000 ") && row.ends_with("hammer")), "{table}");
}

#[tokio::test]
async fn locks_stand_out_from_many_keys_with_their_age_and_their_line() {
    let cluster = Cluster::solo().await;
    let client = cluster.client();
    client.acquire_lock("job", "ann", HOUR, Duration::ZERO).await.unwrap();
    client.set_with(Set::new("lock:plain", "dee").ttl(HOUR)).await.unwrap();
    for (place, owner) in (1..).zip(["bob", "cy\n", "di", "ed"]) {
        let waiter = client.clone();
        tokio::spawn(async move { waiter.acquire_lock("job", owner, HOUR, HOUR).await });
        in_line(&client, "job", place).await;
    }
    assert_eq!(rows(&cluster, &["locks"]).await.len(), 2);

    let fill = (0..5_000).fold(Txn::new(), |txn, n| txn.then(Set::new(format!("idem:{n}"), "v")));
    client.txn(fill).await.unwrap();
    let [job] = &rows(&cluster, &["locks"]).await[..] else { panic!("one is a lock") };
    let (held_ms, first) = (job["held_ms"].as_u64().unwrap(), &job["waiting"][0]);
    assert!(first["owner"] == "bob" && first["waited_ms"].as_u64().unwrap() <= held_ms, "{job}");
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    assert!(now.abs_diff(job["since_unix_ms"].as_u64().unwrap()) < HOUR.as_millis() as u64);

    let listed = cluster.cli(&["locks"]).await;
    assert!(listed.stderr.contains("5001 keys that no lock call took"), "{listed:?}");
    let table = listed.success();
    assert!(table.contains(r"s), cy\n (") && table.ends_with("s), and 1 more\n"), "{table}");
    assert_eq!(rows(&cluster, &["locks", "lock:"]).await[0]["owner"], "dee");
    assert_eq!(cluster.cli(&["locks", "--db", "16"]).await.code, Some(2));
}
