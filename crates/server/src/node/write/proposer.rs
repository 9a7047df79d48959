//! Deciding what to send to the leader, and what to tell each writer. There is no I/O here: the task
//! in the parent module reports events, and carries out what comes back.
//!
//! Waiting jobs are gathered into a batch, which is numbered in this process's session. The same batch
//! goes to each new leader until its answer turns up in the log, and the session makes the copies
//! harmless. A job's failure is "not applied" only if the job is in no batch that may still run:
//!
//! ```text
//! waiting --sent--> in flight --answer in the log--> done
//!    |  ^              |  |
//!    |  +--------------+  +--its deadline--> "outcome unknown"
//!    |   every copy was rejected, or the batch was voided
//!    +--its deadline--> "not applied"
//! ```
//!
//! No write may land after its deadline, as its caller has then moved on. So the leader rejects a batch
//! once the earliest of its jobs' deadlines has passed. If the other jobs have time left, they learn
//! their fate by *voiding* the batch: an empty one is sent under the same number, and whichever of the
//! two is first in the log is the one that counts.
//!
//! A caller that cannot bear an unknown outcome *follows* its job. It learns the job's fate in the same
//! way, however long after the deadline that is.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use bytes::Bytes;
use nxkv_machine::{
    Answer, CheckedTxn,
    command::{Outcome, RequestId, op::Kind},
    encode_batch, op,
};
use tokio::time::Instant;

use crate::limits::{
    BATCH_BYTES, BATCH_OPS, BATCH_OPS_AMPLE, BATCHES_IN_FLIGHT, LAST_CHANCE, LIGHT_LOAD_TXNS,
};

/// Whoever waits for a job.
pub trait JobCaller {
    fn has_gone(&self) -> bool;
    /// Whether it waits past the deadline for a job that is in flight.
    fn follows(&self) -> bool;
    /// Whether it wants the deadline to be now.
    fn has_withdrawn(&self) -> bool;
}

/// Transactions that go into one batch together.
pub struct WriteJob<C> {
    pub txns: Vec<CheckedTxn>,
    pub bytes: usize,
    pub deadline: Instant,
    /// Taken when it has been told.
    pub caller: Option<C>,
}

/// What a caller is told.
#[derive(Debug)]
pub enum JobResult {
    /// Its transactions come back, since one that was deferred must be sent again.
    Ran(Vec<(CheckedTxn, Outcome)>),
    /// Its time ran out. It has not run, and never will.
    NotApplied,
    /// Its time ran out while it was in flight.
    Unconfirmed,
    /// The session that would tell whether an earlier copy ran has been evicted.
    Forgotten,
}

/// One copy of a batch, for the leader.
pub struct Outgoing {
    pub sequence: u64,
    pub batch: Bytes,
    pub transactions: usize,
    /// The leader must reject it after this.
    pub deadline: Option<Instant>,
}

/// A batch that has no answer yet.
struct Flight<C> {
    /// Its session is 0 if it is the batch that opens one, and has no jobs.
    id: RequestId,
    jobs: Vec<WriteJob<C>>,
    batch: Bytes,
    /// The earliest of its jobs'. `None` if it has none, or is being voided.
    deadline: Option<Instant>,
    /// The copies that were sent and not rejected.
    copies: u32,
    /// The present link has yet to take a copy.
    unsent: bool,
}

/// The writes that wait, and the batches in flight. `C` stands for a caller.
pub struct Proposer<C> {
    origin: u64,
    session: Option<u64>,
    waiting: VecDeque<WriteJob<C>>,
    flights: BTreeMap<u64, Flight<C>>,
    last_sequence: u64,
    /// The leader has rejected a batch, so nothing is sent until the next tick.
    backing_off: bool,
    results: Vec<(C, JobResult)>,
}

impl<C: JobCaller> WriteJob<C> {
    fn is_wanted(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| !caller.has_gone())
    }

    fn is_followed(&self) -> bool {
        self.caller.as_ref().is_some_and(C::follows)
    }

    fn is_due(&self, now: Instant) -> bool {
        self.deadline <= now || self.caller.as_ref().is_some_and(C::has_withdrawn)
    }

    fn ops(&self) -> usize {
        self.txns.iter().map(|txn| txn.ops.len()).sum()
    }

    fn cancels(&self) -> bool {
        let mut ops = self.txns.iter().flat_map(|txn| &txn.ops);
        ops.any(|op| matches!(op.kind, Some(Kind::Cancel(_))))
    }

    fn finish(&mut self, result: JobResult, results: &mut Vec<(C, JobResult)>) {
        results.extend(self.caller.take().map(|caller| (caller, result)));
    }
}

