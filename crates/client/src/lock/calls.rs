//! The calls of the Lock service, for an owner that the caller names and renews itself.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    Client, Error, ErrorKind, Outcome, Result,
    limits::{self, DURATION_MAX, OWNER_BYTES_MAX, millis},
    proto::{
        AcquireRequest, AcquireResponse, ListRequest, ListResponse, ReleaseRequest, RenewRequest,
        RenewResponse,
    },
    retry::{Effect, Retry},
    txn::bytes,
};

impl Client {
    /// Takes a lock for `owner`, waiting in line for at most `wait`. Nothing renews it: most callers
    /// want [`lock`](Self::lock).
    ///
    /// If its node fails, the call comes back on another and keeps its place. It goes on trying
    /// until the client's timeout has passed after `wait`.
    pub async fn acquire_lock(
        &self,
        name: impl AsRef<[u8]>,
        owner: impl AsRef<[u8]>,
        ttl: Duration,
        wait: Duration,
    ) -> Result<AcquireResponse> {
        let (key, owner, ttl_ms) = (bytes(name), bytes(owner), millis(ttl));
        self.check_lock(&key, &owner)?;
        limits::check_ttl(ttl_ms)?;
        let request = &AcquireRequest { key, owner, ttl_ms, wait_ms: 0, db: self.db };
        let wait_end = Instant::now() + wait.min(DURATION_MAX);
        let mut retry =
            Retry::until(self, Effect::Idempotent, wait_end + self.timeout).patient_until(wait_end);
        let reply = retry.run(|attempt| async move {
            let request = if wait.is_zero() {
                attempt.timed(request.clone())
            } else {
                // Even with no time left, ask to wait: that call's end is what gives up the place.
                let wait_ms = millis(wait_end.saturating_duration_since(Instant::now())).max(1);
                attempt.request(AcquireRequest { wait_ms, ..request.clone() })
            };
            match attempt.reply(attempt.lock().acquire(request).await) {
                // A full line or node is reported, rather than tried again for the whole wait.
                Err(error) if is_full(&error) && !attempt.in_doubt => Ok(Err(error)),
                reply => reply.map(Ok),
            }
        });
        reply.await?
    }

    /// Makes `owner`'s lock last at least `ttl` more. A `token` other than 0 must match too.
    pub async fn renew_lock(
        &self,
        name: impl AsRef<[u8]>,
        owner: impl AsRef<[u8]>,
        token: u64,
        ttl: Duration,
    ) -> Result<RenewResponse> {
        let (key, owner, ttl_ms) = (bytes(name), bytes(owner), millis(ttl));
        self.check_lock(&key, &owner)?;
        limits::check_ttl(ttl_ms)?;
        let request = &RenewRequest { key, owner, ttl_ms, token, db: self.db };
        let mut retry = Retry::new(self, Effect::Idempotent);
        let reply = retry.run(|attempt| async move {
            attempt.reply(attempt.lock().renew(attempt.timed(request.clone())).await)
        });
        reply.await
    }

    /// Frees `owner`'s lock. A `token` other than 0 must match too. False if it was not held.
    pub async fn release_lock(
        &self,
        name: impl AsRef<[u8]>,
        owner: impl AsRef<[u8]>,
        token: u64,
    ) -> Result<bool> {
        let (key, owner) = (bytes(name), bytes(owner));
        self.check_lock(&key, &owner)?;
        let request = &ReleaseRequest { key, owner, token, db: self.db, id: None };
        let reply = self.exactly_once(|attempt, id| async move {
            let request = attempt.timed(ReleaseRequest { id: Some(id), ..request.clone() });
            attempt.reply(attempt.lock().release(request).await)
        });
        Ok(reply.await?.released)
    }

    /// Reads one page of the keys with a prefix, as locks. `after` is the last page's `next_after`.
    pub async fn list_locks(
        &self,
        prefix: impl AsRef<[u8]>,
        after: Option<&[u8]>,
    ) -> Result<ListResponse> {
        let (prefix, after) = (bytes(prefix), after.map(bytes));
        limits::check_key(&prefix)?;
        let request = &ListRequest { prefix, after, limit: 0, db: self.db };
        let mut retry = Retry::new(self, Effect::Read);
        let reply = retry.run(|attempt| async move {
            attempt.reply(attempt.lock().list(attempt.timed(request.clone())).await)
        });
        reply.await
    }

    fn check_lock(&self, key: &[u8], owner: &[u8]) -> Result<()> {
        limits::check_db(self.db)?;
        limits::check_key(key)?;
        if !(1..=OWNER_BYTES_MAX).contains(&owner.len()) {
            return Err(Error::invalid("a lock's owner must have 1 to 1,024 bytes"));
        }
        Ok(())
    }
}

fn is_full(error: &Error) -> bool {
    error.kind() == ErrorKind::Overloaded && error.outcome() == Outcome::NotApplied
}
