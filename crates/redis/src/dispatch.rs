//! What a session asks its caller to do about a request.

use std::sync::Arc;

use bytes::Bytes;
use nxkv_machine::{
    Access, CheckedTxn, Keys, PermittedTxn, Principal,
    command::{Op, Txn},
    describe, op,
};

use crate::{
    commands::{
        InScript, KeyListing, LockRequest, Operations, ParsedCommand, PopWait, ReplyBuilder,
        no_permission,
    },
    limits::FOLDED_OPS_MAX,
    protocol::Value,
    scripts::ScriptJob,
    subscriptions::SubscriptionChange,
};

/// The way to a request's reply.
#[derive(Debug)]
pub enum Dispatch {
    /// Send this reply. There is nothing to run.
    Reply(Value),
    /// Run the transaction, and build the reply from its outcome.
    Txn(PlannedTxn),
    /// Give it to a [`crate::ScriptEngine`].
    Script(ScriptJob),
    /// Go through all of the caller's keys in a database.
    Keys(KeyListing),
    /// An AUTH or HELLO, with its words. If one of them could be an access token that this node has yet
    /// to apply, let the node catch up. Then settle with OK or an error. The session logs in as it settles,
    /// and may then have another principal.
    LogIn(Vec<Bytes>),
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
    pub txn: PermittedTxn,
    pub reply: ReplyBuilder,
    /// How a script engine would run it. `None` for EXEC and WATCH, which are more than their operations.
    in_script: Option<InScript>,
}

/// A transaction to run when there is something for it to take, and the way from its outcome to the reply.
#[derive(Debug)]
pub struct PlannedPop {
    pub wait: PopWait,
    pub txn: PermittedTxn,
    pub reply: ReplyBuilder,
}

impl Dispatch {
    /// For a command outside MULTI.
    pub(crate) fn command(command: ParsedCommand, principal: &Arc<Principal>) -> Dispatch {
        match command {
            ParsedCommand::Reply(value) => Dispatch::Reply(value),
            ParsedCommand::Forbidden(denied) => Dispatch::Reply(no_permission(denied)),
            ParsedCommand::Ops(Operations { ops, reply, in_script }) => {
                match permit(op::txn(ops), principal) {
                    Ok(txn) => Dispatch::Txn(PlannedTxn { txn, reply, in_script: Some(in_script) }),
                    Err(error) => Dispatch::Reply(error),
                }
            }
            ParsedCommand::WaitForLock { lock, .. } => Dispatch::Lock(*lock),
            ParsedCommand::WaitForElement { wait, atomic: Operations { ops, reply, .. } } => {
                match permit(op::txn(ops), principal) {
                    Ok(txn) => Dispatch::Pop(Box::new(PlannedPop { wait: *wait, txn, reply })),
                    Err(error) => Dispatch::Reply(error),
                }
            }
            ParsedCommand::ListKeys { listing, .. } => Dispatch::Keys(listing),
            ParsedCommand::Eval(_)
            | ParsedCommand::LoadScript(_)
            | ParsedCommand::IncrByFloat { .. } => {
                Dispatch::Script(ScriptJob::command(command, principal))
            }
        }
    }

    /// For a transaction that must reach the state machine as it is.
    pub(crate) fn txn(txn: PermittedTxn, reply: ReplyBuilder) -> Dispatch {
        Dispatch::Txn(PlannedTxn { txn, reply, in_script: None })
    }

    /// Makes a script job of a small command, and leaves anything else as it is.
    ///
    /// A pipeline that alternates `SET NX` with a release script would need a commit for each command,
    /// since each must wait for the one before. As script jobs they all share one round, and one commit.
    /// `principal` must be the one that the command was accepted under.
    pub fn fold_into_script_job(self, principal: &Arc<Principal>) -> Dispatch {
        match self {
            Dispatch::Txn(PlannedTxn { txn, reply, in_script: Some(in_script) })
                if may_share_round(&txn.ops, &in_script) =>
            {
                let operations =
                    Operations { ops: txn.into_checked().into_inner().ops, reply, in_script };
                Dispatch::Script(ScriptJob::command(ParsedCommand::Ops(operations), principal))
            }
            other => other,
        }
    }
}

/// Checks a transaction's sizes and the caller's rights. The error is the reply.
pub(crate) fn permit(txn: Txn, principal: &Principal) -> Result<PermittedTxn, Value> {
    principal.permit(CheckedTxn::new(txn).map_err(Value::err)?).map_err(no_permission)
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
