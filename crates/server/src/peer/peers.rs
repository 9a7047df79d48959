//! The connections to other nodes, and what has been learned of the members over them.
//!
//! [`Peers::call`] gives a client on the one [`Link`] that all callers share for that address and
//! [`Lane`]. Raft's clients come and go with each term, so what must outlast them is kept here too.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use nxkv_proto::peer::{Empty, Greeting, peer_client::PeerClient};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::{
    Status,
    metadata::AsciiMetadataValue,
    service::interceptor::InterceptedService,
    transport::{ClientTlsConfig, Endpoint},
};
use tracing::{info, warn};

use super::{
    acks::{Acks, LOST_ENTRIES},
    headers::{Addressee, Headers, bearer},
    link::Link,
    pacing::Demand,
    retention::Retention,
    wall_clocks::WallClocks,
};
use crate::{
    config::{Config, check_address},
    env::Env,
    error::Error,
    limits::PEER_MESSAGE_BYTES_MAX,
};

/// Past this many shared links, all are forgotten and made anew as they are needed.
const LINKS_MAX: usize = 64;

pub type Peer = PeerClient<InterceptedService<Link, Headers>>;

/// Each lane is a connection of its own, so that bulk never delays a heartbeat or a vote.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    /// For `discovery`.
    Beacons,
    /// Heartbeats, votes, read rounds, and other small calls.
    Control,
    /// The log, from the leader.
    Entries,
    /// For `eligibility`.
    Inquiries,
    /// Batches of writes, to the leader.
    Requests,
    Snapshots,
}

/// A handle on this node's connections to the others. Clones share them.
#[derive(Clone)]
pub struct Peers(Arc<PeersState>);

struct PeersState {
    env: Env,
    tls: Option<Mutex<ClientTlsConfig>>,
    /// Without certificates, nodes know each other by the admin token.
    authorization: Option<Mutex<AsciiMetadataValue>>,
    /// Calls come from the address that this node is called at.
    source: Option<IpAddr>,
    answer_timeout: Duration,
    /// This node's id, once it has one.
    caller: OnceLock<u64>,
    links: Mutex<HashMap<(String, Lane), Link>>,
    /// Shared by all links: see [`Peers::wrong_node_answered`].
    wrong_node: Arc<Notify>,
    acks: Acks,
    /// Why members have stopped for good, in their own words.
    retirements: Mutex<HashMap<u64, String>>,
    /// The members whose last heartbeat failed.
    unreachable: Mutex<HashSet<u64>>,
    retention: Arc<Retention>,
    demand: Arc<Demand>,
    wall_clocks: WallClocks,
}

