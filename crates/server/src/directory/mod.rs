//! Agreeing on the one node that Sentinel clients are sent to, which they call the master.
//!
//! Every node with a Sentinel port streams beacons to the others: its addresses, whether it can serve,
//! and the latest master that it knows of. The leader names a master when the present one cannot serve.
//!
//! ```text
//! node 1, master of epoch 4   SIGTERM, draining ... last reply sent, unfit
//! node 2, the new leader                                                  names itself, epoch 5
//! node 3                      holds its clients' questions ......................... tells them
//! ```
//!
//! Any node serves any request, so a wrong or disputed master costs a reconnection and never a wrong
//! answer. That is why none of this is in the log, and why it works at any feature level.

mod roll;

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{Stream, stream};
use nxkv_proto::peer::{self, Beacon, Empty, beacon::State};
use nxkv_redis::{ClientAddress, OtherSentinel, Topology};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tonic::Code;
use tracing::info;

use self::roll::{DRAINING, Roll, SERVING, Standing};
use crate::{
    config::SentinelConfig,
    limits::{
        BEACON_RETRY, BEACON_RETRY_UNLISTED, BEACONS_MISSED_MAX, BEACONS_PER_TIMEOUT,
        MASTER_DRAIN_MAX, SUCCESSOR_WAIT,
    },
    node::{Contact, Node},
    peer::Lane,
};

/// This node's part in naming the master.
pub struct Directory {
    node: Node,
    name: String,
    redis: peer::ClientAddress,
    sentinel: peer::ClientAddress,
    roll: watch::Sender<Roll>,
    /// Cancelled once this node owes no Redis client a reply.
    drained: CancellationToken,
}

/// Follows the master's address for one connection.
pub struct MasterWatch {
    roll: watch::Receiver<Roll>,
    known: Option<ClientAddress>,
}

