//! Nodes that must stop for good: one that was removed, and one whose directory is an old copy.

use std::{fs, net::TcpStream, path::PathBuf};

use futures::channel::mpsc;
use nxkv_proto::{
    peer::{ChangeRequest, Empty, Proposal, change_request::Change, peer_client::PeerClient},
    v1::{RemoveRequest, TransferRequest},
};
use nxkv_tests::{Cluster, Node, command, eventually, eventually_some, run, within};
use tonic::{Code, Request};

use crate::calls::*;

/// Waits for a running node to stop, and checks that it says why, then and at its next start.
pub async fn assert_retires(node: &Node, words: &str) {
    assert!(!node.exited().await.success());
    let log = node.log();
    assert!(log.lines().any(|line| line.contains("ERROR") && line.contains(words)), "{log}");
    let again = run(&mut node.serve_command()).await;
    assert_eq!(again.code, Some(2), "{again:?}");
    assert!(again.stderr.contains("retired") && again.stderr.contains(words), "{again:?}");
}

/// Starts a node that must stop before it opens a port.
pub async fn assert_retires_at_its_start(node: &Node, words: &str) {
    let starts = || node.log().matches("is listening").count();
    let before = starts();
    node.let_leave();
    node.spawn();
    eventually(&format!("{node} to give up"), async || {
        assert_eq!(starts(), before, "{node} serves");
        node.log().contains("this node cannot start")
    })
    .await;
    assert_retires(node, words).await;
}

#[tokio::test]
async fn a_removed_node_writes_nothing_and_stops_and_says_why() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let (leader, removed) = (cluster.leader().await, cluster.follower().await);
    // This opens its stream to the leader.
    let mut kv = removed.kv();
    kv.set(set("before", "")).await.unwrap();

    removed.let_leave();
    let id = removed.status().await.id;
    removed.admin().remove(RemoveRequest { id }).await.unwrap();
    kv.set(set("after", "")).await.unwrap_err();
    assert_eq!(value(&leader.client(), "after").await, None);
    assert_retires(&removed, "removed from its cluster").await;

    removed.wipe();
    removed.start().await;
    cluster.admit(&removed).await;
}

#[tokio::test]
async fn streams_that_a_member_opened_serve_it_no_longer_once_it_is_removed() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let (leader, removed) = (cluster.leader().await, cluster.follower().await);
    let (target, id) = (leader.status().await, removed.status().await.id);
    removed.kill();
    // The test takes the part of that node, which would otherwise stop before its calls were seen.
    let headers = move |mut request: Request<()>| {
        let metadata = request.metadata_mut();
        metadata.insert("nxkv-cluster", target.cluster_id.into());
        metadata.insert("nxkv-target", target.id.into());
        metadata.insert("nxkv-caller", id.into());
        Ok(request)
    };
    let address = format!("http://{}", leader.peer_listen_address());
    let channel = tonic::transport::Endpoint::from_shared(address).unwrap().connect_lazy();
    let mut peer = PeerClient::with_interceptor(channel, headers);
    let ((ask, asked), (propose, proposed)) = (mpsc::unbounded(), mpsc::unbounded());
    let mut points = peer.read_index(asked).await.unwrap().into_inner();
    let mut rejections = peer.forward(proposed).await.unwrap().into_inner();
    ask.unbounded_send(Empty {}).unwrap();
    points.message().await.unwrap().unwrap();

    leader.admin().remove(RemoveRequest { id }).await.unwrap();
    ask.unbounded_send(Empty {}).unwrap();
    assert_eq!(points.message().await.unwrap_err().code(), Code::PermissionDenied);
    propose.unbounded_send(Proposal { sequence: 7, ..Default::default() }).unwrap();
    assert_eq!(within("a rejection", rejections.message()).await.unwrap().unwrap().sequence, 7);
    let again = peer.forward(futures::stream::pending()).await;
    assert_eq!(again.unwrap_err().code(), Code::PermissionDenied);
    let change = ChangeRequest { change: Some(Change::Transfer(TransferRequest { id: 0 })) };
    assert_eq!(peer.change(change).await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn a_node_that_was_removed_while_down_learns_it_from_a_leader_that_it_never_knew() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let removed = cluster.follower().await;
    removed.stop().await;
    cluster.remove_node(&removed).await;
    let new = cluster.add_node().await;
    cluster.make_leader(&new).await;

    removed.spawn();
    assert_retires(&removed, "removed from its cluster").await;
}

#[tokio::test]
async fn a_new_member_goes_on_though_a_node_that_is_behind_does_not_know_it() {
    let cluster = Cluster::start(3).await;
    let laggard = cluster.follower().await;
    cluster.others(&laggard).iter().for_each(|other| cluster.reset(&laggard, other));
    let new = cluster.add_node().await;
    // At its start it asks every member, and waits for the answers.
    new.stop().await;
    new.start().await;
    new.client().set("written", "").await.unwrap();
    cluster.heal();
    cluster.assert_replicas_agree().await;
}

