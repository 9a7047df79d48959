//! Keys expire never early and hardly late.

use std::time::{Duration, Instant};

use nxkv_tests::{Cluster, eventually};
use tokio::time::{sleep, sleep_until};

use crate::calls::*;

#[tokio::test]
async fn elections_neither_cut_a_ttl_short_nor_restart_it() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    let sent = Instant::now();
    client.set_nx("lease", "mine", Some(HOUR)).await.unwrap();
    let answered = Instant::now();

    let mut excused = Duration::ZERO;
    for silent in [false, true, false] {
        // Time that the countdown must not forget.
        sleep(Duration::from_secs(1)).await;
        let leader = cluster.leader().await;
        // Of an idle leader's ticks, the second from now is surely stamped after now.
        let (outage, index) = (Instant::now(), leader.status().await.applied_index);
        eventually("two ticks", async || leader.status().await.applied_index >= index + 2).await;
        if silent {
            leader.pause();
            cluster.leader().await;
        }
        leader.kill();
        client.set("led", "again").await.unwrap();
        excused += outage.elapsed() + Duration::from_millis(250);

        let surely_passed = answered.elapsed().saturating_sub(excused);
        let left = Duration::from_millis(client.ttl("lease").await.unwrap().ttl_ms.unwrap());
        assert!(left + Duration::from_millis(1) >= HOUR - sent.elapsed(), "cut short to {left:?}");
        assert!(left <= HOUR - surely_passed, "{left:?} is left after {surely_passed:?}");
        leader.start().await;
        leader.ready().await;
    }
}

#[tokio::test]
async fn a_key_lives_out_its_ttl_across_a_failover_and_then_stays_gone() {
    let cluster = Cluster::start(3).await;
    let (client, ttl, sent) = (cluster.client(), Duration::from_millis(1_500), Instant::now());
    client.set_nx("lease", "mine", Some(ttl)).await.unwrap();
    cluster.leader().await.kill();
    eventually("the key to expire", async || value(&client, "lease").await.is_none()).await;
    assert!(sent.elapsed() >= ttl);

    cluster.kill_all();
    cluster.start_all().await;
    assert_eq!(value(&client, "lease").await, None);
}

#[tokio::test]
async fn a_hundred_thousand_keys_expire_at_once_with_no_election_and_no_outage() {
    const KEYS: usize = 100_000;
    let cluster = Cluster::start_with(3, STEADY).await;
    let (leader, client) = (cluster.leader().await, cluster.client());
    let term = leader.status().await.term;

    // A trial shows how far off the common deadline must be, unless the machine then slows down.
    let started = Instant::now();
    fill(&client, "k", KEYS / 10, Some(started + HOUR)).await;
    let mut margin = started.elapsed() * 12;
    loop {
        let due = Instant::now() + margin;
        fill(&client, "k", KEYS, Some(due)).await;
        if Instant::now() < due {
            break sleep_until(due.into()).await;
        }
        margin *= 2;
    }

    let (mut kv, mut served_meanwhile) = (leader.kv(), 0);
    eventually("every key to be swept", async || {
        let before = leader.status().await.keys;
        kv.set(set("other", "request")).await.unwrap();
        let after = leader.status().await.keys;
        served_meanwhile += usize::from(before < KEYS as u64 && after > 1);
        after == 1
    })
    .await;
    assert!(served_meanwhile > 0);
    cluster.assert_no_election_since(term).await;
}
