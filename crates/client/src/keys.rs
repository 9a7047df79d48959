//! The key commands, each with Redis's meaning, and transactions.

use std::time::Duration;

use crate::{
    Client, Error, Item, Op, Outcome, Reply, Result, Scan, Set, Txn, TxnReply, ValueType,
    proto::{GetSetResponse, ScanResponse, SetNxResponse, SetResponse, TtlResponse, TxnRequest},
    retry::{Attempt, Effect, Retry},
};

/// Runs one operation, and unwraps the reply of its kind.
macro_rules! run {
    ($client:expr, $kind:ident, $op:expr) => {{
        let txn = Txn::of($op);
        let outcome = if txn.writes() { Outcome::Unknown } else { Outcome::NotApplied };
        match $client.txn(txn).await?.replies.pop() {
            Some(Reply::$kind(reply)) => Ok(reply),
            _ => Err(Error::unavailable(outcome, "the node's answer does not fit the request")),
        }
    }};
}

impl Client {
    /// Reads a key.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Item>> {
        Ok(run!(self, Get, Op::get(key))?.item)
    }

    /// Stores a value with no TTL, and returns the key's fencing token.
    pub async fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<u64> {
        Ok(self.set_with(Set::new(key, value)).await?.token)
    }

    /// Stores a value, with a TTL or on a condition.
    pub async fn set_with(&self, set: Set) -> Result<SetResponse> {
        run!(self, Set, set.into())
    }

    /// Stores a value if the key is absent. Of all who race for one key, exactly one is told `set`
    /// and gets a fencing token. The others are told who holds it.
    pub async fn set_nx(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Option<Duration>,
    ) -> Result<SetNxResponse> {
        run!(self, SetNx, Op::set_nx(key, value, ttl))
    }

    /// Stores a value, clears the TTL, and returns what was there.
    pub async fn get_set(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<GetSetResponse> {
        run!(self, GetSet, Op::get_set(key, value))
    }

    /// Deletes keys in one step, and returns how many went.
    pub async fn del(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<u64> {
        Ok(run!(self, Del, Op::del(keys))?.deleted)
    }

    /// Deletes those of the keys that hold this value, and returns how many went.
    pub async fn del_if_equal(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
        value: impl AsRef<[u8]>,
    ) -> Result<u64> {
        Ok(run!(self, Del, Op::del_if_equal(keys, value))?.deleted)
    }

    /// Gives a key a new TTL. False if it is absent.
    pub async fn expire(&self, key: impl AsRef<[u8]>, ttl: Duration) -> Result<bool> {
        Ok(run!(self, Expire, Op::expire(key, ttl))?.changed)
    }

    /// Removes a key's TTL. False if it is absent or had none.
    pub async fn persist(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(run!(self, Persist, Op::persist(key))?.changed)
    }

    /// Tells whether a key exists and how long it has left.
    pub async fn ttl(&self, key: impl AsRef<[u8]>) -> Result<TtlResponse> {
        run!(self, Ttl, Op::ttl(key))
    }

    /// Tells what a key holds, if it exists. The members of a collection are for the Redis port: here
    /// whatever needs a value fails with [`WrongType`](crate::ErrorKind::WrongType).
    pub async fn value_type(&self, key: impl AsRef<[u8]>) -> Result<Option<ValueType>> {
        let reply = self.ttl(key).await?;
        Ok(reply.exists.then(|| reply.r#type()))
    }

    /// Adds to a decimal integer, keeps its TTL, and returns the sum. An absent key counts as 0.
    pub async fn incr(&self, key: impl AsRef<[u8]>, by: i64) -> Result<i64> {
        Ok(run!(self, Incr, Op::incr(key, by))?.value)
    }

    /// Reads one page of keys in byte order. Each page is a read of its own. Only an item whose type
    /// is [`ValueType::String`] has a value.
    pub async fn scan(&self, scan: Scan) -> Result<ScanResponse> {
        run!(self, Scan, scan.into())
    }

    /// Runs a transaction.
    pub async fn txn(&self, txn: Txn) -> Result<TxnReply> {
        let writes = txn.writes();
        let request = txn.into_request(self.db)?;
        let send = |attempt: Attempt, id| {
            let request = TxnRequest { id, ..request.clone() };
            async move { attempt.pipeline().await?.call(request, attempt.hold()).await }
        };
        let response = if writes {
            self.exactly_once(|attempt, id| send(attempt, Some(id))).await?
        } else {
            Retry::new(self, Effect::Read).run(|attempt| send(attempt, None)).await?
        };
        Ok(TxnReply {
            succeeded: response.succeeded,
            replies: response.results.into_iter().filter_map(|result| result.response).collect(),
            revision: response.revision,
        })
    }
}
