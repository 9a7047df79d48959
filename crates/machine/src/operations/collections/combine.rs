//! Unions, intersections and differences. Scores are reckoned in Redis's order, which decides rounding.

use std::collections::{BTreeMap, btree_map::Entry};

use super::{Operand, counted, elements, keyed, reply};
use crate::{
    command::{
        Combine, Element, Refusal, Reply, ValueType,
        combine::{Aggregate, Function},
        range::Use,
    },
    keyspace::{Keyspace, members::Members},
};

/// How many members of the first source are read at a time.
const PAGE_MEMBERS: usize = 128;

struct Source {
    members: Members,
    weight: f64,
}

impl Source {
    /// A plain set's members score 1.
    fn score(&self, element: &Element) -> f64 {
        self.weight * if self.members.value_type() == ValueType::Set { 1.0 } else { element.score }
    }
}

pub fn combine(keys: &mut Keyspace, at: Operand, combine: &Combine) -> Result<Reply, Refusal> {
    let mut sources = Vec::with_capacity(at.others.len());
    for (index, key) in at.others.iter().enumerate() {
        keys.budget.check()?;
        let members = Members::open(keys, at.db, key, &[at.of, ValueType::Set])?;
        sources
            .push(Source { members, weight: combine.weights.get(index).copied().unwrap_or(1.0) });
    }
    if combine.function() != Function::Difference {
        sources.sort_by_key(|source| source.members.len());
    }
    let mut found = match combine.function() {
        Function::Union => union(keys, &sources, combine.aggregate())?,
        Function::Intersection | Function::Difference => filter_first(keys, &sources, combine)?,
    };
    for element in &mut found {
        // Adding zero turns -0 into 0.
        element.score = if at.of == ValueType::SortedSet { element.score + 0.0 } else { 0.0 };
    }
    found.sort_by(|one, other| one.score.total_cmp(&other.score));
    match combine.r#use() {
        Use::Read => reply(elements(found)),
        Use::Store => at.store(keys, found),
        Use::Count | Use::Remove => Ok(counted(found.len() as u64)),
    }
}

fn union(keys: &mut Keyspace, sources: &[Source], how: Aggregate) -> Result<Vec<Element>, Refusal> {
    let mut scores = BTreeMap::new();
    for source in sources {
        for element in keyed::all(keys, &source.members)? {
            let score = zero_if_nan(source.score(&element));
            match scores.entry(element.member) {
                Entry::Vacant(first) => _ = first.insert(score),
                Entry::Occupied(mut so_far) => {
                    so_far.insert(aggregate(how, *so_far.get(), score));
                }
            }
        }
    }
    Ok(scores
        .into_iter()
        .map(|(member, score)| Element { member, score, ..Element::default() })
        .collect())
}

/// The members of the first source that all the others have, or for a difference that none has.
fn filter_first(
    keys: &mut Keyspace,
    sources: &[Source],
    combine: &Combine,
) -> Result<Vec<Element>, Refusal> {
    let (first, others) = sources.split_first().expect("there is a key");
    let (mut found, mut cursor) = (Vec::new(), 0);
    // A page at a time, so that a limit spares the rest.
    loop {
        let page = keyed::page(keys, &first.members, cursor, PAGE_MEMBERS)?;
        for element in page.found {
            let element = Element { score: zero_if_nan(first.score(&element)), ..element };
            found.extend(filter(keys, element, others, combine)?);
            if combine.limit > 0 && found.len() as u64 == combine.limit {
                return Ok(found);
            }
        }
        cursor = page.cursor;
        if cursor == 0 {
            found.sort_unstable_by(|one, other| one.member.cmp(&other.member));
            return Ok(found);
        }
    }
}

/// What the other sources make of one member of the first; `None` if they rule it out.
fn filter(
    keys: &mut Keyspace,
    mut element: Element,
    others: &[Source],
    combine: &Combine,
) -> Result<Option<Element>, Refusal> {
    for other in others {
        match (keyed::get(keys, &other.members, &element.member)?, combine.function()) {
            (None, Function::Difference) => {}
            (Some(theirs), Function::Intersection) => {
                element.score = aggregate(combine.aggregate(), element.score, other.score(&theirs));
            }
            _ => return Ok(None),
        }
    }
    Ok(Some(element))
}

fn aggregate(how: Aggregate, so_far: f64, score: f64) -> f64 {
    match how {
        Aggregate::Sum => zero_if_nan(so_far + score),
        Aggregate::Min => so_far.min(score),
        Aggregate::Max => so_far.max(score),
    }
}

/// Infinities that cancel out make 0.
fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}
