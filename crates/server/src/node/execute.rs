//! Running transactions: choosing for each between a local read and the log.
//!
//! Transactions that only read wait for a ReadIndex round, and are answered from this node's state. A
//! set with any write in it goes through the log, reads and all, which keeps their order. The state
//! machine may *defer* a transaction, as when a script has reserved its key; it is then sent again.
//!
//! ```text
//! GET a, GET b     barrier, then read both here
//! SETNX a, GET a   one batch: SETNX a, GET a
//! SET r, GET a     one batch: both are deferred, as r is reserved; wait; another batch
//! ```

use std::{collections::VecDeque, sync::Arc, time::Duration};

use nxkv_machine::{
    CheckedTxn, Long, Reader,
    command::{Clock, Outcome, Refusal, Reply, ValueType, outcome::Kind},
    held_back_ms,
    level::above_level,
    limits::{BATCH_REPLY_BYTES, TXN_BYTES_MAX, TXN_OPS_MAX},
};
use prost::Message;
use tokio::{
    sync::watch,
    task::yield_now,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    long_work::LongWork,
    read::ReadRounds,
    replica::{AppliedState, Replica},
    write::{Writer, last_start},
};
use crate::{
    error::{Error, Reason},
    limits::{LAST_CHANCE, READ_SLICE, READ_TURN_BYTES, TURN_BYTES, WAIT},
    metrics::Metrics,
    turns::Turns,
};

/// Whether transactions that are given together must take effect in that order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    AsGiven,
    Any,
}

/// Transactions on their way. They run a round at a time, as their results are asked for, and each
/// round's replies are bounded: a caller who takes them slowly holds little.
pub struct Execution<'a> {
    submitter: &'a Submitter,
    order: Order,
    /// No write is applied after this.
    pub deadline: Instant,
    /// How long a read waits for a quorum. A late one does no harm, so each round of reads has all of it.
    read_timeout: Duration,
    /// Each with its place among those given.
    todo: VecDeque<(usize, CheckedTxn)>,
    results: VecDeque<(usize, Result<Outcome, Error>)>,
    /// The state machine put off some of the last ones sent.
    was_deferred: bool,
    /// The last ones that were tried proved long. That holds for those of them that were put off.
    was_long: bool,
    /// Its writes wait in the windows, if they are heavy.
    is_paced: bool,
    /// Set if its writes are followed to their end.
    withdrawn: Option<CancellationToken>,
}

/// Why a run of reads has let go of the state.
enum Pause {
    /// There are no more that this round can answer.
    Done,
    Slice,
    /// Their replies have come to so many bytes.
    Turn(usize),
    /// The next has a reply of this size.
    Large(usize),
    /// The next goes through many members or keys.
    Long,
}

/// Takes transactions, and sends each to the read rounds or to the writer.
pub struct Submitter {
    reads: Arc<ReadRounds>,
    writer: Arc<Writer>,
    replica: Replica,
    turns: Turns,
    long_work: LongWork,
    metrics: Arc<Metrics>,
    origin: u64,
}

impl Submitter {
    pub fn new(
        reads: Arc<ReadRounds>,
        writer: Arc<Writer>,
        replica: Replica,
        turns: Turns,
        metrics: Arc<Metrics>,
        origin: u64,
    ) -> Self {
        Self { reads, writer, replica, turns, long_work: LongWork::default(), metrics, origin }
    }

    /// Runs transactions, each exactly once, holding them through an election. No outcome is `DEFERRED`.
    pub fn execute(&self, txns: Vec<CheckedTxn>, order: Order, deadline: Instant) -> Execution<'_> {
        let read_timeout = deadline.checked_duration_since(Instant::now()).unwrap_or(WAIT);
        let (todo, results) = (txns.into_iter().enumerate().collect(), VecDeque::new());
        Execution {
            submitter: self,
            order,
            deadline,
            read_timeout,
            todo,
            results,
            was_deferred: false,
            was_long: false,
            is_paced: true,
            withdrawn: None,
        }
    }

    /// [`Self::execute`] for one transaction.
    pub async fn transact(&self, txn: CheckedTxn, deadline: Instant) -> Result<Outcome, Error> {
        let mut execution = self.execute(vec![txn], Order::Any, deadline);
        execution.next().await.expect("one result for each transaction").1
    }

    /// As [`Self::transact`], but a write that is in flight at its deadline is waited for until the log
    /// tells whether it ran. Cancelling `withdrawn` brings the deadline forward to that moment.
    pub async fn follow(
        &self,
        txn: CheckedTxn,
        deadline: Instant,
        withdrawn: &CancellationToken,
    ) -> Result<Outcome, Error> {
        let mut execution = self.execute(vec![txn], Order::Any, deadline);
        execution.withdrawn = Some(withdrawn.clone());
        execution.next().await.expect("one result for each transaction").1
    }

    /// Whether writes would be long on this node's state. That is only a guess at what the log will find.
    fn are_long(&self, txns: &[CheckedTxn]) -> bool {
        let mut open_ended = txns.iter().filter(|txn| txn.is_open_ended()).peekable();
        open_ended.peek().is_some()
            && Reader::new(&self.replica.view(), Clock::default()).finds_long(open_ended)
    }
}

