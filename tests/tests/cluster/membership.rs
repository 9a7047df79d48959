//! Changing who is in the cluster, under load.

use nxkv_proto::v1::{node_status::Role, *};
use nxkv_tests::{
    Cluster, Node, eventually,
    history::Via,
    traffic::{Load, Traffic},
};
use tonic::Status;

use crate::calls::*;

async fn voters(cluster: &Cluster) -> Vec<u64> {
    let members = cluster.members().await;
    assert!(members.iter().all(|member| member.voter), "{members:?}");
    members.iter().map(|member| member.id).collect()
}

/// Asks once for a node to be added, and follows the change to its end.
async fn add(via: &Node, peer_address: impl ToString) -> Result<AddProgress, Status> {
    let request = AddRequest { peer_address: peer_address.to_string() };
    let mut progress = via.admin().add(request).await?.into_inner();
    let mut last = AddProgress::default();
    while let Some(next) = progress.message().await? {
        last = next;
    }
    Ok(last)
}

#[tokio::test]
async fn a_cluster_grows_from_one_to_five_and_shrinks_to_three() {
    let cluster = Cluster::start(1).await;
    let traffic = Traffic::start(&cluster, Load::default());
    for size in [3, 5] {
        while cluster.nodes().len() < size {
            traffic.progress(30).await;
            traffic.note(format!("added {}", cluster.add_node().await));
        }
        assert_eq!(voters(&cluster).await, (1..=size as u64).collect::<Vec<_>>());
    }

    let sixth = cluster.new_node();
    sixth.set_join(&cluster.nodes()[1..]);
    sixth.start().await;
    assert_refused(
        add(&cluster.leader().await, sixth.peer_address()).await,
        Reason::Refused,
        "5 members",
    );
    cluster.retire(&sixth);

    cluster.remove_node(&cluster.leader().await).await;
    traffic.progress(30).await;
    cluster.remove_node(&cluster.follower().await).await;
    assert_eq!(voters(&cluster).await.len(), 3);
    // Two of three are a quorum, where two of five were not.
    let leader = cluster.leader().await;
    leader.kill();
    traffic.progress(30).await;
    leader.start().await;
    traffic.finish().await;
}

#[tokio::test]
async fn a_wiped_node_stays_out_until_it_is_replaced_under_a_new_id() {
    let cluster = Cluster::start(3).await;
    let traffic = Traffic::start(&cluster, Load::default());
    traffic.progress(50).await;
    let wiped = cluster.node(3);
    wiped.wipe();
    wiped.start().await;
    eventually("advice in the log", async || wiped.log().contains("cluster remove")).await;
    traffic.progress(50).await;
    let status = wiped.status().await;
    assert_eq!((status.role(), status.applied_index), (Role::Waiting, 0));
    assert_refused(wiped.admin().init(InitRequest {}).await, Reason::Refused, "cluster");
    assert_refused(
        add(&cluster.leader().await, wiped.peer_address()).await,
        Reason::Refused,
        "remove",
    );

    cluster.leader().await.admin().remove(RemoveRequest { id: 3 }).await.unwrap();
    cluster.admit(&wiped).await;
    assert_eq!(voters(&cluster).await, [1, 2, 4]);
    traffic.finish().await;
}

#[tokio::test]
async fn an_address_is_the_same_in_any_letter_case() {
    let cluster = Cluster::start(1).await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = closed.local_addr().unwrap().port();
    let added = add(&cluster.node(1), format!(" LocalHost:{port}\r")).await;
    assert_refused(added, Reason::Refused, &format!("answers at localhost:{port}:"));
}

#[tokio::test]
async fn a_rolling_restart_fails_no_request_of_the_rust_client() {
    let cluster = Cluster::start(3).await;
    let traffic = Traffic::start(&cluster, Load::default());
    for node in cluster.nodes() {
        cluster.make_leader(&node).await;
        traffic.progress(50).await;
        traffic.note(format!("restart {node}"));
        node.stop().await;
        traffic.progress(30).await;
        node.start().await;
        node.ready().await;
    }
    for operation in traffic.finish().await.operations {
        assert!(operation.via != Via::Client || operation.reply().is_some(), "{operation}");
    }
}

