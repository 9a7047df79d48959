//! What the calls may hold together: how many there are, their requests, and their unsent replies.
//!
//! HTTP/2 bounds each stream, but a client may open thousands and then read none. So a large request
//! holds a share of the room from its first bytes until it is answered, and a large reply until its
//! last byte is in the socket. Watches and backups take no share: they are sent a piece at a time.
//! Nor does the buffer that tonic keeps for each stream, which is as large as its largest message.

use std::{mem, sync::Arc};

use axum::{body::Body, extract::Request, middleware::Next, response::Response};
use bytes::Bytes;
use futures::StreamExt;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tonic::Status;

use crate::{
    budget::{self, MemoryBudget, MemoryPermit},
    error::{Error, Reason},
    limits::{CALL_BYTES_FREE, CALLS_MAX},
};

#[derive(Clone)]
pub struct Memory {
    calls: Arc<Semaphore>,
    room: MemoryBudget,
    /// Apart, as reads queue for room, and would take all that came free.
    read_room: MemoryBudget,
}

/// In a response's extensions: the shares of its messages that are yet to be encoded.
#[derive(Clone, Default)]
pub struct Unsent(Arc<Mutex<Vec<MemoryPermit>>>);

/// Bytes on their way to the socket, and what is given back when they are there.
struct Sending<T> {
    bytes: Bytes,
    _held: T,
}

pub fn no_room() -> Error {
    Error::not_applied(Reason::Overloaded, budget::EXHAUSTED)
}

impl Memory {
    pub fn new(room: MemoryBudget) -> Self {
        let read_room = room.clone();
        Self { calls: Arc::new(Semaphore::new(CALLS_MAX)), room, read_room }
    }

    pub fn share(&self) -> MemoryPermit {
        self.room.permit(CALL_BYTES_FREE)
    }

    /// The only kind of share that may be waited for.
    pub fn read_share(&self) -> MemoryPermit {
        self.read_room.permit(CALL_BYTES_FREE)
    }

    /// Runs a call, unless there are too many.
    pub async fn run(&self, request: Request, next: Next) -> Result<Response, Error> {
        let Ok(call) = self.calls.clone().try_acquire_owned().map(Arc::new) else {
            let message = "this node has 100,000 calls under way already";
            return Err(Error::not_applied(Reason::Overloaded, message));
        };
        let share = Arc::new(Mutex::new(self.share()));
        let request = match request.uri().path() {
            // It has many callers, and refuses them one by one.
            "/nxkv.v1.Kv/Pipeline" => request,
            _ => request.map(|body| counted(body, share.clone())),
        };
        let mut response = next.run(request).await;
        drop(share);

        let unsent = response.extensions_mut().remove::<Unsent>();
        let hold = move |bytes| {
            let shares = unsent.as_ref().map(|unsent| mem::take(&mut *unsent.0.lock()));
            Bytes::from_owner(Sending { bytes, _held: (call.clone(), shares) })
        };
        Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold)))))
    }
}

/// A body fails rather than wait for room: unread, many would use up their connection's window, and
/// keep the calls that have room from ending.
fn counted(body: Body, share: Arc<Mutex<MemoryPermit>>) -> Body {
    let mut bytes = 0;
    Body::from_stream(body.into_data_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| Status::from_error(error.into()))?;
        bytes += chunk.len();
        if share.lock().try_hold(bytes) { Ok(chunk) } else { Err(Status::from(no_room())) }
    }))
}

impl Unsent {
    /// Call this as the message goes to the encoder.
    pub fn add(&self, share: MemoryPermit) {
        self.0.lock().push(share);
    }
}

impl<T> AsRef<[u8]> for Sending<T> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A response whose message has a share.
pub fn respond<T>(message: T, share: MemoryPermit) -> tonic::Response<T> {
    let mut response = tonic::Response::new(message);
    if !share.is_free() {
        response.extensions_mut().insert(Unsent(Arc::new(Mutex::new(vec![share]))));
    }
    response
}
