//! The `Watch` service. It writes its response body itself, as `watch_frames` explains.
//!
//! A watcher has one response on its way at a time. So one that does not read holds that and no more,
//! and one that reads slowly gets its events in fewer, larger responses.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use nxkv_machine::{Change, command::Item};
use nxkv_proto::v1::{Event, WatchRequest, WatchResponse, event::Kind};
use tokio::{sync::Semaphore, time::timeout};
use tonic::{Status, Streaming, metadata::GRPC_CONTENT_TYPE};
use tonic_prost::ProstDecoder;

use super::{
    GrpcService, caller, in_chunks,
    methods::value_type,
    watch_frames::{Frames, SharedEvents},
};
use crate::{
    error::Error,
    limits::{
        CALL_BYTES_FREE, CHUNK_BYTES, REQUEST_BYTES_MAX, TURN_BYTES_MIN, WATCH_PROGRESS_INTERVAL,
    },
    node::{Filter, Node, OpenWatch, Start},
};

pub const PATH: &str = "/nxkv.v1.Watch/Watch";

/// The events that a response gathers when the budget has no room. One small event may come on top.
const SCANT_BYTES: usize = CALL_BYTES_FREE / 2;
const FREE_BYTES: usize = 2 * CALL_BYTES_FREE;

/// The responses of a watch that has started.
struct Updates {
    node: Node,
    shared: SharedEvents,
    watch: OpenWatch,
    /// The revision of the last response.
    delivered: u64,
    /// Its one permit goes with each response, and comes back when that is in the socket.
    unsent: Arc<Semaphore>,
    waiting: Option<Waiting>,
}

/// A response that waits for its turn.
struct Waiting {
    turn: BoxFuture<'static, ()>,
    pieces: Vec<Bytes>,
    revision: u64,
}

fn present(item: Item) -> Event {
    let r#type = value_type(item.r#type());
    let Item { key, value, revision, token, .. } = item;
    Event { kind: Kind::Put.into(), key, value, revision, token, r#type }
}

fn change(event: nxkv_machine::Event) -> Event {
    let kind = match event.change {
        Change::Put => Kind::Put,
        Change::Delete => Kind::Delete,
        Change::Expire => Kind::Expire,
        Change::Flush => Kind::Flush,
    };
    let (value, token) = event.value_and_token();
    let (kind, r#type) = (kind.into(), value_type(event.value_type()));
    Event { kind, key: event.key, value, revision: event.revision, token, r#type }
}

/// Word that there is nothing new up to `revision`.
fn progress(revision: u64) -> Vec<Bytes> {
    Frames::whole(&WatchResponse { revision, ..WatchResponse::default() }).pieces
}

pub async fn serve(State(service): State<GrpcService>, request: Request) -> Response {
    let started = async {
        let request = decode(request).await?;
        Ok::<_, Status>(service.counted("watch", start(&service, request)).await?)
    };
    match started.await {
        Ok(responses) => ([(CONTENT_TYPE, GRPC_CONTENT_TYPE)], body(responses)).into_response(),
        Err(status) => status.into_http(),
    }
}

async fn decode(request: Request) -> Result<tonic::Request<WatchRequest>, Status> {
    let (head, body) = request.into_parts();
    let decoder = ProstDecoder::<WatchRequest>::default();
    let mut messages = Streaming::new_request(decoder, body, None, Some(REQUEST_BYTES_MAX));
    match (messages.message().await?, messages.message().await?) {
        (Some(only), None) => Ok(tonic::Request::from_http(Request::from_parts(head, only))),
        _ => Err(Status::internal("a watch takes one message")),
    }
}

/// A watch ends only with an error, which goes in the trailers.
fn body(responses: impl Stream<Item = Result<Vec<Bytes>, Error>> + Send + 'static) -> Body {
    let frames = responses.flat_map(|response| {
        stream::iter(match response {
            Ok(pieces) => pieces.into_iter().map(Frame::data).collect(),
            Err(error) => {
                let mut trailers = HeaderMap::new();
                Status::from(error).add_header(&mut trailers).expect("a status is escaped");
                vec![Frame::trailers(trailers)]
            }
        })
    });
    Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)))
}

async fn start(
    service: &GrpcService,
    request: tonic::Request<WatchRequest>,
) -> Result<impl Stream<Item = Result<Vec<Bytes>, Error>> + use<>, Error> {
    // A caller's deadline is for the whole watch.
    let deadline = service.deadline(&request).min(Node::deadline());
    let by = caller(&request).principal.clone();
    let WatchRequest { key, prefix, from_revision, initial_state, db } = request.into_inner();
    let start = match (from_revision, initial_state) {
        (0, false) => Start::Now,
        (0, true) => Start::WithState,
        (from, false) => Start::From(from),
        _ => return Err(Error::invalid("from_revision and initial_state exclude each other")),
    };
    let (node, shared) = (service.node.clone(), service.shared_events.clone());
    let (watch, state) = node.watch(&by, Filter { db, key, prefix }, start, deadline).await?;

    let (bytes, items) = state.map_or((0, Vec::new()), |state| (state.bytes, state.items));
    let permit = Arc::new(service.admission.unreserved_reply(bytes)?);
    let initial = in_chunks(items.into_iter().map(present)).map(move |events| {
        Frames::whole(&WatchResponse { events, revision: 0, initial: true }).holding(permit.clone())
    });
    let (delivered, unsent) = (watch.started_after, Arc::new(Semaphore::new(1)));
    let updates = Updates { node, shared, watch, delivered, unsent, waiting: None };
    let updates = stream::try_unfold(updates, |mut updates| async {
        Ok(Some((updates.next().await?, updates)))
    });
    Ok(stream::iter(initial).chain(stream::iter([progress(delivered)])).map(Ok).chain(updates))
}

impl Updates {
    async fn next(&mut self) -> Result<Vec<Bytes>, Error> {
        let mut waiting = match self.waiting.take() {
            Some(waiting) => waiting,
            None => self.gather().await?,
        };
        // A crowd's megabytes can take seconds, and a client takes a silent watch for a broken one.
        if timeout(WATCH_PROGRESS_INTERVAL, &mut waiting.turn).await.is_err() {
            self.waiting = Some(waiting);
            return Ok(progress(self.delivered));
        }
        self.delivered = waiting.revision;
        Ok(waiting.pieces)
    }

    async fn gather(&mut self) -> Result<Waiting, Error> {
        let unsent = self.unsent.clone().acquire_owned().await;
        self.watch.ready().await?;
        self.node.turns().take(TURN_BYTES_MIN).await;

        let mut permit = self.node.budget().permit(FREE_BYTES);
        let has_room = permit.hold_reply(CHUNK_BYTES + FREE_BYTES);
        let (events, revision) =
            self.watch.read(if has_room { CHUNK_BYTES } else { SCANT_BYTES })?;
        let events: Vec<_> = events.into_iter().map(change).collect();
        let frames = self.shared.frames(&events, revision)?;
        assert!(permit.try_hold(frames.own_bytes), "an event is smaller encoded than in memory");
        let turn = match frames.bytes > FREE_BYTES {
            true => self.node.turns().take(frames.bytes).boxed(),
            false => std::future::ready(()).boxed(),
        };
        Ok(Waiting { turn, pieces: frames.holding((permit, unsent)), revision })
    }
}
