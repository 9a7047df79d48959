//! What a session asks its caller to do about a request.

use std::time::Duration;

use bytes::Bytes;
use nxkv_machine::{
    CheckedTxn,
    command::{Acquire, Outcome, Txn, op::Kind, outcome},
    op,
};

use crate::{
    Glob, Program, Value, refusal,
    step::{Reader, Shape, Step},
};

/// A command with more operations than this stays a transaction even among scripts.
const FOLDED_OPS_MAX: usize = 16;

#[derive(Debug)]
pub struct Action {
    /// The command's name in the table, or `unknown`.
    pub command: &'static str,
    /// What it costs to run, counted in simple commands.
    pub weight: usize,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    /// Nothing: this is the reply.
    Reply(Value),
    /// Run the transaction, and read the reply off its outcome.
    Txn(CheckedTxn, Reading),
    /// Give it to an [`crate::Engine`].
    Program(Program),
    /// Reply with all the keys of the database that match.
    Keys { db: u32, glob: Box<Glob> },
    /// Wait in line for a lock, and reply with its token or null.
    Lock(Lock),
}

impl Work {
    /// The work for a command outside MULTI.
    pub(crate) fn alone(step: Step) -> Work {
        match step {
            Step::Reply(value) => Work::Reply(value),
            Step::Ops(ops, Reader { shape: Shape::Keys(glob), .. }) => {
                Work::Keys { db: ops[0].db, glob }
            }
            Step::Ops(ops, reader) => Work::checked(op::txn(ops), Form::Command(reader)),
            Step::Wait(lock) => Work::Lock(lock),
            step => Work::Program(Program::command(step)),
        }
    }

    pub(crate) fn checked(txn: Txn, form: Form) -> Work {
        match CheckedTxn::new(txn) {
            Ok(txn) => Work::Txn(txn, Reading(form)),
            Err(invalid) => Work::Reply(Value::err(invalid)),
        }
    }

    /// Makes a program of a simple command, so that it can share a commit with the scripts around it
    /// in a pipeline. Other work stays as it is.
    pub fn fold(self) -> Work {
        match self {
            Work::Txn(txn, Reading(Form::Command(reader))) if is_simple(&txn) => {
                Work::Program(Program::command(Step::Ops(txn.into_inner().ops, reader)))
            }
            other => other,
        }
    }
}

fn is_simple(txn: &Txn) -> bool {
    let mut kinds = txn.ops.iter().flat_map(|op| &op.kind);
    txn.ops.len() <= FOLDED_OPS_MAX
        && kinds.all(|kind| {
            matches!(
                kind,
                Kind::Get(_) | Kind::Set(_) | Kind::Del(_) | Kind::Expire(_) | Kind::Incr(_)
            )
        })
}

/// Makes the reply from a transaction's outcome.
#[derive(Debug)]
pub struct Reading(pub(crate) Form);

#[derive(Debug)]
pub(crate) enum Form {
    Command(Reader),
    Exec(Vec<Part>),
    /// The store's revision, which the session keeps for WATCH.
    Revision,
}

/// One element of EXEC's reply.
#[derive(Debug)]
pub(crate) enum Part {
    Known(Value),
    /// Read from the next so many replies.
    Read(usize, Reader),
}

impl Reading {
    pub fn reply(self, outcome: &Outcome) -> Value {
        match (outcome.kind(), self.0) {
            (outcome::Kind::Refused | outcome::Kind::Deferred, _) => refusal(outcome.refusal()),
            (outcome::Kind::GuardFailed, _) => Value::NullArray,
            (outcome::Kind::Done, Form::Command(reader)) => reader.read(&outcome.replies),
            (outcome::Kind::Done, Form::Revision) => Value::Integer(outcome.revision as i64),
            (outcome::Kind::Done, Form::Exec(parts)) => {
                let mut replies = &outcome.replies[..];
                let values = parts.into_iter().map(|part| match part {
                    Part::Known(value) => value,
                    Part::Read(count, reader) => {
                        reader.read(replies.split_off(..count).expect("each operation has a reply"))
                    }
                });
                Value::Array(values.collect())
            }
        }
    }
}

/// The arguments of NX.LOCK.
#[derive(Clone, Debug)]
pub struct Lock {
    pub db: u32,
    pub key: Bytes,
    pub owner: Bytes,
    pub ttl_ms: u64,
    pub wait: Duration,
}

impl Lock {
    pub(crate) fn try_once(self) -> Step {
        // A call that does not wait is never cancelled, so it needs no ticket of its own.
        let acquire = Acquire { owner: self.owner, ttl_ms: self.ttl_ms, ticket: 0, wait: false };
        let ops = vec![op::new(self.db, self.key, Kind::Acquire(acquire))];
        Step::Ops(ops, Reader { command: "nx.lock", shape: Shape::Grant })
    }
}
