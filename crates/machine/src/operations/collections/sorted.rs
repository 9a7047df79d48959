//! A sorted set's second index, by score and then by member.

use std::ops::ControlFlow::{Break, Continue};

use bytes::Bytes;

use super::{Operand, counted, elements, keyed, reply, save, span};
use crate::{
    Direction,
    command::{
        Element, Range, Rank, Ranks, Refusal, Reply,
        range::{By, Names, Scores, Use},
    },
    keyspace::{
        Keyspace,
        members::{BY_SCORE, Members},
    },
    storage::layout,
};

const SIGN: u64 = 1 << 63;
/// The bytes of a subkey before its member.
const SCORE_END: usize = 9;
const ALL: [&[u8]; 2] = [&[BY_SCORE], &[BY_SCORE + 1]];

/// A score as bytes that sort as it does. The two zeros are one.
pub fn sortable(score: f64) -> [u8; 8] {
    let bits = (score + 0.0).to_bits();
    (if bits & SIGN == 0 { bits | SIGN } else { !bits }).to_be_bytes()
}

pub fn score(sortable: &[u8]) -> f64 {
    let bits = layout::last_number(sortable);
    f64::from_bits(if bits & SIGN == 0 { !bits } else { bits ^ SIGN })
}

pub fn subkey(sortable: &[u8], member: &[u8]) -> Bytes {
    [&[BY_SCORE], sortable, member].concat().into()
}

fn element(subkey: &Bytes) -> Element {
    Element {
        member: subkey.slice(SCORE_END..),
        score: score(&subkey[..SCORE_END]),
        ..Element::default()
    }
}

/// Which members to go through, and which way.
struct Walk<'a> {
    bounds: [Bytes; 2],
    /// For a range of names among members whose scores differ.
    filter: Option<&'a Names>,
    direction: Direction,
    skip: u64,
    take: u64,
}

impl Walk<'_> {
    fn all(direction: Direction) -> Self {
        Self {
            bounds: ALL.map(Bytes::from_static),
            filter: None,
            direction,
            skip: 0,
            take: u64::MAX,
        }
    }

    fn elements(&self, keys: &mut Keyspace, set: &Members) -> Result<Vec<Element>, Refusal> {
        let (mut found, mut skip) = (Vec::new(), self.skip);
        if self.take == 0 {
            return Ok(found);
        }
        set.visit(keys, self.direction, [&self.bounds[0], &self.bounds[1]], |subkey, _| {
            if self.filter.is_some_and(|names| !is_within(names, &subkey[SCORE_END..])) {
                return Continue(());
            }
            match skip.checked_sub(1) {
                Some(left) => skip = left,
                None => found.push(element(&subkey)),
            }
            if (found.len() as u64) < self.take { Continue(()) } else { Break(()) }
        })?;
        Ok(found)
    }
}

fn is_within(names: &Names, member: &[u8]) -> bool {
    let is_above = if names.without_min { *member > *names.min } else { *member >= *names.min };
    is_above
        && names
            .max
            .as_deref()
            .is_none_or(|max| if names.without_max { member < max } else { member <= max })
}

/// The first and the last member.
fn ends(keys: &mut Keyspace, set: &Members) -> Result<[Option<Element>; 2], Refusal> {
    let mut end =
        |direction| Ok(Walk { take: 1, ..Walk::all(direction) }.elements(keys, set)?.pop());
    Ok([end(Direction::Up)?, end(Direction::Down)?])
}

fn score_bounds(scores: &Scores) -> [Bytes; 2] {
    let bound = |score, is_past: bool| {
        let sortable = u64::from_be_bytes(sortable(score)) + u64::from(is_past);
        subkey(&sortable.to_be_bytes(), b"")
    };
    [bound(scores.min, scores.without_min), bound(scores.max, !scores.without_max)]
}

/// Among members that all have this score.
fn name_bounds(names: &Names, score: f64) -> [Bytes; 2] {
    let bound = |name: &[u8], is_past| {
        let at = subkey(&sortable(score), name);
        if is_past { layout::successor(&at).into_vec().into() } else { at }
    };
    let end =
        names.max.as_ref().map_or(Bytes::from_static(ALL[1]), |max| bound(max, !names.without_max));
    [bound(&names.min, names.without_min), end]
}

