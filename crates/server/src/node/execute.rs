//! Running transactions: the front ends' way in.

use std::{collections::VecDeque, time::Duration};

use nxkv_machine::{
    Reader, check,
    command::{Op, Outcome, Refusal, Reply, Txn, outcome::Kind},
    is_read,
    limits::{BATCH_REPLY_BYTES, TXN_BYTES_MAX, TXN_OPS_MAX},
    op,
};
use prost::Message;
use tokio::{
    task::yield_now,
    time::{Instant, sleep},
};

use super::Node;
use crate::{
    error::{Error, Reason},
    limits::RETRY,
};

/// How long reads may keep the state locked and the thread busy at a stretch.
const READ_SLICE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    AsGiven,
    Any,
}

/// Transactions on their way. They run a round at a time, as their results are asked for, and each
/// round's replies are bounded: a caller who takes them slowly holds little.
pub struct Execution<'a> {
    node: &'a Node,
    order: Order,
    /// Whether transactions that change nothing go through the log too.
    logs_reads: bool,
    /// How long to wait for the next result.
    patience: Duration,
    /// Each with its place among those given.
    todo: VecDeque<(usize, Txn)>,
    results: VecDeque<(usize, Result<Outcome, Error>)>,
}

impl Node {
    /// Runs transactions, each exactly once, holding them through an election. No outcome is `DEFERRED`.
    /// Every transaction must have passed `nxkv_machine::check`, or come from a speculation.
    pub fn execute(&self, txns: Vec<Txn>, order: Order, patience: Duration) -> Execution<'_> {
        let todo = txns.into_iter().enumerate().collect();
        Execution { node: self, order, logs_reads: false, patience, todo, results: VecDeque::new() }
    }

    /// [`Self::execute`] for one transaction.
    pub async fn execute_one(&self, txn: Txn, deadline: Instant) -> Result<Outcome, Error> {
        self.execute(vec![txn], Order::Any, deadline - Instant::now()).only().await
    }

    /// [`Self::execute_one`] through the log, as for a script whose SETNX has lost.
    pub async fn commit(&self, txn: Txn, deadline: Instant) -> Result<Outcome, Error> {
        let execution = self.execute(vec![txn], Order::Any, deadline - Instant::now());
        Execution { logs_reads: true, ..execution }.only().await
    }

    /// Checks and runs one transaction, whose refusal is an error.
    pub async fn transact(&self, txn: Txn, deadline: Instant) -> Result<Outcome, Error> {
        check(&txn)?;
        accepted(self.execute_one(txn, deadline).await?)
    }

    /// Checks and runs one operation, whose refusal is an error.
    pub async fn operate(&self, op: Op, deadline: Instant) -> Result<Reply, Error> {
        let txn = Txn { all_or_nothing: true, ..op::txn(vec![op]) };
        Ok(self.transact(txn, deadline).await?.replies.pop().unwrap_or_default())
    }

    /// Commits an entry and applies it here, which brings the state's own time up to the present.
    pub async fn commit_nothing(&self, deadline: Instant) -> Result<(), Error> {
        let committed = self.write(vec![Txn::default()], 0, deadline).await;
        committed.map(drop).map_err(|error| Error { not_applied: true, ..error })
    }
}

impl Execution<'_> {
    /// The next result, and its transaction's place among those given.
    pub async fn next(&mut self) -> Option<(usize, Result<Outcome, Error>)> {
        if self.results.is_empty()
            && !self.todo.is_empty()
            && let Err(error) = self.round(Instant::now() + self.patience).await
        {
            self.node.metrics().unavailable(error.not_applied);
            let not_sent = Error { not_applied: true, ..error };
            self.results
                .extend(self.todo.drain(..).map(|(place, _)| (place, Err(not_sent.clone()))));
        }
        self.results.pop_front()
    }

    /// Whether [`Self::next`] has nothing to give without waiting.
    pub fn is_between_rounds(&self) -> bool {
        self.results.is_empty()
    }

    async fn only(mut self) -> Result<Outcome, Error> {
        self.next().await.expect("one result for each transaction").1
    }

    /// Gets at least one result, or fails.
    async fn round(&mut self, deadline: Instant) -> Result<(), Error> {
        if !self.logs_reads && self.todo.iter().all(|(_, txn)| is_read(txn)) {
            self.read_some(deadline).await?;
        }
        while self.results.is_empty() {
            self.write_some(deadline).await?;
            if self.results.is_empty() {
                sleep(RETRY / 5).await;
                if Instant::now() + RETRY * 10 >= deadline {
                    return Err(Error::not_applied(
                        Reason::Overloaded,
                        "scripts are keeping the key busy, or calls with large values the log",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Answers reads from the front, up to one that needs the log.
    async fn read_some(&mut self, deadline: Instant) -> Result<(), Error> {
        let clock = self.node.barrier(deadline).await?;
        let mut reply_bytes = 0;
        loop {
            {
                let (view, started) = (self.node.view(), Instant::now());
                let mut reader = Reader::new(&view, clock);
                while started.elapsed() < READ_SLICE {
                    let next = self.todo.front().filter(|_| reply_bytes <= BATCH_REPLY_BYTES);
                    let Some((place, txn)) = next else { return Ok(()) };
                    let Some(outcome) = reader.read(txn) else { return Ok(()) };
                    reply_bytes += outcome.encoded_len();
                    self.results.push_back((*place, Ok(outcome)));
                    self.todo.pop_front();
                }
            }
            yield_now().await;
        }
    }

    /// Sends as many as may go together, and puts back those that the state machine defers.
    async fn write_some(&mut self, deadline: Instant) -> Result<(), Error> {
        let (mut places, mut txns) = (Vec::new(), Vec::new());
        let (mut bytes, mut ops) = (0, 0);
        while bytes < TXN_BYTES_MAX / 2
            && ops < TXN_OPS_MAX / 2
            && let Some((place, txn)) = self.todo.pop_front()
        {
            bytes += txn.encoded_len();
            ops += txn.ops.len();
            places.push((place, is_read(&txn)));
            txns.push(Txn { follows: self.order == Order::AsGiven && !txns.is_empty(), ..txn });
        }

        let answered = self.node.write(txns, bytes, deadline).await.inspect_err(|error| {
            for &(place, is_read) in &places {
                let not_applied = error.not_applied || is_read;
                self.results.push_back((place, Err(Error { not_applied, ..error.clone() })));
            }
        })?;
        for ((place, _), (txn, outcome)) in places.into_iter().zip(answered).rev() {
            match outcome.kind() {
                Kind::Deferred => self.todo.push_front((place, txn)),
                _ => self.results.push_front((place, Ok(outcome))),
            }
        }
        Ok(())
    }
}

/// Turns the refusal of a whole transaction into an error.
pub fn accepted(outcome: Outcome) -> Result<Outcome, Error> {
    match outcome.refusal() {
        Refusal::None => Ok(outcome),
        refusal => Err(refusal.into()),
    }
}
