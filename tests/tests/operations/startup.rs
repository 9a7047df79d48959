//! Settings that a node refuses, before it has written anything.

use std::fs;

use nxkv_tests::{Cluster, Node, run};
use tokio::process::Command;

use crate::{assert_says, checkout, read, secrets::Secrets};

async fn assert_refused(node: &Node, command: &mut Command, why: &str) -> String {
    let finished = run(command).await;
    assert_eq!(finished.code, Some(2), "{finished:?}");
    assert_says(&finished.stderr, why);
    assert!(!node.data_dir().exists());
    finished.stderr
}

#[tokio::test]
async fn listening_beyond_loopback_needs_both_tls_and_tokens() {
    let cluster = Cluster::plan(3, &[]).await;
    let secrets = Secrets::make(&cluster.nodes()).await;
    secrets.give_tokens(&cluster.node(2));
    secrets.give_all(&cluster.node(3));
    for node in cluster.nodes() {
        for flag in
            ["--listen", "--redis-listen", "--peer-listen", "--http-listen", "--sentinel-listen"]
        {
            // Reserved for documentation, so even a node that failed to refuse could not listen.
            for address in ["192.0.2.1:7401", "[2001:db8::1]:7401"] {
                let mut command = node.serve_command();
                if node.number() == 3 {
                    command.env_remove("NXKV_TOKEN_FILE").env_remove("NXKV_ADMIN_TOKEN_FILE");
                }
                let why = format!("{address} is beyond loopback");
                assert_refused(&node, command.args([flag, address]), &why).await;
            }
        }
    }
}

#[tokio::test]
async fn mistyped_settings_are_named() {
    let cluster = Cluster::plan(1, &[]).await;
    let node = cluster.node(1);
    let (peer, grpc) = (node.peer_address().to_string(), node.grpc_address().to_string());
    for (args, why) in [
        (["--listen", "7401"], "expected an IP address and a port"),
        (["--redis-listen", &grpc], "(--redis-listen): Address already in use"),
        (["--join", &node.ip().to_string()], "is not a HOST:PORT address"),
        (["--join", &format!("{peer}, {peer}")], "twice"),
        (["--join", " "], "--join lists no address"),
        (["--election-timeout", "600"], "expected a number and a unit"),
        (["--election-timeout", "1ms"], "must be 60ms to 60s"),
        (["--snapshot-log-bytes", "lots"], "--snapshot-log-bytes"),
        (["--log-level", ""], "--log-level"),
        (["--sentinel-listen", &grpc], "(--sentinel-listen): Address already in use"),
        (["--sentinel-name", "my master"], "letters, digits"),
        (["--advertise-host", "kv.example:6379"], "a port goes in --advertise-redis-port"),
        (["--advertise-host", "0.0.0.0"], "no client can connect"),
        (["--advertise-redis-port", "0"], "1 to 65535"),
        (["--tls-cert", "node.pem"], "--tls-key"),
    ] {
        assert_refused(&node, node.serve_command().args(args), why).await;
    }
    // The gRPC address is one that cannot be bound, so even a node that failed to refuse would not listen.
    let wildcard = ["--insecure", "--listen=192.0.2.1:7401", "--sentinel-listen=0.0.0.0:0"];
    assert_refused(&node, node.serve_command().args(wildcard), "give --advertise-host").await;
}

#[tokio::test]
async fn unusable_tokens_are_named_but_not_shown() {
    let cluster = Cluster::plan(1, &[]).await;
    let (node, file) = (cluster.node(1), cluster.dir().join("token"));
    let serve = |admin_token| {
        let mut command = node.serve_command();
        command.env("NXKV_TOKEN_FILE", &file).env("NXKV_ADMIN_TOKEN", admin_token);
        command
    };
    assert_refused(&node, &mut serve("sesame"), "token: No such file").await;
    for (client, admin, why) in [
        ("sesame", "", "give both a client token and an admin token"),
        ("\r\n", "sesame", "the client token is empty"),
        ("sesame\n", "sesame", "must differ"),
        ("open sesame\n", "sesame", "the client token must be one word"),
        ("open\r\nsesame\r\n", "sesame", "must differ"),
        ("a\nb\nc\n", "sesame", "more than two client tokens"),
    ] {
        fs::write(&file, client).unwrap();
        assert!(!assert_refused(&node, &mut serve(admin), why).await.contains("sesame"));
    }
}

#[tokio::test]
async fn unusable_certificates_are_named() {
    let cluster = Cluster::plan(1, &[]).await;
    let node = cluster.node(1);
    let (ours, theirs) =
        (Secrets::make(&cluster.nodes()).await, Secrets::make(&cluster.nodes()).await);
    ours.give_all(&node);
    let (cut, key) = (cluster.dir().join("cut.key"), read(ours.key(&node)));
    fs::write(&cut, &key[..key.len() / 2]).unwrap();

    for (flag, path, why) in [
        ("--tls-cert", ours.path("absent.pem"), "absent.pem\": No such file"),
        ("--tls-cert", ours.key(&node), "holds no certificate"),
        ("--tls-key", ours.cert(&node), "holds no unencrypted private key"),
        ("--tls-key", cut, "holds no unencrypted private key"),
        ("--tls-key", theirs.key(&node), "does not belong to the first certificate"),
        ("--peer-ca", ours.path("client.token"), "holds no certificate"),
        ("--peer-ca", theirs.path("ca.pem"), "is not signed by the authority"),
    ] {
        let said = assert_refused(&node, node.serve_command().arg(flag).arg(path), why).await;
        assert!(!said.contains(key.lines().nth(1).unwrap()));
    }
    ours.redate(&node, 2020, 2021).await;
    assert_refused(&node, &mut node.serve_command(), "expired at 2021-01-01T00:00:00Z").await;
    ours.redate(&node, 2200, 2201).await;
    assert_refused(&node, &mut node.serve_command(), "not valid until 2200-01-01T00:00:00Z").await;
}

#[tokio::test]
async fn a_lone_node_may_have_a_certificate_from_another_authority_than_its_peers() {
    let cluster = Cluster::plan(1, &[]).await;
    let node = cluster.node(1);
    let (public, private) =
        (Secrets::make(&cluster.nodes()).await, Secrets::make(&cluster.nodes()).await);
    public.give_all(&node);
    node.set_env("NXKV_PEER_CA", private.path("ca.pem"));
    node.set_join(&[]);
    node.start().await;
    assert_eq!(public.cli(&node, &["setnx", "k", "v"]).await.success(), "1\n");
}

#[tokio::test]
async fn the_manual_lists_every_flag() {
    let help = run(nxkv_tests::nxkv().args(["serve", "--help"])).await.success();
    let manual = read(checkout("docs/operations.md"));
    let flags = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    let flags: Vec<_> = flags.collect();
    assert!(flags.contains(&"data-dir"), "{help}");
    for flag in flags {
        assert!(manual.contains(&format!("| `--{flag}")), "--{flag} is not in the manual");
    }
}
