//! Commands on keys and databases, whatever the values.

use std::sync::Arc;

use bytes::Bytes;
use nxkv_machine::{
    Glob,
    command::{CopyTo, Op, Refusal, Rename, Reply, Scan, Unit, ValueType, op::Kind},
    limits::{DATABASES, TXN_OPS_MAX},
    op, type_name,
};

use super::{
    InScript, Invocation, KeyListing, Operations, Parsed, ParsedCommand,
    args::{cursor, database, integer, is, is_flush_mode},
    errors::{syntax_error, wrong_arity},
    reply::{ReplyBuilder, counted, done, ok},
    spec::*,
};
use crate::{limits::SCAN_KEYS_MIN, protocol::Value};

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("del", -2, WRITE, ALL, del),
    command("unlink", -2, WRITE, ALL, del),
    command("delex", -2, WRITE, ONE, delex),
    command("delifeq", 3, WRITE, ONE, delifeq),
    command("exists", -2, READ, ALL, exists),
    command("touch", -2, READ, ALL, exists),
    command("type", 2, READ, ONE, kind),
    command("rename", 3, WRITE, TWO, rename),
    command("renamenx", 3, WRITE, TWO, renamenx),
    command("copy", -3, WRITE, TWO, copy),
    command("move", 3, WRITE, ONE, move_to),
    command("scan", -2, READ | COSTLY, NONE, scan),
    command("keys", 2, READ | COSTLY, NONE, keys),
    command("randomkey", 1, READ | COSTLY, NONE, randomkey),
    command("dbsize", 1, READ, NONE, dbsize),
    command("flushdb", -1, WRITE, NONE, flushdb),
    command("flushall", -1, WRITE, NONE, flushall),
];

fn count(replies: &[Reply], counts: fn(&&Reply) -> bool) -> Value {
    Value::Integer(replies.iter().filter(counts).count() as i64)
}

fn del(call: &mut Invocation) -> Parsed {
    call.each(|db, key| op::del(db, key, op::always()), |replies| count(replies, |one| one.done))
}

fn delex(call: &mut Invocation) -> Parsed {
    let not_a_string = || Value::err("Key should be of string type if conditions are specified");
    let when = match &call.args[2..] {
        [] => op::always(),
        [word, value] if is(word, "ifeq") => op::equal(value.clone()),
        [word, value] if is(word, "ifne") => op::not_equal(value.clone()),
        [word, _] if is(word, "ifdeq") || is(word, "ifdne") => return Err(syntax_error()),
        [_, _] => {
            return call.one(op::inspect(call.db(), call.key()), move |reply| match &reply.item {
                None => Value::Integer(0),
                Some(item) if item.r#type() != ValueType::String => not_a_string(),
                Some(_) => Value::err("Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE"),
            });
        }
        _ => return Err(wrong_arity(call.name)),
    };
    let reply = ReplyBuilder::allowing_wrong_type(move |replies| match replies[0].refusal() {
        Refusal::WrongType => not_a_string(),
        _ => done(&replies[0]),
    });
    let ops = vec![call.op(Kind::Del(when))];
    Ok(ParsedCommand::Ops(Operations { ops, reply, in_script: InScript::Plain }))
}

fn delifeq(call: &mut Invocation) -> Parsed {
    call.one(call.op(Kind::Del(op::equal(call.args[2].clone()))), done)
}

fn exists(call: &mut Invocation) -> Parsed {
    call.each(op::inspect, |replies| count(replies, |one| one.item.is_some()))
}

