//! Who counts as a peer, and what an operator is told of a node that does not.

use nxkv_tests::{Cluster, Node};

use crate::{
    assert_says, await_log,
    secrets::{Secrets, secure_cluster},
    wire::{self, call},
};

#[tokio::test]
async fn the_peer_port_needs_a_current_certificate_from_its_authority() {
    let (cluster, ours) = secure_cluster(1, &[]).await;
    let node = cluster.node(1);
    let (address, authority) = (node.peer_listen_address(), ours.path("ca.pem"));
    let theirs = Secrets::make(&cluster.nodes()).await;
    ours.redate(&node, 2020, 2021).await;

    let error = wire::secure(address, &authority, None, "").await.unwrap_err();
    assert_says(&error.to_string(), "CertificateRequired");
    await_log(&node, "it showed no certificate").await;
    for (secrets, alert) in [(&theirs, "UnknownCA"), (&ours, "CertificateExpired")] {
        let (cert, key) = (secrets.cert(&node), secrets.key(&node));
        let error = wire::secure(address, &authority, Some((&cert, &key)), "").await.unwrap_err();
        assert_says(&error.to_string(), alert);
    }

    let admin = ours.access(Some(ours.admin_token()));
    call(&admin, address, "/nxkv.peer.Peer/Hello").await.unwrap_err();
    let on_the_clients_port = call(&admin, node.grpc_address(), "/nxkv.peer.Peer/Hello").await;
    assert_eq!(on_the_clients_port.unwrap_err().code(), tonic::Code::Unimplemented);
}

#[tokio::test]
async fn add_names_what_is_wrong_with_a_node_and_changes_nothing() {
    let cluster = Cluster::plan(4, &[]).await;
    let [member, plain, foreign, stranger] = [1, 2, 3, 4].map(|number| cluster.node(number));
    let (ours, theirs) =
        (Secrets::make(&cluster.nodes()).await, Secrets::make(&cluster.nodes()).await);
    ours.give_all(&member);
    member.set_join(std::slice::from_ref(&member));
    theirs.give_all(&foreign);
    ours.give_all(&stranger);
    stranger.set_join(&[]);
    cluster.start_all().await;
    ours.cli(&member, &["cluster", "init"]).await.success();

    let peer = |node: &Node| node.peer_listen_address().to_string();
    for (address, code, why) in [
        (peer(&plain), 3, "it does not use TLS, and this node does"),
        (peer(&foreign), 3, "its certificate is not signed by the authority in --peer-ca"),
        (peer(&stranger), 3, "it belongs to another cluster"),
        (stranger.grpc_address().to_string(), 3, "no nxkv peer port answers"),
        (stranger.redis_address().to_string(), 3, "no nxkv peer port answers"),
        (cluster.new_node().peer_listen_address().to_string(), 3, "Connection refused"),
        (plain.ip().to_string(), 2, "is not a HOST:PORT address"),
        (format!("https://{}", peer(&plain)), 2, "is not a HOST:PORT address"),
    ] {
        let finished = ours.cli(&member, &["cluster", "add", &address]).await;
        assert_eq!(finished.code, Some(code), "{finished:?}");
        assert_says(&finished.stderr, why);
    }
    let status = ours.cli(&member, &["cluster", "status"]).await.success();
    assert_says(&status, "1 of 1 voters");
    assert_eq!(status.lines().take_while(|line| !line.is_empty()).count(), 2, "{status}");
    for node in [plain, foreign] {
        assert_eq!(node.status().await.cluster_id, 0);
    }
}

#[tokio::test]
async fn init_names_a_node_with_tls_or_tokens_that_this_one_lacks() {
    let cluster = Cluster::plan(3, &[]).await;
    let secrets = Secrets::make(&cluster.nodes()).await;
    secrets.give_all(&cluster.node(2));
    secrets.give_tokens(&cluster.node(3));
    cluster.start_all().await;

    let init = cluster.node(1).cli(&["cluster", "init"]).await;
    assert_eq!(init.code, Some(3));
    assert_says(&init.stderr, "needs");
    let status = cluster.node(1).cli(&["cluster", "status"]).await.stdout;
    assert_says(&status, "needs TLS");
    assert_says(&status, "the peer port needs the admin token");
    for node in cluster.nodes() {
        assert_eq!(node.status().await.cluster_id, 0);
    }
}

#[tokio::test]
async fn a_node_of_another_cluster_at_a_members_address_is_left_alone() {
    let cluster = Cluster::start(3).await;
    let (usurper, leader) = (cluster.follower().await, cluster.leader().await);
    usurper.wipe();
    usurper.set_join(&[]);
    usurper.start().await;
    usurper.ready().await;
    let other = cluster.others(&leader).into_iter().find(|node| *node != usurper).unwrap();
    other.cli(&["set", "k", "v"]).await.success();

    assert_says(&other.cli(&["cluster", "status"]).await.stdout, "is a node of another cluster");
    assert_eq!(usurper.cli(&["get", "k"]).await.code, Some(1));
}
