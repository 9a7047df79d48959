//! The calls that wait on this node for a lock.
//!
//! A lock's queue is replicated state, in which each call has a *ticket*. This side keeps its calls'
//! places with one lease renewal a second, hears of their grants, and withdraws each call that ends
//! without having passed its grant on. Say Ann holds a lock, and Bob asks this node for it:
//!
//! 1. `acquire` commits an `Acquire`, which queues Bob's ticket.
//! 2. Ann releases. Applying that entry grants Bob the lock, and wakes his call with the fencing token.
//! 3. Had Bob hung up first, a `Cancel` would take him out of the queue, or free a grant that raced it.

mod table;

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use nxkv_machine::{
    CheckedTxn, Principal, Wake,
    command::{Acquire, Cancel, Item, Op, Reply, Txn, Unit, guard, op::Kind},
    limits::OWNER_BYTES_MAX,
    op,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use self::table::{CallTable, WakeAction, Withdrawal, cancel};
use super::{Order, execute::Submitter, only_reply, read::ReadRounds};
use crate::{
    env::Env,
    error::{Effect, Error, Reason},
    limits::{
        BACKOFF_MIN, LOCK_CALLS_MAX, WAIT, WAITER_CONTACT_TIMEOUT, WAITER_GRACE_RENEWALS,
        WAITER_RENEWAL,
    },
    stalls::Stalls,
};

/// A request for a lock.
#[derive(Clone)]
pub struct LockClaim {
    pub db: u32,
    pub key: Bytes,
    pub owner: Bytes,
    pub ttl_ms: u64,
}

/// How a request for a lock ended.
pub enum LockResult {
    Granted {
        token: u64,
    },
    /// With who held the lock when the call first tried.
    Busy {
        holder: Option<Item>,
    },
}

/// The table of calls, shared between the calls themselves and the task that applies the log.
#[derive(Default)]
pub struct Waiters {
    /// A caller is sent its fencing token, or `None` to have it ask again.
    table: Mutex<CallTable<oneshot::Sender<Option<u64>>>>,
    withdrawal_due: Notify,
}

impl Waiters {
    pub fn wake(&self, wakes: impl Iterator<Item = Wake>) {
        for wake in wakes {
            match self.table.lock().on_wake(wake) {
                // A caller that has gone withdraws as it goes.
                WakeAction::Tell(caller, token) => _ = caller.send(token),
                WakeAction::Withdraw => self.withdrawal_due.notify_one(),
                WakeAction::Nothing => {}
            }
        }
    }

    /// Has every call ask again.
    pub fn wake_all(&self) {
        for caller in self.table.lock().on_gap() {
            _ = caller.send(None);
        }
    }
}

/// One call. However it ends, even by being dropped, it leaves nothing behind.
struct LockCall<'a> {
    waiters: &'a Waiters,
    ticket: u64,
    /// `None` once there is nothing to withdraw.
    cancel: Option<Op>,
    /// For how many renewals it keeps its place once it has ended.
    grace_renewals: u32,
}

impl Drop for LockCall<'_> {
    fn drop(&mut self) {
        let grace_renewals = self.grace_renewals;
        let withdrawal = self.cancel.take().map(|cancel| Withdrawal { cancel, grace_renewals });
        let must_withdraw = withdrawal.is_some();
        self.waiters.table.lock().on_end(self.ticket, withdrawal);
        if must_withdraw {
            self.waiters.withdrawal_due.notify_one();
        }
    }
}

/// Takes locks for this node's callers.
pub struct Locks {
    waiters: Arc<Waiters>,
    submitter: Arc<Submitter>,
    reads: Arc<ReadRounds>,
    stalls: Stalls,
    env: Env,
    stopping: CancellationToken,
}

impl Locks {
    pub fn new(
        waiters: Arc<Waiters>,
        submitter: Arc<Submitter>,
        reads: Arc<ReadRounds>,
        stalls: Stalls,
        env: Env,
        stopping: CancellationToken,
    ) -> Self {
        Self { waiters, submitter, reads, stalls, env, stopping }
    }