impl<C: JobCaller> Proposer<C> {
    /// `origin` is this process's random name.
    pub fn new(origin: u64) -> Self {
        Self {
            origin,
            session: None,
            waiting: VecDeque::new(),
            flights: BTreeMap::new(),
            last_sequence: 0,
            backing_off: false,
            results: Vec::new(),
        }
    }

    pub fn on_job(&mut self, job: WriteJob<C>) {
        assert!(!job.txns.is_empty(), "only a voided batch is empty");
        self.waiting.push_back(job);
    }

    /// A copy of one of this process's batches has been applied.
    pub fn on_answer(&mut self, answer: Answer) {
        let Some(flight) = self.flights.remove(&answer.sequence) else { return };
        match answer.outcomes {
            Ok(outcomes) if flight.id.session == 0 => {
                self.session = Some(outcomes[0].replies[0].token)
            }
            Ok(outcomes) if outcomes.is_empty() => self.wait_again(flight),
            Ok(outcomes) => {
                let mut outcomes = outcomes.into_iter();
                for mut job in flight.jobs {
                    let ran = mem::take(&mut job.txns).into_iter().zip(&mut outcomes).collect();
                    job.finish(JobResult::Ran(ran), &mut self.results);
                }
            }
            // The session was evicted. The only copy of a batch did not run; one of several may have.
            Err(_) => {
                self.session = self.session.filter(|&session| session != flight.id.session);
                if flight.copies == 1 {
                    return self.wait_again(flight);
                }
                for mut job in flight.jobs {
                    job.finish(JobResult::Forgotten, &mut self.results);
                }
            }
        }
    }

    /// The leader did not append one copy of a batch.
    pub fn on_rejection(&mut self, sequence: u64, now: Instant) {
        let was_backing_off = mem::replace(&mut self.backing_off, true);
        let Some(flight) = self.flights.get_mut(&sequence) else { return };
        flight.copies -= 1;
        flight.unsent = true;
        if flight.copies == 0
            && let Some(flight) = self.flights.remove(&sequence)
        {
            if flight.deadline.is_some_and(|deadline| deadline <= now + LAST_CHANCE) {
                // It was too late, which is no reason to hold back the others.
                self.backing_off = was_backing_off;
            }
            self.wait_again(flight);
            self.fail_waiting(now + LAST_CHANCE);
        }
    }

    /// The batches in flight may be lost, or their answers: there is a new link to a leader, or a
    /// snapshot has replaced the state.
    pub fn on_gap(&mut self) {
        self.backing_off = false;
        self.flights.values_mut().for_each(|flight| flight.unsent = true);
    }

    /// Whether so few transactions are on their way that batches will be small.
    pub fn is_lightly_loaded(&self) -> bool {
        let jobs = self.flights.values().flat_map(|flight| &flight.jobs).chain(&self.waiting);
        let txns = jobs.flat_map(|job| &job.txns).take(LIGHT_LOAD_TXNS);
        txns.count() + self.results.len() < LIGHT_LOAD_TXNS
    }

    pub fn wants_ticks(&self) -> bool {
        self.backing_off || !self.waiting.is_empty() || !self.flights.is_empty()
    }

    pub fn on_tick(&mut self, now: Instant) {
        self.backing_off = false;
        self.fail_waiting(now);
        self.flights.retain(|_, flight| {
            for job in flight.jobs.iter_mut().filter(|job| job.is_due(now) && !job.is_followed()) {
                job.finish(JobResult::Unconfirmed, &mut self.results);
            }
            if flight.deadline.take_if(|_| flight.jobs.iter().any(|job| job.is_due(now))).is_some()
            {
                flight.batch = encode_batch(self.origin, flight.id, std::iter::empty());
                flight.unsent = true;
            }
            // Once a batch is given up, the next one's done_below keeps it from running later.
            flight.id.session == 0 || flight.jobs.iter().any(WriteJob::is_wanted)
        });
    }

