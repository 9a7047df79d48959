//! The Redis port.
//!
//! `nxkv_redis` knows the protocol and what each command means. This side does the waiting:
//!
//! - `connection` takes a client's requests a batch at a time, and gets each answered in order;
//! - `socket` reads and writes, within its share of the memory;
//! - `programs` sees scripts through the Lua threads and the log.

mod connection;
mod programs;
mod socket;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::Context;
use futures::{Stream, StreamExt};
use nxkv_machine::View;
use nxkv_redis::{Facts, Host, Lane, Session, Value};
use tokio::task::JoinSet;

use self::{connection::Connection, programs::Runner, socket::Socket};
use crate::{
    access::Access,
    budget::MemoryBudget,
    error::{Effect, Error, Reason},
    limits::REDIS_BYTES_FREE,
    listener,
    node::Node,
};

/// Serves until the node is stopping and every connection has ended.
pub async fn serve(
    node: Node,
    access: Access,
    budget: MemoryBudget,
    connections: impl Stream<Item = listener::Connection>,
) -> anyhow::Result<()> {
    let front = Front::new(node.clone(), access, budget);
    let mut connections = pin!(connections.take_until(node.stopping().cancelled()).fuse());
    let mut open = JoinSet::new();
    let serving = async {
        loop {
            tokio::select! {
                Some(connection) = connections.next() => drop(open.spawn(front.clone().serve(connection))),
                Some(ended) = open.join_next() => ended?,
                else => return Ok(()),
            }
        }
    };
    let served = tokio::select! {
        served = serving => Some(served),
        () = front.quick.died() => None,
        () = front.slow.died() => None,
    };
    served.context("a Lua thread has died")?
}

#[derive(Clone)]
struct Front {
    host: Arc<Local>,
    budget: MemoryBudget,
    quick: Arc<Runner>,
    slow: Arc<Runner>,
}

impl Front {
    /// Starts the Lua threads, which end when the last clone is dropped.
    fn new(node: Node, access: Access, budget: MemoryBudget) -> Self {
        let host = Arc::new(Local {
            node,
            access,
            started: Instant::now(),
            last_id: AtomicU64::new(0),
            connections: AtomicUsize::new(0),
        });
        let [quick, slow] = [Lane::Quick, Lane::Slow].map(|lane| Runner::start(&host, lane));
        Self { host, budget, quick, slow }
    }

    /// Serves one connection. Once `Node::stopping` is cancelled it answers what it has begun, and ends.
    async fn serve(self, stream: listener::Connection) {
        let host = self.host.clone();
        let session = Session::new(host.clone(), host.last_id.fetch_add(1, Relaxed) + 1);
        let socket = Socket::new(stream, self.budget.permit(REDIS_BYTES_FREE));
        host.connections.fetch_add(1, Relaxed);
        if let Err(error) = Connection::new(self, socket, session).serve().await {
            tracing::debug!("a Redis connection ended: {error}");
        }
        host.connections.fetch_sub(1, Relaxed);
    }
}

/// What commands may know without asking another node.
struct Local {
    node: Node,
    access: Access,
    started: Instant,
    last_id: AtomicU64,
    connections: AtomicUsize,
}

impl Host for Local {
    fn with_view(&self, read: &mut dyn FnMut(&dyn View)) {
        read(&self.node.view());
    }

    fn requires_token(&self) -> bool {
        !self.access.is_open()
    }

    fn accepts_token(&self, token: &[u8]) -> bool {
        self.access.role(token.trim_ascii()).is_some()
    }

    fn facts(&self) -> Facts {
        let status = self.node.status();
        Facts {
            run_id: self.node.origin(),
            uptime: self.started.elapsed(),
            connections: self.connections.load(Relaxed),
            node_id: status.id,
            leader_id: status.leader_id,
            voters: self.node.voters(),
        }
    }
}

/// Some clients send a request again on TRYAGAIN, so that is only for one that certainly had no effect.
/// None does on ERR.
fn failure(error: &Error) -> Value {
    let code = match error.reason {
        _ if error.effect() == Effect::Unknown => "ERR outcome unknown:",
        Reason::Unavailable | Reason::Overloaded => "TRYAGAIN not applied:",
        Reason::Full => "OOM",
        _ => "ERR",
    };
    Value::error(format!("{code} {error}"))
}
