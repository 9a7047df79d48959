//! Commands on sets.

use bytes::Bytes;
use nxkv_machine::command::{
    Add, Combine, Element, Range, Sample,
    ValueType::Set,
    collection_op::Action,
    combine::Function::{self, Difference, Intersection, Union},
    range::Use,
};

use super::{
    Invocation, Parsed, ParsedCommand,
    args::{at_least, count, is, key_count},
    errors::syntax_error,
    members::{self, as_set, each, first, is_present, look_up, member},
    reply::counted,
    spec::*,
};
use crate::protocol::Value;

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("sismember", 3, READ, ONE, |call| look_up(call, Set, first(is_present))),
    command("smismember", -3, READ, ONE, |call| look_up(call, Set, each(is_present))),
    command("scard", 2, READ, ONE, |call| members::size(call, Set)),
    command("smembers", 2, READ, ONE, smembers),
    command("srandmember", -2, READ, ONE, |call| members::random(call, Set)),
    command("sscan", -3, READ | COSTLY, ONE, |call| members::scan(call, Set)),
    command("sadd", -3, WRITE, ONE, sadd),
    command("srem", -3, WRITE, ONE, |call| members::remove(call, Set)),
    command("spop", -2, WRITE, ONE, spop),
    command("smove", 4, WRITE, TWO, smove),
    command("sunion", -2, READ, ALL, |call| read(call, Union)),
    command("sinter", -2, READ, ALL, |call| read(call, Intersection)),
    command("sdiff", -2, READ, ALL, |call| read(call, Difference)),
    command("sunionstore", -3, WRITE, ALL, |call| store(call, Union)),
    command("sinterstore", -3, WRITE, ALL, |call| store(call, Intersection)),
    command("sdiffstore", -3, WRITE, ALL, |call| store(call, Difference)),
    command("sintercard", -3, READ, COUNTED, sintercard),
];

fn smembers(call: &mut Invocation) -> Parsed {
    call.act(Set, Action::Range(Range::default()), as_set)
}

fn sadd(call: &mut Invocation) -> Parsed {
    let element = |member: &Bytes| Element { member: member.clone(), ..Element::default() };
    let elements = call.args[2..].iter().map(element).collect();
    call.act(Set, Action::Add(Add { elements, ..Add::default() }), counted)
}

fn spop(call: &mut Invocation) -> Parsed {
    let seed = call.host.random();
    let pop = |count| Action::Sample(Sample { count, repeats: false, remove: true, seed });
    match &call.args[2..] {
        [] => call.act(Set, pop(1), first(member)),
        [number] => call.act(Set, pop(count(number)?), as_set),
        _ => Err(syntax_error()),
    }
}

fn smove(call: &mut Invocation) -> Parsed {
    let action = Action::Move(call.args[3].clone());
    Ok(ParsedCommand::Ops(call.action(&call.args[1], &call.args[2..3], Set, action, counted)))
}

fn combine(function: Function, r#use: Use) -> Combine {
    Combine { function: function.into(), r#use: r#use.into(), ..Combine::default() }
}

fn read(call: &Invocation, function: Function) -> Parsed {
    let action = Action::Combine(combine(function, Use::Read));
    Ok(ParsedCommand::Ops(call.action(&call.args[1], &call.args[1..], Set, action, as_set)))
}

fn store(call: &Invocation, function: Function) -> Parsed {
    let action = Action::Combine(combine(function, Use::Store));
    Ok(ParsedCommand::Ops(call.action(&call.args[1], &call.args[2..], Set, action, counted)))
}

fn sintercard(call: &mut Invocation) -> Parsed {
    let split = call.args[2..].split_at_checked(key_count(&call.args[1])?);
    let (keys, options) =
        split.ok_or_else(|| Value::err("Number of keys can't be greater than number of args"))?;
    let mut combine = combine(Intersection, Use::Count);
    for option in options.chunks(2) {
        match option {
            [word, limit] if is(word, "limit") => {
                combine.limit = at_least(0, limit, "LIMIT can't be negative")?;
            }
            _ => return Err(syntax_error()),
        }
    }
    Ok(ParsedCommand::Ops(call.action(&keys[0], keys, Set, Action::Combine(combine), counted)))
}
