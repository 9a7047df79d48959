//! Random members. The operation brings its seed, so every replica draws the same.

use super::{
    Operand, elements,
    keyed::{self, PLACES},
    reply, save,
};
use crate::{
    command::{Element, Refusal, Reply, Sample},
    keyspace::{Keyspace, members::Members},
    operations::random::Draws,
};

/// A member after a wide gap between hashes is met more often than one after a narrow gap. To choose
/// among this many more than are wanted evens that out.
const SPARE: usize = 16;

pub fn sample(keys: &mut Keyspace, at: Operand, sample: &Sample) -> Result<Reply, Refusal> {
    let (mut members, mut draws) = (at.open(keys)?, Draws::new(sample.seed));
    let wanted = sample.count.min(members.len()) as usize;
    let mut pool = neighbours(keys, &members, wanted, &mut draws)?;

    let mut found = Vec::new();
    if sample.repeats && !pool.is_empty() {
        for _ in 0..sample.count {
            let drawn = &pool[draws.below(pool.len() as u64) as usize];
            keys.budget.spend_on_entry(&drawn.member, Some(&drawn.value))?;
            found.push(drawn.clone());
        }
    } else {
        found
            .extend((0..wanted).map(|_| pool.swap_remove(draws.below(pool.len() as u64) as usize)));
    }
    if sample.remove {
        for element in &found {
            keyed::remove(keys, &mut members, &element.member)?;
        }
    }
    save(keys, members, reply(elements(found))?)
}

/// At least `wanted` members that follow a random place, going round at the end; all of a small collection.
fn neighbours(
    keys: &mut Keyspace,
    members: &Members,
    wanted: usize,
    draws: &mut Draws,
) -> Result<Vec<Element>, Refusal> {
    let count = if members.is_inline() { usize::MAX } else { wanted + SPARE };
    let place = draws.below(PLACES);
    let mut pool = keyed::between(keys, members, [place, PLACES], count)?;
    pool.extend(keyed::between(keys, members, [0, place], count - pool.len())?);
    Ok(pool)
}
