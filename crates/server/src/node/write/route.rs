//! The way from this node's batches to whoever leads now.
//!
//! A route takes proposals only once the leader has answered on it. So a leader that cannot be reached
//! is sent nothing, and the writes that were waiting for it are known not to have been applied.
//!
//! A batch's deadline is sent as the leader's own uptime, so that it holds however long the batch lies
//! in a buffer, and whatever the wall clocks say. The leader tells its uptime once a second.

use std::sync::Arc;

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use nxkv_proto::peer::{Proposal, Rejection};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use super::proposer::Outgoing;
use crate::{
    limits::{BACKOFF_MIN, PROPOSALS_MAX},
    node::{Consensus, Failover, KnownLeader, LeaderDuties},
    peer::{Lane, UPTIME_HEADER},
};

/// What it takes to open a link, to this node or another.
#[derive(Clone)]
struct Dialer {
    consensus: Arc<Consensus>,
    leadership: Arc<LeaderDuties>,
    failover: Arc<Failover>,
}

/// A link to the leader, which is opened again whenever it breaks or the leader changes.
pub struct Route {
    dialer: Dialer,
    leader: watch::Receiver<Option<KnownLeader>>,
    link: LinkState,
}

enum LinkState {
    Opening(BoxFuture<'static, Open>),
    Open(Open),
}

struct Open {
    proposals: mpsc::Sender<Proposal>,
    rejections: BoxStream<'static, Rejection>,
    /// `None` if the leader is of release 0.1.0, which knows no deadlines.
    uptime: Option<Uptime>,
}

/// The leader's uptime was at least `ms` at the moment `at`.
#[derive(Clone, Copy)]
struct Uptime {
    ms: u64,
    at: Instant,
}

impl Uptime {
    fn heard(ms: Option<u64>) -> Option<Self> {
        Some(Self { ms: ms?, at: Instant::now() })
    }

    /// An uptime that the leader has reached by `moment`.
    fn at(self, moment: Instant) -> u64 {
        match moment.checked_duration_since(self.at) {
            Some(ahead) => self.ms.saturating_add(ahead.as_millis() as u64),
            None => 0,
        }
    }
}

/// Room for one proposal on a link.
pub struct RouteSlot(mpsc::OwnedPermit<Proposal>, Option<Uptime>);

impl RouteSlot {
    pub fn send(self, Outgoing { sequence, batch, deadline, .. }: Outgoing) {
        let until_uptime_ms = self.1.zip(deadline).map(|(uptime, deadline)| uptime.at(deadline));
        self.0.send(Proposal { sequence, batch, until_uptime_ms });
    }
}

/// What the route has to tell the proposer.
pub enum Signal {
    /// There is a new link, which has seen none of the batches in flight.
    Opened,
    Rejected(u64),
}

impl Route {
    pub fn new(
        consensus: Arc<Consensus>,
        leadership: Arc<LeaderDuties>,
        failover: Arc<Failover>,
    ) -> Self {
        let dialer = Dialer { consensus, leadership, failover };
        Self { leader: dialer.consensus.leaders(), link: opening(&dialer, false), dialer }
    }

    /// Room for one proposal, if there is a link and it has any.
    pub fn slot(&self) -> Option<RouteSlot> {
        let LinkState::Open(open) = &self.link else { return None };
        Some(RouteSlot(open.proposals.clone().try_reserve_owned().ok()?, open.uptime))
    }

    /// Keeps the link up until there is something to tell. It is safe to cancel.
    pub async fn next(&mut self) -> Signal {
        loop {
            let event = async {
                match &mut self.link {
                    LinkState::Opening(opening) => {
                        self.link = LinkState::Open(opening.await);
                        Some(Signal::Opened)
                    }
                    LinkState::Open(open) => loop {
                        let Rejection { sequence, uptime_ms } = open.rejections.next().await?;
                        open.uptime = Uptime::heard(uptime_ms);
                        if sequence != 0 {
                            break Some(Signal::Rejected(sequence));
                        }
                    },
                }
            };
            let closed = tokio::select! {
                biased;
                _ = self.leader.changed() => false,
                signal = event => match signal {
                    Some(signal) => return signal,
                    None => true,
                },
            };
            self.link = opening(&self.dialer, closed);
        }
    }
}

fn opening(dialer: &Dialer, mut failed: bool) -> LinkState {
    let dialer = dialer.clone();
    let opening = async move {
        let mut pause = BACKOFF_MIN;
        loop {
            if failed {
                dialer.failover.on_leader_lost();
                sleep(pause).await;
                pause = (pause * 2).min(dialer.consensus.election_timeout() / 6);
            }
            // A new leader restarts the link, so there is nothing to wait for here.
            let Some(leader) = dialer.consensus.leader() else {
                return std::future::pending().await;
            };
            match open(&dialer, leader).await {
                Some(open) => return open,
                None => failed = true,
            }
        }
    };
    LinkState::Opening(opening.boxed())
}

async fn open(dialer: &Dialer, leader: KnownLeader) -> Option<Open> {
    let (proposals, sent) = mpsc::channel(PROPOSALS_MAX);
    let sent = ReceiverStream::new(sent);
    if dialer.consensus.is_me(leader.id) {
        // The leader sends to itself through a channel too, so that there is one path for all batches.
        let uptime = Uptime::heard(Some(dialer.leadership.uptime_ms()));
        return Some(Open {
            proposals,
            rejections: dialer.leadership.clone().propose_all(sent).boxed(),
            uptime,
        });
    }
    let mut peer = dialer.consensus.call(leader.id, &leader.address, Lane::Requests).ok()?;
    let answers =
        timeout(dialer.consensus.election_timeout() * 2, peer.forward(sent)).await.ok()?.ok()?;
    let header = answers.metadata().get(UPTIME_HEADER);
    let uptime = Uptime::heard(header.and_then(|ms| ms.to_str().ok()?.parse().ok()));
    let rejections = stream::unfold(answers.into_inner(), |mut answers| async {
        Some((answers.message().await.ok()??, answers))
    });
    Some(Open { proposals, rejections: rejections.boxed(), uptime })
}
