//! What the commands on hashes, lists, sets and sorted sets share.
//!
//! Each is one operation, whose action `collection.proto` describes. A function that takes a
//! [`ValueType`] is the whole of a command that several families have, as [`size`] is of HLEN, LLEN,
//! SCARD and ZCARD.

use bytes::Bytes;
use nxkv_machine::{
    Glob,
    command::{
        Element, Members, Reply, Sample, ScanMembers, Size, ValueType, collection_op::Action,
    },
    limits::TXN_OPS_MAX,
    op,
};

use super::{
    Invocation, Operations, Parsed, ParsedCommand,
    args::{cursor, integer, is, negatable},
    errors::syntax_error,
    reply::counted,
};
use crate::{
    limits::SCAN_MEMBERS_DEFAULT,
    protocol::{Value, number},
};

impl Invocation<'_> {
    /// The command is one action on the collection that its first argument names.
    pub(super) fn act(
        &self,
        of: ValueType,
        action: Action,
        build: impl Fn(&Reply) -> Value + Send + Sync + 'static,
    ) -> Parsed {
        Ok(ParsedCommand::Ops(self.action(&self.args[1], &[], of, action, build)))
    }

    /// As [`Self::act`], for an action whose `key` is another argument, or that uses `others` as well: the
    /// sources of SUNIONSTORE, or the destination of LMOVE.
    pub(super) fn action(
        &self,
        key: &Bytes,
        others: &[Bytes],
        of: ValueType,
        action: Action,
        build: impl Fn(&Reply) -> Value + Send + Sync + 'static,
    ) -> Operations {
        let op = op::collection(self.db(), key.clone(), others.to_vec(), of, action);
        let mut operations = self.operations(vec![op], move |replies| build(&replies[0]));
        operations.reply.subject = of;
        operations
    }

    /// As [`Self::fail_if_present`], for a collection: replies `error` if the key holds one of this type,
    /// `absent` if it is absent, and otherwise WRONGTYPE.
    pub(super) fn fail_if_holds(&self, of: ValueType, error: Value, absent: Value) -> Parsed {
        self.act(of, Action::Size(Size {}), move |reply| {
            if reply.number > 0 { error.clone() } else { absent.clone() }
        })
    }
}

pub(super) fn found(reply: &Reply) -> &[Element] {
    reply.elements.as_ref().map_or(&[], |elements| &elements.found)
}

pub(super) fn member(element: &Element) -> Value {
    Value::Bulk(element.member.clone())
}

pub(super) fn value(element: &Element) -> Value {
    if element.absent { Value::Null } else { Value::Bulk(element.value.clone()) }
}

pub(super) fn score(element: &Element) -> Value {
    if element.absent { Value::Null } else { Value::Double(element.score) }
}

pub(super) fn is_present(element: &Element) -> Value {
    Value::Integer((!element.absent).into())
}

/// Replies with a part of the one element found, or null.
pub(super) fn first(part: fn(&Element) -> Value) -> impl Fn(&Reply) -> Value {
    move |reply| found(reply).first().map_or(Value::Null, part)
}

/// Replies with a part of each element found.
pub(super) fn each(part: fn(&Element) -> Value) -> impl Fn(&Reply) -> Value {
    move |reply| Value::Array(found(reply).iter().map(part).collect())
}

/// Replies with the members found, each paired with its value or score if `beside` is given.
pub(super) fn listed(beside: Option<fn(&Element) -> Value>) -> impl Fn(&Reply) -> Value {
    move |reply| match beside {
        Some(part) => Value::Pairs(found(reply).iter().map(|it| (member(it), part(it))).collect()),
        None => each(member)(reply),
    }
}

pub(super) fn as_set(reply: &Reply) -> Value {
    Value::Set(found(reply).iter().map(member).collect())
}

pub(super) fn size(call: &Invocation, of: ValueType) -> Parsed {
    call.act(of, Action::Size(Size {}), counted)
}

