//! Going from the last release to this one. `run.sh` builds the release, and runs these.

use std::{env, fs, path::PathBuf, time::Duration};

use nxkv_client::{Item, Scan, Set};
use nxkv_proto::v1::AddRequest;
use nxkv_tests::{
    Cluster, Finished, Node, command, eventually,
    harness::program::binary,
    run,
    traffic::{Load, Traffic},
};

fn released() -> PathBuf {
    env::var_os("NXKV_RELEASED_BIN").expect("run.sh names the released binary").into()
}

async fn released_cluster(size: usize) -> Cluster {
    let cluster = Cluster::plan(size, &["--snapshot-log-bytes", "16KiB"]).await;
    cluster.nodes().iter().for_each(|node| node.set_binary(released()));
    cluster.start_all().await;
    cluster.init().await;
    cluster
}

/// Runs the released command line, and so the released Rust client.
async fn released_cli(cluster: &Cluster, args: &[&str]) -> Finished {
    run(command(released()).env("NXKV_ENDPOINTS", cluster.endpoints().join(",")).args(args)).await
}

async fn fill(cluster: &Cluster) -> Vec<Item> {
    let client = cluster.client();
    for number in 0..200 {
        client.set(format!("kept/{number}"), "v".repeat(number)).await.unwrap();
    }
    client.set_with(Set::new("lease", "ann").ttl(Duration::from_secs(3_600))).await.unwrap();
    kept(cluster).await
}

async fn kept(cluster: &Cluster) -> Vec<Item> {
    let client = cluster.client();
    assert!(client.ttl("lease").await.unwrap().ttl_ms.is_some());
    client.scan(Scan::prefix("kept/")).await.unwrap().items
}

fn format(node: &Node) -> String {
    fs::read_to_string(node.data_dir().join("format")).unwrap()
}

async fn level_rises(cluster: &Cluster) {
    for node in cluster.nodes() {
        eventually(&format!("{node} to reach level 2"), async || node.status().await.level == 2)
            .await;
        assert_eq!(format(&node), "nxkv data format 2\n");
    }
}

/// Restarts a node as another binary, and has it lead under load.
async fn switch(cluster: &Cluster, traffic: &Traffic<'_>, node: &Node, binary: impl Into<PathBuf>) {
    node.stop().await;
    node.set_binary(binary);
    node.start().await;
    node.ready().await;
    cluster.make_leader(node).await;
    traffic.progress(300).await;
    cluster.assert_replicas_agree().await;
}

#[tokio::test]
async fn a_loaded_cluster_is_upgraded_a_node_at_a_time_and_its_level_then_rises() {
    let cluster = released_cluster(3).await;
    let [first, second, third] = [1, 2, 3].map(|number| cluster.node(number));
    let items = fill(&cluster).await;
    let traffic = Traffic::start(&cluster, Load::default());
    traffic.progress(300).await;

    switch(&cluster, &traffic, &first, binary()).await;
    switch(&cluster, &traffic, &second, binary()).await;
    // An upgraded leader's snapshot serves a node of the release.
    cluster.leave_behind(&third).await;
    cluster.heal();
    third.ready().await;
    switch(&cluster, &traffic, &first, released()).await;
    switch(&cluster, &traffic, &third, binary()).await;
    assert_eq!(third.status().await.level, 1);
    assert!(cluster.nodes().iter().all(|node| format(node) == "nxkv data format 1\n"));

    switch(&cluster, &traffic, &first, binary()).await;
    level_rises(&cluster).await;
    traffic.progress(300).await;
    traffic.finish().await;
    assert_eq!(kept(&cluster).await, items);

    first.stop().await;
    first.set_binary(released());
    let refused = run(&mut first.serve_command()).await;
    assert!(refused.stderr.contains("has format version 2"), "{refused:?}");
}

