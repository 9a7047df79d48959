//! Clients that keep a cluster busy, over both protocols and on every node, and record a history.
//!
//! A worker stays with one node, so that the others go on while a cut-off node holds its callers.
//! Each node also has a worker that only reads: it is never stuck in a write, and so is there to
//! hear a stale answer.
//!
//! ```text
//! worker, caller         clients of the string keys and locks; of queues, the hash lock and the channel
//! watcher, subscriber    those that only listen
//! ballast                one that fills the nodes' write buffers
//! connection             a client's way to its node, over which `grpc` and `redis` make the calls
//! journal                collects the history
//! ```
//!
//! [`Clients`] know a cluster only as [`Nodes`]. [`Traffic`] runs them against real processes, and the
//! simulation against its own.

mod ballast;
mod caller;
mod clients;
mod connection;
mod grpc;
mod journal;
mod nodes;
mod redis;
mod subscriber;
mod watcher;
mod worker;

use std::{io, sync::Arc, thread};

use futures::{FutureExt, future::BoxFuture};
use nxkv_client::Client;
use parking_lot::Mutex;
use tokio::{net::TcpStream, time::Instant};

pub use self::{
    clients::{Clients, Load, WATCHERS},
    connection::{Line, Protocol},
    journal::Journal,
    nodes::{Nodes, Ports, Socket},
    worker::Worker,
};
use crate::{
    Cluster, Node, checks, client_of, evidence::leave_evidence, harness::grpc::Channel,
    history::History,
};

/// The clients of a cluster of real processes.
pub struct Traffic<'a> {
    cluster: &'a Cluster,
    clients: Clients,
}

impl<'a> Traffic<'a> {
    pub fn start(cluster: &'a Cluster, load: Load) -> Self {
        let seats = cluster.nodes().len().max(3);
        Self {
            cluster,
            clients: Clients::start(cluster.roster.clone(), seats, load, Instant::now()),
        }
    }

    /// See [`Clients::add_ballast`].
    pub fn add_ballast(&mut self) {
        self.clients.add_ballast();
    }

    /// Records what the test is doing, for whoever reads the history.
    pub fn note(&self, what: impl Into<String>) {
        self.clients.note(what);
    }

    /// Waits until this many more writes have been answered.
    pub async fn progress(&self, writes: usize) {
        self.clients.progress(writes).await;
    }

    /// Demands progress of a healthy cluster, reads every key once more, and checks the history.
    pub async fn finish(mut self) -> History {
        self.clients.finish().await;
        self.cluster.assert_replicas_agree().await;
        let complaints = self.cluster.complaints();
        assert!(complaints.is_empty(), "{}", complaints.join("\n"));

        let history = self.clients.journal().take();
        if let Err(violation) = checks::check(&history) {
            leave_evidence(self.cluster.dir(), &history, violation.key);
            panic!("{violation}");
        }
        history
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        let history = self.clients.journal().take();
        if thread::panicking() && !history.operations.is_empty() {
            leave_evidence(self.cluster.dir(), &history, None);
        }
    }
}

impl Nodes for Mutex<Vec<Node>> {
    fn all(&self) -> Vec<Arc<dyn Ports>> {
        self.lock().iter().map(|node| Arc::new(node.clone()) as _).collect()
    }

    /// It calls through the nodes' proxies, where its replies can be dropped.
    fn client(&self) -> Client {
        client_of(&self.lock().iter().map(|node| node.grpc_proxy().address()).collect::<Vec<_>>())
    }
}

impl Ports for Node {
    fn number(&self) -> usize {
        Node::number(self)
    }

    fn grpc(&self) -> Channel {
        self.channel()
    }

    fn redis(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        async { Ok(Box::new(TcpStream::connect(self.redis_address()).await?) as _) }.boxed()
    }
}
