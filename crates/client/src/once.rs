//! Work that is done once for a key.
//!
//! While the work runs, the key is a lock labelled `under way`. Then it holds `done:` and the result.
//! The Python and Go clients use the same form.

use std::time::Duration;

use bytes::Bytes;

use crate::{Client, Error, ErrorKind, Outcome, Reply, Result, Set, Txn, limits, lock};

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
    /// Runs `work` and stores its result for `keep`, or returns the result that an earlier caller stored.
    ///
    /// If `work` fails, nothing is stored and the next caller tries again. If the process dies between
    /// the work and the record, the next caller does the work again, once `ttl` has passed. Dropping
    /// the future there has the same effect, without the wait.
    pub async fn once<T: AsRef<[u8]>, E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: Duration,
        keep: Duration,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Once, E> {
        let key = key.as_ref();
        limits::check_ttl(limits::millis(keep))?;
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

        // A claim that ran out does no harm if nobody has taken its place.
        let set = Set::new(key, &record).ttl(keep);
        let store = Txn::new().when(claim.fence()).then(set.clone()).otherwise(set.if_absent());
        let stored = self.txn(store).await;
        // Without a record, a release would only have the work done again sooner.
        claim.abandon();
        let (kind, what) = match stored {
            Ok(reply) if matches!(&reply.replies[..], [Reply::Set(set)] if set.set) => {
                return Ok(Once::Done(record.slice(DONE.len()..)));
            }
            Ok(_) => (ErrorKind::LockLost, "another caller had taken it over".to_owned()),
            Err(error) => {
                (error.kind(), format!("its result may not be stored: {}", error.message()))
            }
        };
        let error = Error::not_applied(kind, format!("the work was done, but {what}"));
        Err(error.with_outcome(Outcome::Unknown).into())
    }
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