    /// What callers are to be told.
    pub fn results(&mut self) -> impl Iterator<Item = (C, JobResult)> {
        self.results.drain(..)
    }

    /// The next copy to send. Call it only when the link can take one.
    pub fn next_outgoing(&mut self, now: Instant) -> Option<Outgoing> {
        if self.backing_off {
            return None;
        }
        if !self.flights.values().any(|flight| flight.unsent) && self.is_batch_due() {
            let flight = self.next_flight(now)?;
            self.flights.insert(flight.id.sequence, flight);
            assert!(self.flights.len() <= BATCHES_IN_FLIGHT);
        }
        let flight = self.flights.values_mut().find(|flight| flight.unsent)?;
        flight.copies += 1;
        flight.unsent = false;
        Some(Outgoing {
            sequence: flight.id.sequence,
            batch: flight.batch.clone(),
            transactions: flight.jobs.iter().map(|job| job.txns.len()).sum(),
            deadline: flight.deadline,
        })
    }

    fn wait_again(&mut self, flight: Flight<C>) {
        flight.jobs.into_iter().rev().for_each(|job| self.waiting.push_front(job));
    }

    fn fail_waiting(&mut self, due: Instant) {
        self.waiting.retain_mut(|job| {
            if job.is_due(due) {
                job.finish(JobResult::NotApplied, &mut self.results);
            }
            job.is_wanted()
        });
    }

    fn is_batch_due(&self) -> bool {
        match self.session {
            None => self.flights.is_empty(),
            Some(_) => !self.waiting.is_empty() && self.flights.len() < BATCHES_IN_FLIGHT,
        }
    }

    fn next_flight(&mut self, now: Instant) -> Option<Flight<C>> {
        let (jobs, open) = match self.session {
            Some(_) => (self.take_jobs(now), None),
            None => (Vec::new(), CheckedTxn::of(op::global(Kind::OpenSession(self.origin))).ok()),
        };
        if jobs.is_empty() && open.is_none() {
            return None;
        }
        self.last_sequence += 1;
        let (session, sequence) = (self.session.unwrap_or(0), self.last_sequence);
        let done_below = self.flights.keys().next().copied().unwrap_or(sequence);
        let id = RequestId { session, sequence, done_below };
        let batch =
            encode_batch(self.origin, id, jobs.iter().flat_map(|job| &job.txns).chain(&open));
        let deadline = jobs.iter().map(|job| job.deadline).min();
        Some(Flight { id, jobs, batch, deadline, copies: 0, unsent: true })
    }

    /// Batches in flight together can reach the log in any order, and a cancel that overtook its
    /// acquire would leave a lock that nobody holds. So it waits until all before it have run, or never can.
    ///
    /// A batch fails with its earliest deadline. So jobs that are nearly out of time go only with each
    /// other, and a caller with tiny timeouts cannot sink everyone's batches.
    fn take_jobs(&mut self, now: Instant) -> Vec<WriteJob<C>> {
        let in_flight = self.flights.len();
        let ops_max = if in_flight + 1 < BATCHES_IN_FLIGHT { BATCH_OPS_AMPLE } else { BATCH_OPS };
        let (mut jobs, mut bytes, mut ops) = (Vec::new(), 0, 0);
        let is_hurried = |job: &WriteJob<C>| job.deadline <= now + LAST_CHANCE;
        let mut passed_over = Vec::new();
        while bytes < BATCH_BYTES && ops < ops_max {
            let may_go = |job: &mut WriteJob<C>| in_flight == 0 || !job.cancels();
            let Some(mut job) = self.waiting.pop_front_if(may_go) else { break };
            if job.is_due(now) {
                job.finish(JobResult::NotApplied, &mut self.results);
            } else if jobs.first().is_some_and(|first| is_hurried(first) != is_hurried(&job)) {
                passed_over.push(job);
            } else if job.is_wanted() {
                bytes += job.bytes;
                ops += job.ops();
                jobs.push(job);
            }
        }
        passed_over.into_iter().rev().for_each(|job| self.waiting.push_front(job));
        jobs
    }
}