impl Execution<'_> {
    /// For the node's own upkeep, which clients' large writes must not crowd out.
    pub fn unpaced(self) -> Self {
        Self { is_paced: false, ..self }
    }

    /// The next result, and its transaction's place among those given.
    pub async fn next(&mut self) -> Option<(usize, Result<Outcome, Error>)> {
        if self.results.is_empty()
            && !self.todo.is_empty()
            && let Err(error) = self.round().await
        {
            self.submitter.metrics.unavailable(error.effect());
            let not_sent = error.without_effect();
            self.results
                .extend(self.todo.drain(..).map(|(place, _)| (place, Err(not_sent.clone()))));
        }
        self.results.pop_front()
    }

    /// Whether [`Self::next`] has nothing to give without waiting.
    pub fn is_between_rounds(&self) -> bool {
        self.results.is_empty()
    }

    /// Gets at least one result, or fails.
    async fn round(&mut self) -> Result<(), Error> {
        let mut deadline = self.deadline;
        if self.todo.iter().all(|(_, txn)| txn.changes_nothing()) {
            deadline = deadline.max(Instant::now() + self.read_timeout);
        }
        if self.front_level() > self.level() {
            // This node may only have yet to apply the rise.
            self.submitter.reads.barrier(deadline).await?;
            if self.front_level() > self.level() {
                self.refuse_front();
                return Ok(());
            }
        }
        if self.todo.iter().all(|(_, txn)| txn.is_read()) {
            self.read_some(deadline).await?;
        }
        while self.results.is_empty() {
            if self.was_deferred {
                let busy = "other callers' scripts or large values kept the write waiting";
                let waited = timeout_at(deadline - LAST_CHANCE, self.outwait_reservations()).await;
                waited.map_err(|_| Error::not_applied(Reason::Overloaded, busy))?;
            }
            self.write_some(deadline).await?;
        }
        Ok(())
    }

    fn level(&self) -> u32 {
        self.submitter.replica.progress().summary.level
    }

    fn front_level(&self) -> u32 {
        self.todo.front().map_or(0, |(_, txn)| txn.level())
    }

    fn refuse_front(&mut self) {
        let error = Error::refused(above_level(self.front_level(), self.level()));
        self.results.extend(self.todo.pop_front().map(|(place, _)| (place, Err(error))));
    }

    /// Returns once a transaction that is next may pass the scripts' reservations, as far as this
    /// node's state shows. To ask through the log would cost an entry and a sync each time.
    async fn outwait_reservations(&self) {
        let next = if self.order == Order::AsGiven { 1 } else { self.todo.len() };
        let soonest_ms = || {
            let view = self.submitter.replica.view();
            let held = |(_, txn): &(_, CheckedTxn)| held_back_ms(&view, self.submitter.origin, txn);
            self.todo.iter().take(next).map(held).min().flatten()
        };
        outwait(self.submitter.replica.subscribe(), soonest_ms).await;
    }

    /// Answers reads from the front, up to one that needs the log.
    ///
    /// What a read costs shows only when it runs. So one that proves long or large is dropped, and runs
    /// again when its turn has come: a crowd that waits holds no replies.
    async fn read_some(&mut self, deadline: Instant) -> Result<(), Error> {
        let (submitter, level) = (self.submitter, self.level());
        let clock = submitter.reads.barrier(deadline).await?;
        let mut reply_bytes = 0;
        loop {
            match self.read_slice(clock, level, &mut reply_bytes) {
                Pause::Done => return Ok(()),
                Pause::Slice => yield_now().await,
                Pause::Turn(bytes) => submitter.turns.take(bytes).await,
                // The results so far must not wait with it.
                Pause::Large(_) | Pause::Long if !self.results.is_empty() => return Ok(()),
                Pause::Large(bytes) => {
                    submitter.turns.take(bytes).await;
                    break self.read_front(clock);
                }
                Pause::Long => {
                    let _step = submitter.long_work.begin(deadline).await?;
                    break self.read_front(clock);
                }
            }
        }
        Ok(())
    }

    /// Answers cheap reads from the front, for as long as the state may be held.
    fn read_slice(&mut self, clock: Clock, level: u32, reply_bytes: &mut usize) -> Pause {
        let (view, started, before) = (self.submitter.replica.view(), Instant::now(), *reply_bytes);
        let mut reader = Reader::new(&view, clock);
        loop {
            if *reply_bytes - before >= READ_TURN_BYTES {
                return Pause::Turn(*reply_bytes - before);
            }
            let next = self.todo.front().filter(|(_, txn)| txn.level() <= level);
            let Some((place, txn)) = next.filter(|_| *reply_bytes <= BATCH_REPLY_BYTES) else {
                return Pause::Done;
            };
            let outcome = match reader.read_briefly(txn) {
                Ok(Some(outcome)) => outcome,
                Ok(None) => return Pause::Done,
                Err(Long) => return Pause::Long,
            };
            let bytes = outcome.encoded_len();
            if bytes > TURN_BYTES {
                return Pause::Large(bytes);
            }
            *reply_bytes += bytes;
            self.results.push_back((*place, Ok(outcome)));
            self.todo.pop_front();
            if started.elapsed() >= READ_SLICE {
                return Pause::Slice;
            }
        }
    }

    /// Answers the first read whatever it costs, unless it needs the log.
    fn read_front(&mut self, clock: Clock) {
        let (view, (place, txn)) = (self.submitter.replica.view(), &self.todo[0]);
        if let Some(outcome) = Reader::new(&view, clock).read(txn) {
            self.results.push_back((*place, Ok(outcome)));
            self.todo.pop_front();
        }
    }

    /// Sends as many as may go together, and puts back those that the state machine defers.
    async fn write_some(&mut self, deadline: Instant) -> Result<(), Error> {
        let (mut places, mut txns) = (Vec::new(), Vec::new());
        let (mut bytes, mut ops, level) = (0, 0, self.level());
        while bytes < TXN_BYTES_MAX / 2
            && ops < TXN_OPS_MAX / 2
            && let Some((place, mut txn)) = self.todo.pop_front_if(|(_, txn)| txn.level() <= level)
        {
            bytes += txn.encoded_len();
            ops += txn.ops.len();
            places.push((place, txn.changes_nothing()));
            txn.set_follows(self.order == Order::AsGiven && !txns.is_empty());
            txns.push(txn);
        }

        let (submitter, withdrawn) = (self.submitter, self.withdrawn.clone());
        if !self.was_deferred {
            self.was_long = submitter.are_long(&txns);
        }
        let (step_by, is_paced) = (self.was_long.then(|| last_start(deadline)), self.is_paced);
        let written = async {
            // The window comes first, as all other long work waits for whoever has the step.
            let _place = match is_paced {
                true => submitter.writer.enter_window(&txns, bytes, deadline).await?,
                false => None,
            };
            let _step = match step_by {
                Some(give_up) => Some(submitter.long_work.begin(give_up).await?),
                None => None,
            };
            submitter.writer.write(txns, bytes, deadline, withdrawn).await
        };
        let answered = written.await.inspect_err(|error| {
            for &(place, changes_nothing) in &places {
                let error =
                    if changes_nothing { error.clone().without_effect() } else { error.clone() };
                self.results.push_back((place, Err(error)));
            }
        })?;
        assert_eq!(answered.len(), places.len(), "each transaction has one outcome");
        self.was_deferred = answered.iter().any(|(_, outcome)| outcome.kind() == Kind::Deferred);
        for ((place, _), (txn, outcome)) in places.into_iter().zip(answered).rev() {
            match outcome.kind() {
                Kind::Deferred => self.todo.push_front((place, txn)),
                _ => self.results.push_front((place, Ok(outcome))),
            }
        }
        Ok(())
    }
}

