//! The Redis port.
//!
//! `nxkv_redis` knows the protocol and what each command means. This side does the waiting:
//!
//! - `connection` takes a client's requests a batch at a time, and gets each answered in order;
//! - `socket` reads and writes, within its share of the memory;
//! - `feed` writes the messages that a connection has subscribed to;
//! - `replies` tells how much of that a write's reply may need;
//! - `scheduler` sees scripts through the Lua threads and the log;
//! - `host` tells commands about the node.

mod connection;
mod feed;
mod host;
mod replies;
mod scheduler;
mod socket;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::Context;
use futures::{Stream, StreamExt};
use nxkv_machine::{command::Refusal, explain};
use nxkv_redis::{ErrorCode, RedisSession, ScriptLane, Value};
use tokio::task::JoinSet;

use self::{
    connection::RedisConnection, host::NodeHost, scheduler::ScriptScheduler, socket::Socket,
};
use crate::{
    access::PortAccess,
    budget::MemoryBudget,
    error::{Effect, Error, Reason},
    limits::REDIS_BYTES_FREE,
    listener,
    node::Node,
};

/// Serves until the node is stopping and every connection has ended.
pub async fn serve(
    node: Node,
    access: PortAccess,
    budget: MemoryBudget,
    connections: impl Stream<Item = listener::Accepted>,
) -> anyhow::Result<()> {
    let server = RedisServer::new(node.clone(), access, budget);
    let mut connections = pin!(connections.take_until(node.stopping().cancelled()).fuse());
    let mut open = JoinSet::new();
    let serving = async {
        loop {
            tokio::select! {
                Some(connection) = connections.next() => drop(open.spawn(server.clone().serve(connection))),
                Some(ended) = open.join_next() => ended?,
                else => return Ok(()),
            }
        }
    };
    let served = tokio::select! {
        served = serving => Some(served),
        () = server.quick.died() => None,
        () = server.slow.died() => None,
    };
    served.context("a Lua thread has died")?
}

/// What all Redis connections share.
#[derive(Clone)]
struct RedisServer {
    host: Arc<NodeHost>,
    /// The id of the newest connection.
    last_id: Arc<AtomicU64>,
    budget: MemoryBudget,
    quick: Arc<ScriptScheduler>,
    slow: Arc<ScriptScheduler>,
}

impl RedisServer {
    /// Starts the Lua threads, which end when the last clone is dropped.
    fn new(node: Node, access: PortAccess, budget: MemoryBudget) -> Self {
        let host = Arc::new(NodeHost::new(node, access));
        let [quick, slow] =
            [ScriptLane::Quick, ScriptLane::Slow].map(|lane| ScriptScheduler::start(&host, lane));
        Self { host, last_id: Arc::default(), budget, quick, slow }
    }

    /// Serves one connection. Once `Node::stopping` is cancelled it answers what it has begun, and ends.
    async fn serve(self, stream: listener::Accepted) {
        let host = self.host.clone();
        let session = RedisSession::new(host.clone(), self.last_id.fetch_add(1, Relaxed) + 1);
        let socket = Socket::new(stream, self.budget.permit(REDIS_BYTES_FREE));
        host.connections.fetch_add(1, Relaxed);
        if let Err(error) = RedisConnection::new(self, socket, session).serve().await {
            tracing::debug!("a Redis connection ended: {error}");
        }
        host.connections.fetch_sub(1, Relaxed);
    }
}

/// The reply to a request that the node could not serve.
fn failure(error: &Error) -> Value {
    let code = match error.reason {
        _ if error.effect() == Effect::Unknown => ErrorCode::OutcomeUnknown,
        Reason::Unavailable | Reason::Overloaded => ErrorCode::TryAgain,
        Reason::WrongType => return ErrorCode::WrongType.reply(explain(Refusal::WrongType)),
        Reason::Full => ErrorCode::Full,
        _ => ErrorCode::Refused,
    };
    code.reply(error)
}
