//! Reaching the right cluster, and being told why not.

use std::{ffi::OsStr, time::Duration};

use futures::future::join_all;
use nxkv_tests::{Cluster, PATIENCE, nxkv, run};

use crate::{
    driver::Drivers,
    secrets::{Secrets, secure_cluster},
};

const SHORT: Duration = Duration::from_secs(3);

#[tokio::test]
async fn over_tls_a_confined_user_has_its_prefix_and_no_more() {
    let (cluster, secrets) = secure_cluster(3, &[]).await;
    let add = ["user", "add", "app", "--prefix", "app/"];
    // The token is as it was printed, with its newline.
    let token = secrets.cli(&cluster.leader().await, &add).await.success();
    let authority = secrets.path("ca.pem");
    let access = [("TOKEN", token.as_ref()), ("TLS_CA", authority.as_ref())];
    let mut drivers = Drivers::start(&cluster.endpoints().join(","), PATIENCE, &access);

    drivers.ask("watch app/@/n 0", "watching").await;
    drivers.tell("lock app/@/lock 60000 me").await;
    drivers.tokens().await;
    cluster.leader().await.kill();
    drivers.ask("incr app/@/n", "1").await;
    drivers.ask("next", "1").await;
    drivers.ask("fenced app/@/data", "true").await;
    drivers.ask("once app/@/once 60000", "working").await;
    drivers.ask("done", "done").await;
    for line in
        ["incr other", "lock other 60000 me", "once other 60000", "watch other 0", "fenced other"]
    {
        drivers.ask(line, "Forbidden: *(not applied)").await;
    }
    drivers.ask("unlock", "true").await;
    drivers.finish().await;
}

#[tokio::test]
async fn a_wrong_endpoint_token_or_certificate_is_named() {
    let (cluster, secrets) = secure_cluster(1, &[]).await;
    let (node, plain) = (cluster.node(1), Cluster::solo().await);
    let strangers = Secrets::make(&cluster.nodes()).await;
    let (ours, theirs, token) =
        (secrets.path("ca.pem"), strangers.path("ca.pem"), secrets.client_token());
    let (ours, theirs) = (("TLS_CA", ours.as_os_str()), ("TLS_CA", theirs.as_os_str()));
    let (token, wrong) = (("TOKEN", OsStr::new(&token)), ("TOKEN", OsStr::new("not-the-token")));
    let other_name = cluster.proxy_to(node.grpc_address());

    let cases = [
        (node.grpc_address(), &[ours, wrong][..], "Unauthenticated: *token*"),
        (node.grpc_address(), &[theirs, token], "Unavailable: *certificate*authority*"),
        (other_name.address(), &[ours, token], "Unavailable: *certificate*"),
        (node.grpc_address(), &[token], "Unavailable: *TLS*"),
        (plain.node(1).grpc_address(), &[ours], "Unavailable: *TLS*"),
        (plain.node(1).redis_address(), &[], "Unavailable: *gRPC port*"),
    ];
    for cases in cases.chunks(3) {
        join_all(cases.iter().map(async |(address, access, pattern)| {
            let mut drivers = Drivers::start(&address.to_string(), SHORT, access);
            drivers.ask("incr n", &format!("{pattern}(not applied)")).await;
            drivers.finish().await;
        }))
        .await;
    }
}

#[tokio::test]
async fn an_oversized_value_or_a_ttl_of_zero_is_named() {
    let cluster = Cluster::solo().await;
    let mut drivers = Drivers::of(&cluster);
    drivers.ask("setnx k/@ 1048577 1000", "Invalid: *value*limit*(not applied)").await;
    for line in ["setnx k/@ 1 0", "lock k/@ 0 me", "once k/@ 0"] {
        drivers.ask(line, "Invalid: *TTL*(not applied)").await;
    }
    drivers.ask("setnx k/@ 1048576 1000", "won").await;
}

#[tokio::test]
async fn they_keep_to_one_cluster_and_leave_it_only_for_a_restore() {
    let (old, unrelated) = (Cluster::solo().await, Cluster::solo().await);
    let both = [old.endpoints(), unrelated.endpoints()].concat().join(",");
    let mut undecided = Drivers::start(&both, PATIENCE, &[]);
    undecided.ask("incr n/@", "Refused: *two clusters*(not applied)").await;
    undecided.finish().await;

    let proxy = old.proxy_to(old.node(1).grpc_address());
    let mut drivers = Drivers::start(&proxy.address().to_string(), SHORT, &[]);
    drivers.ask("incr n/@", "1").await;
    let backup = old.dir().join("backup");
    old.cli(&["backup", backup.to_str().unwrap()]).await.success();
    drivers.ask("incr n/@", "2").await;
    drivers.ask("watch n/@ 0", "watching").await;

    proxy.divert(Some(unrelated.node(1).grpc_address()));
    proxy.sever();
    drivers.ask("incr n/@", "Unavailable: *this client uses cluster*").await;
    assert_eq!(unrelated.node(1).status().await.keys, 0);

    let restored = Cluster::plan(1, &[]).await;
    let node = restored.node(1);
    run(nxkv().arg("restore").arg(backup).arg("--data-dir").arg(node.data_dir())).await.success();
    node.set_join(&[]);
    node.start().await;
    restored.ready().await;
    proxy.divert(Some(node.grpc_address()));
    proxy.sever();
    drivers.ask("next", "HistoryGone: *").await;
    drivers.ask("incr n/@", "2").await;
}
