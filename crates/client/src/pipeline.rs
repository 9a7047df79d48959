//! Many transactions over one stream.
//!
//! A unary call costs HTTP/2 headers and a task at both ends. Here the calls that are waiting leave
//! in one message, and nothing waits on a timer for more to come.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{Stream, stream};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use crate::{
    Error, Outcome, Result,
    limits::{self, CALL_FRAMING_BYTES, MESSAGE_BYTES_MAX, QUEUED_CALLS_MAX},
    proto::{
        PipelineRequest, PipelineResponse, TxnRequest, TxnResponse, pipeline_request::Call,
        pipeline_response::answer,
    },
    target::Target,
};

/// An open `Kv.Pipeline` stream.
pub struct Pipeline {
    queue: mpsc::Sender<Call>,
    callers: Arc<Mutex<Callers>>,
    _reader: AbortOnDropHandle<()>,
}

/// Those who wait for an answer, by the tags of their calls.
#[derive(Default)]
struct Callers {
    next_tag: u64,
    waiting: BTreeMap<u64, oneshot::Sender<Result<TxnResponse>>>,
    /// Why the stream ended, once it has.
    ended: Option<String>,
}

/// Takes a caller that stops waiting out of `Callers`.
struct Waiting<'a> {
    callers: &'a Mutex<Callers>,
    tag: u64,
}

/// A queue for calls, and the messages that they become.
pub fn queue() -> (mpsc::Sender<Call>, impl Stream<Item = PipelineRequest>) {
    let (queue, queued) = mpsc::channel(QUEUED_CALLS_MAX);
    (queue, gather(queued))
}

impl Pipeline {
    /// Takes over a stream that was opened with the messages of [`queue`]. `on_follower` is called for
    /// each response that says that its node is not the leader.
    pub fn start(
        queue: mpsc::Sender<Call>,
        answers: Streaming<PipelineResponse>,
        target: Arc<Target>,
        on_follower: impl Fn() + Send + 'static,
    ) -> Self {
        let callers = Arc::<Mutex<Callers>>::default();
        let reader = tokio::spawn(read(answers, callers.clone(), target, on_follower));
        Self { queue, callers, _reader: AbortOnDropHandle::new(reader) }
    }

    /// Sends one attempt, which the node may hold for `hold`.
    pub async fn call(&self, txn: TxnRequest, hold: Duration) -> Result<TxnResponse> {
        let slot = self.queue.reserve().await;
        let (reply, replied) = oneshot::channel();
        let (slot, tag) = {
            let mut callers = self.callers.lock();
            let (Ok(slot), None) = (slot, &callers.ended) else {
                let cause = callers.ended.as_deref().unwrap_or("the connection was lost");
                return Err(Error::unavailable(Outcome::NotApplied, cause));
            };
            callers.next_tag += 1;
            let tag = callers.next_tag;
            callers.waiting.insert(tag, reply);
            (slot, tag)
        };
        let _waiting = Waiting { callers: &self.callers, tag };
        let timeout_ms = limits::millis(hold).max(1).try_into().unwrap_or(u32::MAX);
        slot.send(Call { tag, txn: Some(txn), timeout_ms });
        // Whatever the stream's last status says, it does not speak for the calls left unanswered.
        replied.await.unwrap_or_else(|_| {
            let cause = self.callers.lock().ended.clone().unwrap_or_default();
            Err(Error::unavailable(Outcome::Unknown, cause))
        })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.callers.lock().waiting.remove(&self.tag);
    }
}

/// Turns queued calls into messages.
fn gather(queued: mpsc::Receiver<Call>) -> impl Stream<Item = PipelineRequest> {
    stream::unfold((queued, None), |(mut queued, left_over): (_, Option<Call>)| async move {
        let first = match left_over {
            Some(call) => call,
            None => {
                let call = queued.recv().await?;
                // One message of answers wakes many callers. Let the rest of them run first.
                tokio::task::yield_now().await;
                call
            }
        };
        let mut bytes = first.encoded_len();
        let mut calls = vec![first];
        while calls.len() < QUEUED_CALLS_MAX
            && let Ok(call) = queued.try_recv()
        {
            bytes += call.encoded_len() + CALL_FRAMING_BYTES;
            if bytes > MESSAGE_BYTES_MAX {
                return Some((PipelineRequest { calls }, (queued, Some(call))));
            }
            calls.push(call);
        }
        Some((PipelineRequest { calls }, (queued, None)))
    })
}

/// Hands out answers until the stream ends.
async fn read(
    mut answers: Streaming<PipelineResponse>,
    callers: Arc<Mutex<Callers>>,
    target: Arc<Target>,
    on_follower: impl Fn(),
) {
    let error = loop {
        let response = match target.message(answers.message().await) {
            Ok(response) => response,
            Err(error) => break error,
        };
        if response.follower {
            on_follower();
        }
        let mut callers = callers.lock();
        for answer in response.answers {
            let Some(caller) = callers.waiting.remove(&answer.tag) else { continue };
            // The caller may have left this instant.
            let _ = caller.send(match answer.result {
                Some(answer::Result::Txn(response)) => Ok(response),
                Some(answer::Result::Failure(failure)) => Err(failure.into()),
                None => Err(Error::unavailable(Outcome::Unknown, "the node's answer was empty")),
            });
        }
    };
    let mut callers = callers.lock();
    callers.ended = Some(error.message().to_owned());
    callers.waiting.clear();
}
