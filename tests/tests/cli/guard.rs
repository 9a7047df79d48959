//! The Rust client's lock guards and elections.

use std::time::Duration;

use futures::FutureExt;
use nxkv_client::{Client, Leader, Loss, Set, Txn};
use nxkv_tests::{Cluster, eventually, within};

use crate::running::in_line;

/// No test waits this out, so a lock that comes free was released.
const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_secs(3);

#[tokio::test]
async fn a_guard_outlives_its_ttl_and_releases_on_drop() {
    let cluster = Cluster::solo().await;
    let client = cluster.client();
    let guard = client.lock("name", SHORT).label("first").acquire().await.unwrap();
    let holder = client.lock("name", LONG).try_acquire(SHORT * 3 / 2).await.unwrap().unwrap_err();
    assert!(holder.owner.starts_with(b"first#"));
    assert!(guard.time_left().is_ok());
    let (token, lost) = (guard.token(), guard.lost());
    assert!(guard.release().await.unwrap());
    assert_eq!(lost.await, Loss::Released);

    let lock = client.lock("name", LONG);
    let guard = lock.acquire().await.unwrap();
    assert!(guard.token() > token);
    drop(guard);
    assert!(within("the release", lock.acquire()).await.unwrap().release().await.unwrap());
}

#[tokio::test]
async fn a_guard_that_is_cut_off_gives_up_before_the_next_holder_starts() {
    let cluster = Cluster::solo().await;
    let (client, proxy) = (cluster.client(), cluster.proxy_to(cluster.node(1).grpc_address()));
    let remote = Client::new(proxy.address().to_string()).unwrap();
    let stale = remote.lock("name", SHORT).acquire().await.unwrap();
    proxy.stall();

    let next = within("the next turn", client.lock("name", SHORT).acquire()).await.unwrap();
    assert_eq!(stale.lost().now_or_never(), Some(Loss::Unrenewed));
    // Having waited for longer than its TTL, it counts from a renewal.
    assert!(next.time_left().is_ok());
    let write = |fence| client.txn(Txn::new().when(fence).then(Set::new("data", "v")));
    assert!(!write(stale.fence()).await.unwrap().succeeded);
    assert!(write(next.fence()).await.unwrap().succeeded);

    proxy.heal();
    assert!(!stale.release().await.unwrap());
    assert!(next.release().await.unwrap());
}

#[tokio::test]
async fn a_guard_learns_that_its_lock_was_deleted() {
    let cluster = Cluster::solo().await;
    let client = cluster.client();
    let guard = client.lock("name", LONG).acquire().await.unwrap();
    client.del(["name"]).await.unwrap();
    assert_eq!(within("the loss", guard.lost()).await, Loss::Gone);
}

#[tokio::test]
async fn a_dropped_waiter_leaves_the_line() {
    let cluster = Cluster::solo().await;
    let client = cluster.client();
    let lock = client.lock("name", LONG);
    let guard = lock.acquire().await.unwrap();
    tokio::select! {
        second = lock.acquire() => panic!("{second:?}"),
        () = in_line(&client, "name", 1) => {}
    }
    in_line(&client, "name", 0).await;
    guard.release().await.unwrap();
    assert_eq!(client.get("name").await.unwrap(), None);
}

#[tokio::test]
async fn candidates_lead_in_order_across_a_failover_and_an_observer_sees_each() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    let election = client.election("boss");
    let mut observer = election.observe();
    assert_eq!(observer.next().await.unwrap(), None);

    let mut leadership = election.campaign("ann", LONG).await.unwrap();
    let mut candidates = Vec::new();
    for (name, place) in [("bob", 1), ("cat", 2), ("dan", 3)] {
        let election = election.clone();
        candidates.push((name, tokio::spawn(async move { election.campaign(name, LONG).await })));
        in_line(&client, "boss", place).await;
    }
    let first = Some(Leader { name: "ann".into(), token: leadership.token() });
    assert_eq!(within("the first leader", observer.next()).await.unwrap(), first);
    cluster.leader().await.kill();

    for (name, campaign) in candidates {
        assert!(leadership.resign().await.unwrap());
        leadership = within(name, campaign).await.unwrap().unwrap();
        let leader = Some(Leader { name: name.into(), token: leadership.token() });
        assert_eq!(election.leader().await.unwrap(), leader);
        eventually("the observer", async || observer.next().await.unwrap() == leader).await;
    }
    leadership.resign().await.unwrap();
    assert_eq!(within("the resignation", observer.next()).await.unwrap(), None);
}

#[tokio::test]
async fn a_lock_that_lapsed_in_an_outage_is_lost_to_its_release() {
    let cluster = Cluster::solo().await;
    let client = cluster.client().with_timeout(SHORT * 2);
    let guard = client.lock("name", SHORT).acquire().await.unwrap();
    cluster.kill_all();
    within("the loss", guard.lost()).await;
    assert!(!guard.release().await.unwrap());
}
