//! Running transactions: the front ends' way in.

use std::{collections::VecDeque, time::Duration};

use nxkv_machine::{
    Reader, check,
    command::{Op, Outcome, Refusal, Reply, Txn, outcome::Kind},
    is_read,
    limits::{TXN_BYTES_MAX, TXN_OPS_MAX},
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

/// The transactions that have no result yet, each with its place among the results.
type Todo = VecDeque<(usize, Txn)>;
type Results = Vec<Option<Result<Outcome, Error>>>;

impl Node {
    /// Runs transactions in order, each exactly once, holding them through an election. No outcome is
    /// `DEFERRED`. Every transaction must have passed `nxkv_machine::check`, or come from a speculation.
    pub async fn execute(&self, txns: Vec<Txn>, deadline: Instant) -> Vec<Result<Outcome, Error>> {
        self.execute_all(txns, true, deadline).await
    }

    /// [`Self::execute`] for transactions that may run in any order.
    pub async fn execute_each(
        &self,
        txns: Vec<Txn>,
        deadline: Instant,
    ) -> Vec<Result<Outcome, Error>> {
        self.execute_all(txns, false, deadline).await
    }

    /// Checks and runs one transaction, whose refusal is an error.
    pub async fn transact(&self, txn: Txn, deadline: Instant) -> Result<Outcome, Error> {
        check(&txn)?;
        let outcome = self.execute(vec![txn], deadline).await.pop();
        accepted(outcome.expect("one result for each transaction")?)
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

    async fn execute_all(
        &self,
        txns: Vec<Txn>,
        ordered: bool,
        deadline: Instant,
    ) -> Vec<Result<Outcome, Error>> {
        let mut results: Results = vec![None; txns.len()];
        let mut todo: Todo = txns.into_iter().enumerate().collect();
        let mut progress = Ok(());
        if !todo.is_empty() && todo.iter().all(|(_, txn)| is_read(txn)) {
            progress = self.read_locally(&mut todo, &mut results, deadline).await;
        }
        while progress.is_ok() && !todo.is_empty() {
            progress = self.write_some(&mut todo, &mut results, ordered, deadline).await;
        }
        let not_sent = progress.err().map(|error| {
            self.metrics().unavailable(error.not_applied);
            Err(Error { not_applied: true, ..error })
        });
        let results = results.into_iter().map(|result| result.or_else(|| not_sent.clone()));
        results.map(|result| result.expect("only a failure leaves work undone")).collect()
    }

    /// Answers reads from the front of `todo`, up to one that needs the log.
    async fn read_locally(
        &self,
        todo: &mut Todo,
        results: &mut Results,
        deadline: Instant,
    ) -> Result<(), Error> {
        let clock = self.barrier(deadline).await?;
        loop {
            {
                let (view, started) = (self.view(), Instant::now());
                let mut reader = Reader::new(&view, clock);
                while started.elapsed() < READ_SLICE {
                    let Some((place, txn)) = todo.front() else { return Ok(()) };
                    let Some(outcome) = reader.read(txn) else { return Ok(()) };
                    results[*place] = Some(Ok(outcome));
                    todo.pop_front();
                }
            }
            yield_now().await;
        }
    }

    /// Sends as much of `todo` as may go together, and puts back what the state machine defers.
    async fn write_some(
        &self,
        todo: &mut Todo,
        results: &mut Results,
        ordered: bool,
        deadline: Instant,
    ) -> Result<(), Error> {
        let (mut places, mut txns) = (Vec::new(), Vec::new());
        let (mut bytes, mut ops) = (0, 0);
        while bytes < TXN_BYTES_MAX / 2
            && ops < TXN_OPS_MAX / 2
            && let Some((place, txn)) = todo.pop_front()
        {
            bytes += txn.encoded_len();
            ops += txn.ops.len();
            places.push((place, is_read(&txn)));
            txns.push(Txn { follows: ordered && !txns.is_empty(), ..txn });
        }

        let answered = self.write(txns, bytes, deadline).await.inspect_err(|error| {
            for &(place, is_read) in &places {
                let not_applied = error.not_applied || is_read;
                results[place] = Some(Err(Error { not_applied, ..error.clone() }));
            }
        })?;
        let mut all_deferred = true;
        for ((place, _), (txn, outcome)) in places.into_iter().zip(answered).rev() {
            if outcome.kind() == Kind::Deferred {
                todo.push_front((place, txn));
            } else {
                results[place] = Some(Ok(outcome));
                all_deferred = false;
            }
        }
        if all_deferred {
            sleep(RETRY / 5).await;
            if Instant::now() + RETRY * 10 >= deadline {
                return Err(Error::not_applied(
                    Reason::Overloaded,
                    "scripts are keeping the key busy",
                ));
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
