//! `Kv.Pipeline`: many callers' transactions over one stream.
//!
//! The work is done on tasks of its own. A response stream is not polled while its client is not
//! reading, and a write that was stopped half way would keep its place in the node's queue.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use nxkv_machine::{PermittedTxn, Principal};
use nxkv_proto::v1::{
    PipelineResponse, TxnResponse,
    pipeline_request::Call,
    pipeline_response::{Answer, answer},
};
use prost::Message;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

use super::{
    GrpcService, RpcStream,
    admission::Unsent,
    ending::token_ended,
    in_chunks,
    limits::{
        GROUP_CALLS_MAX, GROUP_RESERVED_BYTES_MAX, GROUPS_MAX, OUTBOX_RESPONSES_MAX, SMALL_BYTES,
        UNCOUNTED_CALLS_MAX,
    },
    pipeline_input::Input,
    txn::{self, Translated, TxnDecoder},
    with_margin,
};
use crate::{
    activity::{Protocol, Tally},
    budget::{MemoryPermit, RESERVED_BYTES_MAX, over_budget},
    error::Error,
    limits::WAIT,
    node::{Order, accepted},
};

const _: () = assert!(GROUP_RESERVED_BYTES_MAX <= RESERVED_BYTES_MAX);

type Outbox = mpsc::Sender<Result<(PipelineResponse, MemoryPermit), Status>>;

/// Calls that run together, since they have the same [`GroupKey`].
#[derive(Default)]
struct Group {
    txns: Vec<PermittedTxn>,
    /// One for each transaction, until it is answered.
    calls: Vec<Option<PendingCall>>,
    timeout: Option<Duration>,
    reserve_bytes: usize,
}

/// What keeps calls from running together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    /// Alone, reads need not go through the log.
    is_read: bool,
    /// The timeout of a call in a hurry must not fail the others.
    timeout_log2: u32,
    /// A reservation may wait or be refused, which must not happen to a claim beside it.
    reserves: bool,
}

struct PendingCall {
    tag: u64,
    command: &'static str,
    decoder: TxnDecoder,
}

pub fn serve(
    service: GrpcService,
    by: Arc<Principal>,
    tally: Arc<Tally>,
    input: Input,
) -> Response<RpcStream<PipelineResponse>> {
    let (outbox, responses) = mpsc::channel(OUTBOX_RESPONSES_MAX);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        // The gate ends the responses, but cannot while the client does not read them.
        let ended = service.node.access().ended(&by);
        let taking = take_calls(&service, &by, &tally, input, &outbox);
        let taken = ended.run_until_cancelled(taking).await;
        if let Err(status) = taken.unwrap_or_else(|| Err(token_ended().into())) {
            let _ = outbox.send(Err(status)).await;
        }
    }));
    let unsent = Unsent::default();
    let permits = unsent.clone();
    let responses = ReceiverStream::new(responses).map_ok(move |(response, permit)| {
        // The stream owns the task.
        _ = &task;
        permits.add(permit);
        response
    });
    let mut response = Response::new(responses.boxed());
    response.extensions_mut().insert(unsent);
    response
}

async fn take_calls(
    service: &GrpcService,
    by: &Principal,
    tally: &Tally,
    mut input: Input,
    outbox: &Outbox,
) -> Result<(), Status> {
    let node = &service.node;
    let mut running = JoinSet::new();
    let ending = loop {
        // What comes while every place is taken goes together. One message for each place would hold a
        // steady caller to a few calls a commit.
        let has_waited = await_place(&mut running).await;
        let (calls, arrival) = match input.next(node, has_waited).await {
            Ok(Some(taken)) => taken,
            Ok(None) => break Ok(()),
            Err(status) => break Err(status),
        };
        tally.add(calls.len() as u64);
        let mut permit = service.admission.permit();
        let fits_budget = permit.try_hold(calls.iter().map(held_bytes).sum());
        if !fits_budget && calls.len() > UNCOUNTED_CALLS_MAX {
            break Err(over_budget().into());
        }
        let (permit, mut calls) = (Arc::new(permit), calls.into_iter());
        while calls.len() > 0 {
            let (groups, refused) = sort(calls.by_ref().take(GROUP_CALLS_MAX), by, fits_budget);
            send(service, refused, outbox).await;
            for group in groups {
                await_place(&mut running).await;
                running.spawn(run(service.clone(), group, arrival, permit.clone(), outbox.clone()));
            }
        }
    };
    running.join_all().await;
    ending
}

/// Returns once one more group may run, and tells whether it had to wait.
async fn await_place(running: &mut JoinSet<()>) -> bool {
    while running.try_join_next().is_some() {}
    running.len() == GROUPS_MAX && running.join_next().await.is_some()
}

fn held_bytes(call: &Call) -> usize {
    size_of::<Call>() + call.encoded_len()
}

fn answer(tag: u64, result: Result<TxnResponse, Error>) -> Answer {
    let result =
        result.map_or_else(|error| answer::Result::Failure(error.into()), answer::Result::Txn);
    Answer { tag, result: Some(result) }
}

