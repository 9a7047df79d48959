//! Commands on hashes.

use nxkv_machine::command::{
    Add, Element, Increment, Range, ValueType::Hash, collection_op::Action,
};

use super::{
    Invocation, Parsed,
    args::{float, integer},
    errors::wrong_arity,
    members::{self, each, first, found, is_present, look_up, member, value},
    reply::{counted, ok},
    spec::*,
};
use crate::protocol::{Value, number::LongDouble};

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("hget", 3, READ, ONE, |call| look_up(call, Hash, first(value))),
    command("hmget", -3, READ, ONE, |call| look_up(call, Hash, each(value))),
    command("hexists", 3, READ, ONE, |call| look_up(call, Hash, first(is_present))),
    command("hstrlen", 3, READ, ONE, hstrlen),
    command("hlen", 2, READ, ONE, |call| members::size(call, Hash)),
    command("hkeys", 2, READ, ONE, |call| call.act(Hash, read_all(), each(member))),
    command("hvals", 2, READ, ONE, |call| call.act(Hash, read_all(), each(value))),
    command("hgetall", 2, READ, ONE, hgetall),
    command("hrandfield", -2, READ, ONE, |call| members::random(call, Hash)),
    command("hscan", -3, READ | COSTLY, ONE, |call| members::scan(call, Hash)),
    command("hset", -4, WRITE, ONE, |call| call.act(Hash, Action::Add(fields(call)?), counted)),
    command("hmset", -4, WRITE, ONE, |call| call.act(Hash, Action::Add(fields(call)?), ok)),
    command("hsetnx", 4, WRITE, ONE, hsetnx),
    command("hdel", -3, WRITE, ONE, |call| members::remove(call, Hash)),
    command("hincrby", 4, WRITE, ONE, hincrby),
    command("hincrbyfloat", 4, WRITE, ONE, hincrbyfloat),
];

fn read_all() -> Action {
    Action::Range(Range::default())
}

fn hstrlen(call: &mut Invocation) -> Parsed {
    look_up(call, Hash, first(|field| Value::Integer(field.value.len() as i64)))
}

fn hgetall(call: &mut Invocation) -> Parsed {
    call.act(Hash, read_all(), |reply| {
        Value::Map(found(reply).iter().map(|field| (member(field), value(field))).collect())
    })
}

fn fields(call: &Invocation) -> Result<Add, Value> {
    let (pairs, []) = call.args[2..].as_chunks() else { return Err(wrong_arity(call.name)) };
    let field = |[member, value]: [_; 2]| Element { member, value, ..Element::default() };
    Ok(Add { elements: pairs.iter().cloned().map(field).collect(), ..Add::default() })
}

fn hsetnx(call: &mut Invocation) -> Parsed {
    call.act(Hash, Action::Add(Add { if_absent: true, ..fields(call)? }), counted)
}

fn hincrby(call: &mut Invocation) -> Parsed {
    let increment = Increment { field: call.args[2].clone(), by: integer(&call.args[3])? };
    call.act(Hash, Action::Increment(increment), counted)
}

fn hincrbyfloat(call: &mut Invocation) -> Parsed {
    let (member, by) = (call.args[2].clone(), call.args[3].clone());
    if LongDouble::ZERO.sum(float(&by)?).is_none() {
        return Err(Value::err("value is NaN or Infinity"));
    }
    let increment = Element { member, value: by, ..Element::default() };
    call.act(Hash, Action::IncrementFloat(increment), first(value))
}
