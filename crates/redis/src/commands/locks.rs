//! nxkv's own commands: fair locks, and fencing tokens.

use std::time::Duration;

use nxkv_machine::op;

use super::{Call, Parsed, integer, is, syntax_error};
use crate::{
    Lock, Value,
    step::{Shape, Step, invalid_expire_time},
};

/// `NX.LOCK key owner ttl-ms [WAIT ms]`
pub fn lock(call: &mut Call) -> Parsed {
    let ttl_ms =
        u64::try_from(integer(&call.args[3])?).map_err(|_| invalid_expire_time(call.name))?;
    let wait_ms = match &call.args[4..] {
        [] => 0,
        [word, ms] if is(word, "wait") => integer(ms)?,
        _ => return Err(syntax_error()),
    };
    let wait_ms = u64::try_from(wait_ms).map_err(|_| Value::err("timeout is negative"))?;
    let wait = Duration::from_millis(wait_ms);
    let lock = Lock { db: call.db(), key: call.key(), owner: call.args[2].clone(), ttl_ms, wait };
    let once = lock.clone().try_once();
    once.check().map_err(Value::err)?;
    Ok(if wait.is_zero() { once } else { Step::Wait(lock) })
}

/// `NX.TOKEN key`
pub fn token(call: &mut Call) -> Parsed {
    call.ops(vec![op::inspect(call.db(), call.key())], Shape::Token)
}