fn kind(call: &mut Invocation) -> Parsed {
    call.one(op::inspect(call.db(), call.key()), |reply| {
        Value::status(reply.item.as_ref().map_or("none", |item| type_name(item.r#type())))
    })
}

fn rename(call: &mut Invocation) -> Parsed {
    call.one(call.op(Kind::Rename(Rename { to: call.args[2].clone(), if_absent: false })), ok)
}

fn renamenx(call: &mut Invocation) -> Parsed {
    call.one(call.op(Kind::Rename(Rename { to: call.args[2].clone(), if_absent: true })), done)
}

fn copy(call: &mut Invocation) -> Parsed {
    let mut to = CopyTo { db: call.db(), key: call.args[2].clone(), replace: false };
    let mut words = call.args[3..].iter();
    while let Some(word) = words.next() {
        if is(word, "replace") {
            to.replace = true;
        } else if is(word, "db") {
            to.db = database(words.next().ok_or_else(syntax_error)?)?;
        } else {
            return Err(syntax_error());
        }
    }
    if (to.db, &to.key) == (call.db(), &call.args[1]) {
        return Err(same_key());
    }
    call.one(call.op(Kind::Copy(to)), done)
}

fn move_to(call: &mut Invocation) -> Parsed {
    let db = database(&call.args[2])?;
    if db == call.db() {
        return Err(same_key());
    }
    call.one(call.op(Kind::MoveTo(db)), done)
}

fn same_key() -> Value {
    Value::err("source and destination objects are the same")
}

fn scan(call: &mut Invocation) -> Parsed {
    let cursor = cursor(&call.args[1])?;
    let (mut pattern, mut limit, mut only_type): (&[u8], _, _) = (b"*", 0, None);
    for option in call.args[2..].chunks(2) {
        match option {
            [word, glob] if is(word, "match") => pattern = glob,
            [word, kind] if is(word, "type") => only_type = Some(kind.clone()),
            [word, count] if is(word, "count") && integer(count)? > 0 => limit = integer(count)?,
            _ => return Err(syntax_error()),
        }
    }
    let glob = Arc::new(Glob::new(pattern).map_err(Value::err)?);
    let op = page(call, &glob, (limit as usize).clamp(SCAN_KEYS_MIN, TXN_OPS_MAX), Some(cursor));
    let in_script = InScript::Matching(glob.clone());
    let scan = call.operations(vec![op], move |replies| {
        let cursor = replies[0].page.as_ref().map_or(0, |page| page.next_cursor);
        let keys = matching(&replies[0], &glob, only_type.as_deref());
        Value::Array(vec![Value::bulk(cursor.to_string()), Value::Array(keys)])
    });
    Ok(ParsedCommand::Ops(Operations { in_script, ..scan }))
}

fn keys(call: &mut Invocation) -> Parsed {
    let glob = Arc::new(Glob::new(&call.args[1]).map_err(Value::err)?);
    let atomic = in_one_page(call, &glob, Value::Array);
    Ok(ParsedCommand::ListKeys { listing: KeyListing::Names { db: call.db(), glob }, atomic })
}

/// KEYS or DBSIZE in a MULTI or a script, where the whole listing must be one operation.
fn in_one_page(call: &Invocation, glob: &Arc<Glob>, build: fn(Vec<Value>) -> Value) -> Operations {
    let (wanted, name) = (glob.clone(), call.name);
    let scan = call.operations(vec![page(call, glob, TXN_OPS_MAX, None)], move |replies| {
        if replies[0].page.iter().any(|page| page.next_after.is_some()) {
            return Value::err(format!(
                "{} in a transaction or script is limited to 10,000 keys, 2 MiB of names and \
                 16 MiB of values; use SCAN",
                name.to_uppercase()
            ));
        }
        build(matching(&replies[0], &wanted, None))
    });
    Operations { in_script: InScript::Matching(glob.clone()), ..scan }
}

/// The keys in a scan's reply that match. The scan itself went by the pattern's prefix alone.
fn matching(reply: &Reply, glob: &Glob, only_type: Option<&[u8]>) -> Vec<Value> {
    let items = reply.page.iter().flat_map(|page| &page.items);
    let items =
        items.filter(|item| only_type.is_none_or(|name| is(name, type_name(item.r#type()))));
    items.filter(|item| glob.matches(&item.key)).map(|item| Value::Bulk(item.key.clone())).collect()
}

fn page(call: &Invocation, glob: &Glob, limit: usize, cursor: Option<u64>) -> Op {
    let scan =
        Scan { after: None, limit: limit as u32, without_values: true, cursor, within: None };
    let mut op = op::new(call.db(), glob.prefix().clone(), Kind::Scan(scan));
    call.principal().narrow(&mut op);
    op
}

/// Draws a key under each of the caller's prefixes, and then one of those.
fn randomkey(call: &mut Invocation) -> Parsed {
    if let Err(denied) = call.principal().check_has_data() {
        return Ok(ParsedCommand::Forbidden(denied));
    }
    let (prefixes, seed) = (call.principal().rights.keys.under(&Bytes::new()), call.host.random());
    if prefixes.is_empty() {
        return Ok(ParsedCommand::Reply(Value::Null));
    }
    let ops = prefixes.into_iter().map(|prefix| op::new(call.db(), prefix, Kind::RandomKey(seed)));
    call.many(ops.collect(), move |replies| {
        let drawn: Vec<_> = replies.iter().filter_map(|reply| reply.item.as_ref()).collect();
        let chosen = (seed as usize).checked_rem(drawn.len());
        chosen.map_or(Value::Null, |place| Value::Bulk(drawn[place].key.clone()))
    })
}

fn dbsize(call: &mut Invocation) -> Parsed {
    if call.principal().rights.keys.is_all() {
        return call.one(op::new(call.db(), Bytes::new(), Kind::Count(Unit {})), counted);
    }
    let any = Arc::new(Glob::new(b"*").map_err(Value::err)?);
    let atomic = in_one_page(call, &any, |keys| Value::Integer(keys.len() as i64));
    Ok(ParsedCommand::ListKeys { listing: KeyListing::Count { db: call.db() }, atomic })
}

fn flushdb(call: &mut Invocation) -> Parsed {
    flush(call, [call.db()])
}

fn flushall(call: &mut Invocation) -> Parsed {
    flush(call, 0..DATABASES)
}

fn flush(call: &Invocation, databases: impl IntoIterator<Item = u32>) -> Parsed {
    if !is_flush_mode(&call.args[1..]) {
        return Err(syntax_error());
    }
    call.many(databases.into_iter().map(op::flush).collect(), |_| Value::OK)
}
