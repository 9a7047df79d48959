//! Seeing writes into the log exactly once.
//!
//! A large write first waits for room in one of the `windows`.
//! One task runs the `proposer`, which makes batches of the waiting jobs. It sends them over the `route`
//! to the leader, which may be this node, and learns their outcomes by applying the log like any replica.
//!
//! ```text
//! Writer::write --job--> proposer --batch--> route --> the leader --> Raft's log
//!       ^                 |  ^                                            |
//!       +-----result-----+  +------ Inbox <-- Announcer <-- apply here <-+
//! ```

mod proposer;
mod route;
#[cfg(test)]
mod tests;
mod windows;

use std::{iter, mem, sync::Arc};

use anyhow::Result;
use nxkv_machine::{Answer, CheckedTxn, command::Outcome};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    task::yield_now,
    time::{Instant, MissedTickBehavior, interval, timeout_at},
};
use tokio_util::sync::CancellationToken;

use self::{
    proposer::{JobResult, Proposer, WriteJob},
    route::Signal,
    windows::{Place, Windows},
};
pub use self::{route::Route, windows::last_start};
use super::{Consensus, read::ReadRounds};
use crate::{
    error::{Error, Reason},
    limits::{
        BATCH_OPS, BATCH_YIELDS, LIGHT_WRITE_BYTES, MIB, PROPOSER_TICK, QUEUED_BYTES_EACH,
        QUEUED_BYTES_MAX,
    },
    metrics::Metrics,
};

/// The queue of writes, bounded by their bytes.
pub struct Writer {
    consensus: Arc<Consensus>,
    /// Asked only why a write ran out of time.
    reads: Arc<ReadRounds>,
    jobs: mpsc::Sender<WriteJob<WaitingWrite>>,
    windows: Windows,
    capacity: Arc<Semaphore>,
}

/// A call of [`Writer::write`], which counts against the queue until it is answered.
pub struct WaitingWrite {
    result: oneshot::Sender<JobResult>,
    withdrawn: Option<CancellationToken>,
    _permit: OwnedSemaphorePermit,
}

impl proposer::JobCaller for WaitingWrite {
    fn has_gone(&self) -> bool {
        self.result.is_closed()
    }

    fn follows(&self) -> bool {
        self.withdrawn.is_some()
    }

    fn has_withdrawn(&self) -> bool {
        self.withdrawn.as_ref().is_some_and(CancellationToken::is_cancelled)
    }
}

/// News from applying the log. It holds no more than the copies of batches that were sent.
#[derive(Default)]
pub struct Inbox {
    notices: Mutex<Vec<Notice>>,
    posted: Notify,
}

/// What the proposer hears from applying the log.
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

impl Writer {
    /// Returns the writer, and the jobs for [`run`].
    pub fn new(
        consensus: Arc<Consensus>,
        reads: Arc<ReadRounds>,
    ) -> (Self, mpsc::Receiver<WriteJob<WaitingWrite>>) {
        let (jobs, receiver) = mpsc::channel(QUEUED_BYTES_MAX / QUEUED_BYTES_EACH);
        let (windows, capacity) = (Windows::new(), Arc::new(Semaphore::new(QUEUED_BYTES_MAX)));
        (Self { consensus, reads, jobs, windows, capacity }, receiver)
    }

    pub fn queued_bytes(&self) -> usize {
        QUEUED_BYTES_MAX - self.capacity.available_permits()
    }

