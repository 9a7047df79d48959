//! Taking a lock that then renews itself.
//!
//! A guard trusts its lock for a TTL counted from when it *sent* the request, which is before the
//! cluster began to count. A request that waited in line says little about when the grant came, so a
//! renewal follows it before the guard is handed out.

mod calls;
mod guard;
mod validity;

use std::time::Duration;

use bytes::Bytes;
use tokio::{runtime::Handle, time::Instant};

use self::validity::Moment;
pub use self::{guard::LockGuard, validity::Loss};
use crate::{
    Client, Error, HeldLock, Outcome, Result,
    limits::{DURATION_MAX, LOCK_TTL_MIN},
    txn::bytes,
};

/// `#` and 16 hexadecimal digits.
const OWNER_SUFFIX_BYTES: usize = 17;

/// A lock that is yet to be taken. Waiters are served in the order in which they came.
///
/// Dropping the future of an acquisition gives up the place in line, or the lock if it was granted.
#[derive(Clone, Debug)]
#[must_use = "call acquire or try_acquire"]
pub struct Lock {
    client: Client,
    key: Bytes,
    ttl: Duration,
    label: String,
}

/// One owner's claim on a lock, which is withdrawn when dropped.
///
/// No two claims share an owner. If they did, the late release of one could free the next.
#[derive(Debug)]
struct Claim {
    client: Client,
    key: Bytes,
    owner: String,
    ttl: Duration,
    /// Where to run the release. `None` while the cluster is known to hold nothing for this owner.
    runtime: Option<Handle>,
}

impl Client {
    /// A lock on the key `name`. If its holder dies, it is free again within `ttl`, which must be
    /// at least 100 ms. A TTL of several seconds lets the holder outlast a failover.
    pub fn lock(&self, name: impl AsRef<[u8]>, ttl: Duration) -> Lock {
        Lock { client: self.clone(), key: bytes(name), ttl, label: String::new() }
    }
}

impl Lock {
    /// Tells others who holds the lock. Its owner is this label, `#` and a random number.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Waits for the lock, however long it takes. Once in line, it also waits through outages. One
    /// that comes just after the grant, and outlasts the client's timeout, is an error.
    pub async fn acquire(&self) -> Result<LockGuard> {
        loop {
            if let Ok(guard) = self.try_acquire(DURATION_MAX).await? {
                return Ok(guard);
            }
        }
    }

    /// Waits for the lock for at most `wait`; zero tries once. The inner error is the holder that
    /// was in the way.
    pub async fn try_acquire(&self, wait: Duration) -> Result<Result<LockGuard, HeldLock>> {
        if self.ttl < LOCK_TTL_MIN {
            return Err(Error::invalid("a lock that renews itself needs a TTL of at least 100 ms"));
        }
        let Self { client, key, ttl, label } = self;
        let owner = format!("{label}#{:016x}", rand::random::<u64>());
        let runtime = Some(Handle::current());
        let mut claim =
            Claim { client: client.clone(), key: key.clone(), owner, ttl: *ttl, runtime };
        let wait_end = Instant::now() + wait.min(DURATION_MAX);
        loop {
            // Trying once first spares a free lock the renewal, and a wrong address a long wait.
            let mut sent = Moment::now();
            let tried = client.acquire_lock(key, &claim.owner, *ttl, Duration::ZERO).await;
            let mut reply = tried.inspect_err(|error| claim.failed(error))?;
            let wait = wait_end.saturating_duration_since(Instant::now());
            let waits = !reply.acquired && !wait.is_zero();
            if waits {
                let waited = client.acquire_lock(key, &claim.owner, *ttl, wait).await;
                reply = waited.inspect_err(|error| claim.failed(error))?;
            }
            if !reply.acquired {
                claim.runtime = None;
                return Ok(Err(reply.holder.unwrap_or_default()));
            }

            let mut held = true;
            let mut stale = waits || sent.elapsed() > guard::renewal_interval(*ttl);
            let give_up = Instant::now() + client.timeout;
            while held && stale && Instant::now() < give_up {
                sent = Moment::now();
                let renewed = client.renew_lock(key, &claim.owner, reply.token, *ttl).await;
                // The grant stands, whatever became of the renewal.
                held = renewed.map_err(|error| error.with_outcome(Outcome::Unknown))?.held;
                stale = sent.elapsed() > *ttl / 2;
            }
            if held && !stale {
                return Ok(Ok(LockGuard::new(claim, reply.token, sent)));
            }
            if held || Instant::now() > wait_end + client.timeout {
                let message = "the cluster answers too slowly to keep a lock with so short a TTL";
                return Err(Error::unavailable(Outcome::Unknown, message));
            }
        }
    }
}

/// The label in an owner that a [`Lock`] made up. Any other owner is its own label.
pub(crate) fn label(owner: &[u8]) -> &[u8] {
    match owner.split_last_chunk::<OWNER_SUFFIX_BYTES>() {
        Some((label, [b'#', digits @ ..])) if digits.iter().all(u8::is_ascii_hexdigit) => label,
        _ => owner,
    }
}

impl Claim {
    /// A request that certainly had no effect leaves nothing to release.
    fn failed(&mut self, error: &Error) {
        if error.outcome() == Outcome::NotApplied {
            self.runtime = None;
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(runtime) = &self.runtime else { return };
        let (client, key, owner) = (self.client.clone(), self.key.clone(), self.owner.clone());
        // Nobody is left to hear of a failure, and the TTL makes up for it.
        runtime.spawn(async move { client.release_lock(key, owner, 0).await });
    }
}
