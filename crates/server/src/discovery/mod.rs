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

mod roster;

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

use self::roster::{DRAINING, Roster, SERVING, Standing};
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
pub struct Discovery {
    node: Node,
    /// What clients call the master.
    name: String,
    /// Where clients reach this node's two ports.
    redis: peer::ClientAddress,
    sentinel: peer::ClientAddress,
    roster: watch::Sender<Roster>,
    /// Cancelled once this node is stopping, and owes no Redis client a reply.
    drained: CancellationToken,
}

/// Follows the master's address for one connection.
pub struct MasterWatch {
    roster: watch::Receiver<Roster>,
    known: Option<ClientAddress>,
}

impl Discovery {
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
            roster: Default::default(),
            drained: CancellationToken::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn watch_master(&self) -> MasterWatch {
        MasterWatch {
            roster: self.roster.subscribe(),
            known: master_address(&self.roster.borrow()),
        }
    }

    /// What to tell a client. `None` if this node cannot know, and the client should ask another.
    pub async fn topology(&self) -> Option<Topology> {
        // A node that is cut off, or has just woken, would name the master of its last moment in touch.
        self.node.barrier(Node::deadline()).await.ok()?;
        self.await_fit_master().await;
        let me = self.node.control().consensus.member().ok()?.id;
        let quorum = self.node.voters() / 2 + 1;
        let roster = self.roster.borrow();
        let master = roster.master.as_ref()?;
        let others = roster.members.iter().filter_map(|(&id, entry)| {
            let is_other_sentinel = id != me && entry.standing != Standing::NoPort;
            let address = entry.sentinel.as_ref().filter(|_| is_other_sentinel).map(for_clients)?;
            Some(OtherSentinel { id, address, is_down: entry.standing != SERVING })
        });
        Some(Topology {
            name: self.name.clone(),
            master: master_address(&roster)?,
            master_id: master.id,
            epoch: master.epoch,
            quorum,
            others: others.collect(),
        })
    }

    /// Waits a little for a successor while the master cannot serve, since a client that is sent to such
    /// a master uses up its retries there. The fault may be in this node's own link to it, and then none
    /// comes. So the wait counts from the change in the master's standing, and not from each question.
    async fn await_fit_master(&self) {
        let (mut roster, asked) = (self.roster.subscribe(), Instant::now());
        loop {
            let until = {
                let roster = roster.borrow_and_update();
                match roster.master.as_ref().and_then(|it| roster.members.get(&it.id)) {
                    Some(entry) if entry.standing == SERVING => return,
                    Some(entry) if entry.standing == DRAINING => entry.since + MASTER_DRAIN_MAX,
                    Some(entry) => entry.since,
                    None => asked + self.interval() * BEACONS_MISSED_MAX,
                }
            };
            if timeout_at(until + SUCCESSOR_WAIT, roster.changed()).await.is_err() {
                return;
            }
        }
    }

    /// For a node that is stopping: gives up being master once `drain` is done, and waits to hear who is.
    pub async fn resign_after(&self, drain: impl Future<Output = ()>) {
        timeout(MASTER_DRAIN_MAX, drain).await.ok();
        self.drained.cancel();
        let is_me = |id| self.node.control().consensus.is_me(id);
        let is_settled = |roster: &Roster| {
            !roster.master.as_ref().is_some_and(|it| is_me(it.id))
                || !roster.members.iter().any(|(&id, it)| !is_me(id) && it.standing == SERVING)
        };
        timeout(SUCCESSOR_WAIT, self.roster.subscribe().wait_for(is_settled)).await.ok();
    }

    /// What this node streams to another.
    pub fn beacons(self: Arc<Self>) -> impl Stream<Item = Beacon> {
        let mut roster = self.roster.subscribe();
        roster.mark_changed();
        stream::unfold((self, roster), |(this, mut roster)| async {
            timeout(this.interval(), roster.changed()).await.ok();
            Some((this.beacon(), (this, roster)))
        })
    }

