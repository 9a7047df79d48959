//! Builders for transactions. Every key command travels as one, most with a single operation.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use crate::{
    Error, Reply, Result,
    limits::{self, CALL_FRAMING_BYTES, millis},
    proto::{
        self, guard,
        operation::Request,
        set_request::{Condition, Expiry},
    },
};

/// Guards and operations that run in one step. If an operation is refused, none takes effect.
///
/// ```
/// use nxkv_client::{Guard, Op, Set, Txn};
///
/// let ship = Txn::new()
///     .when(Guard::equal("order/7", "paid"))
///     .then(Set::new("order/7", "shipped").keep_ttl())
///     .then(Op::incr("shipped", 1))
///     .otherwise(Op::get("order/7"));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "pass it to Client::txn"]
pub struct Txn {
    guards: Vec<Guard>,
    then: Vec<Op>,
    otherwise: Vec<Op>,
}

/// What a transaction did.
#[derive(Clone, Debug, PartialEq)]
pub struct TxnReply {
    /// Whether every guard held.
    pub succeeded: bool,
    /// One for each operation that ran.
    pub replies: Vec<Reply>,
    /// The store's revision afterwards.
    pub revision: u64,
}

/// A condition on one key.
#[derive(Clone, Debug)]
pub struct Guard {
    key: Bytes,
    condition: guard::Condition,
    db: Option<u32>,
}

/// One step of a transaction, with the meaning of the [`Client`](crate::Client) method of its name.
/// A [`Set`] and a [`Scan`] are steps too.
#[derive(Clone, Debug)]
pub struct Op {
    request: Request,
    db: Option<u32>,
}

/// A write of one key. Of two conditions, or two expiries, the later counts.
#[derive(Clone, Debug)]
#[must_use]
pub struct Set(proto::SetRequest);

/// A read of one page of the keys with a prefix.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan(proto::ScanRequest);

pub(crate) fn bytes(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}

impl Txn {
    /// A transaction that does nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a guard.
    pub fn when(mut self, guard: Guard) -> Self {
        self.guards.push(guard);
        self
    }

    /// Adds an operation to run if every guard holds.
    pub fn then(mut self, op: impl Into<Op>) -> Self {
        self.then.push(op.into());
        self
    }

    /// Adds an operation to run if a guard does not hold.
    pub fn otherwise(mut self, op: impl Into<Op>) -> Self {
        self.otherwise.push(op.into());
        self
    }

    pub(crate) fn of(op: Op) -> Self {
        Self { then: vec![op], ..Self::default() }
    }

    pub(crate) fn writes(&self) -> bool {
        let reads =
            |op: &Op| matches!(op.request, Request::Get(_) | Request::Ttl(_) | Request::Scan(_));
        !self.then.iter().chain(&self.otherwise).all(reads)
    }

    /// Checks the limits, and fills in `db` wherever no database was named.
    pub(crate) fn into_request(self, db: u32) -> Result<proto::TxnRequest> {
        let count = |op: &Op| if let Request::Del(del) = &op.request { del.keys.len() } else { 1 };
        let operations: usize = self.then.iter().chain(&self.otherwise).map(count).sum();
        let operations = operations.max(self.guards.len());
        let build = |ops: Vec<Op>| ops.into_iter().map(|op| op.build(db)).collect::<Result<_>>();
        let request = proto::TxnRequest {
            guards: self.guards.into_iter().map(|guard| guard.build(db)).collect::<Result<_>>()?,
            then: build(self.then)?,
            otherwise: build(self.otherwise)?,
            id: None,
        };
        limits::check_request(request.encoded_len() + CALL_FRAMING_BYTES, operations)?;
        Ok(request)
    }
}

impl Guard {
    fn new(key: impl AsRef<[u8]>, condition: guard::Condition) -> Self {
        Self { key: bytes(key), condition, db: None }
    }

    /// The key is present.
    pub fn present(key: impl AsRef<[u8]>) -> Self {
        Self::new(key, guard::Condition::Exists(true))
    }

    /// The key is absent.
    pub fn absent(key: impl AsRef<[u8]>) -> Self {
        Self::new(key, guard::Condition::Exists(false))
    }

