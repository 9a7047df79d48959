//! Commands that read and write values.

use bytes::Bytes;
use nxkv_machine::{
    command::{
        Condition, Expire, Expiry, Item, Op, Reply, Set, SetMany, SetRange, op::Kind,
        set_many::Pair,
    },
    op,
};

use super::{
    InScript, Invocation, Operations, Parsed, ParsedCommand,
    args::{float, integer},
    errors::wrong_arity,
    options::{OptionWord, SetOptions, TimeUnit},
    reply::{ReplyBuilder, counted, done, of_string, ok},
    spec::*,
};
use crate::protocol::{Value, number};

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("get", 2, READ, ONE, get),
    command("mget", -2, READ, ALL, mget),
    command("getrange", 4, READ, ONE, getrange),
    command("strlen", 2, READ, ONE, strlen),
    command("set", -3, WRITE, ONE, set),
    command("setnx", 3, WRITE, ONE, setnx),
    command("setex", 4, WRITE, ONE, setex),
    command("psetex", 4, WRITE, ONE, psetex),
    command("getset", 3, WRITE, ONE, getset),
    command("getdel", 2, WRITE, ONE, getdel),
    command("getex", -2, WRITE, ONE, getex),
    command("mset", -3, WRITE, PAIRS, mset),
    command("msetnx", -3, WRITE, PAIRS, msetnx),
    command("msetex", -4, WRITE, COUNTED, msetex),
    command("append", 3, WRITE, ONE, append),
    command("setrange", 4, WRITE, ONE, setrange),
    command("incr", 2, WRITE, ONE, incr),
    command("decr", 2, WRITE, ONE, decr),
    command("incrby", 3, WRITE, ONE, incrby),
    command("decrby", 3, WRITE, ONE, decrby),
    command("incrbyfloat", 3, WRITE, ONE, incrbyfloat),
];

fn value(reply: &Reply) -> Value {
    reply.item.as_ref().map_or(Value::Null, |item| Value::Bulk(item.value.clone()))
}

fn get(call: &mut Invocation) -> Parsed {
    call.one(op::get(call.db(), call.key()), value)
}

fn mget(call: &mut Invocation) -> Parsed {
    let ops = call.args[1..].iter().map(|key| op::get(call.db(), key.clone())).collect();
    let reply = ReplyBuilder::allowing_wrong_type(|replies| {
        Value::Array(replies.iter().map(value).collect())
    });
    Ok(ParsedCommand::Ops(Operations { ops, reply, in_script: InScript::Plain }))
}

fn getrange(call: &mut Invocation) -> Parsed {
    let (from, to) = (integer(&call.args[2])?, integer(&call.args[3])?);
    call.one(op::get(call.db(), call.key()), move |reply| {
        Value::Bulk(range(reply.item.as_ref(), from, to))
    })
}

/// Both bounds are included, and negative ones count from the end.
fn range(item: Option<&Item>, from: i64, to: i64) -> Bytes {
    let Some(Item { value, .. }) = item.filter(|_| !(to < from && from < 0)) else {
        return Bytes::new();
    };
    let length = value.len() as i64;
    let offset = |bound: i64| if bound < 0 { (length + bound).max(0) } else { bound };
    let (from, end) = (offset(from), offset(to).min(length - 1) + 1);
    if from < end { value.slice(from as usize..end as usize) } else { Bytes::new() }
}

fn strlen(call: &mut Invocation) -> Parsed {
    call.one(op::inspect(call.db(), call.key()), |reply| {
        of_string(reply, Value::Integer(0), |item| Value::Integer(item.value_bytes.into()))
    })
}

fn set(call: &mut Invocation) -> Parsed {
    let options = SetOptions::parse(&call.args[3..], |word| word != OptionWord::Persist)?;
    let set = Set {
        value: call.args[2].clone(),
        when: Some(options.condition()),
        expiry: options.expiry(call.name)?,
        return_previous: options.get,
    };
    let set = call.op(Kind::Set(set));
    if options.get {
        call.one(set, value)
    } else {
        call.one(set, |reply| if reply.done { Value::OK } else { Value::Null })
    }
}

fn setnx(call: &mut Invocation) -> Parsed {
    call.one(op::set(call.db(), call.key(), call.args[2].clone(), op::absent(), op::never()), done)
}

fn setex(call: &mut Invocation) -> Parsed {
    set_expiring(call, TimeUnit::Seconds)
}

