//! Seeing writes into the log exactly once.
//!
//! One task gathers the waiting jobs into a batch, numbers it in this process's session, and sends it
//! to the leader, which may be this node. It learns the outcome by applying the log like any replica.
//! Until then it sends the same batch to each new leader, and the session makes the copies harmless.
//!
//! A failure is "not applied" only for a job that is in no batch. A batch of which every copy was
//! rejected is dissolved, and its jobs wait again.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use nxkv_machine::{
    Answer,
    command::{Batch, Outcome, RequestId, Txn, op::Kind},
    op,
};
use nxkv_proto::peer::Proposal;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, MissedTickBehavior, interval, timeout_at},
};

use super::{
    Node,
    route::{Route, Signal},
};
use crate::{
    error::{Error, Reason},
    limits::{
        BATCH_BYTES, BATCH_OPS, BATCH_OPS_AMPLE, BATCH_OPS_EARLY, BATCHES_IN_FLIGHT,
        QUEUED_BYTES_EACH, QUEUED_BYTES_MAX, RETRY,
    },
};

/// After a rejection, a job with less time left than this fails at once. Sent again, it could be in
/// flight at its deadline, and its caller would be told less.
const LAST_CHANCE: Duration = Duration::from_millis(50);

type Answered = Vec<(Txn, Outcome)>;

pub struct Queue {
    jobs: mpsc::Sender<Job>,
    room: Arc<Semaphore>,
}

pub struct Job {
    txns: Vec<Txn>,
    deadline: Instant,
    /// Taken when the job fails.
    caller: Option<oneshot::Sender<Result<Answered, Error>>>,
    room: OwnedSemaphorePermit,
}

/// News from applying the log. It holds no more than the copies of batches that were sent.
#[derive(Default)]
pub struct Inbox {
    notices: Mutex<Vec<Notice>>,
    posted: Notify,
}

pub enum Notice {
    Answer(Answer),
    /// A snapshot replaced the state, perhaps past an answer.
    Skipped,
}

impl Inbox {
    pub fn post(&self, notice: Notice) {
        self.notices.lock().push(notice);
        self.posted.notify_one();
    }
}

impl Queue {
    pub fn new() -> (Self, mpsc::Receiver<Job>) {
        let (jobs, receiver) = mpsc::channel(QUEUED_BYTES_MAX / QUEUED_BYTES_EACH);
        (Self { jobs, room: Arc::new(Semaphore::new(QUEUED_BYTES_MAX)) }, receiver)
    }

    pub fn queued_bytes(&self) -> usize {
        QUEUED_BYTES_MAX - self.room.available_permits()
    }
}

impl Node {
    /// Puts transactions of `bytes` in all into one batch, and returns them with their outcomes.
    pub(super) async fn write(
        &self,
        txns: Vec<Txn>,
        bytes: usize,
        deadline: Instant,
    ) -> Result<Answered, Error> {
        self.member()?;
        let bytes = (bytes + txns.len() * QUEUED_BYTES_EACH).min(QUEUED_BYTES_MAX) as u32;
        let room = timeout_at(deadline, self.writes.room.clone().acquire_many_owned(bytes)).await;
        let Ok(Ok(room)) = room else {
            return Err(Error::not_applied(
                Reason::Overloaded,
                "64 MiB of writes are waiting already",
            ));
        };
        let (caller, reply) = oneshot::channel();
        let job = Job { txns, deadline, caller: Some(caller), room };
        self.writes.jobs.send(job).await.map_err(|_| Error::stopping())?;
        reply.await.map_err(|_| Error::stopping().unknown())?
    }
}

impl Job {
    fn is_wanted(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| !caller.is_closed())
    }

    fn ops(&self) -> usize {
        self.txns.iter().map(|txn| txn.ops.len()).sum()
    }

    fn cancels(&self) -> bool {
        let mut ops = self.txns.iter().flat_map(|txn| &txn.ops);
        ops.any(|op| matches!(op.kind, Some(Kind::Cancel(_))))
    }

    fn finish(&mut self, result: Result<Answered, Error>) {
        if let Some(caller) = self.caller.take() {
            // The caller may have gone.
            let _ = caller.send(result);
        }
    }
}

/// A batch that has no answer yet.
struct Flight {
    /// 0 for the batch that opens a session, which has no jobs.
    session: u64,
    jobs: Vec<Job>,
    batch: Bytes,
    made: Instant,
    /// The copies that were sent and not rejected.
    copies: u32,
    /// The present route has yet to take a copy.
    unsent: bool,
}

