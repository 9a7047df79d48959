//! Requests over the Redis protocol. An `Err` is a failed call.

use redis::{Pipeline, Value, aio::MultiplexedConnection};

use super::{
    connection::integer,
    grpc::{before_any_write, counted, postings},
};
use crate::history::{ACCOUNTS, Key, Outcome, Reply, Request, Way};

const INCREMENT: &str = "
    local sum = (redis.call('GET', KEYS[1]) or 0) + 1
    redis.call('SET', KEYS[1], sum)
    return sum";

const FENCED_SWAP: &str = "
    if redis.call('NX.TOKEN', KEYS[1]) ~= tonumber(ARGV[1]) then return -1 end
    return redis.call('GETSET', KEYS[2], ARGV[1])";

pub async fn perform(
    connection: &mut MultiplexedConnection,
    cell: Key,
    request: Request,
) -> Result<Outcome, Outcome> {
    let key = cell.to_string();
    let px = |ttl_ms: Option<u64>| ttl_ms.map(|ttl_ms| ("PX", ttl_ms));
    let accounts: Vec<_> = (0..ACCOUNTS).map(|account| cell.account(account)).collect();
    let mut pipe = Pipeline::new();
    match request {
        Request::Get => pipe.cmd("GET").arg(key),
        Request::Set(value) => pipe.cmd("SET").arg((key, value)),
        Request::SetNx { value, ttl_ms: None } => pipe.cmd("SETNX").arg((key, value)),
        Request::SetNx { value, ttl_ms } => pipe.cmd("SET").arg((key, value, "NX", px(ttl_ms))),
        Request::GetSet(value) => pipe.cmd("GETSET").arg((key, value)),
        Request::SetIfEqual { old, value, ttl_ms } => {
            pipe.cmd("SET").arg((key, value, "IFEQ", old, px(ttl_ms)))
        }
        Request::Del => pipe.cmd("DEL").arg(key),
        Request::DelIfEqual(old) | Request::Release { owner: old } => {
            pipe.cmd("DELIFEQ").arg((key, old))
        }
        Request::Incr(Way::Command) => pipe.cmd("INCR").arg(key),
        Request::Incr(Way::Script) => pipe.cmd("EVAL").arg((INCREMENT, 1, key)),
        Request::Incr(Way::Guarded) => return increment_watched(connection, &key).await,
        Request::Transfer { .. } => {
            pipe.cmd("MULTI");
            for (account, by) in postings(request) {
                pipe.cmd("INCRBY").arg((&accounts[account], by));
            }
            pipe.cmd("MGET").arg(&accounts).cmd("EXEC")
        }
        Request::Balances => pipe.cmd("MGET").arg(&accounts),
        Request::Acquire { owner, ttl_ms, wait_ms } => {
            pipe.cmd("NX.LOCK").arg((key, owner, ttl_ms, "WAIT", wait_ms))
        }
        Request::Fenced { token } => {
            pipe.cmd("EVAL").arg((FENCED_SWAP, 2, key, cell.resource(), token))
        }
    };

    let reply = match (request, exchange(connection, &pipe).await?) {
        (Request::Acquire { .. }, Value::Int(token)) => {
            return Ok(Outcome::Answered { reply: Reply::Yes, token: Some(token.cast_unsigned()) });
        }
        (Request::Fenced { .. }, Value::Int(-1)) => Reply::No,
        (Request::Get | Request::GetSet(_) | Request::Incr(_) | Request::Fenced { .. }, held) => {
            Reply::Value(value(&held)?)
        }
        (Request::Transfer { .. }, Value::Array(replies)) if replies.len() == 3 => {
            balances(&replies[2])?
        }
        (Request::Balances, held) => balances(&held)?,
        (_, Value::Okay | Value::Int(1)) => Reply::Yes,
        (_, Value::Nil | Value::Int(0)) => Reply::No,
        (_, other) => return Err(nonsense(&other)),
    };
    Ok(reply.into())
}

async fn increment_watched(
    connection: &mut MultiplexedConnection,
    key: &str,
) -> Result<Outcome, Outcome> {
    let held =
        exchange(connection, Pipeline::new().cmd("WATCH").arg(key).cmd("GET").arg(key)).await;
    let sum = value(&held.map_err(before_any_write)?)?.unwrap_or(0) + 1;
    let mut pipe = Pipeline::new();
    pipe.cmd("MULTI").cmd("SET").arg((key, sum)).cmd("EXEC");
    Ok(counted(exchange(connection, &pipe).await? != Value::Nil, sum))
}

/// Sends commands together, and gives the last reply or the first error.
pub async fn exchange(
    connection: &mut MultiplexedConnection,
    pipe: &Pipeline,
) -> Result<Value, Outcome> {
    let replies = connection.send_packed_commands(pipe, 0, pipe.len()).await;
    let mut replies = replies.map_err(|error| Outcome::Unknown(error.to_string()))?;
    for reply in &replies {
        // An EXEC of one command fails as that command does.
        let only = reply.as_sequence().filter(|replies| replies.len() == 1);
        if let Value::ServerError(error) = only.map_or(reply, |replies| &replies[0]) {
            let (code, details) = (error.code(), error.details().unwrap_or_default());
            let message = format!("{code} {details}");
            return Err(match code {
                "OOM" => Outcome::Full,
                "TRYAGAIN" => Outcome::NotApplied(message),
                "ERR" if details.starts_with("outcome unknown") => Outcome::Unknown(message),
                _ => Outcome::Nonsense(message),
            });
        }
    }
    Ok(replies.pop().expect("a command was sent"))
}

pub fn value(reply: &Value) -> Result<Option<i64>, Outcome> {
    match reply {
        Value::Nil => Ok(None),
        Value::Int(value) => Ok(Some(*value)),
        Value::BulkString(bytes) => integer(bytes).map(Some),
        other => Err(nonsense(other)),
    }
}

fn balances(reply: &Value) -> Result<Reply, Outcome> {
    let held = reply.as_sequence().filter(|held| held.len() == ACCOUNTS);
    let mut balances = [0; ACCOUNTS];
    for (balance, held) in balances.iter_mut().zip(held.ok_or_else(|| nonsense(reply))?) {
        *balance = value(held)?.unwrap_or(0);
    }
    Ok(Reply::Balances(balances))
}

pub fn nonsense(reply: &Value) -> Outcome {
    Outcome::Nonsense(format!("{reply:?}"))
}