/// Why a call failed, down to the root: "transport error" alone tells nobody anything.
pub fn cause(status: &Status) -> String {
    if let Some(advice) = nxkv_tls::explain(status, "--peer-ca") {
        return advice;
    }
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Whether a call got a connection, and then no answer.
fn broke_once_connected(status: &Status) -> bool {
    let first = std::error::Error::source(status);
    let mut causes = std::iter::successors(first, |error| error.source());
    first.is_some() && !causes.any(|cause| cause.is::<tonic::ConnectError>())
}

impl Peers {
    pub fn new(config: &Config, env: Env, tls: Option<ClientTlsConfig>) -> Self {
        let token = config.tokens.as_ref().filter(|_| tls.is_none());
        let authorization = token.map(|tokens| Mutex::new(bearer(tokens.admin())));
        Self(Arc::new(PeersState {
            env,
            tls: tls.map(Mutex::new),
            authorization,
            source: Some(config.peer_listen.ip()).filter(|ip| !ip.is_unspecified()),
            answer_timeout: (config.election_timeout * 3).max(Duration::from_secs(1)),
            caller: OnceLock::new(),
            links: Mutex::default(),
            wrong_node: Arc::default(),
            acks: Acks::default(),
            retirements: Mutex::default(),
            unreachable: Mutex::default(),
            retention: Arc::default(),
            demand: Arc::default(),
            wall_clocks: WallClocks::default(),
        }))
    }

    /// Later calls go over new connections, since an old one would reconnect with the old certificate.
    /// Those under way go on.
    pub fn set_tls(&self, new: ClientTlsConfig) {
        if let Some(tls) = &self.0.tls {
            *tls.lock() = new;
            self.0.links.lock().clear();
        }
    }

    pub fn set_admin_token(&self, token: &str) {
        if let Some(authorization) = &self.0.authorization {
            *authorization.lock() = bearer(token);
        }
    }

    pub fn env(&self) -> &Env {
        &self.0.env
    }

    /// How long to wait for an answer that needs no work.
    pub fn answer_timeout(&self) -> Duration {
        self.0.answer_timeout
    }

    /// Names this node in all later calls.
    pub fn call_as(&self, id: u64) {
        self.0.caller.get_or_init(|| id);
    }

    /// A client on a shared connection, which is made when first used, and again whenever it breaks or
    /// a call on it is refused.
    pub fn call(&self, address: &str, lane: Lane, to: Option<Addressee>) -> Result<Peer, Error> {
        let mut links = self.0.links.lock();
        let key = (address.to_owned(), lane);
        if links.get(&key).is_none_or(Link::needs_replacing) {
            // Those in use live on; this forgets the addresses that members have left.
            if links.len() >= LINKS_MAX {
                links.clear();
            }
            links.insert(key.clone(), self.connect(address)?);
        }
        Ok(self.client(links[&key].clone(), to))
    }

    /// A client of whoever is at an address now, on a connection of its own.
    pub fn call_afresh(&self, address: &str) -> Result<Peer, Error> {
        Ok(self.client(self.connect(address)?, None))
    }

    /// Has later calls to an address make new connections, as the wrong node has answered there.
    pub fn reconnect(&self, address: &str) {
        let links = self.0.links.lock();
        links.iter().filter(|((to, _), _)| to == address).for_each(|(_, link)| link.give_up());
    }

    /// Completes when a call has been refused by a node that it was not meant for.
    pub async fn wrong_node_answered(&self) {
        self.0.wrong_node.notified().await;
    }

    /// Asks whoever is at an address who it is, over a new connection.
    pub async fn hello(&self, address: &str) -> Result<Greeting, Error> {
        let greeting = self.call_afresh(address)?.hello(Empty {}).await;
        greeting.map(tonic::Response::into_inner).map_err(|status| {
            // A port with TLS hangs up on a caller without it, and cannot say why.
            let may_need_tls = self.0.tls.is_none() && broke_once_connected(&status);
            let hint = if may_need_tls { "; if it needs TLS, this node has none" } else { "" };
            Error::unavailable(format!("{}{hint}", cause(&status)))
        })
    }

    /// Logs when a member stops or starts answering heartbeats.
    pub fn note_contact(&self, id: u64, failure: Option<&Status>) {
        let mut unreachable = self.0.unreachable.lock();
        match failure {
            Some(status) if unreachable.insert(id) => {
                warn!(cause = cause(status), "cannot reach node {id}")
            }
            None if unreachable.remove(&id) => info!("node {id} answers again"),
            _ => {}
        }
    }

    pub fn retention(&self) -> &Arc<Retention> {
        &self.0.retention
    }

    /// Keeps the reason that a member gave for stopping.
    pub fn note_retirement(&self, id: u64, reason: String) {
        self.0.retirements.lock().insert(id, reason);
    }

    /// For a member that turns out to be running.
    pub fn forget_retirement(&self, id: u64) {
        self.0.retirements.lock().remove(&id);
    }

    /// Why a member is of no use to the cluster even if it answers, as far as this node knows.
    pub fn why_unfit(&self, id: u64) -> Option<String> {
        if let Some(reason) = self.0.retirements.lock().get(&id) {
            return Some(format!("it has stopped for good: {reason}"));
        }
        self.0.acks.found_lost_within(id, self.0.answer_timeout).then(|| LOST_ENTRIES.to_owned())
    }

    pub(super) fn acks(&self) -> &Acks {
        &self.0.acks
    }

    /// Notes what a member's wall clock has just shown.
    pub(super) fn note_wall_clock(&self, id: u64, unix: Duration) {
        self.0.wall_clocks.note(id, unix, self.0.env.steady());
    }

    pub fn wall_clocks(&self) -> &WallClocks {
        &self.0.wall_clocks
    }

    pub fn demand(&self) -> &Arc<Demand> {
        &self.0.demand
    }

    fn client(&self, link: Link, to: Option<Addressee>) -> Peer {
        let caller = self.0.caller.get().copied();
        let authorization = self.0.authorization.as_ref().map(|it| it.lock().clone());
        let headers = Headers { to, caller, authorization };
        PeerClient::with_interceptor(link, headers)
            .max_decoding_message_size(PEER_MESSAGE_BYTES_MAX)
    }

    fn connect(&self, address: &str) -> Result<Link, Error> {
        check_address(address)?;
        let unusable = |error| {
            Error::invalid(format!("cannot call {address}: {:#}", anyhow::Error::new(error)))
        };
        let scheme = if self.0.tls.is_some() { "https" } else { "http" };
        // Pings find a connection that has gone silent, which no call's own timeout would close.
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map(crate::http2::caller)
            .map_err(unusable)?
            .local_address(self.0.source)
            .connect_timeout(self.0.answer_timeout)
            .http2_keep_alive_interval(self.0.answer_timeout / 2)
            .keep_alive_timeout(self.0.answer_timeout)
            .keep_alive_while_idle(true);
        if let Some(tls) = self.0.tls.as_ref().map(|tls| tls.lock().clone()) {
            // A certificate names an IPv6 address without its brackets.
            let host =
                endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            endpoint = endpoint
                .tls_config(tls.domain_name(host).timeout(self.0.answer_timeout))
                .map_err(unusable)?;
        }
        Ok(Link::new(self.0.env.connect(endpoint), self.0.wrong_node.clone()))
    }
}
