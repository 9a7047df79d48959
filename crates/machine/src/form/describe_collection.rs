//! What each action on a collection is.

use bytes::Bytes;

use super::describe::{Access, Keys, OpInfo, ensure, value};
use crate::{
    Invalid,
    command::{
        CollectionOp, Element, Range,
        ValueType::{self, Hash, List, Set, SortedSet},
        collection_op::Action,
        range::{By, Use},
    },
    limits::MEMBERS_PER_OP,
};

const KEYED: &[ValueType] = &[Hash, Set, SortedSet];

pub fn describe_collection<'a>(key: &'a [u8], op: &'a CollectionOp) -> OpInfo<'a> {
    let info = |access, types: &[ValueType]| {
        OpInfo::new(access, Keys::Many(key, &op.others))
            .costing(1 + op.others.len())
            .open_ended(op.action.as_ref().is_some_and(is_open_ended))
            .taking(fits(types.contains(&op.r#type())))
    };
    let (read, write) = (|types| info(Access::Read, types), |types| info(Access::Write, types));
    let by_use = |r#use, types| {
        if matches!(r#use, Use::Read | Use::Count) { read(types) } else { write(types) }
    };
    let has_one_other = fits(op.others.len() == 1);
    let Some(action) = &op.action else { return read(&[]) };
    match action {
        Action::Size(_) => read(&[Hash, List, Set, SortedSet]),
        Action::Range(range) => by_use(range.r#use(), types_of(range))
            .taking(if range.r#use() == Use::Store { has_one_other } else { Ok(()) })
            .taking(bounds(range)),

        Action::LookUp(asked) => with_members(read(KEYED), &asked.members),
        Action::Add(add) => write(KEYED)
            .taking(add.elements.iter().try_for_each(element))
            .costing(1 + add.elements.len() / MEMBERS_PER_OP),
        Action::Remove(removed) => with_members(write(KEYED), &removed.members),
        Action::Sample(sample) if sample.remove => write(KEYED),
        Action::Sample(_) | Action::Scan(_) => read(KEYED),
        Action::Combine(combine) => by_use(combine.r#use(), &[Set, SortedSet])
            .taking(fits(!op.others.is_empty() && combine.r#use() != Use::Remove))
            .taking(fits([0, op.others.len()].contains(&combine.weights.len()))),

        Action::Increment(increment) => write(&[Hash]).taking(value(&increment.field)),
        Action::IncrementFloat(increment) => write(&[Hash]).taking(element(increment)),
        Action::Move(member) => write(&[Set]).taking(value(member)).taking(has_one_other),
        Action::Rank(rank) => read(&[SortedSet]).taking(value(&rank.member)),

        Action::Pop(pop) if pop.push_at_end.is_some() => write(&[List]).taking(has_one_other),
        Action::Pop(_) => write(&[List, SortedSet]),
        Action::Push(push) => with_members(write(&[List]), &push.elements),
        Action::Replace(replace) => write(&[List]).taking(value(&replace.element)),
        Action::Trim(_) => write(&[List]),
        Action::RemoveEqual(remove) => write(&[List]).taking(value(&remove.element)),
        Action::Insert(insert) => {
            write(&[List]).taking(value(&insert.pivot)).taking(value(&insert.element))
        }
        Action::Find(find) => read(&[List]).taking(value(&find.element)),
    }
}

fn is_open_ended(action: &Action) -> bool {
    match action {
        Action::Pop(pop) => pop.count > 1,
        Action::Sample(sample) => sample.count > 1,
        Action::Range(_)
        | Action::Scan(_)
        | Action::Combine(_)
        | Action::Rank(_)
        | Action::Trim(_)
        | Action::RemoveEqual(_)
        | Action::Insert(_)
        | Action::Find(_) => true,
        Action::Size(_)
        | Action::LookUp(_)
        | Action::Add(_)
        | Action::Remove(_)
        | Action::Increment(_)
        | Action::IncrementFloat(_)
        | Action::Move(_)
        | Action::Push(_)
        | Action::Replace(_) => false,
    }
}

fn types_of(range: &Range) -> &'static [ValueType] {
    match (&range.by, range.r#use()) {
        (None, Use::Read) => &[Hash, Set],
        (None, _) => &[],
        (Some(By::Ranks(_)), Use::Read) => &[List, SortedSet],
        (Some(_), _) => &[SortedSet],
    }
}

fn bounds(range: &Range) -> Result<(), Invalid> {
    match &range.by {
        Some(By::Scores(scores)) => fits(!scores.min.is_nan() && !scores.max.is_nan()),
        Some(By::Names(names)) => {
            value(&names.min).and(value(names.max.as_deref().unwrap_or_default()))
        }
        Some(By::Ranks(_)) | None => Ok(()),
    }
}

fn with_members<'a>(info: OpInfo<'a>, members: &[Bytes]) -> OpInfo<'a> {
    info.taking(members.iter().try_for_each(|member| value(member)))
        .costing(1 + members.len() / MEMBERS_PER_OP)
}

fn element(element: &Element) -> Result<(), Invalid> {
    value(&element.member).and(value(&element.value)).and(fits(!element.score.is_nan()))
}

fn fits(holds: bool) -> Result<(), Invalid> {
    ensure(holds, Invalid::Collection)
}