/// Waits for as long as `held_ms` says, and asks it again whenever the reservations change.
async fn outwait(mut progress: watch::Receiver<AppliedState>, held_ms: impl Fn() -> Option<u64>) {
    loop {
        let seen = progress.borrow_and_update().summary.reservations;
        let Some(left) = held_ms().map(Duration::from_millis) else { return };
        let changed = progress.wait_for(|now| now.summary.reservations != seen);
        // One that runs out is removed only by the next entry, which may have to be ours. If Raft has
        // stopped there will be none, and the write finds that out.
        if !matches!(timeout(left, changed).await, Ok(Ok(_))) {
            return;
        }
    }
}

/// Turns the refusal of a whole transaction into an error.
pub fn accepted(outcome: Outcome) -> Result<Outcome, Error> {
    match outcome.refusal() {
        Refusal::None => Ok(outcome),
        _ if outcome.found() != ValueType::String => Err(Error::not_a_string(outcome.found())),
        refusal => Err(refusal.into()),
    }
}

/// The reply to a transaction of one operation, whose refusal is an error.
pub fn only_reply(outcome: Outcome) -> Result<Reply, Error> {
    Ok(accepted(outcome)?.replies.pop().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_reserved_write_does_not_spin_once_raft_has_stopped() {
        let (looks, (announcer, progress)) =
            (Cell::new(0), watch::channel(AppliedState::default()));
        drop(announcer);
        outwait(progress, || (looks.replace(looks.get() + 1) < 100).then_some(1_000)).await;
        assert_eq!(looks.get(), 1);
    }
}
