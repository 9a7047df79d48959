//! Pops and moves that wait for an element. Each is a try from `pops`, which the node repeats.

use std::time::Duration;

use bytes::Bytes;
use nxkv_machine::command::{
    Element,
    ValueType::{self, List, SortedSet},
};

use super::{
    Invocation, Operations, Parsed, ParsedCommand, PopWait,
    args::key_count,
    members::{member, score},
    pops::{End, move_one, multi_pop, pop_first},
    spec::*,
};
use crate::protocol::Value;

/// Every argument but the timeout.
const ALL_BUT_LAST: KeyPositions = (1, -2, 1);

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("blpop", -3, WRITE, ALL_BUT_LAST, |call| pop_one(call, List, End::Low)),
    command("brpop", -3, WRITE, ALL_BUT_LAST, |call| pop_one(call, List, End::High)),
    command("blmove", 6, WRITE, TWO, blmove),
    command("brpoplpush", 4, WRITE, TWO, brpoplpush),
    command("blmpop", -5, WRITE, COUNTED, |call| pop_many(call, List)),
    command("bzpopmin", -3, WRITE, ALL_BUT_LAST, |call| pop_one(call, SortedSet, End::Low)),
    command("bzpopmax", -3, WRITE, ALL_BUT_LAST, |call| pop_one(call, SortedSet, End::High)),
    command("bzmpop", -5, WRITE, COUNTED, |call| pop_many(call, SortedSet)),
];

/// `BLPOP key... timeout`
fn pop_one(call: &Invocation, of: ValueType, end: End) -> Parsed {
    let (timeout, keys) = call.args[1..].split_last().expect("the table has counted them");
    let once = pop_first(call, keys, of, end, 1, move |key, found: &[Element]| match of {
        SortedSet => vec![key, member(&found[0]), score(&found[0])],
        _ => vec![key, member(&found[0])],
    });
    waiting(call, keys, of, timeout, once)
}

/// `BLMPOP timeout numkeys key... end [COUNT count]`
fn pop_many(call: &Invocation, of: ValueType) -> Parsed {
    let once = multi_pop(call, &call.args[2..], of)?;
    waiting(call, &call.args[3..][..key_count(&call.args[2])?], of, &call.args[1], once)
}

/// `BLMOVE source destination from to timeout`
fn blmove(call: &mut Invocation) -> Parsed {
    let (from, to) = (End::parse(&call.args[3], List)?, End::parse(&call.args[4], List)?);
    waiting(call, &call.args[1..2], List, &call.args[5], move_one(call, from, to))
}

fn brpoplpush(call: &mut Invocation) -> Parsed {
    waiting(call, &call.args[1..2], List, &call.args[3], move_one(call, End::High, End::Low))
}

fn waiting(
    call: &Invocation,
    keys: &[Bytes],
    of: ValueType,
    seconds: &[u8],
    once: Operations,
) -> Parsed {
    let wait = PopWait { db: call.db(), keys: keys.to_vec(), of, timeout: timeout(seconds)? };
    Ok(ParsedCommand::WaitForElement { wait: Box::new(wait), atomic: once })
}

/// Rounded up to milliseconds, so that only 0 means for ever.
fn timeout(seconds: &[u8]) -> Result<Option<Duration>, Value> {
    let seconds = str::from_utf8(seconds).ok().and_then(|text| text.parse::<f64>().ok());
    match seconds.filter(|seconds| !seconds.is_nan()).map(|seconds| (seconds * 1000.0).ceil()) {
        None => Err(Value::err("timeout is not a float or out of range")),
        Some(..0.0) => Err(Value::err("timeout is negative")),
        Some(ms) if ms >= i64::MAX as f64 => Err(Value::err("timeout is out of range")),
        Some(ms) => Ok((ms > 0.0).then(|| Duration::from_millis(ms as u64))),
    }
}
