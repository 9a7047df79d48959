//! Commands on keys and databases, whatever the values.

use bytes::Bytes;
use nxkv_machine::{
    command::{Op, Rename, Reply, Scan, Unit, op::Kind},
    limits::{DATABASES, TXN_OPS_MAX},
    op,
};

use super::{Call, Parsed, counted, done, integer, is, is_flush_mode, ok, syntax_error};
use crate::{Glob, Value, limits::SCAN_KEYS_MIN, step::Shape, table::wrong_arity};

fn count(replies: &[Reply], counts: fn(&&Reply) -> bool) -> Value {
    Value::Integer(replies.iter().filter(counts).count() as i64)
}

pub fn del(call: &mut Call) -> Parsed {
    call.each(|db, key| op::del(db, key, op::always()), |replies| count(replies, |one| one.done))
}

pub fn delex(call: &mut Call) -> Parsed {
    let when = match &call.args[2..] {
        [] => op::always(),
        [word, value] if is(word, "ifeq") => op::equal(value.clone()),
        [word, value] if is(word, "ifne") => op::not_equal(value.clone()),
        [word, _] if is(word, "ifdeq") || is(word, "ifdne") => return Err(syntax_error()),
        [_, _] => {
            let error = Value::err("Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
            return call.fail_if_present(error, Value::Integer(0));
        }
        _ => return Err(wrong_arity(call.name)),
    };
    call.one(call.op(Kind::Del(when)), done)
}

pub fn delifeq(call: &mut Call) -> Parsed {
    call.one(call.op(Kind::Del(op::equal(call.args[2].clone()))), done)
}

pub fn exists(call: &mut Call) -> Parsed {
    call.each(op::inspect, |replies| count(replies, |one| one.item.is_some()))
}

pub fn kind(call: &mut Call) -> Parsed {
    call.one(op::inspect(call.db(), call.key()), |reply| {
        Value::status(if reply.item.is_some() { "string" } else { "none" })
    })
}

pub fn rename(call: &mut Call) -> Parsed {
    call.one(call.op(Kind::Rename(Rename { to: call.args[2].clone(), if_absent: false })), ok)
}

pub fn renamenx(call: &mut Call) -> Parsed {
    call.one(call.op(Kind::Rename(Rename { to: call.args[2].clone(), if_absent: true })), done)
}

pub fn scan(call: &mut Call) -> Parsed {
    let cursor = str::from_utf8(&call.args[1]).ok().and_then(|text| text.parse().ok());
    let cursor = cursor.ok_or_else(|| Value::err("invalid cursor"))?;
    let (mut pattern, mut limit, mut strings): (&[u8], _, _) = (b"*", 0, true);
    for option in call.args[2..].chunks(2) {
        match option {
            [word, glob] if is(word, "match") => pattern = glob,
            [word, kind] if is(word, "type") => strings = is(kind, "string"),
            [word, count] if is(word, "count") && integer(count)? > 0 => limit = integer(count)?,
            _ => return Err(syntax_error()),
        }
    }
    let glob = Box::new(Glob::new(pattern).map_err(Value::err)?);
    let op = page(call, &glob, (limit as usize).clamp(SCAN_KEYS_MIN, TXN_OPS_MAX), Some(cursor));
    call.ops(vec![op], Shape::Page(strings.then_some(glob)))
}

pub fn keys(call: &mut Call) -> Parsed {
    let glob = Box::new(Glob::new(&call.args[1]).map_err(Value::err)?);
    call.ops(vec![page(call, &glob, TXN_OPS_MAX, None)], Shape::Keys(glob))
}

fn page(call: &Call, glob: &Glob, limit: usize, cursor: Option<u64>) -> Op {
    let scan = Scan { after: None, limit: limit as u32, without_values: true, cursor };
    op::new(call.db(), glob.prefix().clone(), Kind::Scan(scan))
}

pub fn dbsize(call: &mut Call) -> Parsed {
    call.one(op::new(call.db(), Bytes::new(), Kind::Count(Unit {})), counted)
}

pub fn flushdb(call: &mut Call) -> Parsed {
    flush(call, [call.db()])
}

pub fn flushall(call: &mut Call) -> Parsed {
    flush(call, 0..DATABASES)
}

fn flush(call: &Call, databases: impl IntoIterator<Item = u32>) -> Parsed {
    if !is_flush_mode(&call.args[1..]) {
        return Err(syntax_error());
    }
    call.ops(databases.into_iter().map(op::flush).collect(), Shape::First(ok))
}
