//! Fair waiting and fencing tokens.

use std::time::{Duration, Instant};

use nxkv_client::{Client, Guard, Set, Txn};
use nxkv_proto::v1::{
    AcquireRequest, DescribeRequest, HeldLock, ListRequest, Reason, ReleaseRequest, RenewRequest,
};
use nxkv_tests::{
    Cluster, Node, eventually, eventually_some,
    faults::FLAGS,
    harness::grpc::{Admin, Locks},
    within,
};
use tokio::task::JoinSet;
use tonic::Status;

use crate::calls::*;

const LOCK: &str = "job";

fn acquire(owner: impl ToString, ttl_ms: u64, wait_ms: u64) -> AcquireRequest {
    AcquireRequest { key: bytes(LOCK), owner: bytes(owner.to_string()), ttl_ms, wait_ms, db: 0 }
}

async fn take(node: &Node, owner: &str, ttl_ms: u64) -> u64 {
    let response = node.locks().acquire(acquire(owner, ttl_ms, 0)).await.unwrap().into_inner();
    assert!(response.acquired, "{response:?}");
    response.token
}

async fn release(client: &Client, owner: impl ToString) {
    assert_eq!(client.del_if_equal([LOCK], owner.to_string()).await.unwrap(), 1);
}

/// Waits in line in one call, and gives the owner and its token.
async fn wait(mut locks: Locks, owner: usize) -> Result<(usize, u64), Status> {
    let response = locks.acquire(acquire(owner, HOUR_MS, HOUR_MS)).await?.into_inner();
    assert!(response.acquired);
    Ok((owner, response.token))
}

type Waiters = JoinSet<Result<(usize, u64), Status>>;

async fn next_woken(waiters: &mut Waiters) -> (usize, u64) {
    within("a waiter to wake", waiters.join_next()).await.unwrap().unwrap().unwrap()
}

async fn held(node: &Node) -> Option<HeldLock> {
    let request = ListRequest { prefix: bytes(LOCK), ..Default::default() };
    let list =
        eventually_some("a list", async || node.locks().list(request.clone()).await.ok()).await;
    list.into_inner().locks.pop()
}

async fn line_reaches(node: &Node, length: usize) {
    eventually(&format!("{length} waiters"), async || {
        held(node).await.unwrap().waiters as usize == length
    })
    .await;
}

#[tokio::test]
async fn waiters_are_served_in_order_across_a_leader_kill() {
    let cluster = Cluster::start(3).await;
    let (leader, client) = (cluster.leader().await, cluster.client());
    let followers = cluster.others(&leader);
    let mut last_token = take(&leader, "first", HOUR_MS).await;
    let mut waiters = Waiters::new();
    for owner in 0..8 {
        waiters.spawn(wait(followers[owner % 2].locks(), owner));
        line_reaches(&leader, owner + 1).await;
    }

    leader.kill();
    release(&client, "first").await;
    for turn in 0..8 {
        let (owner, token) = next_woken(&mut waiters).await;
        assert_eq!(owner, turn);
        assert!(token > last_token);
        last_token = token;
        assert!(!client.set_nx(LOCK, "newcomer", None).await.unwrap().set);
        release(&client, owner).await;
    }
    assert_eq!(held(&followers[0]).await, None);
}

#[tokio::test]
async fn a_waiter_whose_node_dies_keeps_its_place_by_asking_elsewhere() {
    let cluster = Cluster::start(3).await;
    let (leader, client) = (cluster.leader().await, cluster.client());
    let follower = cluster.follower().await;
    take(&leader, "first", HOUR_MS).await;
    let mut waiters = Waiters::new();
    let doomed = tokio::spawn(wait(leader.locks(), 0));
    line_reaches(&leader, 1).await;
    waiters.spawn(wait(follower.locks(), 1));
    line_reaches(&leader, 2).await;
    let _never_back = tokio::spawn(wait(leader.locks(), 2));
    line_reaches(&leader, 3).await;

    leader.kill();
    assert!(doomed.await.unwrap().is_err());
    waiters.spawn(wait(follower.locks(), 0));
    // The dead node's lease has ended once the one who did not come back is gone.
    line_reaches(&follower, 2).await;
    release(&client, "first").await;
    assert_eq!(next_woken(&mut waiters).await.0, 0);
}

#[tokio::test]
async fn expiry_wakes_the_next_waiter_with_no_other_traffic() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let follower = cluster.follower().await;
    let first = take(&follower, "first", HOUR_MS).await;
    let mut waiters = Waiters::new();
    waiters.spawn(wait(follower.locks(), 0));
    line_reaches(&follower, 1).await;

    let (ttl, started) = (Duration::from_millis(700), Instant::now());
    cluster.client().expire(LOCK, ttl).await.unwrap();
    let (_, second) = next_woken(&mut waiters).await;
    assert!(second > first && started.elapsed() >= ttl);
}

