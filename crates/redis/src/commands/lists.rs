//! Commands on lists. Their pops and moves are in `pops`.

use nxkv_machine::command::{
    Find, Insert, Push, Range, Ranks, Refusal, RemoveEqual, Replace, ValueType::List,
    collection_op::Action, range::By,
};

use super::{
    Invocation, Parsed, ParsedCommand,
    args::{at_least, integer, is, negatable, ranks},
    errors::{refusal, syntax_error},
    members::{self, each, first, member},
    pops::{self, End},
    reply::{counted, ok},
    spec::*,
};
use crate::protocol::Value;

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("llen", 2, READ, ONE, |call| members::size(call, List)),
    command("lindex", 3, READ, ONE, lindex),
    command("lrange", 4, READ, ONE, lrange),
    command("lpos", -3, READ, ONE, lpos),
    command("lpush", -3, WRITE, ONE, |call| push(call, End::Low)),
    command("rpush", -3, WRITE, ONE, |call| push(call, End::High)),
    command("lpushx", -3, WRITE, ONE, |call| push_if_present(call, End::Low)),
    command("rpushx", -3, WRITE, ONE, |call| push_if_present(call, End::High)),
    command("lpop", -2, WRITE, ONE, |call| pops::from_list(call, End::Low)),
    command("rpop", -2, WRITE, ONE, |call| pops::from_list(call, End::High)),
    command("lmpop", -4, WRITE, COUNTED, lmpop),
    command("lmove", 5, WRITE, TWO, lmove),
    command("rpoplpush", 3, WRITE, TWO, rpoplpush),
    command("lset", 4, WRITE, ONE, lset),
    command("linsert", 5, WRITE, ONE, linsert),
    command("lrem", 4, WRITE, ONE, lrem),
    command("ltrim", 4, WRITE, ONE, ltrim),
];

fn read(ranks: Ranks) -> Action {
    Action::Range(Range { by: Some(By::Ranks(ranks)), ..Range::default() })
}

fn lindex(call: &mut Invocation) -> Parsed {
    match integer(&call.args[2]) {
        Ok(index) => call.act(List, read(Ranks { start: index, stop: index }), first(member)),
        Err(error) => call.fail_if_holds(List, error, Value::Null),
    }
}

fn lrange(call: &mut Invocation) -> Parsed {
    call.act(List, read(ranks(&call.args[2], &call.args[3])?), each(member))
}

fn lpos(call: &mut Invocation) -> Parsed {
    let (mut rank, mut count, mut length_max) = (1, None, 0);
    for option in call.args[3..].chunks(2) {
        match option {
            [word, number] if is(word, "rank") => {
                rank = negatable(number)?;
                if rank == 0 {
                    return Err(Value::err(
                        "RANK can't be zero: use 1 to start from the first match, 2 from the \
                         second ... or use negative to start from the end of the list",
                    ));
                }
            }
            [word, number] if is(word, "count") => {
                count = Some(at_least(0, number, "COUNT can't be negative")?);
            }
            [word, number] if is(word, "maxlen") => {
                length_max = at_least(0, number, "MAXLEN can't be negative")?;
            }
            _ => return Err(syntax_error()),
        }
    }
    let find = Find {
        element: call.args[2].clone(),
        from_end: rank < 0,
        skip: rank.unsigned_abs() - 1,
        count: count.unwrap_or(1),
        length_max,
    };
    call.act(List, Action::Find(find), move |reply| {
        let indexes = reply.elements.iter().flat_map(|elements| &elements.indexes);
        let mut indexes = indexes.map(|index| Value::Integer(*index as i64));
        match count {
            Some(_) => Value::Array(indexes.collect()),
            None => indexes.next().unwrap_or(Value::Null),
        }
    })
}

fn pushed(call: &Invocation, end: End) -> Push {
    Push { elements: call.args[2..].to_vec(), at_end: end == End::High, if_present: false }
}

fn push(call: &Invocation, end: End) -> Parsed {
    call.act(List, Action::Push(pushed(call, end)), counted)
}

fn push_if_present(call: &Invocation, end: End) -> Parsed {
    call.act(List, Action::Push(Push { if_present: true, ..pushed(call, end) }), counted)
}

fn lmpop(call: &mut Invocation) -> Parsed {
    pops::multi_pop(call, &call.args[1..], List).map(ParsedCommand::Ops)
}

fn lmove(call: &mut Invocation) -> Parsed {
    let (from, to) = (End::parse(&call.args[3], List)?, End::parse(&call.args[4], List)?);
    Ok(ParsedCommand::Ops(pops::move_one(call, from, to)))
}

fn rpoplpush(call: &mut Invocation) -> Parsed {
    Ok(ParsedCommand::Ops(pops::move_one(call, End::High, End::Low)))
}

fn lset(call: &mut Invocation) -> Parsed {
    let element = call.args[3].clone();
    match integer(&call.args[2]) {
        Ok(index) => call.act(List, Action::Replace(Replace { index, element }), ok),
        Err(error) => call.fail_if_holds(List, error, refusal(Refusal::NoSuchKey)),
    }
}

fn linsert(call: &mut Invocation) -> Parsed {
    let after = is(&call.args[2], "after");
    if !after && !is(&call.args[2], "before") {
        return Err(syntax_error());
    }
    let insert = Insert { pivot: call.args[3].clone(), element: call.args[4].clone(), after };
    call.act(List, Action::Insert(insert), counted)
}

fn lrem(call: &mut Invocation) -> Parsed {
    let remove = RemoveEqual { count: negatable(&call.args[2])?, element: call.args[3].clone() };
    call.act(List, Action::RemoveEqual(remove), counted)
}

fn ltrim(call: &mut Invocation) -> Parsed {
    call.act(List, Action::Trim(ranks(&call.args[2], &call.args[3])?), ok)
}