#[tokio::test]
async fn locks_clients_and_the_status_page_work_beside_released_nodes() {
    let cluster = released_cluster(3).await;
    fill(&cluster).await;
    let refused = cluster.cli(&["clients"]).await;
    assert!(refused.code == Some(3) && refused.stderr.contains("0.1.0"), "{refused:?}");

    let new = cluster.node(1);
    new.stop().await;
    new.set_binary(binary());
    new.start().await;
    new.ready().await;
    for leader in [cluster.node(2), new.clone()] {
        cluster.make_leader(&leader).await;
        assert!(cluster.cli(&["locks", "lease"]).await.success().contains("lease  ann"));
        let clients = cluster.cli(&["clients"]).await;
        assert!(clients.stderr.contains("it runs 0.1.0"), "{clients:?}");
        assert!(clients.success().contains("grpc"));
        eventually("a healthy page", async || {
            let (_, page) = new.http_get("/").await;
            page.contains("Healthy") && page.contains("it runs 0.1.0")
        })
        .await;
    }
    let info: String = redis::cmd("INFO").query_async(&mut new.redis().await).await.unwrap();
    assert!(info.contains("db0:keys=201,expires=1\r"), "{info}");
}

#[tokio::test]
async fn one_node_that_holds_the_level_keeps_the_way_back_open() {
    let cluster = released_cluster(3).await;
    let items = fill(&cluster).await;
    let (holder, other) = (cluster.node(1), cluster.node(2));
    holder.set_env("NXKV_HOLD_LEVEL", "true");
    let traffic = Traffic::start(&cluster, Load::default());
    for node in cluster.nodes() {
        switch(&cluster, &traffic, &node, binary()).await;
    }
    let status = cluster.cli(&["cluster", "status"]).await.success();
    assert!(status.contains("stays at 1") && status.contains("on node 1."), "{status}");
    switch(&cluster, &traffic, &other, released()).await;
    switch(&cluster, &traffic, &other, binary()).await;
    assert_eq!(other.status().await.level, 1);

    holder.set_env("NXKV_HOLD_LEVEL", "false");
    switch(&cluster, &traffic, &holder, binary()).await;
    level_rises(&cluster).await;
    traffic.finish().await;
    assert_eq!(kept(&cluster).await, items);
}

#[tokio::test]
async fn sentinel_ports_work_from_the_first_upgraded_node_on() {
    let cluster = released_cluster(3).await;
    let nodes = cluster.nodes();
    for upgraded in 1..=3 {
        let node = &nodes[upgraded - 1];
        node.stop().await;
        node.set_binary(binary());
        node.open_sentinel_port();
        node.start().await;
        node.ready().await;
        cluster.make_leader(&nodes[2]).await;
        let master = cluster.master_among(&nodes[..upgraded]).await;
        redis::cmd("INCR").arg("n").exec_async(&mut master.redis().await).await.unwrap();
    }
}

#[tokio::test]
async fn the_releases_directories_and_backups_open_whole() {
    let old = released_cluster(1).await;
    let items = fill(&old).await;
    let backup = old.dir().join("backup");
    released_cli(&old, &["backup", backup.to_str().unwrap()]).await.success();
    old.kill_all();

    for source in [backup, old.node(1).data_dir()] {
        let new = Cluster::plan(1, &[]).await;
        let node = new.node(1);
        node.restore(&source).await.success();
        new.start_all().await;
        level_rises(&new).await;
        assert_eq!(kept(&new).await, items);
    }
    old.node(1).set_binary(binary());
    old.start_all().await;
    level_rises(&old).await;
    assert_eq!(kept(&old).await, items);
}

#[tokio::test]
async fn the_released_client_works_with_a_new_cluster_which_a_released_node_cannot_join() {
    let cluster = Cluster::start(3).await;
    assert_eq!(cluster.node(1).status().await.level, 2);
    let backup = cluster.dir().join("backup");
    for (args, shown) in [
        (&["setnx", "gold", "100"][..], "1"),
        (&["get", "gold"], "100"),
        (&["incr", "gold"], "101"),
        (&["scan", "go"], "gold"),
        (&["lock", "job", "--", "echo", "held"], "held"),
        (&["del", "gold"], "1"),
        (&["cluster", "status"], "3 of 3"),
        (&["cluster", "check"], "DIGEST"),
        (&["backup", backup.to_str().unwrap()], ""),
    ] {
        let output = released_cli(&cluster, args).await.success();
        assert!(output.contains(shown), "{args:?}: {output}");
    }

    let old = cluster.new_node();
    old.set_binary(released());
    old.start().await;
    let request = AddRequest { peer_address: old.peer_address().to_string() };
    let refused = cluster.leader().await.admin().add(request).await.unwrap_err();
    assert!(refused.message().contains("the cluster is at 2; upgrade it"), "{refused:?}");
}