/// Copies a node's directory, and has the node acknowledge more.
async fn old_copy_of(cluster: &Cluster, node: &Node) -> PathBuf {
    let copy = cluster.dir().join("copy");
    node.stop().await;
    run(command("cp").arg("-a").arg(node.data_dir()).arg(&copy)).await.success();
    node.start().await;
    // Without the third node, the write is acknowledged only once this one has it.
    let leader = cluster.leader().await;
    let third = cluster.others(&leader).into_iter().find(|other| other != node).unwrap();
    third.stop().await;
    leader.client().set("later", "").await.unwrap();
    third.start().await;
    cluster.ready().await;
    copy
}

fn put_back(copy: PathBuf, node: &Node) {
    node.wipe();
    fs::rename(copy, node.data_dir()).unwrap();
}

async fn assert_status_says_why(cluster: &Cluster, id: u64) {
    for node in cluster.running() {
        let status = eventually_some("status to explain", async || {
            let status = node.cli(&["cluster", "status"]).await.stdout;
            status.contains("old copy").then_some(status)
        })
        .await;
        assert!(status.contains("2 of 3 voters answer"), "{status}");
        assert!(status.contains(&format!("nxkv cluster remove {id}")), "{status}");
    }
}

#[tokio::test]
async fn a_follower_from_an_old_copy_of_its_directory_stops_and_status_says_why() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let follower = cluster.follower().await;
    let id = follower.status().await.id;
    put_back(old_copy_of(&cluster, &follower).await, &follower);
    assert_retires_at_its_start(&follower, "old copy").await;
    assert_status_says_why(&cluster, id).await;

    cluster.leader().await.admin().remove(RemoveRequest { id }).await.unwrap();
    follower.wipe();
    follower.start().await;
    cluster.admit(&follower).await;
    cluster.assert_replicas_agree().await;
}

#[tokio::test]
async fn an_old_copy_that_can_ask_nobody_is_reported_by_the_leader_and_stops_once_it_can() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let follower = cluster.follower().await;
    let id = follower.status().await.id;
    put_back(old_copy_of(&cluster, &follower).await, &follower);
    let leader = cluster.leader().await;
    for other in cluster.running() {
        other.peer_proxy().change(follower.ip().into(), |link| link.reset = true);
    }
    follower.start().await;
    eventually("the leader to explain", async || {
        leader.cli(&["cluster", "status"]).await.stdout.contains("old copy")
    })
    .await;

    follower.let_leave();
    cluster.heal();
    assert_retires(&follower, "old copy").await;
    assert_status_says_why(&cluster, id).await;
}

#[tokio::test]
async fn an_old_copy_is_noticed_under_a_leader_that_it_has_never_followed() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let node = cluster.follower().await;
    let id = node.status().await.id;
    let copy = old_copy_of(&cluster, &node).await;
    // A node that starts asks the leader, which then notes what it has acknowledged.
    node.stop().await;
    node.start().await;
    node.kill();
    let next = cluster.follower().await;
    cluster.make_leader(&next).await;

    put_back(copy, &node);
    assert_retires_at_its_start(&node, "old copy").await;
    assert_status_says_why(&cluster, id).await;
}

#[tokio::test]
async fn a_former_leader_asks_whether_it_is_an_old_copy_before_it_asks_for_votes() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let leader = cluster.leader().await;
    let [silent, voter] = &cluster.others(&leader)[..] else { panic!("there are three") };
    leader.client().set("known", "to all").await.unwrap();
    let term = leader.status().await.term;
    // The leader will wait for this one's answer.
    silent.pause();
    leader.kill();

    leader.spawn();
    eventually("the start", async || {
        let now = voter.status().await.term;
        let has_asked = TcpStream::connect(leader.http_address()).is_ok();
        assert!(now <= term || has_asked, "it stood in term {now}");
        has_asked && leader.describe().await.is_some()
    })
    .await;
    cluster.leader().await.client().set("led", "again").await.unwrap();
}

#[tokio::test]
async fn members_ask_each_other_by_the_clock_and_not_for_each_write() {
    let cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let (client, followers) = (leader.client(), cluster.others(&leader));
    let sends = || followers[0].peer_proxy().sends(followers[1].ip().into());
    let (before, began) = (sends(), std::time::Instant::now());
    for _ in 0..300 {
        client.incr("n", 1).await.unwrap();
    }
    // Two inquiries a second, and the pings and settings of their connection.
    let (sent, seconds) = (sends() - before, began.elapsed().as_secs() + 1);
    assert!(sent < 30 * seconds, "one follower sent the other {sent} messages in {seconds} s");
}
