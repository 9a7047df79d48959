//! Python's libraries.

use std::fs;

use nxkv_tests::{Cluster, command, harness::grpc::Access, run};
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::program::{HERE, passes};

#[tokio::test]
async fn redis_py() {
    passes("python", "python redis_py.py").await;
}

#[tokio::test]
async fn django_and_limits() {
    passes("python", "python frameworks.py").await;
}

#[tokio::test]
async fn python_redis_lock() {
    passes("python", "python blocking_lock.py").await;
}

#[tokio::test]
async fn celery_and_redbeat() {
    passes("python", "python queues.py Celery").await;
}

#[tokio::test]
async fn celery_through_three_leader_kills() {
    assert_eq!(passes("python", "python queues.py Failover").await, 3);
}

#[tokio::test]
async fn in_a_full_store() {
    passes("python", "python full_store.py").await;
}

#[tokio::test]
async fn redis_py_over_tls_with_a_token() {
    const TOKEN: &str = "a-token-for-ordinary-clients";
    const ADMIN_TOKEN: &str = "a-token-for-the-operators";
    let cluster = Cluster::plan(3, &[]).await;
    let dir = cluster.dir().join("certs");
    let hosts = cluster.nodes().into_iter().map(|node| node.ip().to_string());
    run(command(format!("{HERE}/../../deploy/certs.sh")).arg(&dir).args(hosts)).await.success();
    let ca = dir.join("ca.pem");
    for node in cluster.nodes() {
        node.set_env("NXKV_TLS_CERT", dir.join(format!("{}.pem", node.ip())));
        node.set_env("NXKV_TLS_KEY", dir.join(format!("{}.key", node.ip())));
        node.set_env("NXKV_PEER_CA", &ca);
        node.set_env("NXKV_TOKEN", TOKEN);
        node.set_env("NXKV_ADMIN_TOKEN", ADMIN_TOKEN);
        let tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(&ca).unwrap()));
        node.set_access(Access { tls: Some(tls), token: Some(ADMIN_TOKEN.into()) });
    }
    cluster.start_all().await;
    cluster.init().await;

    let address = cluster.follower().await.redis_address();
    let attempt = async |token: &str| {
        let url = format!("rediss://:{token}@{address}?ssl_ca_certs={}", ca.display());
        run(command("python").arg(format!("{HERE}/python/redis_py.py")).env("REDIS_URL", url)).await
    };
    attempt(TOKEN).await.success();
    let refused = attempt("wrong").await;
    assert!(refused.stderr.contains("AuthenticationError"), "{refused:?}");
}
