//! Counting in a hash's fields.

use bytes::Bytes;

use super::{Operand, elements, keyed, reply};
use crate::{
    LongDouble,
    command::{Element, Increment, Refusal, Reply},
    keyspace::{Keyspace, growth::DataLimit},
    operations::{integer, number},
};

pub fn increment(
    keys: &mut Keyspace,
    at: Operand,
    increment: &Increment,
) -> Result<Reply, Refusal> {
    let mut hash = at.open(keys)?;
    let old = keyed::get(keys, &hash, &increment.field)?;
    let start =
        old.as_ref().map_or(Some(0), |old| integer(&old.value)).ok_or(Refusal::NotAnInteger)?;
    let sum = start.checked_add(increment.by).ok_or(Refusal::Overflow)?;
    keyed::insert(keys, &mut hash, &field(&increment.field, sum.to_string()))?;
    hash.save(keys, if old.is_some() { DataLimit::Waived } else { DataLimit::Applies })?;
    Ok(number(sum))
}

pub fn increment_float(
    keys: &mut Keyspace,
    at: Operand,
    increment: &Element,
) -> Result<Reply, Refusal> {
    let mut hash = at.open(keys)?;
    let parse = |element: &Element| LongDouble::parse(&element.value).ok_or(Refusal::NotAFloat);
    let start =
        keyed::get(keys, &hash, &increment.member)?.as_ref().map_or(Ok(LongDouble::ZERO), parse)?;
    let sum = start.sum(parse(increment)?).ok_or(Refusal::NotANumber)?;
    // To write out thousands of digits takes their square in time.
    keys.budget.spent += sum.len().pow(2) / 16;
    let new = field(&increment.member, sum);
    keyed::insert(keys, &mut hash, &new)?;
    super::save(keys, hash, reply(elements(vec![new]))?)
}

fn field(name: &Bytes, value: String) -> Element {
    Element { member: name.clone(), value: value.into(), ..Element::default() }
}