    /// Takes a lock, waiting in its queue for up to `wait`. `deadline` bounds the wait for a quorum at the
    /// start, and `gone` ends the wait in the queue early. Dropping the future gives up the place, and
    /// releases a grant that raced with that, unless somebody has read who holds the lock.
    pub async fn acquire(
        &self,
        by: &Principal,
        claim: LockClaim,
        wait: Duration,
        deadline: Instant,
        gone: impl Future<Output = ()>,
    ) -> Result<LockResult, Error> {
        let mut gone = pin!(gone);
        let (LockClaim { db, key, owner, ttl_ms }, ticket) = (claim, self.env.random());
        let withdrawal = cancel(db, key.clone(), owner.clone(), ticket);
        // Asking is the caller's act. Withdrawing is this node's, and must work once the token has ended.
        let asking = |may_queue, guards| -> Result<CheckedTxn, Error> {
            let acquire = Acquire { owner: owner.clone(), ttl_ms, ticket, wait: may_queue };
            let ops = vec![op::new(db, key.clone(), Kind::Acquire(acquire))];
            let txn = CheckedTxn::new(Txn { guards, all_or_nothing: true, ..op::txn(ops) })?;
            Ok(by.permit(txn)?.into_checked())
        };
        let ask = asking(!wait.is_zero(), Vec::new())?;
        let waiters = &*self.waiters;
        if waiters.table.lock().len() >= LOCK_CALLS_MAX {
            return Err(Error::not_applied(
                Reason::Overloaded,
                "too many lock calls are under way",
            ));
        }

        let call = LockCall { waiters, ticket, cancel: Some(withdrawal), grace_renewals: 0 };
        let give_up = self.stalls.arrival()
            + wait.min(Duration::from_millis(nxkv_machine::limits::TTL_MS_MAX));
        let (mut deadline, mut holder) = (deadline, None);
        loop {
            let (caller, woken) = oneshot::channel();
            waiters.table.lock().on_ask(ticket, caller);
            let reply =
                match self.submitter.transact(ask.clone(), deadline).await.and_then(only_reply) {
                    Ok(reply) => reply,
                    Err(error) if error.effect() == Effect::NotApplied && holder.is_none() => {
                        return call.end(Err(error));
                    }
                    Err(error) => return call.fail_keeping_place(error),
                };
            if reply.done {
                return call.end(Ok(LockResult::Granted { token: reply.token }));
            }
            if wait.is_zero() {
                return call.end(Ok(LockResult::Busy { holder: reply.item }));
            }
            holder = holder.or(reply.item.map(small_copy));

            let waited = tokio::select! {
                biased;
                () = &mut gone => break,
                waited = timeout_at(give_up, self.await_wake(woken)) => waited,
            };
            match waited {
                Ok(Ok(Some(token))) => return call.end(Ok(LockResult::Granted { token })),
                Ok(Ok(None)) if Instant::now() >= give_up => break,
                Ok(Ok(None)) => deadline = self.stalls.arrival() + WAIT,
                Ok(Err(error)) => return call.fail_keeping_place(error),
                Err(_) => break,
            }
        }
        let wait_limit = self.stalls.arrival().min(give_up) + WAIT;
        // "Not acquired" is true only once the call is out of the queue.
        let cancel =
            Cancel { owner: owner.clone(), ticket, has_timed_out: Instant::now() >= give_up };
        let withdrawal = CheckedTxn::of(op::new(db, key.clone(), Kind::Cancel(cancel)))?;
        let token = self.conclude(withdrawal, Instant::now() + WAIT).await?.token;
        if token == 0 {
            return call.end(Ok(LockResult::Busy { holder }));
        }
        // It was granted the lock meanwhile, and somebody may have seen that. Nobody can tell how much of the
        // TTL is left, so asking again starts it afresh. That is a write, and must not come late.
        let is_still_held = op::guard(db, key.clone(), guard::Kind::Token(token));
        let confirmed = self.conclude(asking(false, vec![is_still_held])?, wait_limit).await?;
        call.end(Ok(if confirmed.done {
            LockResult::Granted { token: confirmed.token }
        } else {
            LockResult::Busy { holder }
        }))
    }

