//! Blocking pops: wait on this node, pop through the log.
//!
//! Nothing about a wait is replicated, so an election does not touch it. Say Ann sends `BLPOP q 0`:
//!
//! 1. She joins this node's line for `q`, and a linearizable read finds it empty.
//! 2. A push is applied, which wakes her, as she is first. She sees the element in this node's state.
//! 3. She sends an ordinary pop to the log. That wakes the next in line, in case there is more to take.
//! 4. She leaves with the element. If another node's pop came first, she goes on waiting, still first.
//!
//! An attempt is followed to its end, however long that takes. To give up on one could lose its
//! element, and so could a second attempt beside it. When the caller times out or hangs up, the attempt
//! is *withdrawn*: it is sent no more, and the log tells whether it had run.

mod lines;

use std::{
    future::{pending, ready},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use nxkv_machine::{
    Change, CheckedTxn, Event, PermittedTxn, Reader,
    command::{Clock, Outcome, Refusal, Reply, Size, ValueType, collection_op::Action},
    op,
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use self::lines::{Lines, MayPop};
use super::{accepted, execute::Submitter, read::ReadRounds, replica::Replica};
use crate::{
    budget::{self, MemoryBudget, MemoryPermit},
    error::{Effect, Error, Reason},
    limits::{BACKOFF_MIN, WAIT},
    stalls::Stalls,
};

/// A pop that waits for something to take.
pub struct BlockingPop {
    pub db: u32,
    /// Those that it takes from, in order of preference.
    pub keys: Vec<Bytes>,
    /// The type that they must have.
    pub of: ValueType,
    /// One attempt: a single operation, which is `done` if it took anything.
    pub txn: PermittedTxn,
    pub reply_bytes_max: usize,
    /// `None` for ever.
    pub timeout: Option<Duration>,
}

/// The lines, shared between the calls in them and the task that applies the log.
#[derive(Default)]
pub struct SharedLines(Mutex<Lines<Arc<Notify>>>);

impl SharedLines {
    pub fn wake(&self, events: &[Event]) {
        let lines = self.0.lock();
        if lines.calls() > 0 {
            for event in events.iter().filter(|event| event.change == Change::Put) {
                lines.on_put(event.db, &event.key, |call| call.notify_one());
            }
        }
    }

    pub fn wake_all(&self) {
        self.0.lock().on_gap(|call| call.notify_one());
    }

    pub fn calls(&self) -> usize {
        self.0.lock().calls()
    }
}

/// Runs blocking pops for this node's callers.
pub struct Pops {
    pub lines: Arc<SharedLines>,
    pub submitter: Arc<Submitter>,
    pub reads: Arc<ReadRounds>,
    pub replica: Replica,
    pub stalls: Stalls,
    pub budget: MemoryBudget,
    pub stopping: CancellationToken,
}

/// One call. Dropping it takes it out of its lines.
struct PopCall<'a> {
    pops: &'a Pops,
    id: u64,
    woken: Arc<Notify>,
    /// Reads how many elements each key holds.
    sizes: CheckedTxn,
    give_up: Option<Instant>,
    seen: KeysSeen,
}

/// What a call has seen of its keys.
#[derive(PartialEq, Eq)]
enum KeysSeen {
    /// This node's state may be older than the call.
    Nothing,
    /// This node's state is as new as the call, but they have not been found all empty.
    Elements,
    /// They were all empty at some moment of the call. Only then may it time out, as of that moment.
    Empty,
}

/// What a call does when its wait ends.
enum Next {
    Attempt,
    TimeOut,
}

impl Pops {
    /// The outcome of the attempt that took something or was refused, with the memory that was set aside for
    /// its reply. `None` if the time ran out. Nothing is sent to the log once `gone` has completed.
    pub async fn pop(
        &self,
        pop: BlockingPop,
        gone: impl Future<Output = ()>,
    ) -> Result<Option<(Outcome, MemoryPermit)>, Error> {
        let mut call = PopCall::join(self, &pop)?;
        let mut cut_off = pin!(self.reads.cut_off());
        let mut ended = pin!(async {
            tokio::select! {
                biased;
                () = gone => Error::unavailable("the client hung up during a wait for an element"),
                () = self.stopping.cancelled() => Error::stopping(),
            }
        });
        loop {
            let next = tokio::select! {
                biased;
                error = &mut ended => return Err(error),
                error = &mut cut_off => return Err(error),
                next = call.await_next() => next?,
            };
            let Next::Attempt = next else { return Ok(None) };
            let Some(room) = self.budget.set_aside_if_short(pop.reply_bytes_max) else {
                call.back_off(budget::over_budget()).await?;
                continue;
            };

            let (withdrawn, deadline) = (CancellationToken::new(), self.stalls.arrival() + WAIT);
            let mut attempt =
                pin!(self.submitter.follow(pop.txn.clone().into_checked(), deadline, &withdrawn));
            // One that may take many elements keeps the next call waiting until it has run.
            let mut lets_next_go = !pop.txn.is_open_ended();
            let result = loop {
                tokio::select! {
                    biased;
                    error = &mut ended => {
                        withdrawn.cancel();
                        // A client that has only closed its sending side still reads the reply.
                        return match timeout(WAIT, attempt).await {
                            Ok(Ok(outcome)) if !took_nothing(&outcome) => Ok(Some((outcome, room))),
                            Ok(Ok(_)) => Err(error),
                            Ok(Err(failure)) if failure.effect() == Effect::NotApplied => Err(error),
                            Ok(Err(_)) | Err(_) => Err(error.unknown()),
                        };
                    }
                    result = &mut attempt => break result,
                    // After the attempt has been polled, so that it is queued before the next call's.
                    () = ready(()), if lets_next_go => {
                        lets_next_go = false;
                        self.lines.0.lock().on_attempt(call.id, |next| next.notify_one());
                    }
                    () = call.time_up(), if call.seen == KeysSeen::Empty && !withdrawn.is_cancelled() => {
                        withdrawn.cancel()
                    }
                }
            };
            let missed = match result {
                Ok(outcome) if !took_nothing(&outcome) => return Ok(Some((outcome, room))),
                missed => missed,
            };
            self.lines.0.lock().on_miss(call.id, |next| next.notify_one());
            match missed {
                Ok(_) => call.seen = KeysSeen::Empty,
                Err(error) => call.back_off(error).await?,
            }
        }
    }
}

fn took_nothing(outcome: &Outcome) -> bool {
    matches!(&outcome.replies[..], [reply] if !reply.done && reply.refusal() == Refusal::None)
}

/// Whether a pop would be refused before it came to an element. It need not wait in line for that.
fn meets_wrong_type(sizes: &[Reply]) -> bool {
    let first = sizes.iter().find(|size| size.number > 0 || size.refusal() != Refusal::None);
    first.is_some_and(|size| size.refusal() != Refusal::None)
}

impl<'a> PopCall<'a> {
    fn join(pops: &'a Pops, pop: &BlockingPop) -> Result<Self, Error> {
        let BlockingPop { db, keys, of, timeout, .. } = pop;
        let size =
            |key: &Bytes| op::collection(*db, key.clone(), vec![], *of, Action::Size(Size {}));
        let sizes = CheckedTxn::new(op::txn(keys.iter().map(size).collect()))?;
        let give_up = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        // They are copied, since a line's name may outlive this call and its buffer.
        let names = keys.iter().map(|key| (*db, Bytes::copy_from_slice(key), *of)).collect();
        let woken = Arc::new(Notify::new());
        let id = pops.lines.0.lock().join(names, woken.clone());
        Ok(Self { pops, id, woken, sizes, give_up, seen: KeysSeen::Nothing })
    }

    async fn await_next(&mut self) -> Result<Next, Error> {
        while self.seen == KeysSeen::Nothing {
            let deadline = self.pops.stalls.arrival() + WAIT;
            let read = self.pops.submitter.transact(self.sizes.clone(), deadline).await;
            match read.and_then(accepted) {
                // It stays at `Nothing`, so that it reads again if this attempt does not run.
                Ok(sizes) if meets_wrong_type(&sizes.replies) => return Ok(Next::Attempt),
                Ok(sizes) if sizes.replies.iter().all(|size| size.number == 0) => {
                    self.seen = KeysSeen::Empty
                }
                Ok(_) => self.seen = KeysSeen::Elements,
                Err(error) => self.back_off(error).await?,
            }
        }
        loop {
            // To look at the keys costs as much as a pop, and whoever comes to the front is woken.
            while !self.is_time_up() && !self.pops.lines.0.lock().is_first(self.id) {
                self.await_wake().await;
            }
            let sizes = self.local_sizes();
            if sizes.iter().all(|&size| size == 0) {
                self.seen = KeysSeen::Empty;
            }
            if self.is_time_up() && self.seen == KeysSeen::Empty {
                return Ok(Next::TimeOut);
            }
            let may_pop = self.pops.lines.0.lock().may_pop(self.id, &sizes);
            match may_pop {
                MayPop::Now => return Ok(Next::Attempt),
                MayPop::Later if !self.is_time_up() => self.await_wake().await,
                _ if self.give_up.is_some_and(|give_up| give_up.elapsed() >= WAIT) => {
                    let why = "an earlier blocking pop kept this one waiting past its timeout";
                    return Err(Error::not_applied(Reason::Overloaded, why));
                }
                MayPop::Soon | MayPop::Later => sleep(BACKOFF_MIN).await,
            }
        }
    }

    async fn await_wake(&self) {
        tokio::select! {
            () = self.woken.notified() => {}
            () = self.time_up() => {}
        }
    }

    /// How many elements each key holds in this node's state. As in Redis, a key that takes another type
    /// during the wait counts as empty.
    fn local_sizes(&self) -> Vec<usize> {
        let view = self.pops.replica.view();
        // The state's own time will do: a key that is overdue by now costs an attempt, and no more.
        match Reader::new(&view, Clock::default()).read(&self.sizes) {
            Some(Outcome { replies, .. }) if replies.len() == self.sizes.ops.len() => {
                replies.iter().map(|size| size.number as usize).collect()
            }
            _ => vec![1; self.sizes.ops.len()],
        }
    }

    /// Pauses after a failure that the wait outlasts, and returns any other.
    async fn back_off(&self, error: Error) -> Result<(), Error> {
        let may_pass = error.effect() == Effect::NotApplied
            && matches!(error.reason, Reason::Unavailable | Reason::Overloaded);
        if !may_pass || (self.is_time_up() && self.seen != KeysSeen::Empty) {
            return Err(error);
        }
        sleep(BACKOFF_MIN).await;
        Ok(())
    }

    fn is_time_up(&self) -> bool {
        self.give_up.is_some_and(|give_up| Instant::now() >= give_up)
    }

    async fn time_up(&self) {
        match self.give_up {
            Some(give_up) => sleep_until(give_up).await,
            None => pending().await,
        }
    }
}

impl Drop for PopCall<'_> {
    fn drop(&mut self) {
        self.pops.lines.0.lock().leave(self.id, |next| next.notify_one());
    }
}
