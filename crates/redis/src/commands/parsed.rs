//! What one command asks for, once its arguments have been read.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use nxkv_machine::{
    Denied, Glob, Invalid, Principal, check_op,
    command::{Op, ValueType},
};

use super::reply::ReplyBuilder;
use crate::protocol::{Value, number::LongDouble};

/// A command that is ready to run: alone, in a MULTI, or in a script.
#[derive(Debug)]
pub(crate) enum ParsedCommand {
    /// The reply is known already.
    Reply(Value),
    /// The caller may not send it, though no operation shows that. `check_rights` lets it go no further.
    Forbidden(Denied),
    Ops(Operations),
    /// NX.LOCK with WAIT. In a MULTI nothing may wait, so there it is `atomic`, a single try.
    WaitForLock {
        lock: Box<LockRequest>,
        atomic: Operations,
    },
    /// BLPOP and its kin, which repeat `atomic` until it takes something. In a MULTI or script they try once.
    WaitForElement {
        wait: Box<PopWait>,
        atomic: Operations,
    },
    /// KEYS, which alone lists a database of any size. In a MULTI or script it is `atomic`, one page.
    ListKeys {
        listing: KeyListing,
        atomic: Operations,
    },
    Eval(Eval),
    LoadScript(Bytes),
    IncrByFloat {
        db: u32,
        key: Bytes,
        by: LongDouble,
    },
}

impl ParsedCommand {
    /// Whether it must see the state to know what to write, so that only a script engine can run it.
    pub fn needs_engine(&self) -> bool {
        match self {
            Self::Eval(_) | Self::LoadScript(_) | Self::IncrByFloat { .. } => true,
            Self::Reply(_)
            | Self::Forbidden(_)
            | Self::Ops(_)
            | Self::WaitForLock { .. }
            | Self::WaitForElement { .. }
            | Self::ListKeys { .. } => false,
        }
    }

    /// The form that it takes as a part of a MULTI or a script.
    pub fn into_atomic(self) -> Self {
        match self {
            Self::WaitForLock { atomic, .. }
            | Self::WaitForElement { atomic, .. }
            | Self::ListKeys { atomic, .. } => Self::Ops(atomic),
            Self::Reply(_)
            | Self::Forbidden(_)
            | Self::Ops(_)
            | Self::Eval(_)
            | Self::LoadScript(_)
            | Self::IncrByFloat { .. } => self,
        }
    }

    /// A command that waits or lists touches the same keys as its atomic form. A script's commands are
    /// checked one by one, as it calls them.
    pub fn check_rights(&self, principal: &Principal) -> Result<(), Denied> {
        match self {
            Self::Reply(_) => Ok(()),
            Self::Forbidden(denied) => Err(denied.clone()),
            Self::Ops(atomic)
            | Self::WaitForLock { atomic, .. }
            | Self::WaitForElement { atomic, .. }
            | Self::ListKeys { atomic, .. } => {
                atomic.ops.iter().try_for_each(|op| principal.check_op(op))
            }
            Self::Eval(_) | Self::LoadScript(_) => principal.check_has_data(),
            Self::IncrByFloat { key, .. } => principal.check_writes().and(principal.check_key(key)),
        }
    }

    /// Whether the operations of an atomic form are within the state machine's bounds.
    pub fn check(&self) -> Result<(), Invalid> {
        if let Self::Ops(operations) = self { operations.check() } else { Ok(()) }
    }
}

/// A command as operations of the state machine, and the way from their replies to its own.
#[derive(Debug)]
pub(crate) struct Operations {
    pub ops: Vec<Op>,
    pub reply: ReplyBuilder,
    pub in_script: InScript,
}

impl Operations {
    pub fn check(&self) -> Result<(), Invalid> {
        self.ops.iter().try_for_each(check_op)
    }
}

/// What a script engine must know about a command's operations, as it runs them ahead of their commit.
#[derive(Debug)]
pub(crate) enum InScript {
    Plain,
    /// A scan whose reply shows only the keys that match. A write to another key need not fail its guard.
    Matching(Arc<Glob>),
    /// It replies with its key's fencing token, which a write settles only when it commits.
    ReadsFencingToken,
    /// It replies with a new fencing token, so it cannot run ahead of its commit at all.
    GrantsFencingToken,
}

/// A question about all of the caller's keys in a database.
#[derive(Debug)]
pub enum KeyListing {
    /// The names that match.
    Names { db: u32, glob: Arc<Glob> },
    /// How many there are, for a caller who may not just ask for the size of the database.
    Count { db: u32 },
}

/// The arguments of NX.LOCK.
#[derive(Debug)]
pub struct LockRequest {
    pub db: u32,
    pub key: Bytes,
    pub owner: Bytes,
    pub ttl_ms: u64,
    pub wait: Duration,
}

/// What a blocking pop waits for.
#[derive(Debug)]
pub struct PopWait {
    pub db: u32,
    /// Those that it takes from, in order of preference.
    pub keys: Vec<Bytes>,
    pub of: ValueType,
    /// `None` for ever.
    pub timeout: Option<Duration>,
}

/// The arguments of EVAL and its kin.
#[derive(Debug)]
pub(crate) struct Eval {
    pub source: ScriptSource,
    pub db: u32,
    /// KEYS, and then ARGV.
    pub args: Vec<Bytes>,
    pub key_count: usize,
    pub read_only: bool,
}

/// A script, given whole or by its SHA-1.
#[derive(Debug)]
pub(crate) enum ScriptSource {
    Body(Bytes),
    Sha(Bytes),
}
