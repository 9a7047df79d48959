//! A leader that can lead is left alone, and one that cannot is replaced.

use std::time::{Duration, Instant};

use nxkv_client::{Client, Set};
use nxkv_proto::v1::*;
use nxkv_tests::{Cluster, Node, eventually, eventually_some, refusal};
use tokio::time::sleep;

use crate::calls::*;

const FLAGS: &[&str] = &["--election-timeout", "1500ms"];
/// A follower that hears nothing campaigns within two timeouts. This gives it a second try too.
const LONG_ENOUGH_TO_CAMPAIGN: Duration = Duration::from_secs(5);

async fn keep_writing(client: &Client, time: Duration) {
    let started = Instant::now();
    while started.elapsed() < time {
        client.incr("count", 1).await.unwrap();
        sleep(Duration::from_millis(100)).await;
    }
}

async fn assert_no_election_from(disturb: impl Fn(&Cluster, &Node, &Node), writes: bool) {
    let cluster = Cluster::start_with(3, FLAGS).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let before = leader.status().await;
    disturb(&cluster, &leader, &follower);
    match writes {
        true => keep_writing(&leader.client(), LONG_ENOUGH_TO_CAMPAIGN).await,
        // The follower's log then stays as long as any, so it could win if it were allowed to stand.
        false => sleep(LONG_ENOUGH_TO_CAMPAIGN).await,
    }
    cluster.heal();
    keep_writing(&follower.client(), Duration::from_secs(1)).await;
    for node in cluster.nodes() {
        let after = node.status().await;
        assert_eq!((after.term, after.leader_id), (before.term, before.id), "on {node}");
    }
}

#[tokio::test]
async fn cutting_one_link_causes_no_election() {
    assert_no_election_from(Cluster::cut, false).await;
}

#[tokio::test]
async fn one_follower_whose_connections_are_reset_causes_no_election() {
    assert_no_election_from(Cluster::reset, false).await;
}

#[tokio::test]
async fn the_return_of_an_isolated_node_causes_no_election() {
    assert_no_election_from(|cluster, _, follower| cluster.isolate(follower), true).await;
}

#[tokio::test]
async fn a_leader_that_reaches_one_peer_of_four_is_replaced() {
    let cluster = Cluster::start(5).await;
    let old = cluster.leader().await;
    let others = cluster.others(&old);
    // With one of the rest dead, no majority can be had without the peer that still hears the leader.
    others[3].kill();
    others[1..].iter().for_each(|other| cluster.cut(&old, other));

    let new =
        eventually_some("a new leader", async || cluster.leader_among(&others[..3]).await).await;
    new.client().set("led", "again").await.unwrap();
    // If the peer that it still reaches has won, it rightly serves as that one's follower.
    let reached = others[0].status().await.id;
    eventually("the old leader to give up", async || {
        let status = old.status().await;
        !status.ready || status.leader_id == reached
    })
    .await;
}

#[tokio::test]
async fn a_leader_that_can_speak_but_not_hear_is_replaced() {
    let cluster = Cluster::start(3).await;
    let old = cluster.leader().await;
    let others = cluster.others(&old);
    others.iter().for_each(|other| cluster.cut_one_way(other, &old));
    let new = eventually_some("a new leader", async || cluster.leader_among(&others).await).await;
    new.client().set("led", "again").await.unwrap();
}

#[tokio::test]
async fn a_leader_that_wakes_answers_nothing_from_its_old_state() {
    let cluster = Cluster::start(3).await;
    let old = cluster.leader().await;
    let mut kv = old.kv();
    old.client().set("k", "old").await.unwrap();
    let get = GetRequest { key: bytes("k"), db: 0 };
    kv.get(get.clone()).await.unwrap();

    old.pause();
    cluster.isolate(&old);
    cluster.leader().await.client().set("k", "new").await.unwrap();
    let (stale, ()) = tokio::join!(kv.get(get), async { old.resume() });
    assert_eq!(refusal(&stale.unwrap_err()).unwrap().reason, Reason::Unavailable);

    cluster.heal();
    assert_eq!(value(&old.client(), "k").await, Some(bytes("new")));
}

#[tokio::test]
async fn a_leader_that_wakes_expires_nothing_that_was_renewed() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    // A busy machine can miss the renewal, which proves nothing. Then the lease needs to be longer.
    let mut ttl = Duration::from_secs(2);
    let (old, due) = loop {
        let old = cluster.leader().await;
        client.set_with(Set::new("lease", "mine").ttl(ttl)).await.unwrap();
        let due = Instant::now() + ttl;
        old.pause();
        if cluster.leader().await.client().expire("lease", HOUR).await.unwrap() {
            break (old, due);
        }
        old.resume();
        cluster.assert_replicas_agree().await;
        ttl *= 2;
    };
    tokio::time::sleep_until((due + Duration::from_millis(300)).into()).await;
    old.resume();

    assert_eq!(value(&old.client(), "lease").await, Some(bytes("mine")));
    cluster.assert_replicas_agree().await;
    assert_eq!(value(&client, "lease").await, Some(bytes("mine")));
}

#[tokio::test]
async fn a_starved_leader_hands_over() {
    // So long a timeout leaves only the leader itself to end its term.
    let cluster = Cluster::start_with(3, &["--election-timeout", "3s"]).await;
    let starved = cluster.leader().await;
    eventually("the hand-over", async || {
        starved.pause();
        sleep(Duration::from_millis(300)).await;
        starved.resume();
        starved.log().contains("too little CPU")
    })
    .await;
    eventually("another leader", async || cluster.leader().await.number() != starved.number())
        .await;
}
