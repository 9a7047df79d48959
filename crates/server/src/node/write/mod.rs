//! Seeing writes into the log exactly once.
//!
//! One task runs the `proposer`, which makes batches of the waiting jobs. It sends them over the `route`
//! to the leader, which may be this node, and learns their outcomes by applying the log like any replica.

mod proposer;
mod route;
#[cfg(test)]
mod tests;

use std::{mem, sync::Arc};

use anyhow::Result;
use nxkv_machine::{Answer, CheckedTxn, command::Outcome};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, MissedTickBehavior, interval, timeout_at},
};

use self::{
    proposer::{Job, Proposer, Verdict},
    route::{Route, Signal},
};
use super::Node;
use crate::{
    error::{Error, Reason},
    limits::{BATCH_OPS, QUEUED_BYTES_EACH, QUEUED_BYTES_MAX, RETRY},
};

pub struct Queue {
    jobs: mpsc::Sender<Job<Caller>>,
    room: Arc<Semaphore>,
}

pub struct Caller {
    verdict: oneshot::Sender<Verdict>,
    _room: OwnedSemaphorePermit,
}

impl proposer::Caller for Caller {
    fn has_gone(&self) -> bool {
        self.verdict.is_closed()
    }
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
    pub fn new() -> (Self, mpsc::Receiver<Job<Caller>>) {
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
        txns: Vec<CheckedTxn>,
        bytes: usize,
        deadline: Instant,
    ) -> Result<Vec<(CheckedTxn, Outcome)>, Error> {
        self.member()?;
        if deadline <= Instant::now() {
            return Err(Error::late());
        }
        let bytes = (bytes + txns.len() * QUEUED_BYTES_EACH).min(QUEUED_BYTES_MAX) as u32;
        let room = timeout_at(deadline, self.writes.room.clone().acquire_many_owned(bytes)).await;
        let Ok(Ok(room)) = room else {
            return Err(Error::not_applied(
                Reason::Overloaded,
                "64 MiB of writes are waiting already",
            ));
        };
        let (verdict, told) = oneshot::channel();
        let caller = Some(Caller { verdict, _room: room });
        let job = Job { txns, bytes: bytes as usize, deadline, caller };
        self.writes.jobs.send(job).await.map_err(|_| Error::stopping())?;
        match told.await.map_err(|_| Error::stopping().unknown())? {
            Verdict::Ran(outcomes) => Ok(outcomes),
            Verdict::NotApplied => Err(self.why_unserved()),
            Verdict::Unconfirmed => Err(self.why_unserved().unknown()),
            Verdict::Forgotten => {
                Err(Error::unavailable("this node's session was evicted").unknown())
            }
        }
    }
}

pub async fn run(node: Node, mut jobs: mpsc::Receiver<Job<Caller>>) -> Result<()> {
    let (mut proposer, mut route) = (Proposer::new(node.origin()), Route::new(node.clone()));
    let mut ticks = interval(RETRY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let inbox = &node.applied.inbox;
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
        while let Ok(job) = jobs.try_recv() {
            arrived.push(job);
        }
        arrived.drain(..).for_each(|job| proposer.on_job(job));

        while let Some(slot) = route.slot()
            && let Some(outgoing) = proposer.next_outgoing(Instant::now())
        {
            node.metrics().batch_transactions.observe(outgoing.transactions as f64);
            slot.send(outgoing);
        }
        for (caller, verdict) in proposer.verdicts() {
            // The caller may have gone.
            let _ = caller.verdict.send(verdict);
        }
    }
}
