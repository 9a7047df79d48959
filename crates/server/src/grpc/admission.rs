//! What gRPC calls may hold: how many there are, and their part of the memory budget.
//!
//! HTTP/2 bounds each stream, but a client may open thousands and then read none. So a request holds
//! a permit from its first bytes until it is answered, and a reply until its last byte is in the socket.
//!
//! A reply's size is not known until its request has run, and by then a write cannot be taken back.
//! Each request is of one of three kinds, so that to be refused for memory always means "not applied":
//!
//! | The request | Such as | Its reply |
//! |---|---|---|
//! | has a small reply | `Set`, `Renew`, `Release` | always passes |
//! | has a large one only if it changed nothing | `Get`, `SetNx`, `Acquire` | is refused if it is large and does not fit |
//! | may write and have a large one | `GetSet`, a `Txn` that sets and gets | has the most it can need reserved first |
//!
//! A watch takes permits for its own responses. A backup holds none, as it is sent a piece at a time. Nor
//! does the buffer that tonic keeps for each stream, which is as large as its largest message.

use std::{mem, sync::Arc};

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};
use tonic::{Status, body::Body};

use super::router::{Request, Response, Router};
use crate::{
    budget::{MemoryBudget, MemoryPermit, ReplyReservation, over_budget},
    error::{Error, Reason},
    limits::{CALL_BYTES_FREE, CALLS_MAX},
};

/// Lets calls in while there is a place and memory for them.
#[derive(Clone)]
pub struct Admission {
    calls: Arc<Semaphore>,
    budget: MemoryBudget,
}

/// In a response's extensions: the permits of its messages that are yet to be encoded.
#[derive(Clone, Default)]
pub struct Unsent(Arc<Mutex<Vec<MemoryPermit>>>);

/// Bytes on their way to the socket, and what is given back when they are there.
struct Sending<T> {
    bytes: Bytes,
    _held: T,
}

impl Admission {
    pub fn new(budget: MemoryBudget) -> Self {
        Self { calls: Arc::new(Semaphore::new(CALLS_MAX)), budget }
    }

    pub fn permit(&self) -> MemoryPermit {
        self.budget.permit(CALL_BYTES_FREE)
    }

    /// Sets memory aside for the replies of writes that have yet to run. `None` if they need none.
    pub async fn reserve(
        &self,
        bytes: usize,
        deadline: Instant,
    ) -> Result<Option<ReplyReservation>, Error> {
        if bytes == 0 {
            return Ok(None);
        }
        // Boxed, so that the many calls that reserve nothing have smaller futures.
        Box::pin(self.budget.reserve(bytes, deadline)).await.map(Some).ok_or_else(over_budget)
    }

    /// A permit for a reply that had no reservation. If the reply is large, its request must have
    /// changed nothing, because the error says so.
    pub fn unreserved_reply(&self, bytes: usize) -> Result<MemoryPermit, Error> {
        let mut permit = self.permit();
        if permit.hold_reply(bytes) { Ok(permit) } else { Err(over_budget()) }
    }

    /// Runs a call, unless there are too many.
    pub async fn run(&self, request: Request, router: &Router) -> Result<Response, Error> {
        let Ok(call) = self.calls.clone().try_acquire_owned().map(Arc::new) else {
            let message = "this node has 100,000 calls under way already";
            return Err(Error::not_applied(Reason::Overloaded, message));
        };
        let permit = Arc::new(Mutex::new(self.permit()));
        let request = match request.uri().path() {
            // A pipeline charges each message itself, so that it can refuse a call and keep the stream.
            "/nxkv.v1.Kv/Pipeline" => request,
            _ => request.map(|body| counted(body, permit.clone())),
        };
        let Ok(mut response) = router.run(request).await;
        drop(permit);

        let unsent = response.extensions_mut().remove::<Unsent>();
        let hold = move |bytes| {
            let permits = unsent.as_ref().map(|unsent| mem::take(&mut *unsent.0.lock()));
            held_until_sent(bytes, (call.clone(), permits))
        };
        Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold)))))
    }
}

/// The same bytes, which keep `held` until the last of them is in the socket.
pub fn held_until_sent(bytes: Bytes, held: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Sending { bytes, _held: held })
}

/// Charges a body to `permit` as it arrives. It fails rather than wait for memory: many bodies that lay
/// unread would use up their connection's window, and keep the calls that have memory from ending.
fn counted(body: Body, permit: Arc<Mutex<MemoryPermit>>) -> Body {
    let mut bytes = 0;
    Body::new(StreamBody::new(BodyStream::new(body).map(move |frame| {
        let frame: Frame<Bytes> = frame?;
        bytes += frame.data_ref().map_or(0, Bytes::len);
        if permit.lock().try_hold(bytes) { Ok(frame) } else { Err(Status::from(over_budget())) }
    })))
}

impl Unsent {
    /// Call this as the message goes to the encoder.
    pub fn add(&self, permit: MemoryPermit) {
        self.0.lock().push(permit);
    }
}

impl<T> AsRef<[u8]> for Sending<T> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A response whose message has a permit.
pub fn respond<T>(message: T, permit: MemoryPermit) -> tonic::Response<T> {
    let mut response = tonic::Response::new(message);
    if !permit.is_free() {
        response.extensions_mut().insert(Unsent(Arc::new(Mutex::new(vec![permit]))));
    }
    response
}