#[tokio::test]
async fn a_holder_paused_past_its_ttl_has_its_fenced_write_refused() {
    let cluster = Cluster::start(3).await;
    let (node, client) = (cluster.leader().await, cluster.client());
    let write = async |token: u64| {
        let txn =
            Txn::new().when(Guard::token(LOCK, token)).then(Set::new("data", token.to_string()));
        client.txn(txn).await.unwrap().succeeded
    };
    let stale = take(&node, "sleeper", 200).await;
    let (_, fresh) = within("the grant", wait(node.locks(), 0)).await.unwrap();

    assert!(write(fresh).await);
    assert!(!write(stale).await);
    assert_eq!(value(&client, "data").await, Some(bytes(fresh.to_string())));
    let (key, owner) = (bytes(LOCK), bytes("sleeper"));
    let renew = RenewRequest { key: key.clone(), owner: owner.clone(), ttl_ms: 1, token: 0, db: 0 };
    assert!(!node.locks().renew(renew).await.unwrap().into_inner().held);
    let release = ReleaseRequest { key, owner, ..Default::default() };
    assert!(!node.locks().release(release).await.unwrap().into_inner().released);
    assert_eq!(held(&node).await.unwrap().token, fresh);
}

#[tokio::test]
async fn renewing_and_acquiring_again_keep_the_token() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let token = take(&node, "me", HOUR_MS).await;
    assert_eq!(take(&node, "me", HOUR_MS).await, token);
    let renew =
        RenewRequest { key: bytes(LOCK), owner: bytes("me"), ttl_ms: 2 * HOUR_MS, token, db: 0 };
    assert_eq!(node.locks().renew(renew).await.unwrap().into_inner().token, token);
    let lock = held(&node).await.unwrap();
    assert!(lock.token == token && lock.ttl_ms.unwrap() > HOUR_MS, "{lock:?}");
}

#[tokio::test]
async fn tokens_rise_across_delete_expiry_snapshot_and_a_restart_of_all() {
    let cluster = Cluster::start_with(3, FLAGS).await;
    let (client, mut tokens) = (cluster.client(), Vec::new());
    let mut win = async |ttl| {
        let won = client.set_nx(LOCK, "same owner", Some(ttl)).await.unwrap();
        assert!(won.set);
        tokens.push(won.token);
    };
    win(HOUR).await;
    release(&client, "same owner").await;
    win(Duration::from_millis(50)).await;
    eventually("expiry", async || value(&client, LOCK).await.is_none()).await;
    win(HOUR).await;
    release(&client, "same owner").await;

    // The snapshots hold no key at all, so only the counter can remember the tokens.
    let index = cluster.leader().await.status().await.applied_index;
    for node in cluster.nodes() {
        eventually("a snapshot", async || {
            client.del([[0; 1_024]]).await.unwrap();
            node.status().await.snapshot_index > index
        })
        .await;
    }
    cluster.kill_all();
    cluster.start_all().await;
    win(HOUR).await;
    release(&client, "same owner").await;
    for node in cluster.nodes() {
        node.stop().await;
    }
    cluster.start_all().await;
    win(HOUR).await;
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[tokio::test]
async fn waiters_that_time_out_or_cancel_leave_the_line() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    take(&node, "first", HOUR_MS).await;
    let impatient =
        node.locks().acquire(acquire("impatient", HOUR_MS, 50)).await.unwrap().into_inner();
    assert_eq!((impatient.acquired, impatient.holder.unwrap().owner), (false, bytes("first")));
    line_reaches(&node, 0).await;

    let cancelled = tokio::spawn(wait(node.locks(), 0));
    line_reaches(&node, 1).await;
    cancelled.abort();
    line_reaches(&node, 0).await;
    release(&node.client(), "first").await;
    assert_eq!(held(&node).await, None);
}

#[tokio::test]
async fn a_hundred_waiters_on_a_dead_node_are_dropped_together() {
    let cluster = Cluster::start(3).await;
    let (leader, dead) = (cluster.leader().await, cluster.follower().await);
    take(&leader, "first", HOUR_MS).await;
    let (mut doomed, mut live, locks) = (Waiters::new(), Waiters::new(), dead.locks());
    (0..100).for_each(|owner| drop(doomed.spawn(wait(locks.clone(), owner))));
    line_reaches(&leader, 100).await;
    live.spawn(wait(leader.locks(), 100));
    line_reaches(&leader, 101).await;

    dead.kill();
    eventually("the dead to be dropped", async || {
        let waiters = held(&leader).await.unwrap().waiters;
        assert!(waiters == 101 || waiters == 1, "{waiters} wait");
        waiters == 1
    })
    .await;
    // The live waiter has now outlasted a whole lease.
    release(&leader.client(), "first").await;
    assert_eq!(next_woken(&mut live).await.0, 100);
}

