//! A lock that is held, and the task that keeps it so.

use std::time::Duration;

use bytes::Bytes;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Claim,
    validity::{self, Loss, Moment, Validity},
};
use crate::{
    Client, Guard, Result,
    limits::{RENEWAL_FAILURE_PAUSE, RENEWAL_INTERVAL_MAX},
};

/// A lock that is held. It renews itself in the background.
///
/// Dropping it releases the lock in the background too, which needs the runtime to live a moment
/// longer. Before a program ends, call [`release`](Self::release), or others must wait for the TTL.
///
/// A process can be paused just after it has checked the guard. So pass [`token`](Self::token) or
/// [`fence`](Self::fence) along with each write that the lock protects.
#[derive(Debug)]
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    token: u64,
    validity: watch::Sender<Validity>,
    renewer: AbortOnDropHandle<()>,
    claim: Claim,
}

pub fn renewal_interval(ttl: Duration) -> Duration {
    RENEWAL_INTERVAL_MAX.min(ttl / 4)
}

impl LockGuard {
    /// `sent` is when the request that last set the TTL was first sent.
    pub(super) fn new(claim: Claim, token: u64, sent: Moment) -> Self {
        let validity = watch::Sender::new(Validity::Since { sent, ttl: claim.ttl });
        let renewer = Renewer {
            client: claim.client.clone(),
            key: claim.key.clone(),
            owner: claim.owner.clone(),
            token,
            ttl: claim.ttl,
            validity: validity.clone(),
        };
        let renewer = AbortOnDropHandle::new(tokio::spawn(renewer.run(sent)));
        Self { token, validity, renewer, claim }
    }

    /// The fencing token, which is higher than that of every earlier holder.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// The value of the lock's key.
    pub fn owner(&self) -> &str {
        &self.claim.owner
    }

    /// A guard for a [`Txn`](crate::Txn) that holds only while this grant does.
    pub fn fence(&self) -> Guard {
        Guard::token(&self.claim.key, self.token).in_db(self.claim.client.db)
    }

    /// How long the lock can be trusted if no further renewal succeeds, or why it cannot be.
    pub fn time_left(&self) -> Result<Duration, Loss> {
        self.validity.borrow().left()
    }

    /// Completes when the lock may have been lost. If renewals fail, that is a tenth of the TTL
    /// before the cluster could give it to another. A guard that has lost its lock never regains it.
    pub fn lost(&self) -> impl Future<Output = Loss> + Send + use<> {
        self.lost_within(Duration::ZERO)
    }

    /// As [`lost`](Self::lost), but `margin` sooner if renewals fail, for work that takes time to
    /// stop. Keep the margin below half the TTL.
    pub fn lost_within(&self, margin: Duration) -> impl Future<Output = Loss> + Send + use<> {
        validity::lapse(self.validity.subscribe(), margin)
    }

    /// Frees the lock for the next waiter. False if it had been lost, or had lapsed and the cluster cannot
    /// be asked.
    pub async fn release(mut self) -> Result<bool> {
        let has_lapsed = self.time_left().is_err();
        self.stop();
        let Claim { client, key, owner, .. } = &self.claim;
        let released = client.release_lock(key, owner, self.token).await;
        self.claim.runtime = None;
        if has_lapsed { released.or(Ok(false)) } else { released }
    }

    /// Stops the renewals, and leaves the key as it is.
    pub(crate) fn abandon(mut self) {
        self.claim.runtime = None;
    }

    fn stop(&self) {
        self.renewer.abort();
        self.validity.send_modify(|validity| {
            *validity = Validity::Lost(validity.left().err().unwrap_or(Loss::Released));
        });
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Renewer {
    client: Client,
    key: Bytes,
    owner: String,
    token: u64,
    ttl: Duration,
    validity: watch::Sender<Validity>,
}

impl Renewer {
    async fn run(self, sent: Moment) {
        let Self { client, key, owner, token, ttl, validity } = self;
        let mut pause = renewal_interval(ttl).saturating_sub(sent.elapsed());
        loop {
            sleep(pause).await;
            let Ok(left) = validity.borrow().left() else { return };
            // The TTL counts from the first attempt, so a call that has dragged on is worth less
            // than a fresh one.
            let client = client.with_timeout(left.min(ttl / 2));
            let sent = Moment::now();
            let Ok(reply) = client.renew_lock(&key, &owner, token, ttl).await else {
                pause = RENEWAL_FAILURE_PAUSE;
                continue;
            };
            validity.send_modify(|validity| {
                *validity = match validity.left() {
                    Ok(_) if reply.held => Validity::Since { sent, ttl },
                    Ok(_) => Validity::Lost(Loss::Gone),
                    Err(loss) => Validity::Lost(loss),
                };
            });
            pause = renewal_interval(ttl).saturating_sub(sent.elapsed());
        }
    }
}