    /// Puts transactions of `bytes` in all into one batch, and returns them with their outcomes.
    /// With `withdrawn`, the write is followed to its end, and cancelling that brings the deadline forward.
    pub async fn write(
        &self,
        txns: Vec<CheckedTxn>,
        bytes: usize,
        deadline: Instant,
        withdrawn: Option<CancellationToken>,
    ) -> Result<Vec<(CheckedTxn, Outcome)>, Error> {
        self.may_begin(deadline)?;
        let bytes = (bytes + txns.len() * QUEUED_BYTES_EACH).min(QUEUED_BYTES_MAX) as u32;
        let permit = timeout_at(deadline, self.capacity.clone().acquire_many_owned(bytes)).await;
        let Ok(Ok(permit)) = permit else {
            return Err(Error::not_applied(
                Reason::Overloaded,
                format!("{} MiB of writes are waiting already", QUEUED_BYTES_MAX / MIB),
            ));
        };
        let (result, told) = oneshot::channel();
        let caller = Some(WaitingWrite { result, withdrawn, _permit: permit });
        let job = WriteJob { txns, bytes: bytes as usize, deadline, caller };
        self.jobs.send(job).await.map_err(|_| Error::stopping())?;
        match told.await.map_err(|_| Error::stopping().unknown())? {
            JobResult::Ran(outcomes) => Ok(outcomes),
            JobResult::NotApplied => Err(self.reads.why_unserved()),
            JobResult::Unconfirmed => Err(self.reads.why_unserved().unknown()),
            JobResult::Forgotten => {
                Err(Error::unavailable("this node's session was evicted").unknown())
            }
        }
    }

    fn may_begin(&self, deadline: Instant) -> Result<(), Error> {
        self.consensus.member()?;
        if deadline <= Instant::now() { Err(Error::late()) } else { Ok(()) }
    }

    /// Waits for the place that a heavy write holds during [`Self::write`]. A light one needs none.
    pub async fn enter_window(
        &self,
        txns: &[CheckedTxn],
        bytes: usize,
        deadline: Instant,
    ) -> Result<Option<Place<'_>>, Error> {
        let cost: usize = txns.iter().map(|txn| txn.cost().max(1)).sum();
        let bytes = bytes + cost * QUEUED_BYTES_EACH;
        if bytes <= LIGHT_WRITE_BYTES {
            return Ok(None);
        }
        self.may_begin(deadline)?;
        let (leader, last_start) = (self.consensus.leader(), last_start(deadline));
        // A wait that an election explains is no sign of overload.
        let is_in_time = || Instant::now() <= last_start || self.consensus.leader() != leader;
        match timeout_at(deadline, self.windows.enter(txns.len(), bytes)).await {
            Ok(place) if !place.has_waited || is_in_time() => Ok(Some(place)),
            _ if self.reads.was_in_touch_within(self.consensus.election_timeout()) => {
                Err(Error::not_applied(Reason::Overloaded, "too many large writes are waiting"))
            }
            _ => Err(self.reads.why_unserved()),
        }
    }
}

/// Reports events to the proposer, and carries out what it decides.
pub async fn run(
    origin: u64,
    mut jobs: mpsc::Receiver<WriteJob<WaitingWrite>>,
    inbox: Arc<Inbox>,
    mut route: Route,
    metrics: Arc<Metrics>,
) -> Result<()> {
    let mut proposer = Proposer::new(origin);
    let mut ticks = interval(PROPOSER_TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut arrived = Vec::new();
    loop {
        tokio::select! {
            biased;
            () = inbox.posted.notified() => {
                for notice in mem::take(&mut *inbox.notices.lock()) {
                    match notice {
                        Notice::Answer(answer) => proposer.on_answer(answer),
                        Notice::Skipped => proposer.on_gap(),
                    }
                }
            }
            signal = route.next() => match signal {
                Signal::Opened => proposer.on_gap(),
                Signal::Rejected(sequence) => proposer.on_rejection(sequence, Instant::now()),
            },
            _ = ticks.tick(), if proposer.wants_ticks() => proposer.on_tick(Instant::now()),
            _ = jobs.recv_many(&mut arrived, BATCH_OPS) => {}
        }
        for yields in 0.. {
            arrived.extend(iter::from_fn(|| jobs.try_recv().ok()));
            arrived.drain(..).for_each(|job| proposer.on_job(job));
            if yields == BATCH_YIELDS || !proposer.is_lightly_loaded() {
                break;
            }
            yield_now().await;
        }

        while let Some(slot) = route.slot()
            && let Some(outgoing) = proposer.next_outgoing(Instant::now())
        {
            metrics.batch_transactions.observe(outgoing.transactions as f64);
            slot.send(outgoing);
        }
        for (caller, result) in proposer.results() {
            // The caller may have gone.
            let _ = caller.result.send(result);
        }
    }
}
