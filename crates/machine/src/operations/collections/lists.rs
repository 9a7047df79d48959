//! Lists. The elements have consecutive positions, so any index is found at once, and either end grows
//! or shrinks at no cost to the rest. To insert or remove in the middle moves those on one side.

use std::ops::{
    ControlFlow::{self, Break, Continue},
    Range,
};

use bytes::Bytes;

use super::{Operand, counted, elements, reply, save, span};
use crate::{
    Direction,
    command::{
        self, Element, Elements, Find, Insert, Push, Ranks, Refusal, RemoveEqual, Replace, Reply,
        range::By,
    },
    keyspace::{Keyspace, growth::DataLimit, members::Members},
    operations::done,
};

const BY_POSITION: u8 = b'p';

/// The subkey of an index, which may lie before the first element.
fn subkey(list: &Members, index: i64) -> Bytes {
    let sortable = (list.head() + index) as u64 ^ (1 << 63);
    [&[BY_POSITION][..], &sortable.to_be_bytes()].concat().into()
}

fn visit(
    keys: &mut Keyspace,
    list: &Members,
    span: Range<u64>,
    from_end: bool,
    mut visit: impl FnMut(Bytes) -> ControlFlow<()>,
) -> Result<(), Refusal> {
    let [from, to] = [span.start, span.end].map(|index| subkey(list, index as i64));
    // One element is cheaper to look up than to open a range for.
    if span.end - span.start == 1 {
        _ = list.get(keys, &from)?.map(visit);
        return Ok(());
    }
    list.visit(keys, Direction::down_if(from_end), [&from, &to], |_, element| visit(element))
}

fn read(keys: &mut Keyspace, list: &Members, span: Range<u64>) -> Result<Vec<Bytes>, Refusal> {
    let mut found = Vec::new();
    visit(keys, list, span, false, |element| {
        found.push(element);
        Continue(())
    })?;
    Ok(found)
}

fn push_one(
    keys: &mut Keyspace,
    list: &mut Members,
    at_end: bool,
    element: Bytes,
) -> Result<(), Refusal> {
    if !at_end {
        list.set_head(list.head() - 1);
    }
    let index = if at_end { list.len() as i64 } else { 0 };
    list.set(keys, subkey(list, index), Some(element)).map(drop)
}

/// Takes up to `count` off one end, the outermost first.
fn take(
    keys: &mut Keyspace,
    list: &mut Members,
    from_end: bool,
    count: u64,
) -> Result<Vec<Bytes>, Refusal> {
    let take_one = |_| {
        let index = if from_end { list.len() as i64 - 1 } else { 0 };
        let element = list.set(keys, subkey(list, index), None)?.expect("a list has no gaps");
        list.set_head(list.head() + i64::from(!from_end));
        Ok(element)
    };
    (0..count).map(take_one).collect()
}

/// Puts back on one end what [`take`] took from it.
fn put_back(
    keys: &mut Keyspace,
    list: &mut Members,
    at_end: bool,
    taken: Vec<Bytes>,
) -> Result<(), Refusal> {
    taken.into_iter().rev().try_for_each(|element| push_one(keys, list, at_end, element))
}

fn as_elements(list: Vec<Bytes>) -> Vec<Element> {
    list.into_iter().map(|member| Element { member, ..Element::default() }).collect()
}

pub fn pop(
    keys: &mut Keyspace,
    list: &mut Members,
    from_end: bool,
    count: u64,
) -> Result<Vec<Element>, Refusal> {
    let count = count.min(list.len());
    take(keys, list, from_end, count).map(as_elements)
}

pub fn range(keys: &mut Keyspace, at: Operand, range: &command::Range) -> Result<Reply, Refusal> {
    let list = at.open(keys)?;
    let Some(By::Ranks(ranks)) = range.by else { unreachable!("a list's range has been checked") };
    reply(elements(as_elements(read(keys, &list, span(ranks, list.len()))?)))
}

pub fn push(keys: &mut Keyspace, at: Operand, push: &Push) -> Result<Reply, Refusal> {
    let mut list = at.open(keys)?;
    if !(push.if_present && list.is_empty()) {
        push.elements
            .iter()
            .try_for_each(|it| push_one(keys, &mut list, push.at_end, it.clone()))?;
    }
    let len = list.len();
    save(keys, list, counted(len))
}

pub fn move_one(
    keys: &mut Keyspace,
    at: Operand,
    from_end: bool,
    push_at_end: bool,
) -> Result<Reply, Refusal> {
    let mut source = at.open(keys)?;
    if source.is_empty() {
        return Ok(done(false));
    }
    let mut target =
        (*at.key != at.others[0]).then(|| at.open_key(keys, &at.others[0])).transpose()?;
    target.iter().try_for_each(|target| target.admit_move(keys, &source))?;
    let moved = take(keys, &mut source, from_end, 1)?;
    put_back(keys, target.as_mut().unwrap_or(&mut source), push_at_end, moved.clone())?;
    for list in [Some(source), target].into_iter().flatten() {
        list.save(keys, DataLimit::Waived)?;
    }
    let found = Elements { key: Some(at.key.clone()), ..elements(as_elements(moved)) };
    Ok(Reply { done: true, ..reply(found)? })
}

