//! What a session asks its caller to do about a request.

use std::sync::Arc;

use nxkv_machine::{
    Access, CheckedTxn, Glob, Invalid, Keys,
    command::{Op, Txn},
    describe, op,
};

use crate::{
    commands::{InScript, LockRequest, Operations, ParsedCommand, PopWait, ReplyBuilder},
    limits::FOLDED_OPS_MAX,
    protocol::Value,
    scripts::ScriptJob,
    subscriptions::SubscriptionChange,
};

/// The way to a request's reply.
#[derive(Debug)]
pub enum Dispatch {
    /// Nothing: this is the reply.
    Reply(Value),
    /// Run the transaction, and build the reply from its outcome.
    Txn(PlannedTxn),
    /// Give it to a [`crate::ScriptEngine`].
    Script(ScriptJob),
    /// Reply with all the keys of the database that match.
    Keys { db: u32, glob: Arc<Glob> },
    /// Wait for a lock, and reply with its fencing token or null.
    Lock(LockRequest),
    /// Wait for an element, and pop it. If the time runs out, the reply is a null array.
    Pop(Box<PlannedPop>),
    /// Make this change, and settle with OK or an error. The session words the reply.
    Subscriptions(SubscriptionChange),
    /// End all subscriptions, which cannot fail, and give this reply.
    Reset(Value),
}

/// A transaction, and the way from its outcome to the reply.
#[derive(Debug)]
pub struct PlannedTxn {
    pub txn: CheckedTxn,
    pub reply: ReplyBuilder,
    /// How a script engine would run it. `None` for EXEC and WATCH, which are more than their operations.
    in_script: Option<InScript>,
}

/// A transaction to run when there is something for it to take, and the way from its outcome to the reply.
#[derive(Debug)]
pub struct PlannedPop {
    pub wait: PopWait,
    pub txn: CheckedTxn,
    pub reply: ReplyBuilder,
}

impl Dispatch {
    /// For a command outside MULTI.
    pub(crate) fn command(command: ParsedCommand) -> Dispatch {
        match command {
            ParsedCommand::Reply(value) => Dispatch::Reply(value),
            ParsedCommand::Ops(Operations { ops, reply, in_script }) => {
                match CheckedTxn::new(op::txn(ops)) {
                    Ok(txn) => Dispatch::Txn(PlannedTxn { txn, reply, in_script: Some(in_script) }),
                    Err(invalid) => Dispatch::Reply(Value::err(invalid)),
                }
            }
            ParsedCommand::WaitForLock { lock, .. } => Dispatch::Lock(*lock),
            ParsedCommand::WaitForElement { wait, atomic: Operations { ops, reply, .. } } => {
                match CheckedTxn::new(op::txn(ops)) {
                    Ok(txn) => Dispatch::Pop(Box::new(PlannedPop { wait: *wait, txn, reply })),
                    Err(invalid) => Dispatch::Reply(Value::err(invalid)),
                }
            }
            ParsedCommand::ListKeys { db, glob, .. } => Dispatch::Keys { db, glob },
            ParsedCommand::Eval(_)
            | ParsedCommand::LoadScript(_)
            | ParsedCommand::IncrByFloat { .. } => Dispatch::Script(ScriptJob::command(command)),
        }
    }

    /// For a transaction that must reach the state machine as it is.
    pub(crate) fn txn(txn: Txn, reply: ReplyBuilder) -> Result<Dispatch, Invalid> {
        Ok(Dispatch::Txn(PlannedTxn { txn: CheckedTxn::new(txn)?, reply, in_script: None }))
    }

    /// Makes a script job of a small command, and leaves anything else as it is.
    ///
    /// A pipeline that alternates `SET NX` with a release script would need a commit for each command,
    /// since each must wait for the one before. As script jobs they all share one round, and one commit.
    pub fn fold_into_script_job(self) -> Dispatch {
        match self {
            Dispatch::Txn(PlannedTxn { txn, reply, in_script: Some(in_script) })
                if may_share_round(&txn.ops, &in_script) =>
            {
                let operations = Operations { ops: txn.into_inner().ops, reply, in_script };
                Dispatch::Script(ScriptJob::command(ParsedCommand::Ops(operations)))
            }
            other => other,
        }
    }
}

/// A round guards all that it reads, so it takes only a few operations, each on one key. More would make
/// the scripts beside them lose to other writers more often.
fn may_share_round(ops: &[Op], in_script: &InScript) -> bool {
    let is_on_one_key = |op| {
        let info = describe(op);
        matches!(
            (info.access, info.keys),
            (Access::Read | Access::Write, Keys::One(_) | Keys::Many(_, []))
        )
    };
    match in_script {
        InScript::Matching(_) | InScript::GrantsFencingToken => false,
        InScript::Plain | InScript::ReadsFencingToken => {
            ops.len() <= FOLDED_OPS_MAX && ops.iter().all(is_on_one_key)
        }
    }
}
