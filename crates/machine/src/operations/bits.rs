//! Operations on the bits of a string. Bit 0 is the highest of the first byte.

use std::{borrow::Cow, ops::Range};

use super::{
    done,
    strings::{padded, rewrite},
};
use crate::{
    command::{
        CountBits, Element, Elements, Op, Refusal, Reply,
        bit_fields::{Field, Overflow, field::Change},
    },
    keyspace::Keyspace,
};

pub fn count(keys: &mut Keyspace, op: &Op, range: &CountBits) -> Result<Reply, Refusal> {
    let slot = keys.load(op.db, &op.key);
    let string = slot.string()?.map_or(&[][..], |string| string);
    let unit = if range.in_bits { 1 } else { 8 };
    let length = string.len() as i64 * 8 / unit;
    let place = |bound: i64| if bound < 0 { (length + bound).max(0) } else { bound };
    let (from, to) = (place(range.from), place(range.to).min(length - 1));
    if from > to || (range.to < range.from && range.from < 0) {
        return Ok(done(false));
    }
    let (first, last) = ((from * unit) as usize, ((to + 1) * unit - 1) as usize);
    let bytes = &string[first / 8..=last / 8];
    keys.budget.spent += bytes.len();
    let before = bytes[0] & !(u8::MAX >> (first % 8));
    let after = bytes[bytes.len() - 1] & (0x7f >> (last % 8));
    let ones = ones(bytes) - before.count_ones() - after.count_ones();
    Ok(Reply { number: ones.into(), ..done(false) })
}

fn ones(bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let in_words: u32 = words.iter().map(|word| u64::from_ne_bytes(*word).count_ones()).sum();
    in_words + rest.iter().map(|byte| byte.count_ones()).sum::<u32>()
}

pub fn fields(keys: &mut Keyspace, op: &Op, fields: &[Field]) -> Result<Reply, Refusal> {
    let slot = keys.load_to_show(op.db, &op.key);
    let old = slot.string()?.cloned().unwrap_or_default();
    let written = fields.iter().filter(|field| field.change.is_some());
    let mut string = match written.map(|field| places(field).end).max() {
        Some(end) => Cow::Owned(padded(&old, end.div_ceil(8))?),
        None => Cow::Borrowed(&old[..]),
    };
    let found = fields.iter().map(|field| match run(&mut string, field) {
        Some(result) => Element { value: result.to_string().into(), ..Element::default() },
        None => Element { absent: true, ..Element::default() },
    });
    let elements = Some(Elements { found: found.collect(), ..Elements::default() }.into());

    let Cow::Owned(new) = string else { return Ok(Reply { elements, ..done(false) }) };
    let is_changed = new != old;
    if is_changed {
        rewrite(keys, slot, new.into())?;
    } else {
        // Nothing is stored, but the copy was work all the same.
        keys.budget.spent += new.len();
    }
    Ok(Reply { elements, ..done(is_changed) })
}

/// The result of one field; `None` if it overflows and fails.
fn run(string: &mut Cow<[u8]>, field: &Field) -> Option<i128> {
    let old = read(string, field);
    let Some(change) = field.change else { return Some(old) };
    let wanted = match change {
        Change::Add(by) => old + i128::from(by),
        Change::Set(value) if field.signed => value.into(),
        // As in Redis, a negative value is too large for an unsigned field, and not too small.
        Change::Set(value) => value.cast_unsigned().into(),
    };
    let Range { start, end } = values(field);
    let new = match field.overflow() {
        Overflow::Wrap => wrapped(wanted, field),
        Overflow::Saturate => wanted.clamp(start, end - 1),
        Overflow::Fail => Some(wanted).filter(|it| (start..end).contains(it))?,
    };
    write(string.to_mut(), field, new);
    Some(if matches!(change, Change::Set(_)) { old } else { new })
}

fn places(field: &Field) -> Range<u64> {
    u64::from(field.offset)..u64::from(field.offset) + u64::from(field.bits)
}

/// Those that a field can hold.
fn values(field: &Field) -> Range<i128> {
    let count = 1 << field.bits;
    if field.signed { -count / 2..count / 2 } else { 0..count }
}

fn wrapped(value: i128, field: &Field) -> i128 {
    let Range { start, end } = values(field);
    start + (value - start).rem_euclid(end - start)
}

fn mask(place: u64) -> u8 {
    0x80 >> (place % 8)
}

fn read(string: &[u8], field: &Field) -> i128 {
    let is_set =
        |place| string.get((place / 8) as usize).is_some_and(|byte| byte & mask(place) != 0);
    wrapped(places(field).fold(0, |value, place| value << 1 | i128::from(is_set(place))), field)
}

fn write(string: &mut [u8], field: &Field, value: i128) {
    for (shift, place) in places(field).rev().enumerate() {
        let byte = &mut string[(place / 8) as usize];
        *byte = if value >> shift & 1 == 1 { *byte | mask(place) } else { *byte & !mask(place) };
    }
}