    /// Commits a last step of a call that has been in the queue, and so may hold the lock if this fails.
    async fn conclude(&self, step: CheckedTxn, deadline: Instant) -> Result<Reply, Error> {
        let outcome = self.submitter.transact(step, deadline).await;
        outcome.and_then(only_reply).map_err(Error::unknown)
    }

    /// The fencing token, or `None` if the call must ask again. It fails if this node stops or is out of
    /// touch, as it would then hear of no grant.
    async fn await_wake(
        &self,
        mut woken: oneshot::Receiver<Option<u64>>,
    ) -> Result<Option<u64>, Error> {
        loop {
            match self.stopping.run_until_cancelled(timeout(WAITER_RENEWAL / 2, &mut woken)).await {
                None => return Err(Error::stopping()),
                Some(Ok(token)) => return Ok(token.ok().flatten()),
                Some(Err(_)) if self.reads.was_in_touch_within(WAITER_CONTACT_TIMEOUT) => {}
                Some(Err(_)) => return Err(self.reads.why_unserved()),
            }
        }
    }

    /// Renews the lease of this node's calls, and withdraws those that have ended.
    pub async fn renew_and_withdraw(self: Arc<Self>) -> Result<()> {
        let waiters = &*self.waiters;
        let mut renew_at = Instant::now();
        loop {
            let (tickets, mut ops): (Vec<_>, Vec<_>) =
                waiters.table.lock().due().into_iter().unzip();
            let renewing = Instant::now() >= renew_at;
            // A node that is out of touch would hear of no grant, so its waiters are as good as gone.
            let may_renew = renewing && self.reads.was_in_touch_within(WAITER_CONTACT_TIMEOUT);
            let has_other_calls = || waiters.table.lock().len() > tickets.len();
            if may_renew && has_other_calls() {
                ops.push(op::global(Kind::KeepWaiting(Unit {})));
            }
            // One transaction each, so that a busy key holds up no other.
            let txns = ops.into_iter().map(CheckedTxn::of).collect::<Result<_, _>>()?;
            let deadline = Instant::now() + WAITER_RENEWAL;
            let mut execution = self.submitter.execute(txns, Order::Any, deadline).unpaced();
            let mut failed = false;
            while let Some((_, result)) = execution.next().await {
                failed |= result.is_err();
            }
            if failed {
                sleep(BACKOFF_MIN).await;
                continue;
            }

            waiters.table.lock().on_withdrawn(&tickets);
            if renewing {
                waiters.table.lock().on_renewal();
                renew_at = Instant::now() + WAITER_RENEWAL;
            } else if tickets.is_empty() {
                let _ = timeout_at(renew_at, waiters.withdrawal_due.notified()).await;
            }
        }
    }

    /// Returns once the calls whose callers have gone are out of their queues.
    pub async fn withdrawals_done(&self) {
        while !self.waiters.table.lock().due().is_empty() {
            sleep(BACKOFF_MIN).await;
        }
    }
}

/// What a waiter keeps of the holder. The key's value may be large, or a slice of something that is.
fn small_copy(holder: Item) -> Item {
    let owner = &holder.value[..holder.value.len().min(OWNER_BYTES_MAX)];
    Item { value: Bytes::copy_from_slice(owner), ..holder }
}

impl LockCall<'_> {
    /// The caller is told all that there is to know, so nothing is left to withdraw.
    fn end(mut self, result: Result<LockResult, Error>) -> Result<LockResult, Error> {
        self.cancel = None;
        result
    }

    /// The caller did not give up, and may ask another node to go on from its place.
    fn fail_keeping_place(mut self, error: Error) -> Result<LockResult, Error> {
        self.grace_renewals = WAITER_GRACE_RENEWALS;
        Err(error.unknown())
    }
}
