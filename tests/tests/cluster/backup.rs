//! Backups, and new clusters made from them.

use std::{fs, path::Path};

use nxkv_client::{Scan, Set};
use nxkv_proto::v1::BackupRequest;
use nxkv_tests::{
    Cluster, Node,
    history::Operation,
    traffic::{Load, Traffic},
};

use crate::calls::*;

pub async fn back_up(node: &Node) -> Vec<u8> {
    let mut chunks = node.admin().backup(BackupRequest {}).await.unwrap().into_inner();
    let (mut file, mut total_bytes) = (Vec::new(), 0);
    while let Some(chunk) = chunks.message().await.unwrap() {
        file.extend_from_slice(&chunk.data);
        total_bytes = chunk.total_bytes;
    }
    assert_eq!(file.len() as u64, total_bytes);
    file
}

pub async fn restored(source: &Path) -> Cluster {
    let cluster = Cluster::plan(1, &[]).await;
    cluster.node(1).restore(source).await.success();
    cluster.start_all().await;
    cluster.ready().await;
    cluster
}

#[tokio::test]
async fn a_backup_taken_under_load_restores_with_its_keys_and_ttls_and_higher_tokens() {
    let old = Cluster::start(3).await;
    let client = old.client();
    fill(&client, "kept/", 3_000, None).await;
    client.set_with(Set::new("kept-lease", "7").ttl(HOUR)).await.unwrap();
    let kept = client.scan(Scan::prefix("kept/").limit(5_000)).await.unwrap();
    let traffic = Traffic::start(&old, Load::default());
    traffic.progress(200).await;
    let file = old.dir().join("backup");
    fs::write(&file, back_up(&old.follower().await).await).unwrap();
    client.set("too-late", "1").await.unwrap();
    traffic.progress(100).await;
    let history = traffic.finish().await;
    let highest = history.operations.iter().filter_map(Operation::token).max().unwrap();

    let new = restored(&file).await;
    let client = new.client();
    assert_eq!(client.scan(Scan::prefix("kept/").limit(5_000)).await.unwrap(), kept);
    let left_ms = client.ttl("kept-lease").await.unwrap().ttl_ms.unwrap();
    assert!((HOUR_MS / 2..=HOUR_MS).contains(&left_ms), "{left_ms}");
    assert_eq!(value(&client, "too-late").await, None);
    let accounts = client.scan(Scan::prefix("bank/")).await.unwrap().items;
    let balances = accounts.iter().map(|item| str::from_utf8(&item.value).unwrap().parse::<i64>());
    assert!(!accounts.is_empty() && balances.sum::<Result<i64, _>>() == Ok(0), "{accounts:?}");

    let token = client.set_nx("next", "", None).await.unwrap().token;
    assert!(token > highest);
    assert_ne!(new.node(1).status().await.cluster_id, old.node(1).status().await.cluster_id);
    let again = restored(&file).await;
    assert!(again.client().set_nx("next", "", None).await.unwrap().token > token);

    new.add_node().await;
    new.add_node().await;
    new.assert_replicas_agree().await;
    new.node(1).kill();
    assert_eq!(value(&new.client(), "kept-lease").await, Some(bytes("7")));
}

#[tokio::test]
async fn a_lone_survivors_directory_restores() {
    let old = Cluster::start(3).await;
    let survivor = old.follower().await;
    // So that no write is acknowledged before it is in the survivor's log.
    let leader = old.leader().await;
    old.others(&survivor).iter().filter(|node| **node != leader).for_each(Node::kill);
    let token = survivor.client().set("gold", "100").await.unwrap();
    old.kill_all();

    let new = restored(&survivor.data_dir()).await;
    assert_eq!(value(&new.client(), "gold").await, Some(bytes("100")));
    assert!(new.client().set("gold", "200").await.unwrap() > token);
}
