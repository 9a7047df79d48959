//! `Kv.Pipeline`: many callers' transactions over one stream.
//!
//! The work is done on tasks of its own. A response stream is not polled while its client is not
//! reading, and a write that was stopped half way would keep its room in the node's queue.

use std::{collections::BTreeMap, mem, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, future::poll_immediate};
use nxkv_machine::CheckedTxn;
use nxkv_proto::v1::{
    PipelineRequest, PipelineResponse, TxnResponse,
    pipeline_request::Call,
    pipeline_response::{Answer, answer},
};
use prost::Message;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status, Streaming};

use super::{
    Answers, Service, in_chunks,
    memory::{Unsent, no_room},
    patience_within,
    translate::{self, Plan},
};
use crate::{
    budget::MemoryPermit,
    error::Error,
    limits::WAIT,
    node::{Order, accepted},
};

/// The groups of one stream that run at once. A client that does not read is held back at that point.
const GROUPS_MAX: usize = 16;
const GROUP_CALLS_MAX: usize = 1_024;
/// A call or an answer up to this size passes even when the node has no room, so that locks go on.
const SMALL_BYTES: usize = 1_024;

/// A stream that is read this often is keeping up, even if it is never empty.
const UNREAD_MAX: Duration = Duration::from_millis(500);

type Outbox = mpsc::Sender<Result<(PipelineResponse, MemoryPermit), Status>>;

/// Calls that run together: all reads or all writes, with timeouts of about one length.
#[derive(Default)]
struct Group {
    txns: Vec<CheckedTxn>,
    callers: Vec<Option<Caller>>,
    timeout: Option<Duration>,
}

struct Caller {
    tag: u64,
    command: &'static str,
    plan: Plan,
}

/// Tells how old a stream's messages may be. They have lain in its buffer if it went unread for long,
/// and that goes for all of them until it is next found empty.
struct Backlog {
    taken: Instant,
    since: Option<Instant>,
}

impl Backlog {
    /// The earliest that the message just taken may have arrived. `read` is what the node says of that.
    fn arrival(&mut self, read: Instant, was_waiting: bool) -> Instant {
        let earliest = if was_waiting { self.since.unwrap_or(self.taken).min(read) } else { read };
        self.taken = Instant::now();
        self.since = Some(earliest).filter(|earliest| self.taken - *earliest > UNREAD_MAX);
        earliest
    }
}

pub fn serve(
    service: Service,
    requests: Streaming<PipelineRequest>,
) -> Response<Answers<PipelineResponse>> {
    let (outbox, responses) = mpsc::channel(4);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        if let Err(status) = take_calls(&service, requests, &outbox).await {
            let _ = outbox.send(Err(status)).await;
        }
    }));
    let unsent = Unsent::default();
    let shares = unsent.clone();
    let responses = ReceiverStream::new(responses).map_ok(move |(response, share)| {
        // The stream owns the task.
        _ = &task;
        shares.add(share);
        response
    });
    let mut response = Response::new(responses.boxed());
    response.extensions_mut().insert(unsent);
    response
}

async fn take_calls(
    service: &Service,
    mut requests: Streaming<PipelineRequest>,
    outbox: &Outbox,
) -> Result<(), Status> {
    let node = &service.node;
    let mut running = JoinSet::new();
    let mut backlog = Backlog { taken: Instant::now(), since: None };
    let ending = loop {
        let (request, arrival) = {
            let mut next = pin!(node.stopping().run_until_cancelled(requests.message()));
            match poll_immediate(&mut next).await {
                Some(request) => (request, backlog.arrival(node.arrival(), true)),
                None => (next.await, backlog.arrival(node.arrival(), false)),
            }
        };
        let mut calls = match request {
            Some(Ok(Some(request))) => request.calls.into_iter(),
            Some(Ok(None)) => break Ok(()),
            Some(Err(status)) => break Err(status),
            // Calls may have been on their way, so this says nothing of their outcomes.
            None => break Err(Error::stopping().unknown().into()),
        };
        let mut share = service.memory.share();
        let has_room = share.try_hold(calls.as_slice().iter().map(Message::encoded_len).sum());
        let share = Arc::new(share);
        while calls.len() > 0 {
            let (groups, refused) = sort(calls.by_ref().take(GROUP_CALLS_MAX), has_room);
            send(service, refused, false, outbox).await;
            for group in groups.into_values() {
                while running.try_join_next().is_some() {}
                if running.len() == GROUPS_MAX {
                    running.join_next().await;
                }
                running.spawn(run(service.clone(), group, arrival, share.clone(), outbox.clone()));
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
fn sort(
    calls: impl Iterator<Item = Call>,
    has_room: bool,
) -> (BTreeMap<(bool, u32), Group>, Vec<Answer>) {
    let (mut groups, mut refused) = (BTreeMap::<_, Group>::new(), Vec::new());
    for Call { tag, txn, timeout_ms } in calls {
        let request = txn.unwrap_or_default();
        let command = translate::name(&request);
        let timeout = if timeout_ms == 0 { WAIT } else { Duration::from_millis(timeout_ms.into()) };
        let fits = has_room || request.encoded_len() <= SMALL_BYTES;
        match if fits { translate::txn(request) } else { Err(no_room()) } {
            Ok((txn, plan)) => {
                let group = groups.entry((txn.is_read(), timeout.as_millis().ilog2())).or_default();
                group.txns.push(txn);
                group.callers.push(Some(Caller { tag, command, plan }));
                group.timeout = Some(group.timeout.map_or(timeout, |other| other.min(timeout)));
            }
            Err(error) => refused.push(answer(tag, Err(error))),
        }
    }
    (groups, refused)
}

async fn run(
    service: Service,
    group: Group,
    arrival: Instant,
    _requests: Arc<MemoryPermit>,
    outbox: Outbox,
) {
    let Group { txns, mut callers, timeout } = group;
    let (node, started) = (&service.node, Instant::now());
    let are_writes = !txns.iter().all(CheckedTxn::is_read);
    let mut execution =
        node.execute(txns, Order::Any, arrival + patience_within(timeout.unwrap_or(WAIT)));
    let (mut answers, mut took) = (Vec::with_capacity(callers.len()), None);
    while let Some((place, outcome)) = execution.next().await {
        let Caller { tag, command, plan } = callers[place].take().expect("each has one result");
        node.metrics().request("grpc", command, *took.get_or_insert_with(|| started.elapsed()));
        answers.push(answer(tag, outcome.and_then(accepted).map(|outcome| plan.response(outcome))));
        if execution.is_between_rounds() {
            send(&service, mem::take(&mut answers), are_writes, &outbox).await;
            took = None;
        }
    }
}

/// Replies for which there is no room become failures, which are small.
async fn send(service: &Service, answers: Vec<Answer>, may_have_written: bool, outbox: &Outbox) {
    let respond = |mut answers: Vec<Answer>| {
        let mut share = service.memory.share();
        if !share.try_hold(answers.iter().map(Message::encoded_len).sum()) {
            let error = if may_have_written { no_room().unknown() } else { no_room() };
            let is_large = |it: &&mut Answer| it.encoded_len() > SMALL_BYTES;
            for large in answers.iter_mut().filter(is_large) {
                *large = answer(large.tag, Err(error.clone()));
            }
        }
        (PipelineResponse { answers, follower: !service.node.is_leader() }, share)
    };
    // Every one has its share before any waits.
    for response in in_chunks(answers).map(respond).collect::<Vec<_>>() {
        // If the client has gone, this task is about to be stopped.
        let _ = outbox.send(Ok(response)).await;
    }
}