#[tokio::test]
async fn a_node_moves_to_another_address() {
    let cluster = Cluster::start(3).await;
    let traffic = Traffic::start(&cluster, Load::default());
    traffic.progress(50).await;
    let moved = cluster.node(2);
    moved.stop().await;
    moved.relocate();
    moved.add_flags(["--moved"]);
    moved.start().await;

    let leader = cluster.leader().await;
    let request = |id| MoveRequest { id, peer_address: moved.peer_address().to_string() };
    assert_refused(leader.admin().r#move(request(3)).await, Reason::Refused, "node 2");
    leader.admin().r#move(request(2)).await.unwrap();
    assert_eq!(cluster.member(&moved).await.unwrap().id, 2);

    // Without the moved node there would now be no quorum.
    cluster.node(1).kill();
    traffic.progress(50).await;
    cluster.node(1).start().await;
    traffic.finish().await;
}

#[tokio::test]
async fn nodes_that_met_the_wrong_peers_find_the_right_ones_once_the_names_are_corrected() {
    let cluster = Cluster::start(3).await;
    cluster.client().set("kept", "").await.unwrap();
    cluster.kill_all();
    let nodes = cluster.nodes();
    for (node, next) in nodes.iter().zip(nodes.iter().cycle().skip(1)) {
        node.peer_proxy().divert(Some(next.peer_listen_address()));
    }
    let before: Vec<_> = nodes.iter().map(|node| node.peer_proxy().connections()).collect();
    cluster.start_all().await;
    for (node, before) in nodes.iter().zip(before) {
        let both_have_called = async || node.peer_proxy().connections() >= before + 2;
        eventually("calls to the wrong node", both_have_called).await;
    }

    nodes.iter().for_each(|node| node.peer_proxy().divert(None));
    cluster.ready().await;
    assert!(value(&cluster.client(), "kept").await.is_some());
    cluster.assert_replicas_agree().await;
}

#[tokio::test]
async fn an_add_that_a_crash_interrupts_is_finished() {
    let cluster = Cluster::start(3).await;
    let traffic = Traffic::start(&cluster, Load::default());
    traffic.progress(50).await;
    let new = cluster.new_node();
    new.start().await;
    // A node that cannot call the leader never becomes ready, and so stays a learner.
    cluster.others(&new).iter().for_each(|node| cluster.cut_calls(&new, node));
    let request = AddRequest { peer_address: new.peer_address().to_string() };
    let mut progress = cluster.leader().await.admin().add(request).await.unwrap().into_inner();
    assert!(!progress.message().await.unwrap().unwrap().voter);
    cluster.kill_all();
    cluster.heal();
    cluster.start_all().await;

    eventually("the change to end, unasked", async || {
        cluster.members().await.iter().all(|member| member.voter)
    })
    .await;
    assert_eq!(voters(&cluster).await.len(), 4);
    cluster.admit(&new).await;
    traffic.finish().await;
}

#[tokio::test]
async fn a_change_that_would_lose_the_quorum_is_refused() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let leader = cluster.leader().await;
    let followers = cluster.others(&leader);
    let [dead, live] = [followers[0].status().await.id, followers[1].status().await.id];
    followers[0].kill();

    let mut admin = leader.admin();
    assert_refused(admin.remove(RemoveRequest { id: live }).await, Reason::Refused, "quorum");
    assert_refused(admin.transfer(TransferRequest { id: 9 }).await, Reason::Refused, "9");
    assert_refused(admin.remove(RemoveRequest { id: 9 }).await, Reason::Refused, "9");
    assert_eq!(voters(&cluster).await, [1, 2, 3]);

    admin.remove(RemoveRequest { id: dead }).await.unwrap();
    followers[1].let_leave();
    admin.remove(RemoveRequest { id: live }).await.unwrap();
    let last = leader.status().await.id;
    assert_refused(admin.remove(RemoveRequest { id: last }).await, Reason::Refused, "quorum");
    leader.client().set("alone", "").await.unwrap();
}

#[tokio::test]
async fn only_an_empty_node_that_answers_can_be_added() {
    let (cluster, foreign) = (Cluster::start(1).await, Cluster::start(1).await);
    let (node, stranger) = (cluster.node(1), foreign.node(1));
    stranger.client().set("theirs", "").await.unwrap();
    let absent = cluster.new_node();
    cluster.retire(&absent);

    assert_refused(add(&node, stranger.peer_address()).await, Reason::Refused, "another cluster");
    let address = absent.peer_address().to_string();
    assert_refused(add(&node, &address).await, Reason::Refused, &address);
    assert_refused(add(&node, absent.ip()).await, Reason::Invalid, "HOST:PORT");
    assert_eq!(voters(&cluster).await, [1]);
    assert!(value(&stranger.client(), "theirs").await.is_some());
}

#[tokio::test]
async fn a_node_without_join_does_not_grow() {
    let cluster = Cluster::solo().await;
    let new = cluster.new_node();
    new.start().await;
    assert_refused(add(&cluster.node(1), new.peer_address()).await, Reason::Refused, "--join");
}

#[tokio::test]
async fn init_needs_every_node_and_works_once() {
    let cluster = Cluster::plan(3, &[]).await;
    cluster.node(1).start().await;
    cluster.node(2).start().await;
    let missing = cluster.node(3).peer_address().to_string();
    assert_refused(cluster.node(1).admin().init(InitRequest {}).await, Reason::Refused, &missing);
    assert_eq!(cluster.node(2).status().await.role(), Role::Waiting);

    cluster.start_all().await;
    cluster.init().await;
    cluster.client().set("kept", "").await.unwrap();
    assert_refused(cluster.node(2).admin().init(InitRequest {}).await, Reason::Refused, "already");
    assert!(value(&cluster.client(), "kept").await.is_some());
}

#[tokio::test]
async fn status_needs_no_quorum_and_a_check_that_misses_a_node_is_no_pass() {
    let cluster = Cluster::start(3).await;
    cluster.assert_replicas_agree().await;
    cluster.node(3).kill();
    cluster.client().set("led", "").await.unwrap();
    let check = cluster.node(1).admin().check(CheckRequest {}).await.unwrap().into_inner();
    let gave: Vec<_> = check.replicas.iter().map(|replica| replica.digest.is_some()).collect();
    assert!(!check.agree && gave == [true, true, false], "{check:?}");
    assert_ne!(check.replicas[2].error, "");

    cluster.node(2).kill();
    let members =
        cluster.node(1).admin().status(StatusRequest {}).await.unwrap().into_inner().members;
    let answered: Vec<_> = members.iter().map(|member| member.status.is_some()).collect();
    assert_eq!(answered, [true, false, false]);
}
