//! Ending a call when its token ends. One connection may carry the calls of several users, so it stays.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    body::{Body, HttpBody},
    http::HeaderMap,
};
use bytes::Bytes;
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};
use tonic::Status;

use crate::error::{Error, Reason};

/// The call may have been half way.
pub fn token_ended() -> Error {
    let message = "the token has ended: it was replaced, or its user was removed";
    Error::not_applied(Reason::Unauthenticated, message).unknown()
}

/// A response's messages, cut short with [`token_ended`].
pub struct UntilEnded {
    /// `None` once it has been cut.
    messages: Option<Body>,
    ended: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl UntilEnded {
    pub fn new(messages: Body, ended: CancellationToken) -> Self {
        Self { messages: Some(messages), ended: Box::pin(ended.cancelled_owned()) }
    }
}

impl HttpBody for UntilEnded {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let this = self.get_mut();
        let Some(messages) = &mut this.messages else { return Poll::Ready(None) };
        if this.ended.as_mut().poll(cx).is_pending() {
            return Pin::new(messages).poll_frame(cx);
        }
        this.messages = None;
        let mut trailers = HeaderMap::new();
        let added = Status::from(token_ended()).add_header(&mut trailers);
        Poll::Ready(Some(added.map(|()| Frame::trailers(trailers)).map_err(axum::Error::new)))
    }

    fn is_end_stream(&self) -> bool {
        self.messages.as_ref().is_none_or(Body::is_end_stream)
    }
}

/// Frees what a stream holds as soon as its token ends. [`UntilEnded`], which must go round it, acts only
/// when it is polled, and that stops while the caller reads nothing.
pub fn dropped_when_ended(messages: Body, ended: &CancellationToken) -> Body {
    let (messages, over) = (Arc::new(Mutex::new(Some(messages))), ended.child_token());
    let body = Droppable { messages: messages.clone(), _ends_task: over.clone().drop_guard() };
    tokio::spawn(async move {
        over.cancelled().await;
        messages.lock().take();
    });
    Body::new(body)
}

/// Messages that a task may take away.
struct Droppable {
    messages: Arc<Mutex<Option<Body>>>,
    _ends_task: DropGuard,
}

impl HttpBody for Droppable {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        // If they have just gone, `UntilEnded` is woken to say why.
        self.messages.lock().as_mut().map_or(Poll::Pending, |it| Pin::new(it).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.messages.lock().as_ref().is_some_and(Body::is_end_stream)
    }
}