struct Proposer {
    node: Node,
    route: Route,
    session: Option<u64>,
    waiting: VecDeque<Job>,
    flights: BTreeMap<u64, Flight>,
    last_sequence: u64,
    /// The leader has rejected a batch; wait for the next beat.
    resting: bool,
}

pub async fn run(node: Node, mut jobs: mpsc::Receiver<Job>) -> Result<()> {
    let mut proposer = Proposer {
        route: Route::new(node.clone()),
        node: node.clone(),
        session: None,
        waiting: VecDeque::new(),
        flights: BTreeMap::new(),
        last_sequence: 0,
        resting: false,
    };
    let mut beat = interval(RETRY);
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let inbox = &node.applied.inbox;
    let mut arrived = Vec::new();
    loop {
        let is_busy = !(proposer.waiting.is_empty() && proposer.flights.is_empty());
        tokio::select! {
            biased;
            () = inbox.posted.notified() => {
                let notices = mem::take(&mut *inbox.notices.lock());
                notices.into_iter().for_each(|notice| proposer.hear(notice));
            }
            signal = proposer.route.next() => match signal {
                Signal::Opened => proposer.send_again(),
                Signal::Rejected(sequence) => proposer.rejected(sequence),
            },
            now = beat.tick(), if is_busy || proposer.resting => proposer.beat(now.max(Instant::now())),
            _ = jobs.recv_many(&mut arrived, BATCH_OPS) => {}
        }
        while let Ok(job) = jobs.try_recv() {
            arrived.push(job);
        }
        proposer.waiting.extend(arrived.drain(..));
        proposer.send();
    }
}

impl Proposer {
    fn hear(&mut self, notice: Notice) {
        let Notice::Answer(answer) = notice else { return self.send_again() };
        let Some(flight) = self.flights.remove(&answer.sequence) else { return };
        match answer.outcomes {
            Ok(outcomes) if flight.session == 0 => {
                self.session = Some(outcomes[0].replies[0].token)
            }
            Ok(outcomes) => {
                let mut outcomes = outcomes.into_iter();
                for mut job in flight.jobs {
                    let answered =
                        mem::take(&mut job.txns).into_iter().zip(&mut outcomes).collect();
                    job.finish(Ok(answered));
                }
            }
            // The session was evicted. The only copy of a batch did not run; one of several may have.
            Err(_) => {
                self.session = self.session.filter(|&session| session != flight.session);
                if flight.copies == 1 {
                    return self.wait_again(flight);
                }
                let error = Error::unavailable("this node's session was evicted").unknown();
                flight.jobs.into_iter().for_each(|mut job| job.finish(Err(error.clone())));
            }
        }
    }

    fn rejected(&mut self, sequence: u64) {
        self.resting = true;
        let Some(flight) = self.flights.get_mut(&sequence) else { return };
        flight.copies -= 1;
        flight.unsent = true;
        if flight.copies == 0
            && let Some(flight) = self.flights.remove(&sequence)
        {
            self.wait_again(flight);
            self.fail_waiting(Instant::now() + LAST_CHANCE);
        }
    }

    fn wait_again(&mut self, flight: Flight) {
        flight.jobs.into_iter().rev().for_each(|job| self.waiting.push_front(job));
    }

    fn send_again(&mut self) {
        self.resting = false;
        self.flights.values_mut().for_each(|flight| flight.unsent = true);
    }

    fn beat(&mut self, now: Instant) {
        self.resting = false;
        self.fail_waiting(now);
        self.flights.retain(|_, flight| {
            for job in flight.jobs.iter_mut().filter(|job| job.deadline <= now) {
                let error = Error::unavailable("no quorum confirmed the write in time");
                job.finish(Err(Error { not_applied: false, ..error }));
            }
            // Once a batch is given up, the next one's done_below keeps it from running later.
            flight.session == 0 || flight.jobs.iter().any(Job::is_wanted)
        });
    }

    fn fail_waiting(&mut self, due: Instant) {
        self.waiting.retain_mut(|job| {
            if job.deadline <= due {
                job.finish(Err(self.node.no_quorum()));
            }
            job.is_wanted()
        });
    }

