//! What the status page says, gathered for one viewer. It needs no quorum, and shows no key's value.

use std::time::Duration;

use nxkv_machine::{ListedLock, Principal, contended_locks, summary};
use nxkv_proto::v1::{ClientsResponse, NodeStatus, node_status::Role, status_response::Member};

use super::text::printable;
use crate::{
    activity::Sample,
    cluster::{clients, inspect},
    limits::{PAGE_KEY_BYTES_MAX, PAGE_ROWS_MAX},
    node::Node,
};

pub struct Report {
    pub unix_time: Duration,
    pub own: NodeStatus,
    pub verdict: Verdict,
    pub members: Vec<Member>,
    pub samples: Vec<Sample>,
    pub locks: Vec<ContendedLock>,
    /// For all locks, shown or not.
    pub waiters: u32,
    pub clients: ClientsResponse,
}

/// Whether this node can serve, and if not, why.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    /// It serves, but not every member does.
    Degraded {
        serving: usize,
        members: usize,
    },
    NotFounded,
    NoQuorum {
        answering: usize,
        voters: usize,
    },
    /// Enough voters answer, but it has failed to confirm a leader, for this reason.
    NotServing(String),
}

pub struct ContendedLock {
    pub db: u32,
    /// `None` if the viewer has no right to the key.
    pub name: Option<String>,
    pub held: Option<Duration>,
    pub ttl: Option<Duration>,
    pub waiters: u32,
    pub longest_wait: Option<Duration>,
}

pub async fn gather(node: &Node, viewer: &Principal) -> Report {
    let (probe, status, clients) =
        tokio::join!(node.probe(), inspect::status(node), clients::busiest(node));
    let (own, unix_time) = (node.status(), node.env().unix());
    let (locks, waiters) = {
        let view = node.view();
        (contended_locks(&view, PAGE_ROWS_MAX), summary(&view).waiters)
    };
    Report {
        unix_time,
        verdict: verdict(&own, &status.members, probe.map_err(|error| error.message)),
        own,
        members: status.members,
        samples: node.metrics().traffic.samples(),
        locks: locks.iter().map(|lock| contended(lock, viewer, unix_time)).collect(),
        waiters,
        clients,
    }
}

fn verdict(own: &NodeStatus, members: &[Member], probe: Result<(), String>) -> Verdict {
    let count = |test: fn(&Member) -> bool| members.iter().filter(|it| test(it)).count();
    let serving = count(|it| it.status.as_ref().is_some_and(|status| status.ready));
    let (answering, voters) = (count(|it| it.voter && it.status.is_some()), count(|it| it.voter));
    match probe {
        Ok(()) if serving == members.len() => Verdict::Healthy,
        Ok(()) => Verdict::Degraded { serving, members: members.len() },
        Err(_) if own.role() == Role::Waiting => Verdict::NotFounded,
        Err(_) if answering <= voters / 2 => Verdict::NoQuorum { answering, voters },
        Err(why) => Verdict::NotServing(why),
    }
}

fn contended(lock: &ListedLock, viewer: &Principal, unix_time: Duration) -> ContendedLock {
    let age =
        |since: Option<u64>| since.map(|ms| unix_time.saturating_sub(Duration::from_millis(ms)));
    let key = &lock.item.key;
    let name = viewer.rights.keys.covers(key).then(|| {
        let more = if key.len() > PAGE_KEY_BYTES_MAX { "…" } else { "" };
        printable(&key[..key.len().min(PAGE_KEY_BYTES_MAX)]) + more
    });
    ContendedLock {
        db: lock.db,
        name,
        held: age(lock.since_unix_ms),
        ttl: lock.item.ttl_ms.map(Duration::from_millis),
        waiters: lock.item.waiters,
        longest_wait: age(lock.waiting.first().and_then(|first| first.since_unix_ms)),
    }
}