impl Directory {
    /// `redis_listen` and the port in `config` are as they were bound.
    pub fn new(node: Node, config: &SentinelConfig, redis_listen: SocketAddr) -> Self {
        let advertised = |listen: SocketAddr, port: Option<u16>| peer::ClientAddress {
            host: config.advertise_host.clone().unwrap_or_else(|| listen.ip().to_string()),
            port: port.unwrap_or(listen.port()).into(),
        };
        Self {
            node,
            name: config.name.clone(),
            redis: advertised(redis_listen, config.advertise_redis_port),
            sentinel: advertised(config.listen, config.advertise_sentinel_port),
            roll: Default::default(),
            drained: CancellationToken::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn watch_master(&self) -> MasterWatch {
        MasterWatch { roll: self.roll.subscribe(), known: master_address(&self.roll.borrow()) }
    }

    /// What to tell a client. `None` if this node cannot know, and the client should ask another.
    pub async fn topology(&self) -> Option<Topology> {
        // A node that is cut off, or has just woken, would name the master of its last moment in touch.
        self.node.barrier(Node::deadline()).await.ok()?;
        self.await_fit_master().await;
        let me = self.node.control().consensus.member().ok()?.id;
        let quorum = self.node.voters() / 2 + 1;
        let roll = self.roll.borrow();
        let master = roll.master.as_ref()?;
        let others = roll.members.iter().filter_map(|(&id, entry)| {
            let is_listed = id != me && entry.standing != Standing::Unlisted;
            let address = entry.sentinel.as_ref().filter(|_| is_listed).map(for_clients)?;
            Some(OtherSentinel { id, address, is_down: entry.standing != SERVING })
        });
        Some(Topology {
            name: self.name.clone(),
            master: master_address(&roll)?,
            master_id: master.id,
            epoch: master.epoch,
            quorum,
            others: others.collect(),
        })
    }

    /// A client that is sent to a master on its way out uses up its retries there. But the fault may
    /// be in this node's own link to it, so the wait counts from when the doubt began.
    async fn await_fit_master(&self) {
        let (mut roll, asked) = (self.roll.subscribe(), Instant::now());
        loop {
            let until = {
                let roll = roll.borrow_and_update();
                match roll.master.as_ref().and_then(|it| roll.members.get(&it.id)) {
                    Some(entry) if entry.standing == SERVING => return,
                    Some(entry) if entry.standing == DRAINING => entry.since + MASTER_DRAIN_MAX,
                    Some(entry) => entry.since,
                    None => asked + self.beat() * BEACONS_MISSED_MAX,
                }
            };
            if timeout_at(until + SUCCESSOR_WAIT, roll.changed()).await.is_err() {
                return;
            }
        }
    }

    /// For a node that is stopping: gives up being master once `drain` is done, and waits to hear who is.
    pub async fn resign_after(&self, drain: impl Future<Output = ()>) {
        timeout(MASTER_DRAIN_MAX, drain).await.ok();
        self.drained.cancel();
        let is_me = |id| self.node.control().consensus.is_me(id);
        let is_settled = |roll: &Roll| {
            !roll.master.as_ref().is_some_and(|it| is_me(it.id))
                || !roll.members.iter().any(|(&id, it)| !is_me(id) && it.standing == SERVING)
        };
        timeout(SUCCESSOR_WAIT, self.roll.subscribe().wait_for(is_settled)).await.ok();
    }

    /// What this node streams to another.
    pub fn beacons(self: Arc<Self>) -> impl Stream<Item = Beacon> {
        let mut roll = self.roll.subscribe();
        roll.mark_changed();
        stream::unfold((self, roll), |(this, mut roll)| async {
            timeout(this.beat(), roll.changed()).await.ok();
            Some((this.beacon(), (this, roll)))
        })
    }

    /// Listens to the other members, and names a master when that falls to this node.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        let consensus = &self.node.control().consensus;
        let member = consensus.await_member().await;
        let (mut leaders, mut contact) = (consensus.leaders(), self.node.contact());
        let mut changes = self.roll.subscribe();
        let mut listeners = JoinSet::new();
        let mut listening = HashMap::<(u64, String), AbortHandle>::new();
        loop {
            let membership = member.membership();
            listening.retain(|(id, address), listener| {
                let stays = membership.get_node(id).is_some_and(|it| it.addr == *address);
                if !stays {
                    listener.abort();
                }
                stays
            });
            for (&id, other) in membership.nodes().filter(|(id, _)| **id != member.id) {
                listening.entry((id, other.addr.clone())).or_insert_with(|| {
                    self.change(|roll| _ = roll.mark(id, Standing::Unknown));
                    listeners.spawn(self.clone().listen_to(id, other.addr.clone()))
                });
            }
            let own = self.beacon();
            let state = own.state();
            self.change(|roll| {
                roll.members.retain(|id, _| membership.get_node(id).is_some());
                roll.hear(member.id, own);
            });

            let successor = || self.roll.borrow().successor(member.id, consensus.leader()?.id);
            // The others may seem gone only because this node is the one that is cut off.
            if successor().is_some()
                && self.node.barrier(Instant::now() + self.beat()).await.is_ok()
            {
                let master = successor();
                self.change(|roll| roll.adopt(master));
            }

            let next_stage =
                if state == State::Draining { &self.drained } else { self.node.stopping() };
            tokio::select! {
                _ = changes.changed() => {}
                _ = leaders.changed() => {}
                _ = contact.changed() => {}
                () = next_stage.cancelled(), if state != State::Unfit => {}
                () = sleep(self.beat()) => {}
                Some(Err(ended)) = listeners.join_next() => anyhow::ensure!(ended.is_cancelled(), ended),
            }
        }
    }

    async fn listen_to(self: Arc<Self>, id: u64, address: String) {
        loop {
            let standing = match self.hear_beacons(id, &address).await {
                // A broken connection says little. Whether a new one can be made says more.
                Ended::Broken => continue,
                Ended::Unanswered => Standing::Gone,
                Ended::Unlisted => Standing::Unlisted,
            };
            self.change(|roll| _ = roll.mark(id, standing));
            sleep(if standing == Standing::Gone { BEACON_RETRY } else { BEACON_RETRY_UNLISTED })
                .await;
        }
    }

    async fn hear_beacons(&self, id: u64, address: &str) -> Ended {
        let Ok(mut peer) = self.node.control().consensus.call(id, address, Lane::Beacons) else {
            return Ended::Unanswered;
        };
        let mut beacons = match self.unless_silent(peer.beacons(Empty {})).await {
            Some(Ok(response)) => response.into_inner(),
            Some(Err(status)) if status.code() == Code::Unimplemented => return Ended::Unlisted,
            _ => return Ended::Unanswered,
        };
        let mut ended = Ended::Unanswered;
        loop {
            match self.unless_silent(beacons.message()).await {
                Some(Ok(Some(beacon))) => self.change(|roll| roll.hear(id, beacon)),
                Some(_) => return ended,
                None => return Ended::Unanswered,
            }
            ended = Ended::Broken;
        }
    }

    /// It counts beats and not time, so that a pause of this node is not taken for another's silence.
    async fn unless_silent<T>(&self, answer: impl Future<Output = T>) -> Option<T> {
        let silence = async {
            for _ in 0..BEACONS_MISSED_MAX {
                sleep(self.beat()).await;
            }
        };
        tokio::select! {
            biased;
            answer = answer => Some(answer),
            () = silence => None,
        }
    }

    fn beat(&self) -> Duration {
        self.node.control().consensus.election_timeout() / BEACONS_PER_TIMEOUT
    }

    fn beacon(&self) -> Beacon {
        let contact = *self.node.contact().borrow();
        let state = match contact {
            _ if self.drained.is_cancelled() => State::Unfit,
            Contact::Unknown | Contact::Overdue | Contact::CutOff => State::Unfit,
            _ if self.node.stopping().is_cancelled() => State::Draining,
            Contact::InTouch | Contact::Doubtful => State::Serving,
        };
        Beacon {
            state: state.into(),
            redis: Some(self.redis.clone()),
            sentinel: Some(self.sentinel.clone()),
            master: self.roll.borrow().master.clone(),
        }
    }

    /// Wakes those who watch the roll only if something is new, as each change sends beacons.
    fn change(&self, change: impl FnOnce(&mut Roll)) {
        self.roll.send_if_modified(|roll| {
            let before = roll.clone();
            change(roll);
            if roll.master != before.master
                && let Some((master, address)) = roll.master.as_ref().zip(master_address(roll))
            {
                info!(epoch = master.epoch, %address, "Sentinel clients go to node {}", master.id);
            }
            *roll != before
        });
    }
}

/// Why a member's beacons stopped.
enum Ended {
    /// After some had come.
    Broken,
    Unanswered,
    Unlisted,
}

impl MasterWatch {
    /// The old and the new address, once they differ. It is safe to cancel.
    pub async fn switched(&mut self) -> (ClientAddress, ClientAddress) {
        loop {
            let now = master_address(&self.roll.borrow_and_update());
            let old = std::mem::replace(&mut self.known, now.clone());
            if let Some(switch) = old.zip(now).filter(|(old, new)| old != new) {
                return switch;
            }
            self.roll.changed().await.expect("the directory outlives its port");
        }
    }
}

fn master_address(roll: &Roll) -> Option<ClientAddress> {
    roll.master.as_ref()?.redis.as_ref().map(for_clients)
}

fn for_clients(address: &peer::ClientAddress) -> ClientAddress {
    ClientAddress { host: address.host.clone(), port: address.port as u16 }
}
