//! Taking calls from a pipeline's stream, and telling how old they may be, so that none is applied past its
//! wait limit.
//!
//! A message that is there already when the stream is polled may have come at any time since the last
//! one was taken. If that was long ago, the same goes for all that are behind it, until the stream is
//! next found empty.

use std::pin::{Pin, pin};

use futures::{StreamExt, future::poll_immediate, stream::Peekable};
use nxkv_proto::v1::{PipelineRequest, pipeline_request::Call};
use prost::Message;
use tokio::time::Instant;
use tonic::{Status, Streaming};

use super::limits::{GROUP_CALLS_MAX, UNREAD_MAX};
use crate::{error::Error, limits::CHUNK_BYTES, node::Node};

/// The client's side of one pipeline.
pub struct Input {
    requests: Peekable<Streaming<PipelineRequest>>,
    taken: Instant,
    /// Set while the stream has a backlog that may be this old.
    since: Option<Instant>,
}

impl Input {
    /// `opened` is the earliest that the stream may have reached this node.
    pub fn new(requests: Streaming<PipelineRequest>, opened: Instant) -> Self {
        Self { requests: requests.peekable(), taken: opened, since: None }
    }

    /// The calls of the next message, and the earliest that they may have arrived. With `gathers`, also
    /// those that wait behind it, up to about a group's worth. `None` at the stream's end.
    pub async fn next(
        &mut self,
        node: &Node,
        gathers: bool,
    ) -> Result<Option<(Vec<Call>, Instant)>, Status> {
        let (request, arrival) = {
            let mut next = pin!(node.stopping().run_until_cancelled(self.requests.next()));
            match poll_immediate(&mut next).await {
                Some(request) => (request, self.since.unwrap_or(self.taken).min(node.arrival())),
                None => (next.await, node.arrival()),
            }
        };
        self.taken = Instant::now();
        self.since = Some(arrival).filter(|arrival| self.taken - *arrival > UNREAD_MAX);
        // Calls may have been on their way, so a stop says nothing of their outcomes.
        let request = request.ok_or_else(|| Error::stopping().unknown())?;
        let Some(mut request) = request.transpose()? else { return Ok(None) };
        if gathers {
            self.gather(&mut request).await;
        }
        Ok(Some((request.calls, arrival)))
    }

    /// Leaves an error, or the end, for the next call of [`Self::next`].
    async fn gather(&mut self, first: &mut PipelineRequest) {
        let mut bytes = first.encoded_len();
        while first.calls.len() < GROUP_CALLS_MAX && bytes < CHUNK_BYTES {
            let next = poll_immediate(Pin::new(&mut self.requests).next_if(Result::is_ok)).await;
            let Some(Some(Ok(next))) = next else {
                self.since = None;
                return;
            };
            bytes += next.encoded_len();
            first.calls.extend(next.calls);
        }
    }
}
