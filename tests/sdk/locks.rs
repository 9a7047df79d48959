//! Locks, elections and `once`, with holders that are paused, cut off or killed.

use nix::sys::signal::Signal;
use nxkv_tests::{Cluster, PATIENCE};

use crate::{await_keys, await_waiters, driver::Drivers};

#[tokio::test]
async fn a_holder_paused_past_its_ttl_knows_at_once_and_its_fenced_write_is_refused() {
    let cluster = Cluster::solo().await;
    let [mut stale, mut next] = [(); 2].map(|()| Drivers::of(&cluster));
    stale.tell("lock lock/@ 3000 stale").await;
    let earlier = stale.tokens().await;
    stale.ask("fenced data/@", "true").await;

    stale.signal(Signal::SIGSTOP);
    next.tell("lock lock/@ 60000 next-@").await;
    assert!(next.tokens().await.iter().zip(earlier).all(|(&later, earlier)| later > earlier));
    // The question is the first thing that it finds on waking.
    stale.tell("held").await;
    stale.signal(Signal::SIGCONT);
    stale.expect("false").await;
    stale.ask("fenced data/@", "false").await;
    stale.ask("unlock", "false").await;

    stale.ask("leader lock/@", "next-@").await;
    next.ask("fenced data/@", "true").await;
    next.ask("unlock", "true").await;
    stale.finish().await;
    next.finish().await;
}

#[tokio::test]
async fn a_holder_outlives_its_ttl_and_when_cut_off_gives_up_before_the_next_starts() {
    let cluster = Cluster::solo().await;
    let (client, proxy) = (cluster.client(), cluster.proxy_to(cluster.node(1).grpc_address()));
    let mut remote = Drivers::start(&proxy.address().to_string(), PATIENCE, &[]);
    let mut next = Drivers::of(&cluster);
    remote.tell("lock lock/@ 4000 remote").await;
    remote.tokens().await;
    next.tell("lock lock/@ 4000 next").await;
    await_waiters(&client, "lock/", 1).await;
    remote.ask("setnx timer/@ 1 5000", "won").await;
    await_keys(&client, "timer/@", false).await;
    remote.ask("held", "true").await;

    proxy.stall();
    for (next, remote) in next.0.iter_mut().zip(&mut remote.0) {
        next.answer().await;
        remote.ask("held", "false").await;
        // Having waited for longer than its TTL, it counts from a renewal.
        next.ask("held", "true").await;
    }
}

#[tokio::test]
async fn candidates_lead_in_order_across_a_failover() {
    let cluster = Cluster::start(3).await;
    let mut candidates = [(); 3].map(|()| Drivers::of(&cluster));
    for (place, candidate) in (0..).zip(&mut candidates) {
        candidate.tell(&format!("lock lock/@ 60000 place-{place}")).await;
        await_waiters(&cluster.client(), "lock/", place).await;
    }
    cluster.leader().await.kill();
    for (place, candidate) in candidates.iter_mut().enumerate() {
        candidate.tokens().await;
        candidate.ask("leader lock/@", &format!("place-{place}")).await;
        candidate.ask("unlock", "true").await;
    }
}

#[tokio::test]
async fn work_is_done_once_whichever_client_asks() {
    let cluster = Cluster::solo().await;
    let mut drivers = Drivers::of(&cluster);
    for _ in 0..drivers.0.len() {
        drivers.0.rotate_left(1);
        let (first, others) = drivers.0.split_first_mut().unwrap();
        let once = format!("once pay/{} 60000", first.name);
        first.ask(&once, "working").await;
        first.ask("fail", "failed").await;
        first.ask(&once, "working").await;
        for other in others {
            other.ask(&once, "under way").await;
        }
        // A result may look like anything, even like a claim.
        first.ask("under way#0123456789abcdef", "under way#0123456789abcdef").await;
        drivers.ask(&once, "under way#0123456789abcdef").await;
    }
    drivers.ask("incr other/@", "1").await;
    drivers.ask("once other/@ 60000", "Refused: *did not write (not applied)").await;
    drivers.finish().await;
}

#[tokio::test]
async fn work_whose_caller_stops_before_the_record_is_done_again() {
    let cluster = Cluster::solo().await;
    let [mut overtaken, mut late, mut next] = [(); 3].map(|()| Drivers::of(&cluster));
    overtaken.ask("once overtaken/@ 3000", "working").await;
    late.ask("once late/@ 3000", "working").await;
    overtaken.signal(Signal::SIGSTOP);
    late.signal(Signal::SIGSTOP);
    await_keys(&cluster.client(), "overtaken/@", false).await;
    await_keys(&cluster.client(), "late/@", false).await;
    next.ask("once overtaken/@ 60000", "working").await;
    next.ask("second", "second").await;

    overtaken.signal(Signal::SIGCONT);
    overtaken.ask("first", "LockLost: *was done*(outcome unknown)").await;
    next.ask("once overtaken/@ 60000", "second").await;
    late.signal(Signal::SIGCONT);
    late.ask("first", "first").await;
    next.ask("once late/@ 60000", "first").await;
}