    /// Listens to the other members, and names a master when that falls to this node.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        let consensus = &self.node.control().consensus;
        let member = consensus.await_member().await;
        let (mut leaders, mut contact) = (consensus.leaders(), self.node.contact());
        let mut changes = self.roster.subscribe();
        let mut tasks = JoinSet::new();
        let mut listening = HashMap::<(u64, String), AbortHandle>::new();
        loop {
            let membership = member.membership();
            listening.retain(|(id, address), task| {
                let stays = membership.get_node(id).is_some_and(|it| it.addr == *address);
                if !stays {
                    task.abort();
                }
                stays
            });
            for (&id, other) in membership.nodes().filter(|(id, _)| **id != member.id) {
                listening.entry((id, other.addr.clone())).or_insert_with(|| {
                    self.change(|roster| _ = roster.mark(id, Standing::Unknown));
                    tasks.spawn(self.clone().listen_to(id, other.addr.clone()))
                });
            }
            let own = self.beacon();
            let state = own.state();
            self.change(|roster| {
                roster.members.retain(|id, _| membership.get_node(id).is_some());
                roster.hear(member.id, own);
            });

            let successor = || self.roster.borrow().successor(member.id, consensus.leader()?.id);
            // The others may seem gone only because this node is the one that is cut off.
            if successor().is_some()
                && self.node.barrier(Instant::now() + self.interval()).await.is_ok()
            {
                let master = successor();
                self.change(|roster| roster.adopt(master));
            }

            let next_stage =
                if state == State::Draining { &self.drained } else { self.node.stopping() };
            tokio::select! {
                _ = changes.changed() => {}
                _ = leaders.changed() => {}
                _ = contact.changed() => {}
                () = next_stage.cancelled(), if state != State::Unfit => {}
                () = sleep(self.interval()) => {}
                Some(Err(ended)) = tasks.join_next() => anyhow::ensure!(ended.is_cancelled(), ended),
            }
        }
    }

    /// Keeps a member's standing up to date, until the task is aborted.
    async fn listen_to(self: Arc<Self>, id: u64, address: String) {
        loop {
            let standing = match self.hear_beacons(id, &address).await {
                // A broken connection says little. Whether a new one can be made says more.
                BeaconsEnd::Broken => continue,
                BeaconsEnd::Unanswered => Standing::Gone,
                BeaconsEnd::NoPort => Standing::NoPort,
            };
            self.change(|roster| _ = roster.mark(id, standing));
            sleep(if standing == Standing::Gone { BEACON_RETRY } else { BEACON_RETRY_UNLISTED })
                .await;
        }
    }

    async fn hear_beacons(&self, id: u64, address: &str) -> BeaconsEnd {
        let Ok(mut peer) = self.node.control().consensus.call(id, address, Lane::Beacons) else {
            return BeaconsEnd::Unanswered;
        };
        let mut beacons = match self.unless_silent(peer.beacons(Empty {})).await {
            Some(Ok(response)) => response.into_inner(),
            Some(Err(status)) if status.code() == Code::Unimplemented => return BeaconsEnd::NoPort,
            _ => return BeaconsEnd::Unanswered,
        };
        let mut ended = BeaconsEnd::Unanswered;
        loop {
            match self.unless_silent(beacons.message()).await {
                Some(Ok(Some(beacon))) => self.change(|roster| roster.hear(id, beacon)),
                Some(_) => return ended,
                None => return BeaconsEnd::Unanswered,
            }
            ended = BeaconsEnd::Broken;
        }
    }

    /// `None` if `answer` stays away for [`BEACONS_MISSED_MAX`] intervals. They are slept one by one, so
    /// that a pause of this node uses up only one, and is not taken for another's silence.
    async fn unless_silent<T>(&self, answer: impl Future<Output = T>) -> Option<T> {
        let silence = async {
            for _ in 0..BEACONS_MISSED_MAX {
                sleep(self.interval()).await;
            }
        };
        tokio::select! {
            biased;
            answer = answer => Some(answer),
            () = silence => None,
        }
    }

    /// The longest time between two beacons.
    fn interval(&self) -> Duration {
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
            master: self.roster.borrow().master.clone(),
        }
    }

    /// Wakes those who watch the roster only if something is new, as each change sends beacons.
    fn change(&self, change: impl FnOnce(&mut Roster)) {
        self.roster.send_if_modified(|roster| {
            let before = roster.clone();
            change(roster);
            if roster.master != before.master
                && let Some((master, address)) = roster.master.as_ref().zip(master_address(roster))
            {
                info!(epoch = master.epoch, %address, "Sentinel clients go to node {}", master.id);
            }
            *roster != before
        });
    }
}

/// Why a member's beacons stopped.
enum BeaconsEnd {
    /// The stream ended after some had come.
    Broken,
    /// None came, or the member fell silent.
    Unanswered,
    /// It has no Sentinel port.
    NoPort,
}

impl MasterWatch {
    /// The old and the new address, once they differ. It is safe to cancel.
    pub async fn switched(&mut self) -> (ClientAddress, ClientAddress) {
        loop {
            let now = master_address(&self.roster.borrow_and_update());
            let old = std::mem::replace(&mut self.known, now.clone());
            if let Some(switch) = old.zip(now).filter(|(old, new)| old != new) {
                return switch;
            }
            self.roster.changed().await.expect("discovery outlives the Sentinel port");
        }
    }
}

fn master_address(roster: &Roster) -> Option<ClientAddress> {
    roster.master.as_ref()?.redis.as_ref().map(for_clients)
}

fn for_clients(address: &peer::ClientAddress) -> ClientAddress {
    ClientAddress { host: address.host.clone(), port: address.port as u16 }
}
