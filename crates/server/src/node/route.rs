//! The way from this node's batches to whoever leads now.
//!
//! A route takes proposals only once the leader has answered on it. So a leader that cannot be reached
//! is sent nothing, and the writes that were waiting for it are known not to have been applied.

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use nxkv_proto::peer::{Proposal, Rejection};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{Leader, Node};
use crate::{
    limits::{PROPOSALS_MAX, RETRY},
    peer::Lane,
};

pub struct Route {
    node: Node,
    leader: watch::Receiver<Option<Leader>>,
    link: Link,
}

enum Link {
    Opening(BoxFuture<'static, Open>),
    Open(Open),
}

struct Open {
    proposals: mpsc::Sender<Proposal>,
    rejections: BoxStream<'static, Rejection>,
}

pub enum Signal {
    /// There is a new link, which has seen none of the batches in flight.
    Opened,
    Rejected(u64),
}

impl Route {
    pub fn new(node: Node) -> Self {
        Self { leader: node.leader.subscribe(), link: opening(&node, false), node }
    }

    /// Room for one proposal, if there is a link and it has any.
    pub fn slot(&self) -> Option<mpsc::OwnedPermit<Proposal>> {
        let Link::Open(open) = &self.link else { return None };
        open.proposals.clone().try_reserve_owned().ok()
    }

    /// Keeps the link up until there is something to tell. It is safe to cancel.
    pub async fn next(&mut self) -> Signal {
        loop {
            let event = async {
                match &mut self.link {
                    Link::Opening(opening) => {
                        self.link = Link::Open(opening.await);
                        Some(Signal::Opened)
                    }
                    Link::Open(open) => {
                        Some(Signal::Rejected(open.rejections.next().await?.sequence))
                    }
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
            self.link = opening(&self.node, closed);
        }
    }
}

fn opening(node: &Node, mut failed: bool) -> Link {
    let node = node.clone();
    let opening = async move {
        let mut pause = RETRY;
        loop {
            if failed {
                node.leader_lost.notify_one();
                sleep(pause).await;
                pause = (pause * 2).min(node.election_timeout() / 6);
            }
            // A new leader restarts the link, so there is nothing to wait for here.
            let Some(leader) = node.leader() else { return std::future::pending().await };
            match open(&node, leader).await {
                Some(open) => return open,
                None => failed = true,
            }
        }
    };
    Link::Opening(opening.boxed())
}

async fn open(node: &Node, leader: Leader) -> Option<Open> {
    let (proposals, sent) = mpsc::channel(PROPOSALS_MAX);
    let sent = ReceiverStream::new(sent);
    if node.is_me(leader.id) {
        return Some(Open { proposals, rejections: node.clone().propose_all(sent).boxed() });
    }
    let mut peer = node.call(leader.id, &leader.address, Lane::Requests).ok()?;
    let answers = timeout(node.election_timeout() * 2, peer.forward(sent)).await.ok()?.ok()?;
    let rejections = stream::unfold(answers.into_inner(), |mut answers| async {
        Some((answers.message().await.ok()??, answers))
    });
    Some(Open { proposals, rejections: rejections.boxed() })
}
