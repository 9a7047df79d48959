//! Watches. That a watcher moved between nodes under faults sees each event once is checked in every
//! test that runs traffic.

use std::time::Duration;

use nxkv_client::Set;
use nxkv_proto::v1::{Event, Reason, WatchRequest, WatchResponse, event::Kind};
use nxkv_tests::{Cluster, Node, eventually, refusal, within};
use tonic::{Status, Streaming};

use crate::calls::*;

fn prefix(prefix: &str) -> WatchRequest {
    WatchRequest { key: bytes(prefix), prefix: true, ..Default::default() }
}

struct Watcher(Streaming<WatchResponse>);

impl Watcher {
    async fn open(node: &Node, request: WatchRequest) -> Result<Self, Status> {
        Ok(Self(node.watches().watch(request).await?.into_inner()))
    }

    /// Opens a watch and reads the word that it has started.
    async fn start(node: &Node, request: WatchRequest) -> Result<Self, Status> {
        let mut watcher = Self::open(node, request).await?;
        assert_eq!(watcher.next().await?.events, []);
        Ok(watcher)
    }

    async fn next(&mut self) -> Result<WatchResponse, Status> {
        Ok(within("a response", self.0.message()).await?.expect("a watch ends only in an error"))
    }

    async fn through(&mut self, revision: u64) -> Result<Vec<Event>, Status> {
        let mut events = Vec::new();
        within("the watch to catch up", async {
            loop {
                let response = self.next().await?;
                events.extend(response.events);
                if response.revision >= revision {
                    return Ok(events);
                }
            }
        })
        .await
    }
}

fn brief(events: &[Event]) -> Vec<(Kind, &str)> {
    events.iter().map(|event| (event.kind(), str::from_utf8(&event.key).unwrap())).collect()
}

#[tokio::test]
async fn each_kind_of_event_comes_in_order_for_a_key_or_a_prefix() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let (node, client) = (cluster.follower().await, cluster.client());
    let mut all = Watcher::start(&node, prefix("a/")).await.unwrap();
    let mut one =
        Watcher::start(&node, WatchRequest { prefix: false, ..prefix("a/1") }).await.unwrap();

    let token = client.set("a/1", "gold").await.unwrap();
    client.set("b", "unwatched").await.unwrap();
    client.with_db(1).set("a/1", "unwatched").await.unwrap();
    client.del(["a/1"]).await.unwrap();
    client.set_with(Set::new("a/10", "brief").ttl(Duration::from_millis(1))).await.unwrap();
    eventually("expiry", async || value(&client, "a/10").await.is_none()).await;
    redis::cmd("FLUSHDB").exec_async(&mut node.redis().await).await.unwrap();
    let last = client.set("a/2", "").await.unwrap();

    use Kind::*;
    let events = all.through(last).await.unwrap();
    assert_eq!(
        brief(&events),
        [(Put, "a/1"), (Delete, "a/1"), (Put, "a/10"), (Expire, "a/10"), (Flush, ""), (Put, "a/2")]
    );
    assert_eq!(
        (&events[0].value, events[0].token, events[0].revision),
        (&bytes("gold"), token, token)
    );
    assert_eq!(
        brief(&one.through(last).await.unwrap()),
        [(Put, "a/1"), (Delete, "a/1"), (Flush, "")]
    );
}

#[tokio::test]
async fn the_initial_state_joins_the_events_with_no_gap() {
    let cluster = Cluster::solo().await;
    let (node, client) = (cluster.node(1), cluster.client());
    fill(&client, "k", 5_000, None).await;

    // The counter is the last key of the state, and changes while the state is being sent.
    let count = async {
        loop {
            client.incr("kz", 1).await.unwrap();
        }
    };
    let watch = async {
        let request = WatchRequest { initial_state: true, ..prefix("k") };
        let mut watcher = Watcher::open(&node, request).await.unwrap();
        let (mut state, mut changes) = (Vec::new(), Vec::new());
        while changes.len() < 20 {
            let response = watcher.next().await.unwrap();
            assert!(!response.initial || changes.is_empty());
            if response.initial { &mut state } else { &mut changes }.extend(response.events);
        }
        (state, changes)
    };
    client.incr("kz", 1).await.unwrap();
    let (state, changes) = tokio::select! { seen = watch => seen, () = count => unreachable!() };

    assert_eq!(state.len(), 5_001);
    assert!(state.is_sorted_by(|a, b| a.key < b.key));
    let counts = state[5_000..].iter().chain(&changes);
    let counts: Vec<u64> =
        counts.map(|event| str::from_utf8(&event.value).unwrap().parse().unwrap()).collect();
    assert!(counts.is_sorted_by(|a, b| a + 1 == *b), "{counts:?}");
}