fn psetex(call: &mut Invocation) -> Parsed {
    set_expiring(call, TimeUnit::Milliseconds)
}

fn set_expiring(call: &Invocation, unit: TimeUnit) -> Parsed {
    let expiry = unit.positive(&call.args[2], call.name)?;
    call.one(op::set(call.db(), call.key(), call.args[3].clone(), op::always(), expiry), ok)
}

fn getset(call: &mut Invocation) -> Parsed {
    let set = Set { value: call.args[2].clone(), return_previous: true, ..Set::default() };
    call.one(call.op(Kind::Set(set)), value)
}

fn getdel(call: &mut Invocation) -> Parsed {
    let ops =
        vec![op::get(call.db(), call.key()), op::del(call.db(), call.key(), op::no_collection())];
    call.many(ops, |replies| value(&replies[0]))
}

fn getex(call: &mut Invocation) -> Parsed {
    let options = SetOptions::parse(&call.args[2..], |word| {
        matches!(word, OptionWord::Persist | OptionWord::Time(_))
    })?;
    let mut ops = vec![op::get(call.db(), call.key())];
    match options.expiry(call.name) {
        Ok(expiry) => ops.extend(expiry.map(|expiry| {
            call.op(Kind::Expire(Expire {
                expiry: Some(expiry),
                if_string: true,
                ..Expire::default()
            }))
        })),
        Err(error) => return call.fail_if_present(error, Value::Null),
    }
    call.many(ops, |replies| value(&replies[0]))
}

fn mset(call: &mut Invocation) -> Parsed {
    call.one(set_many(call, &call.args[1..], op::always(), None)?, ok)
}

fn msetnx(call: &mut Invocation) -> Parsed {
    call.one(set_many(call, &call.args[1..], op::absent(), None)?, done)
}

fn msetex(call: &mut Invocation) -> Parsed {
    let count =
        number::integer(&call.args[1]).filter(|count| (1..=i32::MAX.into()).contains(count));
    let count = count.ok_or_else(|| Value::err("invalid numkeys value"))? as usize;
    let split = call.args[2..].split_at_checked(2 * count);
    let (pairs, rest) = split.ok_or_else(|| Value::err("wrong number of key-value pairs"))?;
    let allows = |word| {
        matches!(word, OptionWord::Nx | OptionWord::Xx | OptionWord::KeepTtl | OptionWord::Time(_))
    };
    let options = SetOptions::parse(rest, allows)?;
    call.one(set_many(call, pairs, options.condition(), options.expiry(call.name)?)?, done)
}

fn set_many(
    call: &Invocation,
    words: &[Bytes],
    when: Condition,
    expiry: Option<Expiry>,
) -> Result<Op, Value> {
    let (pairs, []) = words.as_chunks() else { return Err(wrong_arity(call.name)) };
    let pairs = pairs.iter().cloned().map(|[key, value]| Pair { key, value }).collect();
    Ok(op::new(call.db(), Bytes::new(), Kind::SetMany(SetMany { pairs, when: Some(when), expiry })))
}

fn append(call: &mut Invocation) -> Parsed {
    call.one(call.op(Kind::Append(call.args[2].clone())), counted)
}

fn setrange(call: &mut Invocation) -> Parsed {
    let offset =
        u64::try_from(integer(&call.args[2])?).map_err(|_| Value::err("offset is out of range"))?;
    call.one(call.op(Kind::SetRange(SetRange { offset, value: call.args[3].clone() })), counted)
}

fn incr(call: &mut Invocation) -> Parsed {
    call.one(call.op(Kind::Incr(1)), counted)
}

fn decr(call: &mut Invocation) -> Parsed {
    call.one(call.op(Kind::Incr(-1)), counted)
}

fn incrby(call: &mut Invocation) -> Parsed {
    call.one(call.op(Kind::Incr(integer(&call.args[2])?)), counted)
}

fn decrby(call: &mut Invocation) -> Parsed {
    let by = integer(&call.args[2])?.checked_neg();
    call.one(
        call.op(Kind::Incr(by.ok_or_else(|| Value::err("decrement would overflow"))?)),
        counted,
    )
}

fn incrbyfloat(call: &mut Invocation) -> Parsed {
    match float(&call.args[2]) {
        Ok(by) => Ok(ParsedCommand::IncrByFloat { db: call.db(), key: call.key(), by }),
        // A key of another type is the first fault.
        Err(error) => call.fail_if_present(error.clone(), error),
    }
}
