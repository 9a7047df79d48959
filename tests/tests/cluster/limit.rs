//! A full store refuses growth, evicts nothing, and goes on with all else.

use nxkv_client::ErrorKind;
use nxkv_proto::v1::*;
use nxkv_tests::Cluster;

use crate::calls::*;

#[tokio::test]
async fn a_full_store_still_reads_renews_and_releases() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    client.cluster().set_limit(20_000).await.unwrap();
    let token = client.set_nx("lock", "me", Some(HOUR)).await.unwrap().token;
    let mut stored = 0;
    let full = loop {
        match client.set(format!("k{stored}"), [0; 100]).await {
            Ok(_) => stored += 1,
            Err(error) => break error,
        }
        assert!(stored < 200, "the limit was passed");
    };
    assert_eq!(full.kind(), ErrorKind::Full);

    // The limit is the cluster's, so it outlives the node that was told of it.
    cluster.leader().await.kill();
    assert!(!client.set_nx("lock", [0; 1_000], None).await.unwrap().set);
    let node = cluster.leader().await;
    assert_refused(node.kv().set(set("more", [0; 1_000])).await, Reason::Full, "data limit");
    let renew =
        RenewRequest { key: bytes("lock"), owner: bytes("me"), ttl_ms: HOUR_MS, token, db: 0 };
    assert!(node.locks().renew(renew).await.unwrap().into_inner().held);
    assert!(client.expire("k0", HOUR).await.unwrap());
    client.set("k1", [1; 100]).await.unwrap();
    let status = node.status().await;
    assert_eq!((status.keys, status.data_bytes_max), (stored + 1, 20_000));

    assert_eq!(client.del(["lock", "k0", "k1"]).await.unwrap(), 3);
    client.set("more", [0; 100]).await.unwrap();

    client.cluster().set_limit(1).await.unwrap();
    assert_eq!(value(&client, "k2").await, Some(bytes([0; 100])));
    let zero = node.admin().set_limit(SetLimitRequest { data_bytes_max: 0 }).await;
    assert_refused(zero, Reason::Invalid, "must not be 0");
}
