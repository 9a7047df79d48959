//! Taking from an end of a list or a sorted set.
//!
//! The functions that return [`Operations`] make a single try, which `blocking` can have repeated. A
//! try that found nothing has changed nothing, and its reply is not `done`.

use bytes::Bytes;
use nxkv_machine::command::{Element, Pop, Reply, ValueType, collection_op::Action};

use super::{
    Invocation, Operations, Parsed, ParsedCommand,
    args::{at_least, count, is, key_count},
    errors::{syntax_error, wrong_arity},
    members::{first, found, listed, member, score},
};
use crate::protocol::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// LEFT or MIN.
    Low,
    /// RIGHT or MAX.
    High,
}

impl End {
    pub fn parse(word: &[u8], of: ValueType) -> Result<End, Value> {
        let names = if of == ValueType::List { ["left", "right"] } else { ["min", "max"] };
        match names.map(|name| is(word, name)) {
            [true, _] => Ok(End::Low),
            [_, true] => Ok(End::High),
            _ => Err(syntax_error()),
        }
    }
}

fn pop(end: End, count: u64) -> Pop {
    Pop { from_end: end == End::High, count, push_at_end: None }
}

/// Takes up to `count` from the first of `keys` that exists, and replies with what `build` makes of that
/// key and those elements. If none exists, the reply is the null array.
pub(super) fn pop_first(
    call: &Invocation,
    keys: &[Bytes],
    of: ValueType,
    end: End,
    count: u64,
    build: impl Fn(Value, &[Element]) -> Vec<Value> + Send + Sync + 'static,
) -> Operations {
    call.action(&keys[0], &keys[1..], of, Action::Pop(pop(end, count)), move |reply| {
        match reply.elements.as_ref().and_then(|elements| elements.key.clone()) {
            Some(key) => Value::Array(build(Value::Bulk(key), found(reply))),
            None => Value::NullArray,
        }
    })
}

/// LMPOP or ZMPOP, given `numkeys key... end [COUNT count]`.
pub(super) fn multi_pop(
    call: &Invocation,
    words: &[Bytes],
    of: ValueType,
) -> Result<Operations, Value> {
    let Some((keys, [end, options @ ..])) = words[1..].split_at_checked(key_count(&words[0])?)
    else {
        return Err(syntax_error());
    };
    let (end, mut count) = (End::parse(end, of)?, None);
    for option in options.chunks(2) {
        match (option, count) {
            ([word, number], None) if is(word, "count") => {
                count = Some(at_least(1, number, "count should be greater than 0")?);
            }
            _ => return Err(syntax_error()),
        }
    }
    let shown = move |element: &Element| match of {
        ValueType::SortedSet => Value::Array(vec![member(element), score(element)]),
        _ => member(element),
    };
    Ok(pop_first(call, keys, of, end, count.unwrap_or(1), move |key, elements| {
        vec![key, Value::Array(elements.iter().map(shown).collect())]
    }))
}

/// LMOVE, from the first argument to the second. It replies with the element, or null.
pub(super) fn move_one(call: &Invocation, from: End, to: End) -> Operations {
    let action = Action::Pop(Pop { push_at_end: Some(to == End::High), ..pop(from, 1) });
    call.action(&call.args[1], &call.args[2..3], ValueType::List, action, first(member))
}

/// LPOP or RPOP.
pub(super) fn from_list(call: &Invocation, end: End) -> Parsed {
    let of = ValueType::List;
    match &call.args[2..] {
        [] => call.act(of, Action::Pop(pop(end, 1)), first(member)),
        [number] => {
            let members = |_, elements: &[Element]| elements.iter().map(member).collect();
            let pop = pop_first(call, &call.args[1..2], of, end, count(number)?, members);
            Ok(ParsedCommand::Ops(pop))
        }
        _ => Err(wrong_arity(call.name)),
    }
}

/// ZPOPMIN or ZPOPMAX.
pub(super) fn from_sorted_set(call: &Invocation, end: End) -> Parsed {
    let of = ValueType::SortedSet;
    let flat = |reply: &Reply| {
        Value::Array(found(reply).iter().flat_map(|it| [member(it), score(it)]).collect())
    };
    match &call.args[2..] {
        [] => call.act(of, Action::Pop(pop(end, 1)), flat),
        [number] => call.act(of, Action::Pop(pop(end, count(number)?)), listed(Some(score))),
        _ => Err(syntax_error()),
    }
}
