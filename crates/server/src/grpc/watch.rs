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
use futures::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use nxkv_machine::{Change, command::Item};
use nxkv_proto::v1::{Event, WatchRequest, WatchResponse, event::Kind};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tonic::{
    Status, Streaming,
    metadata::{GRPC_CONTENT_TYPE, MetadataValue},
};
use tonic_prost::ProstDecoder;

use super::{
    GrpcService, caller, in_chunks,
    methods::value_type,
    watch_frames::{Frames, SharedEvents},
};
use crate::{
    budget::MemoryPermit,
    error::Error,
    limits::{
        CALL_BYTES_FREE, REQUEST_BYTES_MAX, TURN_BYTES_MIN, WATCH_RESPONSE_BYTES,
        WATCH_RETRY_INTERVAL, WATCH_SILENCE_MAX,
    },
    node::{Filter, Node, OpenWatch, Start},
};

pub const PATH: &str = "/nxkv.v1.Watch/Watch";

/// The events that a response gathers when the budget has no room. One small event may come on top.
const SMALL_RESPONSE_BYTES: usize = CALL_BYTES_FREE / 2;
/// What a response may take outside the budget: enough for those events.
const FREE_BYTES: usize = 2 * CALL_BYTES_FREE;

/// The responses of a watch that has started.
struct Updates {
    node: Node,
    shared: SharedEvents,
    watch: OpenWatch,
}

/// A response, and the revision up to which it delivers.
struct Update {
    frames: Frames,
    permit: MemoryPermit,
    revision: u64,
}