    /// The key holds this value.
    pub fn equal(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self::new(key, guard::Condition::Equal(bytes(value)))
    }

    /// The key is absent or holds another value.
    pub fn not_equal(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self::new(key, guard::Condition::NotEqual(bytes(value)))
    }

    /// The key's last change has this revision. An absent key has 0.
    pub fn revision(key: impl AsRef<[u8]>, revision: u64) -> Self {
        Self::new(key, guard::Condition::Revision(revision))
    }

    /// The key is present and has this fencing token: its holder has not changed.
    pub fn token(key: impl AsRef<[u8]>, token: u64) -> Self {
        Self::new(key, guard::Condition::Token(token))
    }

    /// Looks in this database instead of the client's.
    #[must_use]
    pub fn in_db(self, db: u32) -> Self {
        Self { db: Some(db), ..self }
    }

    fn build(self, db: u32) -> Result<proto::Guard> {
        let db = self.db.unwrap_or(db);
        limits::check_db(db)?;
        limits::check_key(&self.key)?;
        if let guard::Condition::Equal(value) | guard::Condition::NotEqual(value) = &self.condition
        {
            limits::check_value(value)?;
        }
        Ok(proto::Guard { key: self.key, condition: Some(self.condition), db })
    }
}

impl Op {
    fn new(request: Request) -> Self {
        Self { request, db: None }
    }

    /// Reads a key.
    pub fn get(key: impl AsRef<[u8]>) -> Self {
        Self::new(Request::Get(proto::GetRequest { key: bytes(key), ..Default::default() }))
    }

    /// Stores a value if the key is absent.
    pub fn set_nx(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, ttl: Option<Duration>) -> Self {
        let (key, value, ttl_ms) = (bytes(key), bytes(value), ttl.map(millis));
        Self::new(Request::SetNx(proto::SetNxRequest { key, value, ttl_ms, ..Default::default() }))
    }

    /// Stores a value, clears the TTL, and returns what was there.
    pub fn get_set(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        let (key, value) = (bytes(key), bytes(value));
        Self::new(Request::GetSet(proto::GetSetRequest { key, value, ..Default::default() }))
    }

    /// Deletes keys.
    pub fn del(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let keys = keys.into_iter().map(bytes).collect();
        Self::new(Request::Del(proto::DelRequest { keys, ..Default::default() }))
    }

    /// Deletes those of the keys that hold this value.
    pub fn del_if_equal(
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
        value: impl AsRef<[u8]>,
    ) -> Self {
        let (keys, if_equal) = (keys.into_iter().map(bytes).collect(), Some(bytes(value)));
        Self::new(Request::Del(proto::DelRequest { keys, if_equal, ..Default::default() }))
    }

    /// Gives a key a new TTL.
    pub fn expire(key: impl AsRef<[u8]>, ttl: Duration) -> Self {
        let (key, ttl_ms) = (bytes(key), millis(ttl));
        Self::new(Request::Expire(proto::ExpireRequest { key, ttl_ms, ..Default::default() }))
    }

    /// Removes a key's TTL.
    pub fn persist(key: impl AsRef<[u8]>) -> Self {
        Self::new(Request::Persist(proto::PersistRequest { key: bytes(key), ..Default::default() }))
    }

    /// Tells how long a key has left.
    pub fn ttl(key: impl AsRef<[u8]>) -> Self {
        Self::new(Request::Ttl(proto::TtlRequest { key: bytes(key), ..Default::default() }))
    }

    /// Adds to a decimal integer.
    pub fn incr(key: impl AsRef<[u8]>, by: i64) -> Self {
        let (key, by) = (bytes(key), Some(by));
        Self::new(Request::Incr(proto::IncrRequest { key, by, ..Default::default() }))
    }

    /// Runs in this database instead of the client's.
    #[must_use]
    pub fn in_db(self, db: u32) -> Self {
        Self { db: Some(db), ..self }
    }