pub fn replace(
    keys: &mut Keyspace,
    at: Operand,
    Replace { index, element }: &Replace,
) -> Result<Reply, Refusal> {
    let mut list = at.open(keys)?;
    let len = list.len() as i64;
    let index = if *index < 0 { index + len } else { *index };
    if !(0..len).contains(&index) {
        return Err(if len == 0 { Refusal::NoSuchKey } else { Refusal::OutOfRange });
    }
    list.set(keys, subkey(&list, index), Some(element.clone()))?;
    save(keys, list, done(false))
}

pub fn trim(keys: &mut Keyspace, at: Operand, ranks: Ranks) -> Result<Reply, Refusal> {
    let mut list = at.open(keys)?;
    let (len, kept) = (list.len(), span(ranks, list.len()));
    // To keep a few of many, it is less work to start again with those.
    if 2 * (kept.end - kept.start) < len {
        let kept = read(keys, &list, kept)?;
        list.clear();
        put_back(keys, &mut list, false, kept)?;
    } else {
        take(keys, &mut list, false, kept.start)?;
        take(keys, &mut list, true, len - kept.end)?;
    }
    save(keys, list, done(false))
}

/// How far from one end the elements equal to `wanted` are, among the first `length_max`, up to `count`.
fn distances(
    keys: &mut Keyspace,
    list: &Members,
    wanted: &Bytes,
    from_end: bool,
    [count, length_max]: [u64; 2],
) -> Result<Vec<u64>, Refusal> {
    let (mut found, mut distance) = (Vec::new(), 0);
    visit(keys, list, 0..list.len(), from_end, |element| {
        found.extend((element == wanted).then_some(distance));
        distance += 1;
        if found.len() as u64 == count || distance == length_max { Break(()) } else { Continue(()) }
    })?;
    Ok(found)
}

fn zero_is_all(count: u64) -> u64 {
    if count == 0 { u64::MAX } else { count }
}

pub fn remove_equal(
    keys: &mut Keyspace,
    at: Operand,
    remove: &RemoveEqual,
) -> Result<Reply, Refusal> {
    let (mut list, from_end) = (at.open(keys)?, remove.count < 0);
    let found = distances(
        keys,
        &list,
        &remove.element,
        from_end,
        [zero_is_all(remove.count.unsigned_abs()), u64::MAX],
    )?;
    if let (Some(&nearest), Some(&furthest)) = (found.first(), found.last()) {
        // The gaps are closed from whichever end has fewer elements to move.
        let len = list.len();
        let uses_other_end = len - nearest < furthest + 1;
        let count = if uses_other_end { len - nearest } else { furthest + 1 };
        let at_end = from_end != uses_other_end;
        let taken = (0..).zip(take(keys, &mut list, at_end, count)?);
        let distance = |depth| if uses_other_end { len - 1 - depth } else { depth };
        let stays = |depth| found.binary_search(&distance(depth)).is_err();
        let kept = taken.filter_map(|(depth, element)| stays(depth).then_some(element));
        put_back(keys, &mut list, at_end, kept.collect())?;
    }
    save(keys, list, counted(found.len() as u64))
}

pub fn insert(keys: &mut Keyspace, at: Operand, insert: &Insert) -> Result<Reply, Refusal> {
    let mut list = at.open(keys)?;
    let Some(pivot) = distances(keys, &list, &insert.pivot, false, [1, u64::MAX])?.pop() else {
        return Ok(Reply { number: -i64::from(!list.is_empty()), ..done(false) });
    };
    let before = pivot + u64::from(insert.after);
    let after = list.len() - before;
    let mut taken = take(keys, &mut list, after < before, before.min(after))?;
    taken.push(insert.element.clone());
    put_back(keys, &mut list, after < before, taken)?;
    save(keys, list, counted(before + after + 1))
}

pub fn find(keys: &mut Keyspace, at: Operand, find: &Find) -> Result<Reply, Refusal> {
    let list = at.open(keys)?;
    let limits = [zero_is_all(find.count).saturating_add(find.skip), zero_is_all(find.length_max)];
    let found = distances(keys, &list, &find.element, find.from_end, limits)?
        .into_iter()
        .skip(find.skip as usize);
    let indexes =
        found.map(|distance| if find.from_end { list.len() - 1 - distance } else { distance });
    reply(Elements { indexes: indexes.collect(), ..Elements::default() })
}