/// Translates calls and sorts them into groups. Also returns the answers of those that cannot run.
fn sort(
    calls: impl Iterator<Item = Call>,
    by: &Principal,
    fits_budget: bool,
) -> (Vec<Group>, Vec<Answer>) {
    let (mut open, mut groups, mut refused) = (BTreeMap::<_, Group>::new(), Vec::new(), Vec::new());
    for Call { tag, txn, timeout_ms } in calls {
        let request = txn.unwrap_or_default();
        let command = txn::name(&request);
        let timeout = if timeout_ms == 0 { WAIT } else { Duration::from_millis(timeout_ms.into()) };
        let fits = fits_budget || request.encoded_len() <= SMALL_BYTES;
        let Translated { txn, reserve_bytes, decoder } =
            match if fits { txn::guarded(request, by) } else { Err(over_budget()) } {
                Ok(translated) => translated,
                Err(error) => {
                    refused.push(answer(tag, Err(error)));
                    continue;
                }
            };
        let key = GroupKey {
            is_read: txn.is_read(),
            timeout_log2: timeout.as_millis().ilog2(),
            reserves: reserve_bytes > 0,
        };
        let group = open.entry(key).or_default();
        if group.reserve_bytes + reserve_bytes > GROUP_RESERVED_BYTES_MAX {
            groups.push(mem::take(group));
        }
        group.txns.push(txn);
        group.calls.push(Some(PendingCall { tag, command, decoder }));
        group.timeout = Some(group.timeout.map_or(timeout, |other| other.min(timeout)));
        group.reserve_bytes += reserve_bytes;
    }
    groups.extend(open.into_values());
    (groups, refused)
}

async fn run(
    service: GrpcService,
    group: Group,
    arrival: Instant,
    _requests: Arc<MemoryPermit>,
    outbox: Outbox,
) {
    let Group { txns, mut calls, timeout, reserve_bytes } = group;
    let (node, started) = (&service.node, Instant::now());
    let deadline = arrival + with_margin(timeout.unwrap_or(WAIT));
    let reservation = match service.admission.reserve(reserve_bytes, deadline).await {
        Ok(reservation) => reservation,
        Err(error) => {
            let refused = calls.iter().flatten().map(|call| answer(call.tag, Err(error.clone())));
            return send(&service, refused.collect(), &outbox).await;
        }
    };
    let mut execution = node.execute(txns, Order::Any, deadline);
    let (mut answers, mut took) = (Vec::with_capacity(calls.len()), None);
    while let Some((place, outcome)) = execution.next().await {
        let PendingCall { tag, command, decoder } =
            calls[place].take().expect("each has one result");
        node.metrics().request(
            Protocol::Grpc,
            command,
            *took.get_or_insert_with(|| started.elapsed()),
        );
        answers.push(answer(tag, outcome.and_then(accepted).map(|it| decoder.response(it))));
        // Others wait for a reservation to end, so it must not last while a slow client is waited for.
        if execution.is_between_rounds() && reservation.is_none() {
            send(&service, mem::take(&mut answers), &outbox).await;
            took = None;
        }
    }
    if let Some(reservation) = reservation {
        let permit = reservation.shrink_to(encoded_bytes(&answers));
        let mut chunks: Vec<_> =
            in_chunks(answers).map(|it| (it, service.admission.permit())).collect();
        // The last chunk to leave holds the memory of them all.
        chunks.last_mut().expect("a group has a call").1 = permit;
        deliver(&service, chunks, &outbox).await;
    }
}

/// Sends answers that had no reservation. A large one is of a call that changed nothing, so if it does
/// not fit in the budget it becomes a refusal, which is small.
async fn send(service: &GrpcService, answers: Vec<Answer>, outbox: &Outbox) {
    let charge = |mut answers: Vec<Answer>| {
        let permit = service.admission.unreserved_reply(encoded_bytes(&answers));
        let permit = permit.unwrap_or_else(|error| {
            let is_large = |it: &&mut Answer| {
                matches!(&it.result, Some(answer::Result::Txn(txn)) if txn.encoded_len() > SMALL_BYTES)
            };
            for large in answers.iter_mut().filter(is_large) {
                *large = answer(large.tag, Err(error.clone()));
            }
            service.admission.permit()
        });
        (answers, permit)
    };
    // All chunks are charged first: while one waited for a slow client, the rest would go uncounted.
    deliver(service, in_chunks(answers).map(charge).collect(), outbox).await;
}

async fn deliver(service: &GrpcService, chunks: Vec<(Vec<Answer>, MemoryPermit)>, outbox: &Outbox) {
    for (answers, permit) in chunks {
        let response = PipelineResponse { answers, follower: !service.node.is_leader() };
        // If the client has gone, this task is about to be stopped.
        let _ = outbox.send(Ok((response, permit))).await;
    }
}

fn encoded_bytes(answers: &[Answer]) -> usize {
    answers.iter().map(Message::encoded_len).sum()
}
