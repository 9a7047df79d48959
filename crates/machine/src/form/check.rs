//! What may enter the log. `apply` trusts that every transaction was once a [`CheckedTxn`].

use std::ops::Deref;

use prost::Message;

use super::describe::{self, Access, OpInfo, describe, ensure};
use crate::{
    command::{Leader, Op, Refusal, Txn, guard},
    level::{LEVEL_1, LEVEL_2},
    limits::*,
};

/// Why a transaction is not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("key of {0} bytes is over the limit of 4 KiB")]
    Key(usize),
    #[error("value of {0} bytes is over the limit of 1 MiB")]
    Value(usize),
    #[error("request of {0} bytes is over the limit of 4 MiB")]
    Size(usize),
    #[error("request of {0} operations is over the limit of 10,000")]
    Operations(usize),
    #[error("there is no database {0}; they are numbered 0 to 15")]
    Database(u32),
    #[error("the TTL must be at least 1 ms")]
    ZeroTtl,
    #[error("TTL of {0} ms is over the limit of 100 years")]
    Ttl(u64),
    #[error("the owner must have 1 to 1,024 bytes, not {0}")]
    Owner(usize),
    #[error("a scan's limit must be 1 to 10,000, not {0}")]
    ScanLimit(u32),
    #[error("pattern is longer than the limit of {GLOB_BYTES_MAX} bytes from its first wildcard")]
    Pattern,
    #[error("the operation does not fit its type of collection")]
    Collection,
    #[error("a bit field must have 1 to 63 bits, or 64 if it is signed")]
    BitField,
    #[error("{0}")]
    User(&'static str),
    #[error("an operation or guard is empty")]
    Empty,
}

/// A refusal in words.
pub fn explain(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::None => "nothing was refused",
        Refusal::NotAnInteger => "value is not an integer or out of range",
        Refusal::Overflow => "increment or decrement would overflow",
        Refusal::NoSuchKey => "no such key",
        Refusal::ValueTooLarge => "the value would be over the limit of 1 MiB",
        Refusal::ReplyTooLarge => "the reply would be over the limit of 16 MiB",
        Refusal::Full => "the store is at its data limit; delete keys or raise the limit",
        Refusal::TooManyWaiters => {
            "too many waiters; the limits are 10,000 for a lock, 50,000 in all and 16 calls an owner"
        }
        Refusal::UnknownCursor => "invalid cursor",
        Refusal::SessionExpired => {
            "the session is not known: it was evicted, or is of another cluster"
        }
        Refusal::StaleRequest => "the request's sequence is below its session's done_below",
        Refusal::TooMuchData => "the request would read and rewrite more than the limit of 64 MiB",
        Refusal::WrongType => "Operation against a key holding the wrong kind of value",
        Refusal::TooManyMembers => {
            "the request would go through more than the limit of 200,000 members or 64 MiB, or return \
             more than 16 MiB; go a part at a time, with HSCAN, SSCAN, ZSCAN or a shorter range"
        }
        Refusal::OutOfRange => "index out of range",
        Refusal::NotAFloat => "hash value is not a float",
        Refusal::NotANumber => "resulting score is not a number (NaN)",
        Refusal::TooManyOverdue => "too many keys have just expired to find a live one among them",
        Refusal::TtlTooLong => "invalid expire time",
        Refusal::TokenEnded => "the token has ended: it was replaced, or its user was removed",
        Refusal::UserExists => "there is a user of that name already",
        Refusal::NoSuchUser => "there is no user of that name",
        Refusal::TooManyUsers => "a cluster is limited to 1,024 users",
        Refusal::TooManyOldTokens => {
            "the user has 4 old tokens that still work; wait for one to end, or keep none"
        }
    }
}

/// A transaction that may enter the log. Only this crate can make one.
#[derive(Clone, Debug)]
pub struct CheckedTxn {
    /// Boxed, so that the enums that carry one stay small.
    txn: Box<Txn>,
    level: u32,
    cost: usize,
    is_open_ended: bool,
    changes_nothing: bool,
    needs_log: bool,
}

impl CheckedTxn {
    pub fn new(txn: Txn) -> Result<Self, Invalid> {
        let mut arguments = Ok(());
        let checked = Self::described(txn, |op, info| {
            if arguments.is_ok() {
                arguments = info.check(op);
            }
        });
        let count = checked.cost.max(checked.guards.len());
        ensure(count <= TXN_OPS_MAX, Invalid::Operations(count))?;
        arguments?;
        for guard in &checked.guards {
            describe::key(guard.db, &guard.key)?;
            if let guard::Kind::Value(condition) = guard.kind.as_ref().ok_or(Invalid::Empty)? {
                describe::value(&condition.value)?;
            }
        }
        let size = checked.encoded_len();
        ensure(size <= TXN_BYTES_MAX, Invalid::Size(size))?;
        Ok(checked)
    }

    /// One operation, whose refusal is that of the transaction.
    pub fn of(op: Op) -> Result<Self, Invalid> {
        Self::new(Txn { ops: vec![op], all_or_nothing: true, ..Txn::default() })
    }

    /// An empty one that goes through the log all the same, and so brings the state's own time up to
    /// the present.
    pub fn tick() -> Self {
        Self::for_log(Txn::default())
    }

    /// One that this crate has made of checked operations, and that must not skip the log.
    pub(crate) fn for_log(txn: Txn) -> Self {
        Self { needs_log: true, ..Self::described(txn, |_, _| {}) }
    }

    fn described(txn: Txn, mut each: impl FnMut(&Op, &OpInfo)) -> Self {
        let (mut level, mut changes_nothing) = (LEVEL_1, true);
        let (mut cost, mut is_open_ended) = (0, false);
        for op in txn.ops.iter().chain(&txn.otherwise) {
            let info = describe(op);
            level = level.max(info.level);
            changes_nothing &= info.access == Access::Read;
            cost += info.cost;
            is_open_ended |= info.is_open_ended;
            each(op, &info);
        }
        let needs_log = !changes_nothing || txn.reserve_ms > 0;
        Self { level, cost, is_open_ended, changes_nothing, needs_log, txn: txn.into() }
    }

    /// The lowest feature level that has all of its operations.
    pub fn level(&self) -> u32 {
        self.level
    }

    /// How much of the limit on operations it uses.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// Whether it may go through many more members or keys than it names.
    pub fn is_open_ended(&self) -> bool {
        self.is_open_ended
    }

    /// Whether it can be answered without the log.
    pub fn is_read(&self) -> bool {
        !self.needs_log
    }

    /// If so, any failure of it is "not applied".
    pub fn changes_nothing(&self) -> bool {
        self.changes_nothing
    }

    /// Says whether it must not overtake the transaction before it in its batch.
    pub fn set_follows(&mut self, follows: bool) {
        self.txn.follows = follows;
    }

    /// Has it fail as if by a guard, unless it reaches the log through this leader.
    pub fn only_under(mut self, leader: Leader) -> Self {
        self.txn.only_under = Some(leader);
        Self { level: self.level.max(LEVEL_2), needs_log: true, ..self }
    }

    pub(crate) fn add_sender(&mut self, id: u64, token: u64) {
        self.txn.user = id;
        if id != 0 && !self.txn.tokens.contains(&token) {
            self.txn.tokens.push(token);
        }
    }

    pub fn into_inner(self) -> Txn {
        *self.txn
    }
}

impl Deref for CheckedTxn {
    type Target = Txn;

    fn deref(&self) -> &Txn {
        &self.txn
    }
}

/// Whether one operation is within every bound.
pub fn check_op(op: &Op) -> Result<(), Invalid> {
    describe(op).check(op)
}
