//! The Redis port, and in `sentinel` the Sentinel port.
//!
//! `nxkv_redis` knows the protocol and what each command means. This side does the waiting:
//!
//! - `connection` takes a client's requests a batch at a time, and gets each answered in order;
//! - `socket` reads and writes, within its share of the memory;
//! - `replies` tells how much of that memory a write's reply may need;
//! - `feed` writes the messages that a connection has subscribed to;
//! - `scheduler` sees scripts through the Lua threads and the log;
//! - `keys` lists and counts a caller's keys;
//! - `login` knows who the client is, and when its token ends;
//! - `clients` keeps the list of connections, and `slow_log` that of their slow commands;
//! - `host` tells commands about the node.

mod clients;
mod connection;
mod feed;
mod host;
mod keys;
mod login;
mod replies;
mod scheduler;
pub mod sentinel;
mod slow_log;
mod socket;

use std::{io, sync::Arc};

use anyhow::Context;
use futures::{Stream, StreamExt};
use nxkv_machine::{command::Refusal, explain};
use nxkv_redis::{ErrorCode, RedisSession, ScriptLane, Value};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::{
    connection::RedisConnection, host::NodeHost, login::Login, scheduler::ScriptScheduler,
    socket::Socket,
};
use crate::{
    error::{Effect, Error, Reason},
    limits::REDIS_BYTES_FREE,
    listener,
    node::{Contact, Node},
};

/// Serves until the node is stopping and every connection has ended.
pub async fn serve(
    node: Node,
    connections: impl Stream<Item = listener::Accepted>,
) -> anyhow::Result<()> {
    let server = RedisServer::new(node.clone());
    let serving =
        serve_each(&node, connections, node.stopping(), Contact::CutOff, |stream, closing| {
            server.clone().serve(stream, closing)
        });
    let served = tokio::select! {
        served = serving => Some(served),
        () = server.quick.died() => None,
        () = server.slow.died() => None,
    };
    served.context("a Lua thread has died")?
}

/// Runs `serve` on each connection, until `stopping` is cancelled and all have ended. Each gets a signal,
/// which is cancelled then, and also when the node's contact falls to `lost`: its client must go elsewhere.
async fn serve_each<F: Future<Output = ()> + Send + 'static>(
    node: &Node,
    connections: impl Stream<Item = listener::Accepted>,
    stopping: &CancellationToken,
    lost: Contact,
    mut serve: impl FnMut(listener::Accepted, CancellationToken) -> F,
) -> anyhow::Result<()> {
    let mut connections = Box::pin(connections);
    let (mut open, mut closing) = (JoinSet::new(), stopping.child_token());
    let (mut contact, mut was_lost) = (node.contact(), false);
    loop {
        tokio::select! {
            () = stopping.cancelled() => break,
            Some(stream) = connections.next() => drop(open.spawn(serve(stream, closing.child_token()))),
            Some(ended) = open.join_next() => ended?,
            Ok(()) = contact.changed() => {
                let is_lost = *contact.borrow_and_update() >= lost;
                if is_lost && !was_lost {
                    std::mem::replace(&mut closing, stopping.child_token()).cancel();
                }
                was_lost = is_lost;
            }
        }
    }
    // A client that comes back now must be refused, and not left waiting to be accepted.
    drop(connections);
    while let Some(ended) = open.join_next().await {
        ended?;
    }
    Ok(())
}

/// What all Redis connections share.
#[derive(Clone)]
struct RedisServer {
    host: Arc<NodeHost>,
    quick: Arc<ScriptScheduler>,
    slow: Arc<ScriptScheduler>,
}

impl RedisServer {
    /// Starts the Lua threads, which end when the last clone is dropped.
    fn new(node: Node) -> Self {
        let host = Arc::new(NodeHost::new(node));
        let [quick, slow] =
            [ScriptLane::Quick, ScriptLane::Slow].map(|lane| ScriptScheduler::start(&host, lane));
        Self { host, quick, slow }
    }

    /// Serves one connection. Once `closing` is cancelled it answers what it has read, and ends.
    async fn serve(self, stream: listener::Accepted, closing: CancellationToken) {
        let host = self.host.clone();
        let killed = CancellationToken::new();
        let client = host.clients.open(&stream, closing.clone(), killed.clone());
        let session = RedisSession::new(host.clone(), client.id());
        let login = Login::new(stream.from, &session, host.node.access());
        let ended = login.ended();
        let socket = Socket::new(stream, host.node.budget().permit(REDIS_BYTES_FREE));
        let connection = RedisConnection::new(self, socket, session, login, client, closing);
        let served = tokio::select! {
            // First, so that nothing is sent once the token has ended.
            biased;
            () = ended => Err(io::Error::other("its token has ended")),
            () = killed.cancelled() => Err(io::Error::other("CLIENT KILL has closed it")),
            served = connection.serve() => served,
        };
        if let Err(error) = served {
            tracing::debug!("a Redis connection ended: {error}");
        }
    }
}

/// The reply to a request that the node could not serve.
fn failure(error: &Error) -> Value {
    let code = match error.reason {
        _ if error.effect() == Effect::Unknown => ErrorCode::OutcomeUnknown,
        Reason::Unavailable | Reason::Overloaded => ErrorCode::TryAgain,
        Reason::WrongType => return ErrorCode::WrongType.reply(explain(Refusal::WrongType)),
        Reason::Forbidden | Reason::Unauthenticated => ErrorCode::NoPermission,
        Reason::Full => ErrorCode::Full,
        _ => ErrorCode::Refused,
    };
    code.reply(error)
}
