//! `Kv.Pipeline`: many callers' transactions over one stream.

use std::{future::ready, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use nxkv_machine::is_read;
use nxkv_proto::v1::{
    PipelineRequest, PipelineResponse, TxnResponse,
    pipeline_request::Call,
    pipeline_response::{Answer, answer},
};
use prost::Message;
use tokio::time::Instant;
use tonic::{Status, Streaming};

use super::{Answers, deadline_within, translate};
use crate::{
    error::Error,
    limits::CHUNK_BYTES,
    node::{Node, accepted},
};

/// The calls of one message are run in groups of this many, and this many groups at once. A client that
/// does not read its answers is held back at that point.
const GROUP_CALLS: usize = 256;
const GROUPS_MAX: usize = 32;

pub fn serve(node: Node, requests: Streaming<PipelineRequest>) -> Answers<PipelineResponse> {
    let stopping = node.stopping().clone();
    let requests = requests.take_until(stopping.clone().cancelled_owned());
    let groups = requests.map_ok(|request| stream::iter(request.calls).chunks(GROUP_CALLS).map(Ok));
    let answers = groups
        .try_flatten()
        .map_ok(move |calls| run(node.clone(), calls))
        .try_buffer_unordered(GROUPS_MAX)
        .map_ok(|responses| stream::iter(responses).map(Ok));
    // Calls may have been on their way as the stream ended, so it says nothing of their outcomes.
    let farewell = stream::once(async move { stopping.is_cancelled() })
        .filter_map(|stopped| ready(stopped.then(|| Err(Error::stopping().unknown().into()))));
    answers.try_flatten().chain(farewell).boxed()
}

fn answer(tag: u64, result: Result<TxnResponse, Error>) -> Answer {
    let result =
        result.map_or_else(|error| answer::Result::Failure(error.into()), answer::Result::Txn);
    Answer { tag, result: Some(result) }
}

async fn run(node: Node, calls: Vec<Call>) -> Result<Vec<PipelineResponse>, Status> {
    let started = Instant::now();
    let deadline = |call: &Call| match call.timeout_ms {
        0 => Node::deadline(),
        ms => deadline_within(Duration::from_millis(ms.into())),
    };
    let deadline = calls.iter().map(deadline).min().unwrap_or(started);

    // Reads go apart, since alone they need not go through the log.
    let mut answers = Vec::with_capacity(calls.len());
    let [mut reads, mut writes] = <[(Vec<_>, Vec<_>); 2]>::default();
    for Call { tag, txn, .. } in calls {
        let request = txn.unwrap_or_default();
        let name = translate::name(&request);
        match translate::txn(request) {
            Ok((txn, plan)) => {
                let (txns, callers) = if is_read(&txn) { &mut reads } else { &mut writes };
                txns.push(txn);
                callers.push((tag, name, plan));
            }
            Err(error) => answers.push(answer(tag, Err(error))),
        }
    }
    let (read, written) =
        tokio::join!(node.execute_each(reads.0, deadline), node.execute_each(writes.0, deadline));

    let took = started.elapsed();
    for ((tag, name, plan), outcome) in
        reads.1.into_iter().zip(read).chain(writes.1.into_iter().zip(written))
    {
        node.metrics().request("grpc", name, took);
        answers.push(answer(tag, outcome.and_then(accepted).map(|outcome| plan.response(outcome))));
    }
    let follower = !node.is_leader();
    Ok(in_chunks(answers).map(|answers| PipelineResponse { answers, follower }).collect())
}

/// Divides messages into runs of about [`CHUNK_BYTES`].
pub fn in_chunks<M: Message>(
    messages: impl IntoIterator<Item = M>,
) -> impl Iterator<Item = Vec<M>> {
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
