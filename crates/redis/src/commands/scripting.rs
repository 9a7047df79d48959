//! Commands that run and keep scripts.

use bytes::Bytes;
use nxkv_machine::{
    command::{Get, Unit, op::Kind},
    op,
};

use super::{Call, Parsed, done, integer, is_flush_mode, ok, reply};
use crate::{
    Value,
    step::{Eval, Shape, Source, Step},
};

pub fn no_script() -> Value {
    Value::error("NOSCRIPT No matching script. Please use EVAL.")
}

pub fn eval(call: &mut Call) -> Parsed {
    run(call, Source::Body(call.args[1].clone()))
}

pub fn evalsha(call: &mut Call) -> Parsed {
    run(call, Source::Sha(sha(&call.args[1]).ok_or_else(no_script)?))
}

fn run(call: &Call, source: Source) -> Parsed {
    let args = &call.args[3..];
    let key_count = usize::try_from(integer(&call.args[2])?)
        .map_err(|_| Value::err("Number of keys can't be negative"))?;
    if key_count > args.len() {
        return Err(Value::err("Number of keys can't be greater than number of args"));
    }
    let read_only = call.name.ends_with("_ro");
    Ok(Step::Eval(Eval { source, db: call.db(), args: args.to_vec(), key_count, read_only }))
}

/// A script's name as it is stored, if `word` could be one.
fn sha(word: &Bytes) -> Option<Bytes> {
    (word.len() == 40).then(|| match word.iter().any(u8::is_ascii_uppercase) {
        true => word.to_ascii_lowercase().into(),
        false => word.clone(),
    })
}

pub fn load(call: &mut Call) -> Parsed {
    Ok(Step::LoadScript(call.args[2].clone()))
}

pub fn exists(call: &mut Call) -> Parsed {
    let find = Kind::GetScript(Get { without_value: true });
    let ops =
        call.args[2..].iter().map(|word| op::new(0, sha(word).unwrap_or_default(), find.clone()));
    call.ops(ops.collect(), Shape::All(|replies| Value::Array(replies.iter().map(done).collect())))
}

pub fn flush(call: &mut Call) -> Parsed {
    if !is_flush_mode(&call.args[2..]) {
        return Err(Value::err("SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    call.one(op::global(Kind::FlushScripts(Unit {})), ok)
}

/// No function can be loaded, so none is left afterwards.
pub fn flush_functions(call: &mut Call) -> Parsed {
    if !is_flush_mode(&call.args[2..]) {
        return Err(Value::err("FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    reply(Value::OK)
}