    fn build(mut self, db: u32) -> Result<proto::Operation> {
        use std::slice::from_ref as one;
        let mut compared = None;
        let (slot, keys, value, ttl_ms) = match &mut self.request {
            Request::Set(set) => {
                if let Some(Condition::IfEqual(old) | Condition::IfNotEqual(old)) = &set.condition {
                    compared = Some(old);
                }
                let ttl_ms = if let Some(Expiry::TtlMs(ms)) = set.expiry { Some(ms) } else { None };
                (&mut set.db, one(&set.key), Some(&set.value), ttl_ms)
            }
            Request::SetNx(set) => (&mut set.db, one(&set.key), Some(&set.value), set.ttl_ms),
            Request::GetSet(set) => (&mut set.db, one(&set.key), Some(&set.value), None),
            Request::Del(del) => (&mut del.db, &*del.keys, del.if_equal.as_ref(), None),
            Request::Get(get) => (&mut get.db, one(&get.key), None, None),
            Request::Expire(expire) => {
                (&mut expire.db, one(&expire.key), None, Some(expire.ttl_ms))
            }
            Request::Persist(persist) => (&mut persist.db, one(&persist.key), None, None),
            Request::Ttl(ttl) => (&mut ttl.db, one(&ttl.key), None, None),
            Request::Incr(incr) => (&mut incr.db, one(&incr.key), None, None),
            Request::Scan(scan) => (&mut scan.db, one(&scan.prefix), None, None),
        };
        *slot = self.db.unwrap_or(db);
        limits::check_db(*slot)?;
        if keys.is_empty() {
            return Err(Error::invalid("a delete needs at least one key"));
        }
        keys.iter().try_for_each(|key| limits::check_key(key))?;
        value.into_iter().chain(compared).try_for_each(|value| limits::check_value(value))?;
        ttl_ms.map_or(Ok(()), limits::check_ttl)?;
        Ok(proto::Operation { request: Some(self.request) })
    }
}

impl Set {
    /// Stores the value whatever the key holds, with no TTL.
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self(proto::SetRequest { key: bytes(key), value: bytes(value), ..Default::default() })
    }

    /// Has the key expire.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self(proto::SetRequest { expiry: Some(Expiry::TtlMs(millis(ttl))), ..self.0 })
    }

    /// Keeps the TTL that the key has.
    pub fn keep_ttl(self) -> Self {
        Self(proto::SetRequest { expiry: Some(Expiry::KeepTtl(true)), ..self.0 })
    }

    /// Only if the key is absent.
    pub fn if_absent(self) -> Self {
        self.only(Condition::IfAbsent(true))
    }

    /// Only if the key is present.
    pub fn if_present(self) -> Self {
        self.only(Condition::IfPresent(true))
    }

    /// Only if the key holds this value.
    pub fn if_equal(self, value: impl AsRef<[u8]>) -> Self {
        self.only(Condition::IfEqual(bytes(value)))
    }

    /// Only if the key is absent or holds another value.
    pub fn if_not_equal(self, value: impl AsRef<[u8]>) -> Self {
        self.only(Condition::IfNotEqual(bytes(value)))
    }

    /// Returns what the key held, whether or not the value is stored.
    pub fn return_previous(self) -> Self {
        Self(proto::SetRequest { return_previous: true, ..self.0 })
    }

    fn only(self, condition: Condition) -> Self {
        Self(proto::SetRequest { condition: Some(condition), ..self.0 })
    }
}

impl Scan {
    /// The first page, of up to 1,000 keys.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self(proto::ScanRequest { prefix: bytes(prefix), ..Default::default() })
    }

    /// Starts after this key, such as the previous page's `next_after`.
    pub fn after(self, key: impl AsRef<[u8]>) -> Self {
        Self(proto::ScanRequest { after: Some(bytes(key)), ..self.0 })
    }

    /// The most keys in the page, up to 10,000. A page may be shorter, even empty.
    pub fn limit(self, limit: u32) -> Self {
        Self(proto::ScanRequest { limit, ..self.0 })
    }

    /// Leaves the values out.
    pub fn keys_only(self) -> Self {
        Self(proto::ScanRequest { keys_only: true, ..self.0 })
    }
}

impl From<Set> for Op {
    fn from(set: Set) -> Self {
        Self::new(Request::Set(set.0))
    }
}

impl From<Scan> for Op {
    fn from(scan: Scan) -> Self {
        Self::new(Request::Scan(scan.0))
    }
}