fn by_ranks(
    keys: &mut Keyspace,
    set: &Members,
    ranks: Ranks,
    reverse: bool,
) -> Result<Vec<Element>, Refusal> {
    let span = span(ranks, set.len());
    let (before, after) = (span.start, set.len() - span.end);
    let from_far_end = after < before;
    let direction = Direction::down_if(reverse != from_far_end);
    let walk =
        Walk { skip: before.min(after), take: span.end - span.start, ..Walk::all(direction) };
    let mut found = walk.elements(keys, set)?;
    if from_far_end {
        found.reverse();
    }
    Ok(found)
}

fn select(keys: &mut Keyspace, set: &Members, range: &Range) -> Result<Vec<Element>, Refusal> {
    let all = Walk::all(Direction::down_if(range.reverse));
    let mut walk = Walk { skip: range.skip, take: range.take.unwrap_or(u64::MAX), ..all };
    match range.by.as_ref().expect("a sorted set's range has been checked") {
        By::Ranks(ranks) => return by_ranks(keys, set, *ranks, range.reverse),
        By::Scores(scores) => walk.bounds = score_bounds(scores),
        By::Names(names) => match ends(keys, set)? {
            [Some(first), Some(last)] if first.score == last.score => {
                walk.bounds = name_bounds(names, first.score)
            }
            _ => walk.filter = Some(names),
        },
    }
    walk.elements(keys, set)
}

/// Whether a range has every member, as far as that shows without going through them.
fn has_all(keys: &mut Keyspace, set: &Members, range: &Range) -> Result<bool, Refusal> {
    if range.skip > 0 || range.take.is_some() || set.is_inline() {
        return Ok(false);
    }
    Ok(match &range.by {
        Some(By::Ranks(ranks)) => span(*ranks, set.len()) == (0..set.len()),
        Some(By::Names(names)) => names.min.is_empty() && !names.without_min && names.max.is_none(),
        Some(By::Scores(scores)) => {
            let [from, to] = score_bounds(scores);
            let is_inside =
                |it: &Element| (&from..&to).contains(&&subkey(&sortable(it.score), b""));
            ends(keys, set)?.iter().flatten().all(is_inside)
        }
        None => false,
    })
}

pub fn range(keys: &mut Keyspace, at: Operand, range: &Range) -> Result<Reply, Refusal> {
    let key = if range.r#use() == Use::Store { &at.others[0] } else { at.key };
    let mut set = at.open_key(keys, key)?;
    let len = set.len();
    match range.r#use() {
        Use::Read => reply(elements(select(keys, &set, range)?)),
        Use::Store => {
            let found = select(keys, &set, range)?;
            at.store(keys, found)
        }
        Use::Count if has_all(keys, &set, range)? => Ok(counted(len)),
        Use::Count => Ok(counted(select(keys, &set, range)?.len() as u64)),
        Use::Remove => {
            if has_all(keys, &set, range)? {
                set.clear();
            }
            for element in select(keys, &set, range)? {
                keyed::remove(keys, &mut set, &element.member)?;
            }
            let removed = len - set.len();
            save(keys, set, counted(removed))
        }
    }
}

pub fn pop(
    keys: &mut Keyspace,
    set: &mut Members,
    from_end: bool,
    count: u64,
) -> Result<Vec<Element>, Refusal> {
    let found =
        Walk { take: count, ..Walk::all(Direction::down_if(from_end)) }.elements(keys, set)?;
    found.iter().try_for_each(|element| keyed::remove(keys, set, &element.member).map(drop))?;
    Ok(found)
}

pub fn rank(keys: &mut Keyspace, at: Operand, rank: &Rank) -> Result<Reply, Refusal> {
    let set = at.open(keys)?;
    let Some(found) = keyed::get(keys, &set, &rank.member)? else {
        return reply(elements(Vec::new()));
    };
    let own = subkey(&sortable(found.score), &found.member);
    let sides =
        [(Direction::Up, [ALL[0], &own]), (Direction::Down, [&layout::successor(&own), ALL[1]])];

    // It is not known which end is nearer. So count from each in turn, ever further.
    let mut most = 64;
    let below = 'counting: loop {
        for (direction, bounds) in sides {
            let mut passed = 0;
            set.visit(keys, direction, bounds, |_, _| {
                passed += 1;
                if passed < most { Continue(()) } else { Break(()) }
            })?;
            if passed < most {
                break 'counting if direction == Direction::Up {
                    passed
                } else {
                    set.len() - 1 - passed
                };
            }
        }
        most *= 8;
    };
    let number = if rank.reverse { set.len() - 1 - below } else { below } as i64;
    Ok(Reply { number, ..reply(elements(vec![found]))? })
}
