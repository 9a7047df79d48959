//! Who may use the Sentinel port.

use nxkv_tests::Cluster;

use crate::{assert_says, secrets::Secrets, wire};

#[tokio::test]
async fn the_sentinel_port_takes_only_tls_and_asks_for_a_token_unless_it_is_opened() {
    let cluster = Cluster::plan(2, &[]).await;
    let secrets = Secrets::make(&cluster.nodes()).await;
    for node in cluster.nodes() {
        secrets.give_all(&node);
        node.open_sentinel_port();
    }
    let (guarded, open) = (cluster.node(1), cluster.node(2));
    open.add_flags(["--sentinel-open"]);
    cluster.start_all().await;
    cluster.init().await;

    let ask = async |address, login: &str| {
        let request = format!("{login}SENTINEL MASTERS\r\nSUBSCRIBE +sdown\r\nQUIT\r\n");
        wire::secure(address, &secrets.path("ca.pem"), None, &request).await.unwrap()
    };
    let refused = "-NOAUTH Authentication required.\r\n".repeat(2) + "+OK\r\n";
    assert_eq!(ask(guarded.sentinel_address(), "").await, refused);
    let wrong = ask(guarded.sentinel_address(), "AUTH sesame\r\n").await;
    assert!(wrong.starts_with("-WRONGPASS") && wrong.ends_with(&refused), "{wrong}");
    for login in ["AUTH", "HELLO 3 AUTH default"] {
        let login = format!("{login} {}\r\n", secrets.client_token());
        assert_says(&ask(guarded.sentinel_address(), &login).await, "mymaster");
    }
    let add = secrets.cli(&open, &["user", "add", "app", "--prefix", "app:"]).await.success();
    for node in [&guarded, &open] {
        let answer = ask(node.sentinel_address(), &format!("AUTH app {}\r\n", add.trim())).await;
        assert!(answer.starts_with("+OK") && answer.contains("+sdown\r\n:1"), "{answer}");
    }
    assert_says(&wire::plain(guarded.sentinel_address(), "PING\r\n").await, "TLS");

    assert_says(&ask(open.sentinel_address(), "").await, "mymaster");
    assert_says(&ask(open.redis_address(), "").await, "-NOAUTH");
}
