//! The Redis port's connections, for CLIENT LIST and CLIENT KILL, and the timing of their commands.
//!
//! A connection counts its commands by itself, and publishes its state once a batch, under a lock that
//! only a listing ever contends for.

use std::{
    collections::BTreeMap,
    mem,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use nxkv_redis::{
    ClientInfo, RedisSession, ReplySlot, SessionState, SlowCommand, limits::SLOW_COMMAND,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::slow_log::SlowLog;
use crate::{
    activity::{Protocol, Tally},
    listener::Accepted,
    node::Node,
};

/// Every open connection, and the latest slow commands.
pub struct Clients {
    node: Node,
    open: Mutex<BTreeMap<u64, Arc<Entry>>>,
    last_id: AtomicU64,
    /// The connections that wait for a lock.
    lock_waits: AtomicUsize,
    pub slow_log: SlowLog,
}

/// What the list knows of one connection.
struct Entry {
    id: u64,
    address: SocketAddr,
    local_address: SocketAddr,
    opened: Instant,
    /// Has it answer what it has read, and then close.
    closing: CancellationToken,
    /// Closes it at once.
    killed: CancellationToken,
    published: Mutex<Published>,
}

/// A connection's state as of its last batch.
struct Published {
    session: SessionState,
    active: Instant,
    /// The last command, and how many there have been.
    command: &'static str,
    commands: u64,
    is_blocked: bool,
}

/// What a connection waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocked {
    ForLock,
    ForElement,
}

impl Clients {
    pub fn new(node: Node) -> Self {
        let (open, last_id, lock_waits, slow_log) = Default::default();
        Self { node, open, last_id, lock_waits, slow_log }
    }

    /// Lists a connection until the result is dropped.
    pub fn open(
        self: &Arc<Self>,
        stream: &Accepted,
        closing: CancellationToken,
        killed: CancellationToken,
    ) -> OpenClient {
        let (id, now) = (self.last_id.fetch_add(1, Relaxed) + 1, Instant::now());
        let (session, command, commands, is_blocked) = Default::default();
        let published =
            Mutex::new(Published { session, active: now, command, commands, is_blocked });
        let (address, local_address) = (stream.from, stream.to);
        let entry =
            Arc::new(Entry { id, address, local_address, opened: now, closing, killed, published });
        self.open.lock().insert(id, entry.clone());
        let (tally, unpublished, blocked, took) = Default::default();
        let clients = self.clone();
        OpenClient { clients, entry, tally, began: now, took, command, unpublished, blocked }
    }

    pub fn count(&self) -> usize {
        self.open.lock().len()
    }

    /// How many connections there have ever been.
    pub fn received(&self) -> u64 {
        self.last_id.load(Relaxed)
    }

    pub fn lock_waits(&self) -> usize {
        self.lock_waits.load(Relaxed)
    }

    /// All connections, or the one with this id.
    pub fn list(&self, id: Option<u64>) -> Vec<ClientInfo> {
        let ids = id.map_or(0..=u64::MAX, |id| id..=id);
        let entries: Vec<_> = self.open.lock().range(ids).map(|(_, it)| it.clone()).collect();
        let now = Instant::now();
        let describe = |entry: Arc<Entry>| {
            let published = entry.published.lock();
            ClientInfo {
                id: entry.id,
                address: entry.address,
                local_address: entry.local_address,
                age: now - entry.opened,
                idle: now - published.active,
                is_blocked: published.is_blocked,
                command: published.command,
                commands: published.commands,
                session: published.session.clone(),
            }
        };
        entries.into_iter().map(describe).collect()
    }

    /// Tells whether there was such a connection.
    pub fn disconnect(&self, id: u64, after_replies: bool) -> bool {
        let mut open = self.open.lock();
        match after_replies {
            // Its replies can take any time, so it stays where it can be seen and killed.
            true => open.get(&id).map(|entry| entry.closing.cancel()),
            false => open.remove(&id).map(|entry| entry.killed.cancel()),
        }
        .is_some()
    }
}

/// One connection's side of the list, through which it also reports to the metrics.
pub struct OpenClient {
    clients: Arc<Clients>,
    entry: Arc<Entry>,
    /// Looked up when there is something to count under its present name.
    tally: Option<Arc<Tally>>,
    /// When the batch began, and how long after that the latest reply came.
    began: Instant,
    took: Duration,
    command: &'static str,
    /// The commands answered since the last [`Self::publish`].
    unpublished: u64,
    blocked: Option<Blocked>,
}

impl OpenClient {
    pub fn id(&self) -> u64 {
        self.entry.id
    }

    pub fn begin_batch(&mut self) {
        (self.began, self.took) = (Instant::now(), Duration::ZERO);
    }

    /// Lists the connection as blocked, until its next reply.
    pub fn block(&mut self, blocked: Blocked, command: &'static str, session: &RedisSession) {
        (self.blocked, self.command) = (Some(blocked), command);
        if blocked == Blocked::ForLock {
            self.clients.lock_waits.fetch_add(1, Relaxed);
        }
        self.publish(session);
    }

    /// A command is slow by the time since the reply before it. So of those in a pipeline that ran
    /// together, only the first is in the log.
    pub fn answered(&mut self, slot: &ReplySlot, session: &RedisSession) {
        let took = self.began.elapsed();
        let own_time = took.saturating_sub(mem::replace(&mut self.took, took));
        self.command = slot.command;
        self.unpublished += 1;
        if self.unblock() {
            self.clients.node.metrics().waiting_request(Protocol::Redis, slot.command, took);
            // The rest of the batch was not waiting for the node.
            self.begin_batch();
            return self.publish(session);
        }
        self.clients.node.metrics().request(Protocol::Redis, slot.command, took);
        if own_time >= SLOW_COMMAND {
            self.log_slow(slot, own_time, session);
        }
    }

    /// Brings the list up to date, and adds the commands answered to the caller's tally.
    pub fn publish(&mut self, session: &RedisSession) {
        let mut published = self.entry.published.lock();
        if session.describe(&mut published.session) {
            self.tally = None;
        }
        (published.command, published.is_blocked) = (self.command, self.blocked.is_some());
        let commands = mem::take(&mut self.unpublished);
        if commands > 0 || published.is_blocked {
            published.active = self.began + self.took;
        }
        if commands > 0 {
            published.commands += commands;
            let SessionState { principal, name, lib_name, .. } = &published.session;
            let name = if name.is_empty() { lib_name } else { name };
            let (callers, host) = (self.clients.node.callers(), self.entry.address.ip());
            let look_up = || callers.tally(&principal.name, host, Protocol::Redis, name);
            self.tally.get_or_insert_with(look_up).add(commands);
        }
    }

    /// Tells whether it was blocked.
    fn unblock(&mut self) -> bool {
        if self.blocked == Some(Blocked::ForLock) {
            self.clients.lock_waits.fetch_sub(1, Relaxed);
        }
        self.blocked.take().is_some()
    }

    fn log_slow(&mut self, slot: &ReplySlot, took: Duration, session: &RedisSession) {
        self.publish(session);
        let SessionState { principal, name, .. } = self.entry.published.lock().session.clone();
        let unix_time = self.clients.node.env().unix();
        let (command, key, address) = (slot.command, slot.key.clone(), self.entry.address);
        self.clients.slow_log.push(|id| SlowCommand {
            id,
            unix_time,
            took,
            command,
            key,
            address,
            name,
            principal,
        });
    }
}

impl Drop for OpenClient {
    fn drop(&mut self) {
        self.unblock();
        self.clients.open.lock().remove(&self.entry.id);
    }
}
