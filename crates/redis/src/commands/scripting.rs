//! Commands that run and keep scripts.

use bytes::Bytes;
use nxkv_machine::{
    command::{Get, Unit, op::Kind},
    op,
};

use super::{
    Eval, Invocation, Parsed, ParsedCommand, ScriptSource,
    args::{integer, is_flush_mode},
    errors::no_script,
    help::help,
    invocation::reply,
    reply::{done, ok},
    spec::*,
};
use crate::protocol::Value;

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("eval", -3, NO_SCRIPT, COUNTED, eval),
    command("evalsha", -3, NO_SCRIPT, COUNTED, evalsha),
    command("eval_ro", -3, READ | NO_SCRIPT, COUNTED, eval),
    command("evalsha_ro", -3, READ | NO_SCRIPT, COUNTED, evalsha),
    group("script", -2),
    command("script|load", 3, NO_SCRIPT, NONE, load),
    command("script|exists", -3, NO_SCRIPT, NONE, exists),
    command("script|flush", -2, NO_SCRIPT, NONE, flush),
    command("script|help", 2, 0, NONE, help),
    group("function", -2),
    command("function|flush", -2, NO_SCRIPT, NONE, flush_functions),
    command("function|help", 2, 0, NONE, help),
];

fn eval(call: &mut Invocation) -> Parsed {
    run(call, ScriptSource::Body(call.args[1].clone()))
}

fn evalsha(call: &mut Invocation) -> Parsed {
    run(call, ScriptSource::Sha(sha(&call.args[1]).ok_or_else(no_script)?))
}

fn run(call: &Invocation, source: ScriptSource) -> Parsed {
    let args = &call.args[3..];
    let key_count = usize::try_from(integer(&call.args[2])?)
        .map_err(|_| Value::err("Number of keys can't be negative"))?;
    if key_count > args.len() {
        return Err(Value::err("Number of keys can't be greater than number of args"));
    }
    let read_only = call.name.ends_with("_ro");
    Ok(ParsedCommand::Eval(Eval {
        source,
        db: call.db(),
        args: args.to_vec(),
        key_count,
        read_only,
    }))
}

/// A script's name as it is stored, if `word` could be one.
fn sha(word: &Bytes) -> Option<Bytes> {
    (word.len() == 40).then(|| match word.iter().any(u8::is_ascii_uppercase) {
        true => word.to_ascii_lowercase().into(),
        false => word.clone(),
    })
}

fn load(call: &mut Invocation) -> Parsed {
    Ok(ParsedCommand::LoadScript(call.args[2].clone()))
}

fn exists(call: &mut Invocation) -> Parsed {
    let find = Kind::GetScript(Get { without_value: true });
    let name = |word| call.principal().script_name(sha(word).unwrap_or_default());
    let ops = call.args[2..].iter().map(|word| op::new(0, name(word), find.clone()));
    call.many(ops.collect(), |replies| Value::Array(replies.iter().map(done).collect()))
}

fn flush(call: &mut Invocation) -> Parsed {
    if !is_flush_mode(&call.args[2..]) {
        return Err(Value::err("SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    let own = call.principal().script_name(Bytes::new());
    call.one(op::new(0, own, Kind::FlushScripts(Unit {})), ok)
}

/// No function can be loaded, so none is left afterwards.
fn flush_functions(call: &mut Invocation) -> Parsed {
    if !is_flush_mode(&call.args[2..]) {
        return Err(Value::err("FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    reply(Value::OK)
}
