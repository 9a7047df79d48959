//! The `redis` table that scripts call.

use std::rc::Rc;

use bytes::Bytes;
use mlua::{Lua, MultiValue, Result, Table, Value as LuaValue};

use super::{
    RunState, convert,
    errors::{function, raise},
    meter::{Limit, Meter},
};
use crate::{
    limits,
    protocol::{RespVersion, Value, excerpt, number},
    scripts::source,
};

const REPL_ALL: i64 = 3;
const CONSTANTS: [(&str, i64); 9] = [
    ("LOG_DEBUG", 0),
    ("LOG_VERBOSE", 1),
    ("LOG_NOTICE", 2),
    ("LOG_WARNING", 3),
    ("REPL_NONE", 0),
    ("REPL_AOF", 1),
    ("REPL_REPLICA", 2),
    ("REPL_SLAVE", 2),
    ("REPL_ALL", REPL_ALL),
];

pub(super) fn table(lua: &Lua, run: &Rc<RunState>) -> Result<Table> {
    let redis = lua.create_table_from(CONSTANTS)?;
    redis.set("REDIS_VERSION", crate::REDIS_VERSION)?;
    redis.set("REDIS_VERSION_NUM", version_number())?;
    for (name, raises) in [("call", true), ("pcall", false)] {
        let run = run.clone();
        let call = lua.create_function(move |lua, args| match call(&run, args)? {
            Value::Error(text) if raises => Err(raise(text)),
            reply => convert::to_lua(lua, &run.meter, reply, run.protocol.get()),
        })?;
        redis.set(name, call)?;
    }
    let shared = run.clone();
    redis.set("setresp", lua.create_function(move |lua, args| setresp(lua, &shared, args))?)?;

    let meter = &run.meter;
    redis.set(
        "error_reply",
        function(lua, meter, |lua, meter, text| reply(lua, meter, text, error))?,
    )?;
    redis.set(
        "status_reply",
        function(lua, meter, |lua, meter, text| reply(lua, meter, text, status))?,
    )?;
    redis.set("sha1hex", function(lua, meter, |lua, _, text| sha1hex(lua, text))?)?;
    redis.set("log", function(lua, meter, |lua, _, args| log(lua, args))?)?;
    // Effects are all that is ever replicated.
    redis.set("replicate_commands", function(lua, meter, |_, _, ()| Ok(true))?)?;
    redis.set("set_repl", function(lua, meter, |lua, _, args| set_repl(lua, args))?)?;
    Ok(redis)
}

/// The version with a byte for each part.
fn version_number() -> u32 {
    let parts = crate::REDIS_VERSION.split('.').map(|part| part.parse::<u32>().expect("a number"));
    parts.fold(0, |number, part| number << 8 | part)
}

/// No write can be kept from the log or the other nodes, so a script that asks for that is told.
fn set_repl(lua: &Lua, mut args: MultiValue) -> Result<()> {
    let (Some(flags), None) = (args.pop_front(), args.pop_front()) else {
        return Err(raise("ERR redis.set_repl() requires one argument."));
    };
    match lua.coerce_number(flags)?.map_or(0, |flags| flags as i64) {
        REPL_ALL => Ok(()),
        0..REPL_ALL => Err(raise(
            "ERR nxkv replicates every write, so redis.set_repl() takes only redis.REPL_ALL.",
        )),
        _ => Err(raise(
            "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
        )),
    }
}

fn call(run: &RunState, values: MultiValue) -> Result<Value> {
    run.meter.check()?;
    if values.is_empty() {
        return Ok(Value::error(
            "ERR Please specify at least one argument for this redis lib call",
        ));
    }
    let mut args = Vec::with_capacity(values.len());
    let mut bytes = 0;
    for value in values {
        let arg = match value {
            LuaValue::String(text) => Bytes::copy_from_slice(&text.as_bytes()),
            LuaValue::Integer(whole) => number::double(whole as f64).into(),
            LuaValue::Number(x) => number::double(x).into(),
            _ => {
                let text = "ERR Lua redis lib command arguments must be strings or integers";
                return Ok(Value::error(text));
            }
        };
        bytes += arg.len();
        if bytes > limits::REQUEST_BYTES_MAX {
            return Err(run.meter.stop(Limit::Effects));
        }
        args.push(arg);
    }
    let mut commands = run.commands.borrow_mut();
    let commands = commands.as_mut().expect("Lua code runs only within a run");
    commands(&args).map_err(|limit| run.meter.stop(limit))
}

fn setresp(lua: &Lua, run: &RunState, version: LuaValue) -> Result<()> {
    if version.is_nil() {
        return Err(raise("ERR redis.setresp() requires one argument."));
    }
    run.protocol.set(match lua.coerce_integer(version)? {
        Some(2) => RespVersion::Resp2,
        Some(3) => RespVersion::Resp3,
        _ => return Err(raise("ERR RESP version must be 2 or 3.")),
    });
    Ok(())
}

fn reply(lua: &Lua, meter: &Meter, text: LuaValue, make: fn(&[u8]) -> Value) -> Result<LuaValue> {
    let reply = match text {
        LuaValue::String(text) => make(&text.as_bytes()),
        _ => Value::error("ERR wrong number or type of arguments"),
    };
    convert::to_lua(lua, meter, reply, RespVersion::Resp2)
}

fn status(text: &[u8]) -> Value {
    Value::Status(Bytes::copy_from_slice(text))
}

/// The first of several words is taken for the error's code.
fn error(text: &[u8]) -> Value {
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let code: &[u8] = if text.contains(&b' ') { b"" } else { b"ERR " };
    Value::error([code, text].concat())
}

fn sha1hex(lua: &Lua, text: LuaValue) -> Result<String> {
    if text.is_nil() {
        return Err(raise("ERR wrong number of arguments"));
    }
    Ok(match lua.coerce_string(text)? {
        Some(text) => source::sha1_hex(&text.as_bytes()),
        None => source::sha1_hex(b""),
    })
}

/// Every level goes to the debug log: a client must not be able to fill a node's disk, and what a
/// script says may hold values.
fn log(lua: &Lua, (level, words): (LuaValue, MultiValue)) -> Result<()> {
    if words.is_empty() {
        return Err(raise("ERR redis.log() requires two arguments or more."));
    }
    let level = match lua.coerce_integer(level)? {
        Some(level @ 0..=3) => level,
        Some(_) => return Err(raise("ERR Invalid log level.")),
        None => return Err(raise("ERR First argument must be a number (log level).")),
    };
    if tracing::enabled!(target: "nxkv_script", tracing::Level::DEBUG) {
        let mut text = Vec::new();
        for word in words.into_iter().take(16) {
            text.extend(lua.coerce_string(word)?.map(|word| excerpt(&word.as_bytes())));
        }
        tracing::debug!(target: "nxkv_script", level, text = text.join(" "), "redis.log");
    }
    Ok(())
}
