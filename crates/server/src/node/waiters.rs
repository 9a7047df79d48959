//! The calls that wait on this node for a lock.
//!
//! The line itself is replicated state. This side vouches for its calls with one renewal a second,
//! hears of their grants, and withdraws each call that ends without having passed its grant on.

use std::{collections::HashMap, pin::pin, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use nxkv_machine::{
    CheckedTxn, Wake,
    command::{Acquire, Cancel, Item, Op, Unit, op::Kind},
    limits::{WAITER_LEASE_MS, WAITERS_MAX},
    op,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Node, Order, only_reply};
use crate::{
    error::{Error, Reason},
    limits::{RETRY, WAIT},
};

const RENEWAL: Duration = Duration::from_millis(WAITER_LEASE_MS / 5);
/// A node that is out of touch for this long sends its waiters away, while their places still last.
const PATIENCE: Duration = Duration::from_millis(WAITER_LEASE_MS / 2);
/// A call that was sent away keeps its place for this many renewals, for its caller to come back.
const GRACE_RENEWALS: u32 = 3;
const WITHDRAWALS_AT_ONCE: usize = 1_000;

#[derive(Clone)]
pub struct Claim {
    pub db: u32,
    pub key: Bytes,
    pub owner: Bytes,
    pub ttl_ms: u64,
}

pub enum Attempt {
    Granted {
        token: u64,
    },
    /// With who held the lock when the call first tried.
    Busy {
        holder: Option<Item>,
    },
}

#[derive(Default)]
pub struct Calls {
    by_ticket: Mutex<HashMap<u64, Standing>>,
    withdrawn: Notify,
}

enum Standing {
    /// Told of a grant's token, or with `None` to ask again.
    Waiting(Option<oneshot::Sender<Option<u64>>>),
    /// To be cancelled after so many more renewals.
    Ended { cancel: Op, renewals: u32 },
}

fn cancel(db: u32, key: Bytes, owner: Bytes, ticket: u64) -> Op {
    op::new(db, key, Kind::Cancel(Cancel { owner, ticket }))
}

impl Calls {
    pub fn wake(&self, wakes: impl Iterator<Item = Wake>) {
        for Wake { ticket, db, key, owner, token, .. } in wakes {
            let mut calls = self.by_ticket.lock();
            match calls.get_mut(&ticket) {
                Some(Standing::Waiting(caller)) => drop(caller.take().map(|it| it.send(token))),
                // It ended with its place still in the line, so nobody would use or free this grant.
                None if token.is_some() => {
                    let cancel = cancel(db, key, owner, ticket);
                    calls.insert(ticket, Standing::Ended { cancel, renewals: 0 });
                    self.withdrawn.notify_one();
                }
                _ => {}
            }
        }
    }

    pub fn wake_all(&self) {
        for standing in self.by_ticket.lock().values_mut() {
            if let Standing::Waiting(caller) = standing {
                caller.take().map(|caller| caller.send(None));
            }
        }
    }

    fn due(&self) -> Vec<(u64, Op)> {
        let calls = self.by_ticket.lock();
        let due = calls.iter().filter_map(|(&ticket, standing)| match standing {
            Standing::Ended { cancel, renewals: 0 } => Some((ticket, cancel.clone())),
            _ => None,
        });
        due.take(WITHDRAWALS_AT_ONCE).collect()
    }
}

/// One call. However it ends, even by being dropped, it leaves nothing behind.
struct Call<'a> {
    calls: &'a Calls,
    ticket: u64,
    /// `None` while there is nothing to withdraw.
    cancel: Option<Op>,
    renewals: u32,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut calls = self.calls.by_ticket.lock();
        match self.cancel.take() {
            Some(cancel) => {
                calls.insert(self.ticket, Standing::Ended { cancel, renewals: self.renewals });
                self.calls.withdrawn.notify_one();
            }
            None => drop(calls.remove(&self.ticket)),
        }
    }
}