#[tokio::test]
async fn a_grant_that_races_a_cancel_is_released() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    take(&leader, "first", HOUR_MS).await;
    let channel = follower.channel();
    let quitter = tokio::spawn(wait(Locks::new(channel.clone()), 0));
    line_reaches(&leader, 1).await;
    let mut next = Waiters::new();
    next.spawn(wait(leader.locks(), 1));
    line_reaches(&leader, 2).await;

    // The follower learns of neither the grant nor the cancel's fate until both have happened.
    cluster.cut(&leader, &follower);
    release(&leader.client(), "first").await;
    assert_eq!(held(&leader).await.unwrap().owner, "0");
    quitter.abort();
    quitter.await.ok();
    // The cancel is ahead of these calls on their connection.
    for _ in 0..3 {
        Admin::new(channel.clone()).describe(DescribeRequest {}).await.unwrap();
    }
    cluster.heal();
    assert_eq!(next_woken(&mut next).await.0, 1);
}

#[tokio::test]
async fn with_a_thousand_waiters_a_release_is_one_commit_and_wakes_one() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let leader = cluster.leader().await;
    let client = leader.client();
    take(&leader, "first", HOUR_MS).await;
    let stubs: Vec<_> = cluster.nodes().iter().cycle().take(12).map(Node::locks).collect();
    let mut waiters = Waiters::new();
    (0..1_000).for_each(|owner| drop(waiters.spawn(wait(stubs[owner % 12].clone(), owner))));
    line_reaches(&leader, 1_000).await;
    release(&client, "first").await;
    let (mut holder, _) = next_woken(&mut waiters).await;

    let applied = async || leader.metric("nxkv_transactions_applied_total").await;
    let (started, before) = (Instant::now(), applied().await);
    for released in 1..=20 {
        release(&client, holder).await;
        (holder, _) = next_woken(&mut waiters).await;
        let lock = held(&leader).await.unwrap();
        assert_eq!((lock.owner, lock.waiters), (bytes(holder.to_string()), 999 - released));
        assert!(waiters.try_join_next().is_none());
    }
    // Besides, each node vouches for all of its waiters in one transaction a second.
    let others = applied().await - before - 20.0;
    assert!(
        others <= 3.0 * (started.elapsed().as_secs_f64() + 1.0).ceil(),
        "{others} more commits"
    );
}

#[tokio::test]
async fn bad_acquires_leave_no_lock_and_no_waiter() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let bad = [
        (acquire("", HOUR_MS, HOUR_MS), "owner"),
        (acquire("o".repeat(1_025), HOUR_MS, HOUR_MS), "owner"),
        (acquire("me", 0, HOUR_MS), "at least 1 ms"),
        (acquire("me", u64::MAX, HOUR_MS), "100 years"),
    ];
    for (request, words) in bad.clone() {
        assert_refused(node.locks().acquire(request).await, Reason::Invalid, words);
    }
    assert_eq!(held(&node).await, None);

    take(&node, "first", HOUR_MS).await;
    for (request, words) in bad {
        assert_refused(node.locks().acquire(request).await, Reason::Invalid, words);
    }
    for (ttl_ms, words) in [(0, "at least 1 ms"), (u64::MAX, "100 years")] {
        let renew =
            RenewRequest { key: bytes(LOCK), owner: bytes("first"), ttl_ms, token: 0, db: 0 };
        assert_refused(node.locks().renew(renew).await, Reason::Invalid, words);
    }
    assert_eq!(held(&node).await.unwrap().waiters, 0);
}

#[tokio::test]
async fn one_waiter_too_many_is_refused() {
    const WAITERS_MAX: usize = 10_000;
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    take(&node, "first", HOUR_MS).await;
    let mut waiters = Waiters::new();
    for first in (0..WAITERS_MAX).step_by(500) {
        let locks = node.locks();
        (first..first + 500).for_each(|owner| drop(waiters.spawn(wait(locks.clone(), owner))));
        line_reaches(&node, first + 500).await;
    }
    assert_refused(wait(node.locks(), WAITERS_MAX).await, Reason::Overloaded, "too many waiters");

    waiters.shutdown().await;
    line_reaches(&node, 0).await;
}

#[tokio::test]
async fn a_waiter_keeps_no_more_of_the_holder_than_an_owner_may_have() {
    let cluster = Cluster::solo().await;
    cluster.client().set(LOCK, vec![b'v'; 5_000]).await.unwrap();
    for (wait_ms, shown_bytes) in [(0, 5_000), (1, 1_024)] {
        let response = cluster.node(1).locks().acquire(acquire("ann", HOUR_MS, wait_ms)).await;
        assert_eq!(response.unwrap().into_inner().holder.unwrap().owner.len(), shown_bytes);
    }
}

#[tokio::test]
async fn a_waiter_that_was_told_busy_gets_no_grant_through_its_earlier_call() {
    let cluster = Cluster::start(3).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    take(&leader, "first", HOUR_MS).await;
    let _doomed = tokio::spawn(wait(follower.locks(), 0));
    line_reaches(&leader, 1).await;
    follower.kill();

    let again = leader.locks().acquire(acquire(0, HOUR_MS, 1)).await.unwrap();
    assert!(!again.into_inner().acquired);
    release(&leader.client(), "first").await;
    assert_eq!(held(&leader).await, None);
}
