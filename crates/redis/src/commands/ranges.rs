//! Ranges of a sorted set: by rank, by score or by name, to read, store, count or remove.

use bytes::Bytes;
use nxkv_machine::command::{
    Range,
    ValueType::SortedSet,
    collection_op::Action,
    range::{By, Names, Scores, Use},
};

use super::{
    Invocation, Parsed, ParsedCommand,
    args::{integer, is, ranks},
    errors::syntax_error,
    members::{listed, score},
    pops::End,
    reply::counted,
};
use crate::protocol::{Value, number};

/// What a range's two bounds are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Measure {
    Rank,
    Score,
    Name,
}

/// `key bound bound option...`. The options may choose the measure and direction that are not given.
pub(super) fn read(call: &Invocation, measure: Option<Measure>, from: Option<End>) -> Parsed {
    let (range, with_scores) = parse(&call.args[2..], Use::Read, measure, from)?;
    call.act(SortedSet, Action::Range(range), listed(with_scores.then_some(score as _)))
}

pub(super) fn store(call: &mut Invocation) -> Parsed {
    let (range, _) = parse(&call.args[3..], Use::Store, None, None)?;
    let (target, source) = (&call.args[1], &call.args[2..3]);
    Ok(ParsedCommand::Ops(call.action(target, source, SortedSet, Action::Range(range), counted)))
}

pub(super) fn count(call: &Invocation, measure: Measure) -> Parsed {
    let (range, _) = parse(&call.args[2..], Use::Count, Some(measure), None)?;
    call.act(SortedSet, Action::Range(range), counted)
}

pub(super) fn remove(call: &Invocation, measure: Measure) -> Parsed {
    let (range, _) = parse(&call.args[2..], Use::Remove, Some(measure), None)?;
    call.act(SortedSet, Action::Range(range), counted)
}

/// Reads two bounds and the options after them, and tells whether WITHSCORES is among those.
fn parse(
    words: &[Bytes],
    r#use: Use,
    mut measure: Option<Measure>,
    mut from: Option<End>,
) -> Result<(Range, bool), Value> {
    let (mut skip, mut take, mut with_scores) = (0, -1, false);
    let mut options = words[2..].iter();
    while let Some(word) = options.next() {
        match options.as_slice() {
            [offset, count, rest @ ..] if is(word, "limit") => {
                (skip, take, options) = (integer(offset)?, integer(count)?, rest.iter());
            }
            _ if r#use == Use::Read && is(word, "withscores") => with_scores = true,
            _ if from.is_none() && is(word, "rev") => from = Some(End::High),
            _ if measure.is_none() && is(word, "byscore") => measure = Some(Measure::Score),
            _ if measure.is_none() && is(word, "bylex") => measure = Some(Measure::Name),
            _ => return Err(syntax_error()),
        }
    }

    let reverse = from == Some(End::High);
    let mut range = Range { reverse, r#use: r#use.into(), ..Range::default() };
    let (min, max) = if reverse { (&words[1], &words[0]) } else { (&words[0], &words[1]) };
    range.by = Some(match measure.unwrap_or(Measure::Rank) {
        Measure::Rank if take != -1 => {
            return Err(Value::err(
                "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        }
        Measure::Name if with_scores => {
            return Err(Value::err(
                "syntax error, WITHSCORES not supported in combination with BYLEX",
            ));
        }
        Measure::Rank => By::Ranks(ranks(&words[0], &words[1])?),
        Measure::Score => {
            By::Scores(scores(min, max).ok_or_else(|| Value::err("min or max is not a float"))?)
        }
        Measure::Name => By::Names(
            names(min, max).ok_or_else(|| Value::err("min or max not valid string range item"))?,
        ),
    });
    if !matches!(range.by, Some(By::Ranks(_))) {
        // A negative offset selects nothing, and a negative count everything.
        (range.skip, range.take) = match u64::try_from(skip) {
            Ok(skip) => (skip, u64::try_from(take).ok()),
            Err(_) => (0, Some(0)),
        };
    }
    Ok((range, with_scores))
}

/// A bound that starts with `(` is left out of the range.
fn scores(min: &[u8], max: &[u8]) -> Option<Scores> {
    let bound = |word: &[u8]| {
        let excluded = word.strip_prefix(b"(");
        Some((number::score_bound(excluded.unwrap_or(word))?, excluded.is_some()))
    };
    let ((min, without_min), (max, without_max)) = (bound(min)?, bound(max)?);
    Some(Scores { min, max, without_min, without_max })
}

enum NameBound {
    /// `-`
    BeforeAll,
    /// `+`
    AfterAll,
    /// `[name`, or `(name` if it is left out.
    At { name: Bytes, is_excluded: bool },
}

impl NameBound {
    fn parse(word: &Bytes) -> Option<NameBound> {
        match word[..] {
            [b'-'] => Some(Self::BeforeAll),
            [b'+'] => Some(Self::AfterAll),
            [mark @ (b'[' | b'('), ..] => {
                Some(Self::At { name: word.slice(1..), is_excluded: mark == b'(' })
            }
            _ => None,
        }
    }
}

fn names(min: &Bytes, max: &Bytes) -> Option<Names> {
    let (min, max) = (NameBound::parse(min)?, NameBound::parse(max)?);
    let mut names = Names::default();
    if matches!(min, NameBound::AfterAll) || matches!(max, NameBound::BeforeAll) {
        // No name comes before the empty one.
        return Some(Names { max: Some(Bytes::new()), without_max: true, ..names });
    }
    if let NameBound::At { name, is_excluded } = min {
        (names.min, names.without_min) = (name, is_excluded);
    }
    if let NameBound::At { name, is_excluded } = max {
        (names.max, names.without_max) = (Some(name), is_excluded);
    }
    Some(names)
}
