//! Commands on sorted sets. Their ranges are in `ranges`, and their pops in `pops`.

use bytes::Bytes;
use nxkv_machine::command::{
    Add, Combine, Element, Rank,
    ValueType::SortedSet,
    collection_op::Action,
    combine::{
        Aggregate,
        Function::{self, Difference, Intersection, Union},
    },
    range::Use,
};

use super::{
    Invocation, Parsed, ParsedCommand,
    args::{at_least, integer, is},
    errors::{syntax_error, wrong_arity},
    members::{self, each, first, found, listed, look_up, score},
    pops::{self, End},
    ranges::{self, Measure},
    reply::counted,
    spec::*,
};
use crate::protocol::{Value, number};

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("zscore", 3, READ, ONE, |call| look_up(call, SortedSet, first(score))),
    command("zmscore", -3, READ, ONE, |call| look_up(call, SortedSet, each(score))),
    command("zcard", 2, READ, ONE, |call| members::size(call, SortedSet)),
    command("zrank", -3, READ, ONE, |call| rank(call, End::Low)),
    command("zrevrank", -3, READ, ONE, |call| rank(call, End::High)),
    command("zrandmember", -2, READ, ONE, |call| members::random(call, SortedSet)),
    command("zscan", -3, READ | COSTLY, ONE, |call| members::scan(call, SortedSet)),
    command("zadd", -4, WRITE, ONE, |call| add(call, Add::default())),
    command("zincrby", 4, WRITE, ONE, |call| add(call, Add { increment: true, ..Add::default() })),
    command("zrem", -3, WRITE, ONE, |call| members::remove(call, SortedSet)),
    command("zpopmin", -2, WRITE, ONE, |call| pops::from_sorted_set(call, End::Low)),
    command("zpopmax", -2, WRITE, ONE, |call| pops::from_sorted_set(call, End::High)),
    command("zmpop", -4, WRITE, COUNTED, zmpop),
    command("zrange", -4, READ, ONE, |call| ranges::read(call, None, None)),
    command("zrevrange", -4, READ, ONE, |call| range(call, Measure::Rank, End::High)),
    command("zrangebyscore", -4, READ, ONE, |call| range(call, Measure::Score, End::Low)),
    command("zrevrangebyscore", -4, READ, ONE, |call| range(call, Measure::Score, End::High)),
    command("zrangebylex", -4, READ, ONE, |call| range(call, Measure::Name, End::Low)),
    command("zrevrangebylex", -4, READ, ONE, |call| range(call, Measure::Name, End::High)),
    command("zrangestore", -5, WRITE, TWO, ranges::store),
    command("zcount", 4, READ, ONE, |call| ranges::count(call, Measure::Score)),
    command("zlexcount", 4, READ, ONE, |call| ranges::count(call, Measure::Name)),
    command("zremrangebyrank", 4, WRITE, ONE, |call| ranges::remove(call, Measure::Rank)),
    command("zremrangebyscore", 4, WRITE, ONE, |call| ranges::remove(call, Measure::Score)),
    command("zremrangebylex", 4, WRITE, ONE, |call| ranges::remove(call, Measure::Name)),
    command("zunion", -3, READ, COUNTED, |call| combine(call, Union, Use::Read)),
    command("zinter", -3, READ, COUNTED, |call| combine(call, Intersection, Use::Read)),
    command("zdiff", -3, READ, COUNTED, |call| combine(call, Difference, Use::Read)),
    command("zunionstore", -4, WRITE, COUNTED, |call| combine(call, Union, Use::Store)),
    command("zinterstore", -4, WRITE, COUNTED, |call| combine(call, Intersection, Use::Store)),
    command("zdiffstore", -4, WRITE, COUNTED, |call| combine(call, Difference, Use::Store)),
    command("zintercard", -3, READ, COUNTED, |call| combine(call, Intersection, Use::Count)),
];

/// The older spellings of ZRANGE, whose names settle what it takes as options.
fn range(call: &Invocation, measure: Measure, from: End) -> Parsed {
    ranges::read(call, Some(measure), Some(from))
}

fn zmpop(call: &mut Invocation) -> Parsed {
    pops::multi_pop(call, &call.args[1..], SortedSet).map(ParsedCommand::Ops)
}

fn rank(call: &Invocation, from: End) -> Parsed {
    let with_score = match &call.args[3..] {
        [] => false,
        [word] if is(word, "withscore") => true,
        [_] => return Err(syntax_error()),
        _ => return Err(wrong_arity(call.name)),
    };
    let rank = Rank { member: call.args[2].clone(), reverse: from == End::High };
    call.act(SortedSet, Action::Rank(rank), move |reply| match (found(reply).first(), with_score) {
        (Some(member), true) => Value::Array(vec![counted(reply), score(member)]),
        (Some(_), false) => counted(reply),
        (None, true) => Value::NullArray,
        (None, false) => Value::Null,
    })
}

