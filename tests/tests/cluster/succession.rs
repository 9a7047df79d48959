//! A restored cluster beside the one that it came from: only one of them is ever used.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use nxkv_client::{ErrorKind, Outcome};
use nxkv_proto::v1::Reason;
use nxkv_tests::{Cluster, Node, client_of, eventually, nxkv, run, within};
use tonic::Request;

use crate::{
    backup::{back_up, restored},
    calls::*,
    retirement::{assert_retires, assert_retires_at_its_start},
};

async fn backup_of(cluster: &Cluster) -> PathBuf {
    let file = cluster.dir().join("backup");
    fs::write(&file, back_up(&cluster.leader().await).await).unwrap();
    file
}

/// Puts a restored cluster of one in a node's place.
async fn restore_over(node: &Node, source: &Path) {
    node.wipe();
    node.restore(source).await.success();
    node.start().await;
    node.ready().await;
}

#[tokio::test]
async fn lost_nodes_that_boot_after_a_recovery_find_their_successor_and_never_serve() {
    let cluster = Cluster::start(3).await;
    let [survivor, second, third] = [1, 2, 3].map(|number| cluster.node(number));
    // So that no write is acknowledged before it is in the survivor's log.
    third.kill();
    survivor.client().set("gold", "100").await.unwrap();
    cluster.kill_all();
    let old_dir = cluster.dir().join("old");
    fs::rename(survivor.data_dir(), &old_dir).unwrap();
    survivor.restore(&old_dir).await.success();
    survivor.start().await;

    assert_retires_at_its_start(&second, "superseded").await;
    assert_retires_at_its_start(&third, "superseded").await;
    assert_eq!(value(&cluster.client(), "gold").await, Some(bytes("100")));
    // What a retired node holds can still be restored.
    restored(&second.data_dir()).await;

    second.wipe();
    second.start().await;
    cluster.admit(&second).await;
    let generation = survivor.status().await.generation;
    assert!(generation > 0);
    eventually("the lineage to spread", async || second.status().await.generation == generation)
        .await;
}

#[tokio::test]
async fn an_old_member_that_finds_a_restored_backup_tells_one_that_cannot() {
    let cluster = Cluster::start(3).await;
    let [replaced, finder, cut_off] = [1, 2, 3].map(|number| cluster.node(number));
    cluster.make_leader(&finder).await;
    let backup = backup_of(&cluster).await;
    cluster.reset(&replaced, &cut_off);
    finder.let_leave();
    cut_off.let_leave();
    restore_over(&replaced, &backup).await;

    assert_retires(&finder, "superseded").await;
    assert_retires(&cut_off, "superseded").await;
}

#[tokio::test]
async fn a_trial_restore_disturbs_no_live_cluster() {
    let live = Cluster::start_with(3, STEADY).await;
    let (leader, absent) = (live.leader().await, live.follower().await);
    let backup = backup_of(&live).await;
    // Waits for several rounds of inquiries, each of which makes a new connection to a wrong node.
    let assert_goes_on = async || {
        let before = absent.peer_proxy().connections();
        eventually("calls", async || absent.peer_proxy().connections() > before + 20).await;
        leader.client().set("alive", "").await.unwrap();
        live.nodes().iter().for_each(Node::assert_alive);
    };

    // Its own backup, at an address that is no member's, and then behind a member's stale name.
    let trial = restored(&backup).await;
    let address = trial.node(1).peer_address().to_string();
    assert_eq!(leader.cli(&["cluster", "add", &address]).await.code, Some(3));
    absent.peer_proxy().divert(Some(trial.node(1).peer_listen_address()));
    absent.peer_proxy().sever();
    assert_goes_on().await;

    // Another cluster's backup, on a member's host.
    absent.peer_proxy().divert(None);
    restore_over(&absent, &backup_of(&trial).await).await;
    assert_goes_on().await;
}

#[tokio::test]
async fn every_run_of_the_cli_takes_the_restored_cluster_and_a_client_never_goes_back() {
    let old = Cluster::start(3).await;
    let new = restored(&backup_of(&old).await).await;
    let endpoints = [old.endpoints(), new.endpoints()].concat();
    for key in (0..10).map(|number| format!("job{number}")) {
        let mut setnx = nxkv();
        run(setnx.args(["setnx", &key, "cli", "--endpoints", &endpoints.join(",")]))
            .await
            .success();
        assert!(value(&new.client(), &key).await.is_some(), "{key} went to the old cluster");
    }

    let client = client_of(&endpoints);
    assert!(!client.set_nx("job0", "client", None).await.unwrap().set);
    new.kill_all();
    let impatient = client.with_timeout(Duration::from_secs(1));
    impatient.set_nx("job0", "client", None).await.unwrap_err();
    let error = impatient.get("job0").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_eq!(value(&old.client(), "job0").await, None);
}

#[tokio::test]
async fn a_client_that_moves_on_takes_no_session_or_watch_along() {
    let cluster = Cluster::start(1).await;
    let node = cluster.node(1);
    let backup = backup_of(&cluster).await;
    let client = node.client();
    assert_eq!(client.incr("mine", 1).await.unwrap(), 1);
    let mut watcher = client.watch("mine").start().await.unwrap();

    restore_over(&node, &backup).await;
    // Were session ids only a count, these would take those that the old cluster gave out after the backup.
    for _ in 0..4 {
        let other = node.client();
        other.incr("theirs", 100).await.unwrap();
        other.incr("theirs", 100).await.unwrap();
    }
    // A read finds the new cluster, so that the write is not in doubt.
    assert_eq!(value(&client, "mine").await, None);
    assert_eq!(client.incr("mine", 1).await.unwrap(), 1);
    let error = within("the watch to end", watcher.next()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::HistoryGone);
}

#[tokio::test]
async fn a_call_that_names_another_cluster_is_refused_before_it_is_applied() {
    let cluster = Cluster::start(1).await;
    let node = cluster.node(1);
    let call = async |cluster_id: String| {
        let mut request = Request::new(set("key", ""));
        request.metadata_mut().insert("nxkv-cluster", cluster_id.parse().unwrap());
        node.kv().set(request).await
    };
    let id = node.status().await.cluster_id;
    assert_refused(call(format!("{:x}", id ^ 1)).await, Reason::Unavailable, "call is for cluster");
    assert_refused(call("0".into()).await, Reason::Unavailable, "call is for cluster");
    assert_refused(call("prod".into()).await, Reason::Invalid, "hexadecimal");
    assert_eq!(value(&node.client(), "key").await, None);
    call(format!("{id:016x}")).await.unwrap();
}

#[tokio::test]
async fn a_client_does_not_guess_between_unrelated_clusters() {
    let (one, other) = (Cluster::solo().await, Cluster::solo().await);
    let endpoints = [one.endpoints(), other.endpoints()].concat();
    let error = client_of(&endpoints).set("key", "").await.unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::Refused, Outcome::NotApplied));
    assert!(endpoints.iter().all(|address| error.message().contains(address)), "{error}");
}
