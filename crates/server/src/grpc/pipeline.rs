//! `Kv.Pipeline`: many callers' transactions over one stream.
//!
//! The work is done on tasks of its own. A response stream is not polled while its client is not
//! reading, and a write that was stopped half way would keep its room in the node's queue.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use nxkv_machine::{command::Txn, is_read};
use nxkv_proto::v1::{
    PipelineRequest, PipelineResponse, TxnResponse,
    pipeline_request::Call,
    pipeline_response::{Answer, answer},
};
use tokio::{sync::mpsc, task::JoinSet, time::Instant};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::{
    Answers, in_chunks, patience_within,
    translate::{self, Plan},
};
use crate::{
    error::Error,
    limits::WAIT,
    node::{Node, Order, accepted},
};

/// The groups of one stream that run at once. A client that does not read is held back at that point.
const GROUPS_MAX: usize = 16;
const GROUP_CALLS_MAX: usize = 1_024;

type Outbox = mpsc::Sender<Result<PipelineResponse, Status>>;

/// Calls that run together: all reads or all writes, with timeouts of about one length.
#[derive(Default)]
struct Group {
    txns: Vec<Txn>,
    callers: Vec<Option<Caller>>,
    timeout: Option<Duration>,
}

struct Caller {
    tag: u64,
    command: &'static str,
    plan: Plan,
}

pub fn serve(node: Node, requests: Streaming<PipelineRequest>) -> Answers<PipelineResponse> {
    let (outbox, responses) = mpsc::channel(4);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        if let Err(status) = take_calls(&node, requests, &outbox).await {
            let _ = outbox.send(Err(status)).await;
        }
    }));
    // The stream owns the task.
    ReceiverStream::new(responses).inspect(move |_| _ = &task).boxed()
}

async fn take_calls(
    node: &Node,
    mut requests: Streaming<PipelineRequest>,
    outbox: &Outbox,
) -> Result<(), Status> {
    let mut running = JoinSet::new();
    let ending = loop {
        let mut calls = match node.stopping().run_until_cancelled(requests.message()).await {
            Some(Ok(Some(request))) => request.calls.into_iter(),
            Some(Ok(None)) => break Ok(()),
            Some(Err(status)) => break Err(status),
            // Calls may have been on their way, so this says nothing of their outcomes.
            None => break Err(Error::stopping().unknown().into()),
        };
        while calls.len() > 0 {
            let (groups, refused) = sort(calls.by_ref().take(GROUP_CALLS_MAX));
            send(node, refused, outbox).await;
            for group in groups.into_values() {
                while running.try_join_next().is_some() {}
                if running.len() == GROUPS_MAX {
                    running.join_next().await;
                }
                running.spawn(run(node.clone(), group, outbox.clone()));
            }
        }
    };
    running.join_all().await;
    ending
}

fn answer(tag: u64, result: Result<TxnResponse, Error>) -> Answer {
    let result =
        result.map_or_else(|error| answer::Result::Failure(error.into()), answer::Result::Txn);
    Answer { tag, result: Some(result) }
}

/// Reads go apart, since alone they need not go through the log. So do calls in a hurry, whose timeout
/// must not fail the others.
fn sort(calls: impl Iterator<Item = Call>) -> (BTreeMap<(bool, u32), Group>, Vec<Answer>) {
    let (mut groups, mut refused) = (BTreeMap::<_, Group>::new(), Vec::new());
    for Call { tag, txn, timeout_ms } in calls {
        let request = txn.unwrap_or_default();
        let command = translate::name(&request);
        let timeout = if timeout_ms == 0 { WAIT } else { Duration::from_millis(timeout_ms.into()) };
        match translate::txn(request) {
            Ok((txn, plan)) => {
                let group = groups.entry((is_read(&txn), timeout.as_millis().ilog2())).or_default();
                group.txns.push(txn);
                group.callers.push(Some(Caller { tag, command, plan }));
                group.timeout = Some(group.timeout.map_or(timeout, |other| other.min(timeout)));
            }
            Err(error) => refused.push(answer(tag, Err(error))),
        }
    }
    (groups, refused)
}

async fn run(node: Node, Group { txns, mut callers, timeout }: Group, outbox: Outbox) {
    let started = Instant::now();
    let mut execution = node.execute(txns, Order::Any, patience_within(timeout.unwrap_or(WAIT)));
    let (mut answers, mut took) = (Vec::with_capacity(callers.len()), None);
    while let Some((place, outcome)) = execution.next().await {
        let Caller { tag, command, plan } = callers[place].take().expect("each has one result");
        node.metrics().request("grpc", command, *took.get_or_insert_with(|| started.elapsed()));
        answers.push(answer(tag, outcome.and_then(accepted).map(|outcome| plan.response(outcome))));
        if execution.is_between_rounds() {
            send(&node, std::mem::take(&mut answers), &outbox).await;
            took = None;
        }
    }
}

async fn send(node: &Node, answers: Vec<Answer>, outbox: &Outbox) {
    for answers in in_chunks(answers) {
        // If the client has gone, this task is about to be stopped.
        let _ = outbox.send(Ok(PipelineResponse { answers, follower: !node.is_leader() })).await;
    }
}
