//! TLS between clients and nodes.

use std::fs;

use futures::future::join_all;
use nxkv_tests::{Cluster, harness::grpc::Access, nxkv, run, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    assert_says, await_log, read,
    secrets::{Secrets, secure_cluster},
    wire::{self, call, get},
};

#[tokio::test]
async fn the_cli_works_over_tls_through_a_failover() {
    let (cluster, secrets) = secure_cluster(3, &[]).await;
    let follower = cluster.follower().await;
    let cli = async |args: &[&str]| secrets.cli(&follower, args).await;
    assert_eq!(cli(&["setnx", "goldbucket", "100"]).await.success(), "1\n");
    assert_says(&cli(&["cluster", "check"]).await.success(), "All members agree");
    cli(&["lock", "job", "--", "true"]).await.success();
    cli(&["backup", cluster.dir().join("backup").to_str().unwrap()]).await.success();

    cluster.leader().await.kill();
    cluster.leader().await;
    assert_eq!(cli(&["setnx", "goldbucket", "200"]).await.stdout, "0\n");
    assert_eq!(cli(&["get", "goldbucket"]).await.success(), "100\n");
}

#[tokio::test]
async fn plain_text_is_told_that_each_port_needs_tls() {
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let (node, token) = (cluster.node(1), secrets.admin_token());

    let set = format!("AUTH {token}\r\nSET k v\r\n");
    assert_eq!(wire::plain(node.redis_address(), &set).await, "-ERR this port needs TLS\r\n");
    let page = wire::plain(node.http_address(), &get("/metrics", Some(&token))).await;
    assert!(page.starts_with("HTTP/1.1 400") && page.ends_with("needs TLS\n"), "{page}");
    let access = Access { tls: None, token: Some(token.clone()) };
    let hello = call(&access, node.peer_listen_address(), "/nxkv.peer.Peer/Hello").await;
    assert!(hello.is_err());
    let set = run(node.cli_command().env("NXKV_TOKEN", token).args(["set", "k", "v"])).await;
    assert_eq!(set.code, Some(3));
    assert_says(&set.stderr, "does it need TLS");

    await_log(&node, "this port needs TLS").await;
    assert_eq!(node.status().await.keys, 0);
}

#[tokio::test]
async fn the_cli_names_a_port_without_tls_and_a_certificate_that_it_cannot_trust() {
    let cluster = Cluster::plan(3, &[]).await;
    let [plain, foreign, misnamed] = [1, 2, 3].map(|number| cluster.node(number));
    let (ours, theirs) =
        (Secrets::make(&cluster.nodes()).await, Secrets::make(&cluster.nodes()).await);
    theirs.give_all(&foreign);
    ours.give_all(&misnamed);
    misnamed.set_env("NXKV_TLS_CERT", ours.cert(&plain));
    misnamed.set_env("NXKV_TLS_KEY", ours.key(&plain));
    cluster.nodes().iter().for_each(|node| node.spawn());

    let cases = [
        (plain, "the port does not use TLS"),
        (foreign, "its certificate is not signed by the authority in the TLS CA file"),
        (misnamed, "call a name that it lists"),
    ];
    join_all(cases.map(async |(node, why)| {
        await_log(&node, "is listening").await;
        let finished = ours.cli(&node, &["get", "k", "--timeout", "5s"]).await;
        assert_eq!(finished.code, Some(3));
        assert_says(&finished.stderr, why);
    }))
    .await;
}

#[tokio::test]
async fn tls_to_a_plain_redis_or_http_port_fails_rather_than_hangs() {
    let cluster = Cluster::solo().await;
    let (node, secrets) = (cluster.node(1), Secrets::make(&cluster.nodes()).await);
    for address in [node.redis_address(), node.http_address()] {
        wire::secure(address, &secrets.path("ca.pem"), None, "PING\r\n").await.unwrap_err();
    }
}

#[tokio::test]
async fn the_cli_notices_a_port_that_is_not_for_grpc() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    join_all([node.peer_listen_address(), node.redis_address()].map(async |address| {
        let args = ["get", "k", "--timeout", "5s", "--endpoints", &address.to_string()];
        let finished = run(nxkv().args(args)).await;
        assert_eq!(finished.code, Some(3));
        assert_says(&finished.stderr, "does not answer as a node's gRPC port");
    }))
    .await;
}

#[tokio::test]
async fn files_work_as_editors_save_them() {
    let edits: [fn(&str) -> String; 4] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.trim_end().to_owned(),
        |text| format!("\n{text}\n\n"),
        |text| format!("\u{feff}{text}"),
    ];
    let cluster = Cluster::plan(1, &[]).await;
    let (node, secrets) = (cluster.node(1), Secrets::make(&cluster.nodes()).await);
    secrets.give_all(&node);
    let mut files = ["ca.pem", "client.token", "admin.token"].map(|it| secrets.path(it)).to_vec();
    files.extend([secrets.cert(&node), secrets.key(&node)]);
    let clean: Vec<_> = files.iter().map(read).collect();

    for edit in edits {
        files.iter().zip(&clean).for_each(|(path, text)| fs::write(path, edit(text)).unwrap());
        // The harness gets in with the clean token, and the node greets itself as a peer.
        node.start().await;
        let status = secrets.cli(&node, &["cluster", "status"]).await;
        assert_says(&status.stdout, "waiting");
        node.kill();
    }
}

#[tokio::test]
async fn a_redis_client_may_send_a_long_pipeline_before_it_reads() {
    // The requests and the replies each come to more than the sockets' buffers hold.
    const GETS: usize = 3_500;
    let (key, value) = ("k".repeat(4_000), "v".repeat(8_000));
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let (address, authority) = (cluster.node(1).redis_address(), secrets.path("ca.pem"));
    let mut stream = wire::connect(address, &authority, None).await.unwrap();

    let gets = format!("GET {key}\r\n").repeat(GETS);
    let requests =
        format!("AUTH {}\r\nSET {key} {value}\r\n{gets}QUIT\r\n", secrets.client_token());
    within("the node to take the pipeline", stream.write_all(requests.as_bytes())).await.unwrap();
    stream.flush().await.unwrap();
    let mut replies = String::new();
    within("the replies", stream.read_to_string(&mut replies)).await.unwrap();
    let values = format!("$8000\r\n{value}\r\n").repeat(GETS);
    assert!(replies == format!("+OK\r\n+OK\r\n{values}+OK\r\n"));
}