#[tokio::test]
async fn a_watch_resumes_by_revision_on_any_node() {
    let cluster = Cluster::start_with(3, STEADY).await;
    let client = cluster.client();
    let seen = client.set("a", "").await.unwrap();
    client.set("b", "").await.unwrap();
    let last = client.set("c", "").await.unwrap();
    for node in cluster.nodes() {
        let request = WatchRequest { from_revision: seen + 1, ..prefix("") };
        let events = Watcher::open(&node, request).await.unwrap().through(last).await.unwrap();
        assert_eq!(brief(&events), [(Kind::Put, "b"), (Kind::Put, "c")]);
    }
}

#[tokio::test]
async fn a_node_that_caught_up_by_snapshot_says_that_the_history_is_gone() {
    let cluster = Cluster::start_with(3, &["--snapshot-log-bytes", "4KiB"]).await;
    let (laggard, client) = (cluster.follower().await, cluster.client());
    let seen = client.set("k", "").await.unwrap();
    let write = async {
        loop {
            client.set("k", [0; 1_024]).await.unwrap();
        }
    };
    tokio::select! { () = cluster.leave_behind(&laggard) => {}, () = write => unreachable!() }
    cluster.heal();
    let last = laggard.client().set("k", "").await.unwrap();

    let request = WatchRequest { from_revision: seen + 1, ..prefix("") };
    let resumed = async { Watcher::open(&laggard, request).await?.through(last).await };
    assert_refused(resumed.await, Reason::HistoryGone, "revision");
}

#[tokio::test]
async fn a_watch_on_a_cut_off_node_fails() {
    let cluster = Cluster::start(3).await;
    for node in [cluster.follower().await, cluster.leader().await] {
        node.ready().await;
        let mut watcher = Watcher::start(&node, prefix("")).await.unwrap();
        cluster.isolate(&node);
        let status = watcher.through(u64::MAX).await.unwrap_err();
        assert_eq!(refusal(&status).unwrap().reason, Reason::Unavailable);
        cluster.heal();
        cluster.ready().await;
    }
}

#[tokio::test]
async fn a_watcher_that_does_not_read_holds_up_no_write_and_is_told_what_it_lost() {
    let cluster = Cluster::solo().await;
    let (node, client) = (cluster.node(1), cluster.client());
    let mut asleep = Watcher::start(&node, prefix("")).await.unwrap();
    // More than the history and every buffer on the way can hold.
    let mut last = 0;
    for number in 0..100 {
        last = client.set("k", vec![number; MIB]).await.unwrap();
    }

    let mut revision = 0;
    let status = loop {
        match asleep.next().await {
            Err(status) => break status,
            Ok(response) => {
                for event in response.events {
                    revision += 1;
                    assert!(event.revision == revision && revision < last);
                }
            }
        }
    };
    assert_eq!(refusal(&status).unwrap().reason, Reason::HistoryGone);
}

#[tokio::test]
async fn a_crowd_of_watchers_shares_one_copy_of_a_large_event() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let start = async |_| Watcher::start(&node, prefix("")).await.unwrap();
    let crowd = futures::future::join_all((0..300).map(start)).await;
    let before_mib = node.resident_mib();
    let revision = node.client().set("k", vec![7; MIB]).await.unwrap();

    // They stay open, and with them any buffer that their streams keep.
    let mut served = Vec::new();
    for mut watcher in crowd {
        let events = watcher.through(revision).await.unwrap();
        assert!(events.len() == 1 && events[0].value == vec![7; MIB]);
        served.push(watcher);
    }
    assert!(node.resident_mib() < before_mib + 100);
}

#[tokio::test]
async fn bad_watches_are_refused() {
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let now = node.client().set("k", "").await.unwrap();
    for (request, words) in [
        (WatchRequest { from_revision: now + 2, ..prefix("") }, "revision"),
        (WatchRequest { from_revision: u64::MAX, ..prefix("") }, "revision"),
        (WatchRequest { from_revision: now, initial_state: true, ..prefix("") }, "initial_state"),
        (WatchRequest { db: 16, ..prefix("") }, "0 to 15"),
        (prefix(&"k".repeat(4_097)), "4 KiB"),
    ] {
        assert_refused(Watcher::start(&node, request).await.map(drop), Reason::Invalid, words);
    }
    Watcher::start(&node, WatchRequest { from_revision: now + 1, ..prefix("") }).await.unwrap();
}

#[tokio::test]
async fn one_watcher_too_many_is_refused_until_another_leaves() {
    const WATCHERS_MAX: usize = 10_000;
    let cluster = Cluster::solo().await;
    let node = cluster.node(1);
    let mut watchers = Vec::new();
    while watchers.len() < WATCHERS_MAX {
        let stub = node.watches();
        let open = (0..250).map(async |_| stub.clone().watch(prefix("")).await.unwrap());
        watchers.extend(futures::future::join_all(open).await);
    }
    assert_refused(Watcher::start(&node, prefix("")).await.map(drop), Reason::Overloaded, "watch");
    watchers.clear();
    eventually("room", async || Watcher::start(&node, prefix("")).await.is_ok()).await;
}
