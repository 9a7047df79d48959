//! Commands that read and write values.

use bytes::Bytes;
use nxkv_machine::{
    command::{Condition, Expiry, Op, Reply, Set, SetMany, op::Kind, set_many::Pair},
    op,
};

use super::{
    Call, Parsed, counted, done, integer, ok,
    options::{Options, Unit, Word},
};
use crate::{
    Value,
    number::{self, LongDouble},
    step::{Shape, Step},
    table::wrong_arity,
};

fn value(reply: &Reply) -> Value {
    reply.item.as_ref().map_or(Value::Null, |item| Value::Bulk(item.value.clone()))
}

pub fn get(call: &mut Call) -> Parsed {
    call.one(op::get(call.db(), call.key()), value)
}

pub fn mget(call: &mut Call) -> Parsed {
    call.each(op::get, |replies| Value::Array(replies.iter().map(value).collect()))
}

pub fn getrange(call: &mut Call) -> Parsed {
    let shape = Shape::Range(integer(&call.args[2])?, integer(&call.args[3])?);
    call.ops(vec![op::get(call.db(), call.key())], shape)
}

pub fn strlen(call: &mut Call) -> Parsed {
    call.one(op::inspect(call.db(), call.key()), |reply| {
        Value::Integer(reply.item.as_ref().map_or(0, |item| item.value_bytes.into()))
    })
}

pub fn set(call: &mut Call) -> Parsed {
    let options = Options::parse(&call.args[3..], |word| word != Word::Persist)?;
    let set = Set {
        value: call.args[2].clone(),
        when: Some(options.condition()),
        expiry: options.expiry(call.name)?,
        return_previous: options.get,
    };
    let stored = |reply: &Reply| if reply.done { Value::OK } else { Value::Null };
    call.one(call.op(Kind::Set(set)), if options.get { value } else { stored })
}

pub fn setnx(call: &mut Call) -> Parsed {
    call.one(op::set(call.db(), call.key(), call.args[2].clone(), op::absent(), op::never()), done)
}

pub fn setex(call: &mut Call) -> Parsed {
    set_expiring(call, Unit::Seconds)
}

pub fn psetex(call: &mut Call) -> Parsed {
    set_expiring(call, Unit::Milliseconds)
}

fn set_expiring(call: &Call, unit: Unit) -> Parsed {
    let expiry = unit.positive(&call.args[2], call.name)?;
    call.one(op::set(call.db(), call.key(), call.args[3].clone(), op::always(), expiry), ok)
}

pub fn getset(call: &mut Call) -> Parsed {
    let set = Set { value: call.args[2].clone(), return_previous: true, ..Set::default() };
    call.one(call.op(Kind::Set(set)), value)
}

pub fn getdel(call: &mut Call) -> Parsed {
    let ops = vec![op::get(call.db(), call.key()), op::del(call.db(), call.key(), op::always())];
    call.ops(ops, Shape::First(value))
}

pub fn getex(call: &mut Call) -> Parsed {
    let options =
        Options::parse(&call.args[2..], |word| matches!(word, Word::Persist | Word::Time(_)))?;
    let mut ops = vec![op::get(call.db(), call.key())];
    match options.expiry(call.name) {
        Ok(expiry) => ops.extend(expiry.map(|expiry| op::expire(call.db(), call.key(), expiry))),
        Err(error) => return call.fail_if_present(error, Value::Null),
    }
    call.ops(ops, Shape::First(value))
}

pub fn mset(call: &mut Call) -> Parsed {
    call.one(set_many(call, &call.args[1..], op::always(), None)?, ok)
}

pub fn msetnx(call: &mut Call) -> Parsed {
    call.one(set_many(call, &call.args[1..], op::absent(), None)?, done)
}

pub fn msetex(call: &mut Call) -> Parsed {
    let count =
        number::integer(&call.args[1]).filter(|count| (1..=i32::MAX.into()).contains(count));
    let count = count.ok_or_else(|| Value::err("invalid numkeys value"))? as usize;
    let split = call.args[2..].split_at_checked(2 * count);
    let (pairs, rest) = split.ok_or_else(|| Value::err("wrong number of key-value pairs"))?;
    let allows = |word| matches!(word, Word::Nx | Word::Xx | Word::KeepTtl | Word::Time(_));
    let options = Options::parse(rest, allows)?;
    call.one(set_many(call, pairs, options.condition(), options.expiry(call.name)?)?, done)
}

fn set_many(
    call: &Call,
    words: &[Bytes],
    when: Condition,
    expiry: Option<Expiry>,
) -> Result<Op, Value> {
    let (pairs, []) = words.as_chunks() else { return Err(wrong_arity(call.name)) };
    let pairs = pairs.iter().cloned().map(|[key, value]| Pair { key, value }).collect();
    Ok(op::new(call.db(), Bytes::new(), Kind::SetMany(SetMany { pairs, when: Some(when), expiry })))
}

pub fn append(call: &mut Call) -> Parsed {
    call.one(call.op(Kind::Append(call.args[2].clone())), counted)
}

pub fn incr(call: &mut Call) -> Parsed {
    call.one(call.op(Kind::Incr(1)), counted)
}

pub fn decr(call: &mut Call) -> Parsed {
    call.one(call.op(Kind::Incr(-1)), counted)
}

pub fn incrby(call: &mut Call) -> Parsed {
    call.one(call.op(Kind::Incr(integer(&call.args[2])?)), counted)
}

pub fn decrby(call: &mut Call) -> Parsed {
    let by = integer(&call.args[2])?.checked_neg();
    call.one(
        call.op(Kind::Incr(by.ok_or_else(|| Value::err("decrement would overflow"))?)),
        counted,
    )
}

pub fn incrbyfloat(call: &mut Call) -> Parsed {
    Ok(Step::IncrByFloat { db: call.db(), key: call.key(), by: float(&call.args[2])? })
}

pub fn float(word: &[u8]) -> Result<LongDouble, Value> {
    LongDouble::parse(word).ok_or_else(|| Value::err("value is not a valid float"))
}