/// The arguments after the key.
fn named(call: &Invocation) -> Members {
    Members { members: call.args[2..].to_vec() }
}

pub(super) fn look_up(
    call: &Invocation,
    of: ValueType,
    build: impl Fn(&Reply) -> Value + Send + Sync + 'static,
) -> Parsed {
    call.act(of, Action::LookUp(named(call)), build)
}

pub(super) fn remove(call: &Invocation, of: ValueType) -> Parsed {
    call.act(of, Action::Remove(named(call)), counted)
}

/// `key [count [WITHVALUES | WITHSCORES]]`. A negative count allows repeats.
pub(super) fn random(call: &Invocation, of: ValueType) -> Parsed {
    let one = Sample { count: 1, seed: call.host.random(), ..Sample::default() };
    let Some(count) = call.args.get(2) else {
        return call.act(of, Action::Sample(one), first(member));
    };
    if of == ValueType::Set && call.args.len() > 3 {
        return Err(syntax_error());
    }
    let count = negatable(count)?;
    let beside: Option<fn(&Element) -> Value> = match (of, &call.args[3..]) {
        (_, []) => None,
        (ValueType::Hash, [word]) if is(word, "withvalues") => Some(value),
        (ValueType::SortedSet, [word]) if is(word, "withscores") => Some(score),
        _ => return Err(syntax_error()),
    };
    if beside.is_some() && count.abs() > i64::MAX / 2 {
        return Err(Value::err("value is out of range"));
    }
    let sample = Sample { count: count.unsigned_abs(), repeats: count < 0, ..one };
    call.act(of, Action::Sample(sample), listed(beside))
}

/// `key cursor [MATCH pattern] [COUNT count] [NOVALUES]`.
pub(super) fn scan(call: &Invocation, of: ValueType) -> Parsed {
    let page = |cursor: u64, items| {
        Value::Array(vec![Value::bulk(cursor.to_string()), Value::Array(items)])
    };
    let cursor = cursor(&call.args[2])?;
    let ScanOptions { glob, count, has_values } = match ScanOptions::parse(&call.args[3..], of) {
        Ok(options) => options,
        Err(error) => return call.fail_if_holds(of, error, page(0, Vec::new())),
    };
    call.act(of, Action::Scan(ScanMembers { cursor, count }), move |reply| {
        let mut items = Vec::new();
        for element in found(reply) {
            if glob.as_ref().is_some_and(|glob| !glob.matches(&element.member)) {
                continue;
            }
            items.push(member(element));
            match of {
                ValueType::Hash if has_values => items.push(value(element)),
                // Here a score is text in RESP3 too.
                ValueType::SortedSet => items.push(Value::bulk(number::double(element.score))),
                _ => {}
            }
        }
        page(reply.elements.as_ref().map_or(0, |elements| elements.cursor), items)
    })
}

struct ScanOptions {
    glob: Option<Glob>,
    count: u32,
    has_values: bool,
}

impl ScanOptions {
    fn parse(mut words: &[Bytes], of: ValueType) -> Result<Self, Value> {
        let mut options = Self { glob: None, count: SCAN_MEMBERS_DEFAULT, has_values: true };
        let mut last_pattern: Option<&Bytes> = None;
        loop {
            words = match words {
                [] => {
                    let glob =
                        last_pattern.map(|it| Glob::new(it)).transpose().map_err(Value::err)?;
                    return Ok(Self { glob, ..options });
                }
                [word, pattern, rest @ ..] if is(word, "match") => {
                    last_pattern = Some(pattern);
                    rest
                }
                [word, count, rest @ ..] if is(word, "count") && integer(count)? > 0 => {
                    options.count = integer(count)?.min(TXN_OPS_MAX as i64) as u32;
                    rest
                }
                [word, rest @ ..] if is(word, "novalues") => {
                    if of != ValueType::Hash {
                        return Err(Value::err("NOVALUES option can only be used in HSCAN"));
                    }
                    options.has_values = false;
                    rest
                }
                _ => return Err(syntax_error()),
            };
        }
    }
}