/// ZADD, and ZINCRBY, which Redis reads in the same way.
fn add(call: &Invocation, mut add: Add) -> Parsed {
    let (mut words, mut counts_changed) = (&call.args[2..], false);
    while let [word, rest @ ..] = words {
        *match word {
            _ if is(word, "nx") => &mut add.if_absent,
            _ if is(word, "xx") => &mut add.if_present,
            _ if is(word, "gt") => &mut add.if_greater,
            _ if is(word, "lt") => &mut add.if_less,
            _ if is(word, "incr") => &mut add.increment,
            _ if is(word, "ch") => &mut counts_changed,
            _ => break,
        } = true;
        words = rest;
    }
    let (pairs @ [_, ..], []) = words.as_chunks() else { return Err(syntax_error()) };
    if add.if_absent && add.if_present {
        return Err(Value::err("XX and NX options at the same time are not compatible"));
    }
    if u8::from(add.if_absent) + u8::from(add.if_greater) + u8::from(add.if_less) > 1 {
        return Err(Value::err("GT, LT, and/or NX options at the same time are not compatible"));
    }
    if add.increment && pairs.len() > 1 {
        return Err(Value::err("INCR option supports a single increment-element pair"));
    }
    for [score, member] in pairs {
        let score = number::score(score).ok_or_else(|| Value::err("value is not a valid float"))?;
        add.elements.push(Element { member: member.clone(), score, ..Element::default() });
    }
    match (add.increment, counts_changed) {
        (true, _) => call.act(SortedSet, Action::Add(add), first(score)),
        (false, false) => call.act(SortedSet, Action::Add(add), counted),
        (false, true) => call.act(SortedSet, Action::Add(add), |reply| {
            Value::Integer(reply.elements.as_ref().map_or(0, |elements| elements.changed as i64))
        }),
    }
}

/// `[destination] numkeys key... option...`
fn combine(call: &Invocation, function: Function, r#use: Use) -> Parsed {
    let words = &call.args[if r#use == Use::Store { 2 } else { 1 }..];
    let Ok(count @ 1..) = usize::try_from(integer(&words[0])?) else {
        let name = call.name;
        return Err(Value::err(format!("at least 1 input key is needed for '{name}' command")));
    };
    let (keys, options) = words[1..].split_at_checked(count).ok_or_else(syntax_error)?;
    let mut combine =
        Combine { function: function.into(), r#use: r#use.into(), ..Combine::default() };
    let key = if r#use == Use::Store { &call.args[1] } else { &keys[0] };
    Ok(ParsedCommand::Ops(match (combine_options(&mut combine, count, options), r#use) {
        (Ok(beside), Use::Read) => {
            call.action(key, keys, SortedSet, Action::Combine(combine), listed(beside))
        }
        (Ok(_), _) => call.action(key, keys, SortedSet, Action::Combine(combine), counted),
        // Redis looks at the keys' types before the options.
        (Err(error), _) => {
            let (function, r#use) = (Intersection.into(), Use::Count.into());
            let probe = Combine { function, r#use, limit: 1, ..Combine::default() };
            call.action(&keys[0], keys, SortedSet, Action::Combine(probe), move |_| error.clone())
        }
    }))
}

/// What a reply shows of an element.
type Part = fn(&Element) -> Value;

/// Fills in `combine`, and gives what to show beside each member.
fn combine_options(
    combine: &mut Combine,
    key_count: usize,
    mut words: &[Bytes],
) -> Result<Option<Part>, Value> {
    let has_weights = combine.function() != Difference && combine.r#use() != Use::Count;
    let mut beside = None;
    loop {
        words = match words {
            [] => return Ok(beside),
            [word, rest @ ..] if has_weights && is(word, "weights") && rest.len() >= key_count => {
                let weights = rest[..key_count].iter().map(|weight| number::score(weight));
                let weights: Option<_> = weights.collect();
                combine.weights =
                    weights.ok_or_else(|| Value::err("weight value is not a float"))?;
                &rest[key_count..]
            }
            [word, how, rest @ ..] if has_weights && is(word, "aggregate") => {
                combine.set_aggregate(match how {
                    _ if is(how, "sum") => Aggregate::Sum,
                    _ if is(how, "min") => Aggregate::Min,
                    _ if is(how, "max") => Aggregate::Max,
                    _ => return Err(syntax_error()),
                });
                rest
            }
            [word, rest @ ..] if combine.r#use() == Use::Read && is(word, "withscores") => {
                beside = Some(score as _);
                rest
            }
            [word, limit, rest @ ..] if combine.r#use() == Use::Count && is(word, "limit") => {
                combine.limit = at_least(0, limit, "LIMIT can't be negative")?;
                rest
            }
            _ => return Err(syntax_error()),
        };
    }
}
