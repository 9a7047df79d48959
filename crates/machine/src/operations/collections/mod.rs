//! Hashes, lists, sets and sorted sets, each made of the one ordered map in [`Members`].
//!
//! ```text
//! hash         'm' | hash of field  | field    ->  value
//! set          'm' | hash of member | member   ->  (empty)
//! sorted set   'm' | hash of member | member   ->  score
//!              's' | score          | member   ->  (empty)
//! list         'p' | position                  ->  element       with no gaps, from the header's head
//! ```
//!
//! Members lie in the order of their hashes. So a place in that order is a number that any node can
//! take as a scan's cursor, and a random place finds a random member. Nothing is indexed by rank: work
//! by rank in a sorted set goes through the members from the nearer end, within the transaction's budget.

mod combine;
mod hashes;
mod keyed;
mod lists;
mod sample;
mod sorted;

use std::ops::Range;

use bytes::Bytes;
use prost::Message;

use super::done;
use crate::{
    command::{
        CollectionOp, Element, Elements, Op, Ranks, Refusal, Reply, ValueType,
        collection_op::Action,
    },
    keyspace::{Keyspace, growth::DataLimit, members::Members},
    limits::REPLY_BYTES_MAX,
};

/// The keys of one operation, and the type that it is for.
#[derive(Clone, Copy)]
struct Operand<'a> {
    db: u32,
    key: &'a Bytes,
    others: &'a [Bytes],
    of: ValueType,
}

impl Operand<'_> {
    fn open(self, keys: &mut Keyspace) -> Result<Members, Refusal> {
        self.open_key(keys, self.key)
    }

    fn open_key(self, keys: &mut Keyspace, key: &Bytes) -> Result<Members, Refusal> {
        Members::open(keys, self.db, key, &[self.of])
    }

    /// Replaces whatever the key holds with a set or sorted set.
    fn store(self, keys: &mut Keyspace, elements: Vec<Element>) -> Result<Reply, Refusal> {
        let mut stored = Members::replacing(keys.load(self.db, self.key), self.of);
        elements
            .iter()
            .try_for_each(|element| keyed::insert(keys, &mut stored, element).map(drop))?;
        save(keys, stored, counted(elements.len() as u64))
    }
}

pub fn operate(keys: &mut Keyspace, op: &Op, collection: &CollectionOp) -> Result<Reply, Refusal> {
    let at =
        Operand { db: op.db, key: &op.key, others: &collection.others, of: collection.r#type() };
    match collection.action.as_ref().expect("apply has checked that it is known") {
        Action::Size(_) => Ok(counted(at.open(keys)?.len())),
        Action::Range(range) => match at.of {
            ValueType::SortedSet => sorted::range(keys, at, range),
            ValueType::List => lists::range(keys, at, range),
            ValueType::Hash | ValueType::Set | ValueType::String => keyed::read_all(keys, at),
        },

        Action::LookUp(asked) => keyed::look_up(keys, at, &asked.members),
        Action::Add(add) => keyed::add(keys, at, add),
        Action::Remove(removed) => keyed::remove_all(keys, at, &removed.members),
        Action::Sample(sample) => sample::sample(keys, at, sample),
        Action::Scan(scan) => keyed::scan(keys, at, scan),
        Action::Combine(combine) => combine::combine(keys, at, combine),

        Action::Increment(increment) => hashes::increment(keys, at, increment),
        Action::IncrementFloat(increment) => hashes::increment_float(keys, at, increment),
        Action::Move(member) => keyed::move_member(keys, at, member),
        Action::Rank(rank) => sorted::rank(keys, at, rank),

        Action::Pop(pop) => match pop.push_at_end {
            Some(push_at_end) => lists::move_one(keys, at, pop.from_end, push_at_end),
            None => pop_first(keys, at, pop.from_end, pop.count),
        },
        Action::Push(push) => lists::push(keys, at, push),
        Action::Replace(replace) => lists::replace(keys, at, replace),
        Action::Trim(ranks) => lists::trim(keys, at, *ranks),
        Action::RemoveEqual(remove) => lists::remove_equal(keys, at, remove),
        Action::Insert(insert) => lists::insert(keys, at, insert),
        Action::Find(find) => lists::find(keys, at, find),
    }
}

/// Pops from the first of the keys that exists.
fn pop_first(
    keys: &mut Keyspace,
    at: Operand,
    from_end: bool,
    count: u64,
) -> Result<Reply, Refusal> {
    for key in [at.key].into_iter().chain(at.others) {
        keys.budget.check()?;
        let mut members = at.open_key(keys, key)?;
        if members.is_empty() {
            continue;
        }
        let pop = if at.of == ValueType::List { lists::pop } else { sorted::pop };
        let found = pop(keys, &mut members, from_end, count)?;
        return save(keys, members, reply(Elements { key: Some(key.clone()), ..elements(found) })?);
    }
    Ok(done(false))
}

/// The indexes that Redis's ranks name in a collection of this length.
fn span(Ranks { start, stop }: Ranks, len: u64) -> Range<u64> {
    let from_start = |rank: i64| if rank < 0 { rank.saturating_add_unsigned(len) } else { rank };
    let end = u64::try_from(from_start(stop)).map_or(0, |last| len.min(last + 1));
    end.min(from_start(start).max(0) as u64)..end
}

fn counted(number: u64) -> Reply {
    Reply { number: number as i64, ..done(false) }
}

fn elements(found: Vec<Element>) -> Elements {
    Elements { found, ..Elements::default() }
}

/// Make the reply before saving, since one that is too large refuses the operation.
fn reply(elements: Elements) -> Result<Reply, Refusal> {
    let reply = Reply { elements: Some(elements.into()), ..done(false) };
    // There must be room left for `done` and a number.
    if reply.encoded_len() + 16 > REPLY_BYTES_MAX {
        Err(Refusal::TooManyMembers)
    } else {
        Ok(reply)
    }
}

fn save(keys: &mut Keyspace, members: Members, reply: Reply) -> Result<Reply, Refusal> {
    Ok(Reply { done: members.save(keys, DataLimit::Applies)?, ..reply })
}