/// A key of the initial state, as if it had just been put.
fn initial_event(item: Item) -> Event {
    let r#type = value_type(item.r#type());
    let Item { key, value, revision, token, .. } = item;
    Event { kind: Kind::Put.into(), key, value, revision, token, r#type }
}

fn public_event(event: nxkv_machine::Event) -> Event {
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
fn progress(revision: u64) -> Frames {
    Frames::whole(&WatchResponse { revision, ..WatchResponse::default() })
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
    if head.headers.get("grpc-encoding").is_some_and(|encoding| encoding != "identity") {
        let mut status = Status::unimplemented("compressed requests are not supported");
        status
            .metadata_mut()
            .insert("grpc-accept-encoding", MetadataValue::from_static("identity"));
        return Err(status);
    }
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
    // A slice would keep the whole request in memory for as long as the watch lasts.
    let key = Bytes::copy_from_slice(&key);
    let (node, shared) = (service.node.clone(), service.shared_events.clone());
    let (watch, state) = node.watch(&by, Filter { db, key, prefix }, start, deadline).await?;

    let (bytes, items) = state.map_or((0, Vec::new()), |state| (state.bytes, state.items));
    let initial = initial_responses(items, service.admission.unreserved_reply(bytes)?);
    let delivered = watch.started_after;
    let updates = stream::try_unfold(Updates { node, shared, watch }, |updates| async {
        Ok(Some((updates.next().await?, updates)))
    });
    let first = stream::iter(initial.chain([progress(delivered).pieces]));
    Ok(first.map(Ok).chain(one_at_a_time(updates, delivered)))
}

/// `permit` is for all of `items`. A response takes only its share, as it may outlast the watch.
fn initial_responses(
    items: Vec<Item>,
    mut permit: MemoryPermit,
) -> impl Iterator<Item = Vec<Bytes>> {
    in_chunks(items.into_iter().map(initial_event)).map(move |events| {
        let frames = Frames::whole(&WatchResponse { events, revision: 0, initial: true });
        let share = permit.split(frames.bytes);
        frames.holding(share)
    })
}

/// Sends one response at a time, and word of `delivered` while the next is slow to come: turns and
/// memory can take seconds, and a client takes a silent watch for a broken one.
fn one_at_a_time(
    updates: impl Stream<Item = Result<Update, Error>>,
    delivered: u64,
) -> impl Stream<Item = Result<Vec<Bytes>, Error>> {
    // Its one permit goes with each response, and comes back when that is in the socket.
    let unsent = Arc::new(Semaphore::new(1));
    stream::unfold((Box::pin(updates), delivered), move |(mut updates, mut delivered)| {
        let unsent = unsent.clone();
        async move {
            let unsent = unsent.acquire_owned().await;
            let response = match timeout(WATCH_SILENCE_MAX, updates.next()).await {
                Ok(update) => update?.map(|Update { frames, permit, revision }| {
                    delivered = revision;
                    frames.holding((permit, unsent))
                }),
                Err(_) => Ok(progress(delivered).holding(unsent)),
            };
            Some((response, (updates, delivered)))
        }
    })
}

impl Updates {
    async fn next(&self) -> Result<Update, Error> {
        loop {
            self.watch.ready().await?;
            self.node.turns().take(TURN_BYTES_MIN).await;
            let Some(update) = self.gather()? else {
                sleep(WATCH_RETRY_INTERVAL).await;
                continue;
            };
            if update.frames.bytes > FREE_BYTES {
                self.node.turns().take(update.frames.bytes).await;
            }
            return Ok(update);
        }
    }

    /// `None` if there is no memory for a large event. The events then stay in the history, which is
    /// bounded, and the watcher keeps none.
    fn gather(&self) -> Result<Option<Update>, Error> {
        let mut permit = self.node.budget().permit(FREE_BYTES);
        let has_room = permit.hold_spare(WATCH_RESPONSE_BYTES + FREE_BYTES);
        let (events, revision) =
            self.watch.read(if has_room { WATCH_RESPONSE_BYTES } else { SMALL_RESPONSE_BYTES })?;
        let events: Vec<_> = events.into_iter().map(public_event).collect();
        let Some(frames) = self.shared.frames(&events, revision) else {
            self.watch.rewind(events[0].revision);
            return Ok(None);
        };
        assert!(permit.try_hold(frames.own_bytes), "an event is smaller encoded than in memory");
        Ok(Some(Update { frames, permit, revision }))
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tonic::Code;

    use super::*;
    use crate::{
        budget::MemoryBudget,
        limits::{CLIENT_BYTES_MAX, MIB},
    };

    #[tokio::test(start_paused = true)]
    async fn a_slow_update_is_preceded_by_progress_and_an_unsent_response_by_nothing() {
        let slow = stream::iter([8, 9]).then(|revision| async move {
            sleep(WATCH_SILENCE_MAX * 5 / 2).await;
            Ok(Update {
                frames: progress(revision),
                permit: MemoryBudget::new().permit(0),
                revision,
            })
        });
        let mut responses = pin!(one_at_a_time(slow, 7));
        for revision in [7, 7, 8, 8, 8] {
            assert_eq!(responses.next().await.unwrap().unwrap(), progress(revision).pieces);
        }
        let _unsent = responses.next().await;
        assert!(timeout(WATCH_SILENCE_MAX * 9, responses.next()).await.is_err());
    }

    #[test]
    fn a_piece_of_the_initial_state_holds_only_its_share() {
        let budget = MemoryBudget::new();
        let mut permit = budget.permit(0);
        assert!(permit.try_hold(64 * MIB));
        let item = Item { value: vec![7; MIB].into(), ..Item::default() };
        let _unsent = initial_responses(vec![item; 63], permit).next();
        assert!(budget.permit(0).try_hold(CLIENT_BYTES_MAX - 2 * MIB));
        assert!(!budget.permit(0).try_hold(CLIENT_BYTES_MAX - MIB));
    }

    #[tokio::test]
    async fn a_compressed_request_is_unimplemented() {
        let request = |encoding, flag| {
            let head = Request::builder().header("grpc-encoding", encoding);
            head.body(Body::from(vec![flag, 0, 0, 0, 0])).unwrap()
        };
        assert_eq!(decode(request("gzip", 1_u8)).await.unwrap_err().code(), Code::Unimplemented);
        decode(request("identity", 0)).await.unwrap();
    }
}