impl Node {
    /// Takes a lock, waiting in line for up to `wait`. `deadline` bounds the wait for a quorum at the
    /// start, and `gone` ends the wait in line early. Dropping the future gives up the place, and
    /// releases a grant that raced with that, unless somebody has read who holds the lock.
    pub async fn acquire(
        &self,
        claim: Claim,
        wait: Duration,
        deadline: Instant,
        gone: impl Future<Output = ()>,
    ) -> Result<Attempt, Error> {
        let mut gone = pin!(gone);
        let (Claim { db, key, owner, ttl_ms }, ticket) = (claim, rand::random());
        let withdrawal = cancel(db, key.clone(), owner.clone(), ticket);
        let ask = Acquire { owner, ttl_ms, ticket, wait: !wait.is_zero() };
        let ask = CheckedTxn::of(op::new(db, key, Kind::Acquire(ask)))?;
        let calls = &self.applied.calls;
        if calls.by_ticket.lock().len() >= 2 * WAITERS_MAX as usize {
            return Err(Error::not_applied(
                Reason::Overloaded,
                "too many lock calls are under way",
            ));
        }

        let call = Call { calls, ticket, cancel: Some(withdrawal), renewals: 0 };
        let give_up =
            self.arrival() + wait.min(Duration::from_millis(nxkv_machine::limits::TTL_MS_MAX));
        let (mut deadline, mut holder) = (deadline, None);
        loop {
            let (caller, woken) = oneshot::channel();
            calls.by_ticket.lock().insert(ticket, Standing::Waiting(Some(caller)));
            let reply = match self.transact(ask.clone(), deadline).await.and_then(only_reply) {
                Ok(reply) => reply,
                Err(error) if error.not_applied && holder.is_none() => return call.end(Err(error)),
                Err(error) => return call.send_away(error),
            };
            if reply.done {
                return call.end(Ok(Attempt::Granted { token: reply.token }));
            }
            holder = holder.or(reply.item);
            if wait.is_zero() {
                return call.end(Ok(Attempt::Busy { holder }));
            }

            let waited = tokio::select! {
                biased;
                () = &mut gone => break,
                waited = timeout_at(give_up, self.while_serving(woken)) => waited,
            };
            match waited {
                Ok(Ok(Some(token))) => return call.end(Ok(Attempt::Granted { token })),
                Ok(Ok(None)) if Instant::now() >= give_up => break,
                Ok(Ok(None)) => deadline = self.arrival() + WAIT,
                Ok(Err(error)) => return call.send_away(error),
                Err(_) => break,
            }
        }
        // "Not acquired" is true only once the call is out of the line.
        let withdrawal = call.cancel.clone().expect("the call has not ended");
        let withdrawn = self
            .transact(CheckedTxn::of(withdrawal)?, Self::deadline())
            .await
            .and_then(only_reply)
            .map_err(Error::unknown)?;
        call.end(Ok(match withdrawn.token {
            0 => Attempt::Busy { holder },
            token => Attempt::Granted { token },
        }))
    }

    async fn while_serving(
        &self,
        mut woken: oneshot::Receiver<Option<u64>>,
    ) -> Result<Option<u64>, Error> {
        loop {
            match self.stopping.run_until_cancelled(timeout(RENEWAL / 2, &mut woken)).await {
                None => return Err(Error::stopping()),
                Some(Ok(token)) => return Ok(token.ok().flatten()),
                Some(Err(_)) if self.was_in_touch_within(PATIENCE) => {}
                Some(Err(_)) => return Err(self.why_unserved()),
            }
        }
    }

    /// Renews the lease of this node's calls, and withdraws those that have ended.
    pub(super) async fn tend_waiters(self) -> Result<()> {
        let calls = &self.applied.calls;
        let mut renew_at = Instant::now();
        loop {
            let (tickets, mut ops): (Vec<_>, Vec<_>) = calls.due().into_iter().unzip();
            let renewing = Instant::now() >= renew_at;
            // A node that is out of touch would hear of no grant, so its waiters are as good as gone.
            let can_vouch = renewing && self.was_in_touch_within(PATIENCE);
            if can_vouch && calls.by_ticket.lock().len() > tickets.len() {
                ops.push(op::global(Kind::KeepWaiting(Unit {})));
            }
            // One transaction each, so that a busy key holds up no other.
            let txns = ops.into_iter().map(CheckedTxn::of).collect::<Result<_, _>>()?;
            let (mut execution, mut failed) =
                (self.execute(txns, Order::Any, Instant::now() + RENEWAL), false);
            while let Some((_, result)) = execution.next().await {
                failed |= result.is_err();
            }
            if failed {
                sleep(RETRY).await;
                continue;
            }

            {
                let mut calls = calls.by_ticket.lock();
                tickets.iter().for_each(|ticket| drop(calls.remove(ticket)));
                for standing in calls.values_mut().filter(|_| renewing) {
                    if let Standing::Ended { renewals, .. } = standing {
                        *renewals = renewals.saturating_sub(1);
                    }
                }
            }
            if renewing {
                renew_at = Instant::now() + RENEWAL;
            } else if tickets.is_empty() {
                let _ = timeout_at(renew_at, calls.withdrawn.notified()).await;
            }
        }
    }

    /// Returns once the calls whose callers have gone are out of their lines.
    pub async fn withdrawals_done(&self) {
        while !self.applied.calls.due().is_empty() {
            sleep(RETRY).await;
        }
    }
}

impl Call<'_> {
    /// The caller is told all that there is to know, so nothing is left to withdraw.
    fn end(mut self, result: Result<Attempt, Error>) -> Result<Attempt, Error> {
        self.cancel = None;
        result
    }

    /// The caller did not give up, and may ask another node to go on from its place.
    fn send_away(mut self, error: Error) -> Result<Attempt, Error> {
        self.renewals = GRACE_RENEWALS;
        Err(error.unknown())
    }
}