    fn send(&mut self) {
        if self.resting {
            return;
        }
        for (&sequence, flight) in self.flights.iter_mut().filter(|(_, flight)| flight.unsent) {
            let Some(slot) = self.route.slot() else { return };
            slot.send(Proposal { sequence, batch: flight.batch.clone(), until_uptime_ms: None });
            flight.copies += 1;
            flight.unsent = false;
        }
        while self.is_batch_due()
            && let Some(slot) = self.route.slot()
            && let Some((sequence, flight)) = self.next_flight()
        {
            slot.send(Proposal { sequence, batch: flight.batch.clone(), until_uptime_ms: None });
            self.flights.insert(sequence, flight);
        }
    }

    fn is_batch_due(&self) -> bool {
        let Some((_, last)) = self.flights.last_key_value() else {
            return self.session.is_none() || !self.waiting.is_empty();
        };
        let (mut ops, enough) =
            (0, BATCH_OPS_AMPLE.min(BATCH_OPS_EARLY << (self.flights.len() - 1)));
        let is_enough = |job: &Job| {
            ops += job.ops();
            ops >= enough
        };
        self.session.is_some()
            && self.flights.len() < BATCHES_IN_FLIGHT
            && !self.waiting.is_empty()
            && (self.waiting.iter().any(is_enough) || last.made.elapsed() >= RETRY * 2)
    }

    fn next_flight(&mut self) -> Option<(u64, Flight)> {
        let (mut jobs, mut txns) = (Vec::new(), Vec::new());
        if self.session.is_none() {
            txns.push(op::txn(vec![op::global(Kind::OpenSession(rand::random()))]));
        } else {
            for mut job in take_batch(&mut self.waiting, self.flights.len()) {
                let count = job.txns.len();
                txns.append(&mut job.txns);
                jobs.push((job, count));
            }
        }
        if txns.is_empty() {
            return None;
        }
        self.node.metrics().batch_transactions.observe(txns.len() as f64);

        self.last_sequence += 1;
        let (session, sequence) = (self.session.unwrap_or(0), self.last_sequence);
        let done_below = self.flights.keys().next().copied().unwrap_or(sequence);
        let id = Some(RequestId { session, sequence, done_below });
        let batch = Batch { origin: self.node.origin(), id, txns };
        let encoded = batch.encode_to_vec().into();

        // Each job gets its transactions back, in case they must go in another batch.
        let mut txns = batch.txns.into_iter();
        let jobs = jobs.into_iter().map(|(mut job, count)| {
            job.txns.extend(txns.by_ref().take(count));
            job
        });
        let (jobs, made) = (jobs.collect(), Instant::now());
        let flight = Flight { session, jobs, batch: encoded, made, copies: 1, unsent: false };
        Some((sequence, flight))
    }
}

/// Takes the jobs of the next batch, while `in_flight` others have no answer.
///
/// Batches in flight together can reach the log in any order, and a cancel that overtook its acquire
/// would leave a lock that nobody holds. So it waits until all before it have run, or never can.
fn take_batch(waiting: &mut VecDeque<Job>, in_flight: usize) -> Vec<Job> {
    let ops_max = if in_flight + 1 < BATCHES_IN_FLIGHT { BATCH_OPS_AMPLE } else { BATCH_OPS };
    let (mut jobs, mut bytes, mut ops) = (Vec::new(), 0, 0);
    while bytes < BATCH_BYTES
        && ops < ops_max
        && let Some(job) = waiting.pop_front_if(|job| in_flight == 0 || !job.cancels())
    {
        if job.is_wanted() {
            bytes += job.room.num_permits();
            ops += job.ops();
            jobs.push(job);
        }
    }
    jobs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancel_waits_for_the_batches_before_it() {
        let kinds = [Kind::Incr(1), Kind::Cancel(Default::default()), Kind::Incr(1)];
        let jobs = kinds.map(|kind| {
            let (caller, reply) = oneshot::channel();
            let room = Arc::new(Semaphore::new(0)).try_acquire_many_owned(0).unwrap();
            let txns = vec![op::txn(vec![op::global(kind)])];
            (Job { txns, deadline: Instant::now(), caller: Some(caller), room }, reply)
        });
        let (mut waiting, _replies): (VecDeque<_>, Vec<_>) = jobs.into_iter().unzip();
        let sizes = [1, 2, 0].map(|in_flight| take_batch(&mut waiting, in_flight).len());
        assert_eq!(sizes, [1, 0, 2]);
    }
}
