//! Work that is done once for a key.
//!
//! While the work runs, the key is a lock labelled `under way`. Then it holds `done:` and the result.
//! The Python and Go clients use the same form.

use std::time::Duration;

use bytes::Bytes;

use crate::{Client, Error, ErrorKind, LockGuard, Reply, Result, Set, Txn, limits, lock};

const UNDER_WAY: &str = "under way";
const DONE: &[u8] = b"done:";

/// What [`Client::once`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Once {
    /// The work's result, from this call or an earlier one.
    Done(Bytes),
    /// Another caller is doing the work. Ask again later.
    UnderWay,
}

impl Client {
    /// Runs `work` and stores its result for `keep` (`None` is for ever), or returns the result that
    /// an earlier caller stored.
    ///
    /// If `work` fails, nothing is stored and the next caller tries again. If the process dies between
    /// the work and the record, the next caller does the work again, once `ttl` has passed.
    ///
    /// The record is tried for as long as the claim has left, and at least for the client's timeout,
    /// even if this future is dropped. If it fails, the error is [`ErrorKind::NotStored`] or
    /// [`ErrorKind::LockLost`], and has the [result](Error::result).
    pub async fn once<T: AsRef<[u8]>, E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: Duration,
        keep: impl Into<Option<Duration>>,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Once, E> {
        let (key, keep) = (key.as_ref(), keep.into());
        if let Some(keep) = keep {
            limits::check_ttl(limits::millis(keep))?;
        }
        let claim = match self.lock(key, ttl).label(UNDER_WAY).try_acquire(Duration::ZERO).await? {
            Ok(claim) => claim,
            Err(holder) => return Ok(found(&holder.owner)?),
        };
        let record = match work.await.map(|result| [DONE, result.as_ref()].concat()) {
            Ok(record) => Bytes::from(record),
            Err(error) => {
                // The work's error says more, and the TTL makes up for a failed release.
                claim.release().await.ok();
                return Err(error);
            }
        };

        let mut set = Set::new(key, &record);
        if let Some(keep) = keep {
            set = set.ttl(keep);
        }
        let result = record.slice(DONE.len()..);
        let not_stored =
            |why| (ErrorKind::NotStored, format!("its result may not be stored: {why}"));
        // In a task, since to drop the claim with this future would release it.
        let (kind, what) = match tokio::spawn(store(self.clone(), claim, set)).await {
            Ok(Ok(true)) => return Ok(Once::Done(result)),
            Ok(Ok(false)) => (ErrorKind::LockLost, "another caller had taken it over".to_owned()),
            Ok(Err(error)) => not_stored(error.message().to_owned()),
            Err(error) => not_stored(error.to_string()),
        };
        Err(Error::after_work(kind, format!("the work was done, but {what}"), result).into())
    }
}

/// False if another caller has the key.
async fn store(client: Client, claim: LockGuard, set: Set) -> Result<bool> {
    // One long call, since a second would take the record of the first for another caller's.
    let client = client.with_timeout(client.timeout.max(claim.time_left().unwrap_or_default()));
    // A claim that ran out does no harm if nobody has taken its place.
    let txn = Txn::new().when(claim.fence()).then(set.clone()).otherwise(set.if_absent());
    let stored = client.txn(txn).await;
    // Without a record, a release would only have the work done again sooner.
    claim.abandon();
    Ok(matches!(&stored?.replies[..], [Reply::Set(set)] if set.set))
}

fn found(value: &Bytes) -> Result<Once> {
    if value.starts_with(DONE) {
        Ok(Once::Done(value.slice(DONE.len()..)))
    } else if lock::label(value) == UNDER_WAY.as_bytes() {
        Ok(Once::UnderWay)
    } else {
        Err(Error::refused("the key holds a value that `once` did not write"))
    }
}
