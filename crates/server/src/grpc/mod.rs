//! The gRPC port. `gate` admits each call, within the bounds of `memory`; the services turn it into
//! the command form and back.

mod cluster;
mod gate;
mod health;
mod kv;
mod lock;
mod memory;
mod pipeline;
mod status;
mod translate;
mod watch;

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use futures::{Stream, StreamExt, stream::BoxStream};
use nxkv_proto::v1::{
    DESCRIPTORS, cluster_server::ClusterServer, kv_server::KvServer, lock_server::LockServer,
    watch_server::WatchServer,
};
use prost::Message;
use tokio::time::Instant;
use tonic::{Request, Response, Status, service::Routes};

use self::memory::{Memory, no_room, respond};
use crate::{
    access::Access,
    budget::MemoryBudget,
    error::Error,
    http2,
    limits::{CHUNK_BYTES, CLIENT_PING, REQUEST_BYTES_MAX, STREAMS_PER_CONNECTION_MAX, WAIT},
    listener::Connection,
    node::Node,
};

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

/// Every service is this, under another trait.
#[derive(Clone)]
struct Service {
    node: Node,
    memory: Memory,
}

/// Serves until the node is stopping and every call has ended.
pub async fn serve(
    node: Node,
    access: Access,
    budget: MemoryBudget,
    connections: impl Stream<Item = Connection>,
) -> Result<()> {
    let service = Service { node: node.clone(), memory: Memory::new(budget) };
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let routes =
        Routes::new(KvServer::new(service.clone()).max_decoding_message_size(REQUEST_BYTES_MAX))
            .add_service(LockServer::new(service.clone()))
            .add_service(WatchServer::new(service.clone()))
            .add_service(ClusterServer::new(service.clone()))
            .add_service(tonic_health::pb::health_server::HealthServer::new(service.clone()))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
    let gate = axum::middleware::from_fn_with_state((service, access), gate::admit);

    http2::server()
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
        .http2_keepalive_interval(Some(CLIENT_PING))
        .http2_keepalive_timeout(Some(CLIENT_PING))
        .add_routes(routes.into_axum_router().layer(gate).into())
        .serve_with_incoming_shutdown(
            connections.map(Ok::<_, Infallible>),
            node.stopping().cancelled(),
        )
        .await?;
    Ok(())
}

fn patience_within(timeout: Duration) -> Duration {
    timeout - (timeout / 10).min(Duration::from_millis(100))
}

/// Up to eight digits and a unit.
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

impl Service {
    /// When to give up on a call: a little before its caller does, so that the caller learns why.
    fn deadline<T>(&self, request: &Request<T>) -> Instant {
        let header = request.metadata().get("grpc-timeout").and_then(|header| header.to_str().ok());
        self.node.arrival() + header.and_then(parse_timeout).map_or(WAIT, patience_within)
    }

    async fn counted<T>(&self, command: &'static str, call: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let result = call.await;
        self.node.metrics().request("grpc", command, started.elapsed());
        result
    }

    /// Runs a call that has one reply.
    async fn answer<T: Message>(
        &self,
        command: &'static str,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Answer<T> {
        let (reply, mut share) = (self.counted(command, call).await?, self.memory.share());
        match share.try_hold(reply.encoded_len()) {
            true => Ok(respond(reply, share)),
            false => Err(no_room().unknown().into()),
        }
    }
}
