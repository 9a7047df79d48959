//! Ending a call when its token ends. One connection may carry the calls of several users, so it stays.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{body::HttpBody, http::HeaderMap};
use bytes::Bytes;
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};
use tonic::{Status, body::Body};

use super::watch_frames::PREFIX_BYTES;
use crate::error::{Error, Reason};

/// The call may have been half way.
pub fn token_ended() -> Error {
    let message = "the token has ended: it was replaced, or its user was removed";
    Error::not_applied(Reason::Unauthenticated, message).unknown()
}

/// A response's messages, cut short between two of them with [`token_ended`].
///
/// A message may come in several frames, if they are ready together and the first has its prefix.
pub struct UntilEnded {
    /// `None` once it has been cut.
    messages: Option<Body>,
    /// The rest of the message that has begun, and after a cut the trailers.
    owed: VecDeque<Result<Frame<Bytes>, Status>>,
    ended: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl UntilEnded {
    pub fn new(messages: Body, ended: CancellationToken) -> Self {
        let ended = Box::pin(ended.cancelled_owned());
        Self { messages: Some(messages), owed: VecDeque::new(), ended }
    }

    fn cut(&mut self) {
        if self.messages.take().is_some() {
            let mut trailers = HeaderMap::new();
            let added = Status::from(token_ended()).add_header(&mut trailers);
            self.owed.push_back(added.map(|()| Frame::trailers(trailers)));
        }
    }
}

/// How much of the message that starts in `frame` is yet to come.
fn missing_bytes(frame: &Frame<Bytes>) -> usize {
    match frame.data_ref().and_then(|data| data.split_first_chunk::<PREFIX_BYTES>()) {
        Some((&[_, length @ ..], rest)) => {
            (u32::from_be_bytes(length) as usize).saturating_sub(rest.len())
        }
        None => 0,
    }
}

impl HttpBody for UntilEnded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        if this.messages.is_some() && this.ended.as_mut().poll(cx).is_ready() {
            this.cut();
        }
        let Some(messages) = this.messages.as_mut().filter(|_| this.owed.is_empty()) else {
            return Poll::Ready(this.owed.pop_front());
        };
        let first = ready!(Pin::new(&mut *messages).poll_frame(cx));
        let mut missing = if let Some(Ok(frame)) = &first { missing_bytes(frame) } else { 0 };
        while missing > 0
            && let Poll::Ready(Some(next)) = Pin::new(&mut *messages).poll_frame(cx)
        {
            let data = next.as_ref().ok().and_then(Frame::data_ref);
            missing = data.map_or(0, |data| missing.saturating_sub(data.len()));
            this.owed.push_back(next);
        }
        Poll::Ready(first)
    }

    fn is_end_stream(&self) -> bool {
        self.owed.is_empty() && self.messages.as_ref().is_none_or(Body::is_end_stream)
    }
}

/// As [`UntilEnded`], and frees what a stream holds as soon as its token ends. That alone acts only
/// when it is polled, which stops while the caller reads nothing.
pub fn dropped_when_ended(messages: Body, ended: CancellationToken) -> Body {
    let over = ended.child_token();
    let messages = Arc::new(Mutex::new(UntilEnded::new(messages, ended)));
    let body = Droppable { messages: messages.clone(), _ends_task: over.clone().drop_guard() };
    tokio::spawn(async move {
        over.cancelled().await;
        messages.lock().cut();
    });
    Body::new(body)
}

/// Messages that a task may cut.
struct Droppable {
    messages: Arc<Mutex<UntilEnded>>,
    _ends_task: DropGuard,
}

impl HttpBody for Droppable {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Pin::new(&mut *self.messages.lock()).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.messages.lock().is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{StreamExt, stream};
    use http_body_util::BodyExt;
    use tonic::Code;

    use super::*;

    #[tokio::test]
    async fn an_unread_stream_is_freed_at_once_and_cut_after_the_message_that_has_begun() {
        let (ended, freed) = (CancellationToken::new(), CancellationToken::new());
        let held = freed.clone().drop_guard();
        let pieces = stream::iter(["\0\0\0\0\x03a", "b", "c"]).cycle().map(move |piece| {
            let _held = &held;
            Ok::<_, Infallible>(piece)
        });
        let mut body =
            dropped_when_ended(Body::new(axum::body::Body::from_stream(pieces)), ended.clone());
        body.frame().await.unwrap().unwrap();
        ended.cancel();
        freed.cancelled().await;

        let rest = BodyExt::collect(body).await.unwrap();
        let status = Status::from_header_map(rest.trailers().unwrap()).unwrap();
        assert_eq!(status.code(), Code::Unauthenticated);
        assert_eq!(rest.to_bytes(), "bc");
    }
}
