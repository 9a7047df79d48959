//! The gRPC port: it turns calls into transactions for the node, and outcomes into responses.
//!
//! One `SetNx { key: "job", value: "ann" }` goes this way, all on the task of its call:
//!
//! ```text
//! gate        checks the access token and the cluster id, before the body is read
//! ending      cuts the call short if that token ends meanwhile
//! admission   counts the call, and charges its body to the memory budget as it arrives
//! router      finds the service
//! kv          `set_nx`, which is `unary::<SetNxRequest>`
//! methods     the request becomes Op { key: "job", Set { "ann", when absent, return previous } }
//! txn         the operation becomes a `PermittedTxn`: within the limits, and the caller's rights
//!   Node::transact commits and applies it, and returns Reply { done: true, token: 7 }
//! methods     the reply becomes SetNxResponse { set: true, token: 7 }
//! admission   the response holds its part of the budget until it is in the socket
//! ```
//!
//! A failure at any step is an [`Error`], which `status` turns into a code and a note of whether the
//! write may have happened. `pipeline` takes many calls from one stream through the same translation;
//! the Rust client sends all its key operations that way. `lock`, `watch`, `cluster`, `users`, `insight` and
//! `health` are the other services.

mod admission;
mod cluster;
mod ending;
mod gate;
mod health;
mod insight;
mod kv;
mod limits;
mod lock;
mod methods;
mod pipeline;
mod pipeline_input;
mod router;
mod status;
mod txn;
mod users;
mod watch;
mod watch_frames;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use axum::http::{HeaderMap, header::USER_AGENT};
use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
use prost::Message;
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use self::{
    admission::{Admission, respond},
    gate::{Gate, WaitedSince},
    limits::DEADLINE_MARGIN_MAX,
    watch_frames::SharedEvents,
};
use crate::{
    activity::{Protocol, Tally},
    audit::Caller,
    error::Error,
    http2,
    limits::{CHUNK_BYTES, CLIENT_PING, STREAMS_PER_CONNECTION_MAX, WAIT},
    listener::Accepted,
    node::Node,
};

type RpcResult<T> = Result<Response<T>, Status>;
type RpcStream<T> = BoxStream<'static, Result<T, Status>>;

/// What a call needs. This one type implements the traits of all the services.
#[derive(Clone)]
struct GrpcService {
    node: Node,
    admission: Admission,
    shared_events: SharedEvents,
}

/// Serves until the node is stopping and every call has ended.
pub async fn serve(node: Node, connections: impl Stream<Item = Accepted>) -> Result<()> {
    let admission = Admission::new(node.budget().clone());
    let shared_events = SharedEvents::new(node.budget().clone());
    let service = GrpcService { node: node.clone(), admission, shared_events };
    let gate = Arc::new(Gate::new(service)?);
    let admit = tower::service_fn(move |request| gate.clone().admit(request));
    http2::server()
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
        .http2_keepalive_interval(Some(CLIENT_PING))
        .http2_keepalive_timeout(Some(CLIENT_PING))
        .serve_with_incoming_shutdown(
            admit,
            connections.map(Ok::<_, Infallible>),
            node.stopping().cancelled(),
        )
        .await?;
    Ok(())
}

/// Who has made a call.
fn caller<T>(request: &Request<T>) -> &Caller {
    request.extensions().get().expect("the gate lets in only health checks without one")
}

/// How long to work on a call whose caller waits for `timeout`.
fn with_margin(timeout: Duration) -> Duration {
    timeout - (timeout / 10).min(DEADLINE_MARGIN_MAX)
}

fn time_limit(headers: &HeaderMap) -> Duration {
    let header = headers.get("grpc-timeout").and_then(|header| header.to_str().ok());
    header.and_then(parse_timeout).map_or(WAIT, with_margin)
}

/// Parses a `grpc-timeout` header, which is up to eight digits and a unit.
fn parse_timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}

/// Divides messages into runs of about [`CHUNK_BYTES`].
fn in_chunks<M: Message>(messages: impl IntoIterator<Item = M>) -> impl Iterator<Item = Vec<M>> {
    let mut messages = messages.into_iter();
    std::iter::from_fn(move || {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while bytes < CHUNK_BYTES
            && let Some(message) = messages.next()
        {
            bytes += message.encoded_len();
            chunk.push(message);
        }
        (!chunk.is_empty()).then_some(chunk)
    })
}

impl GrpcService {
    /// When to give up on a call: a little before its caller does, so that the caller learns why.
    fn deadline<T>(&self, request: &Request<T>) -> Instant {
        self.arrival(request) + time_limit(request.metadata().as_ref())
    }

    /// When a call's wait limit began.
    fn arrival<T>(&self, request: &Request<T>) -> Instant {
        request.extensions().get().map_or_else(|| self.node.arrival(), |&WaitedSince(it)| it)
    }

    /// Where a caller's requests are counted.
    fn tally(&self, user: &str, address: SocketAddr, headers: &HeaderMap) -> Arc<Tally> {
        let name = headers.get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
        self.node.callers().tally(user, address.ip(), Protocol::Grpc, name)
    }

    /// Runs a call, and records its duration in the metrics.
    fn counted<T>(
        &self,
        command: &'static str,
        call: impl Future<Output = T>,
    ) -> impl Future<Output = T> {
        let started = Instant::now();
        call.inspect(move |_| {
            self.node.metrics().request(Protocol::Grpc, command, started.elapsed())
        })
    }

    /// Runs a call whose reply is small whenever it has changed something.
    async fn reply<T: Message>(
        &self,
        command: &'static str,
        call: impl Future<Output = Result<T, Error>>,
    ) -> RpcResult<T> {
        self.unreserved_response(self.counted(command, call).await?)
    }

    /// A large reply is refused if it does not fit, so its call must have changed nothing.
    fn unreserved_response<T: Message>(&self, reply: T) -> RpcResult<T> {
        let permit = self.admission.unreserved_reply(reply.encoded_len())?;
        Ok(respond(reply, permit))
    }
}
