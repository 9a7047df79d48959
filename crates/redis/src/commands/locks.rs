//! nxkv's own commands: fair locks, and fencing tokens.

use std::time::Duration;

use nxkv_machine::{
    command::{Acquire, op::Kind},
    op,
};

use super::{
    InScript, Invocation, LockRequest, Operations, Parsed, ParsedCommand,
    args::{integer, is},
    errors::{invalid_expire_time, syntax_error},
    spec::*,
};
use crate::protocol::Value;

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("nx.lock", -4, WRITE | NO_SCRIPT, ONE, lock),
    command("nx.token", 2, READ, ONE, token),
];

/// `NX.LOCK key owner ttl-ms [WAIT ms]`
fn lock(call: &mut Invocation) -> Parsed {
    let ttl_ms =
        u64::try_from(integer(&call.args[3])?).map_err(|_| invalid_expire_time(call.name))?;
    let wait_ms = match &call.args[4..] {
        [] => 0,
        [word, ms] if is(word, "wait") => integer(ms)?,
        _ => return Err(syntax_error()),
    };
    let wait_ms = u64::try_from(wait_ms).map_err(|_| Value::err("timeout is negative"))?;
    let owner = call.args[2].clone();

    // A call that does not wait is never cancelled, so it needs no ticket of its own.
    let acquire = Acquire { owner: owner.clone(), ttl_ms, ticket: 0, wait: false };
    let once = call.operations(vec![call.op(Kind::Acquire(acquire))], |replies| {
        if replies[0].done { Value::Integer(replies[0].token as i64) } else { Value::Null }
    });
    let once = Operations { in_script: InScript::GrantsFencingToken, ..once };
    once.check().map_err(Value::err)?;
    if wait_ms == 0 {
        return Ok(ParsedCommand::Ops(once));
    }
    let wait = Duration::from_millis(wait_ms);
    let lock = Box::new(LockRequest { db: call.db(), key: call.key(), owner, ttl_ms, wait });
    Ok(ParsedCommand::WaitForLock { lock, atomic: once })
}

/// `NX.TOKEN key`
fn token(call: &mut Invocation) -> Parsed {
    let read = call.operations(vec![op::inspect(call.db(), call.key())], |replies| {
        replies[0].item.as_ref().map_or(Value::Null, |item| Value::Integer(item.token as i64))
    });
    Ok(ParsedCommand::Ops(Operations { in_script: InScript::ReadsFencingToken, ..read }))
}
