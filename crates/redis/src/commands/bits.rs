//! Commands on the bits of a string.

use nxkv_machine::command::{
    BitFields, CountBits, Reply,
    bit_fields::{Field, Overflow, field::Change},
    op::Kind,
};

use super::{
    Invocation, Parsed,
    args::{integer, is},
    errors::syntax_error,
    reply::counted,
    spec::*,
};
use crate::protocol::{Value, number};

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("getbit", 3, READ, ONE, getbit),
    command("setbit", 4, WRITE, ONE, setbit),
    command("bitcount", -2, READ, ONE, bitcount),
    command("bitfield", -2, WRITE, ONE, bitfield),
    command("bitfield_ro", -2, READ, ONE, bitfield),
];

fn getbit(call: &mut Invocation) -> Parsed {
    one_bit(call, offset(&call.args[2], 1)?, None)
}

fn setbit(call: &mut Invocation) -> Parsed {
    let offset = offset(&call.args[2], 1)?;
    let bit = number::integer(&call.args[3]).filter(|bit| matches!(bit, 0 | 1));
    let bit = bit.ok_or_else(|| Value::err("bit is not an integer or out of range"))?;
    one_bit(call, offset, Some(Change::Set(bit)))
}

/// A bit is an unsigned field of width 1.
fn one_bit(call: &Invocation, offset: u32, change: Option<Change>) -> Parsed {
    let fields = vec![Field { offset, bits: 1, change, ..Field::default() }];
    call.one(call.op(Kind::BitFields(BitFields { fields })), |reply| results(reply).remove(0))
}

fn bitcount(call: &mut Invocation) -> Parsed {
    let range = match &call.args[2..] {
        [] => CountBits { from: 0, to: -1, in_bits: false },
        [from, to, unit @ ..] if unit.len() <= 1 => {
            let (from, to) = (integer(from)?, integer(to)?);
            let in_bits = match unit {
                [unit] if is(unit, "bit") => true,
                [unit] if !is(unit, "byte") => return Err(syntax_error()),
                _ => false,
            };
            CountBits { from, to, in_bits }
        }
        _ => return Err(syntax_error()),
    };
    call.one(call.op(Kind::CountBits(range)), counted)
}

fn bitfield(call: &mut Invocation) -> Parsed {
    let (mut fields, mut overflow, mut words) = (Vec::new(), Overflow::Wrap, &call.args[2..]);
    while !words.is_empty() {
        words = match words {
            [word, mode, rest @ ..] if is(word, "overflow") => {
                overflow = overflow_mode(mode)?;
                rest
            }
            [word, kind, at, rest @ ..] if is(word, "get") => {
                fields.push(field(kind, at)?);
                rest
            }
            [word, kind, at, value, rest @ ..] if is(word, "set") || is(word, "incrby") => {
                let (field, value) = (field(kind, at)?, integer(value)?);
                let change = if is(word, "set") { Change::Set(value) } else { Change::Add(value) };
                fields.push(Field { change: Some(change), overflow: overflow.into(), ..field });
                rest
            }
            _ => return Err(syntax_error()),
        };
    }
    if call.name.ends_with("_ro") && fields.iter().any(|field| field.change.is_some()) {
        return Err(Value::err("BITFIELD_RO only supports the GET subcommand"));
    }
    call.one(call.op(Kind::BitFields(BitFields { fields })), |reply| Value::Array(results(reply)))
}

fn overflow_mode(word: &[u8]) -> Result<Overflow, Value> {
    let modes = [("wrap", Overflow::Wrap), ("sat", Overflow::Saturate), ("fail", Overflow::Fail)];
    let found = modes.into_iter().find(|(name, _)| is(word, name));
    found.map(|(_, mode)| mode).ok_or_else(|| Value::err("Invalid OVERFLOW type specified"))
}

/// A type such as `u16`, and an offset in bits or, after `#`, in fields of that type.
fn field(kind: &[u8], at: &[u8]) -> Result<Field, Value> {
    let (signed, bits) = match kind.split_first().map(|(sign, bits)| (sign, number::integer(bits)))
    {
        Some((b'i', Some(bits @ 1..=64))) => (true, bits as u32),
        Some((b'u', Some(bits @ 1..=63))) => (false, bits as u32),
        _ => {
            return Err(Value::err(
                "Invalid bitfield type. Use something like i16 u8. \
                 Note that u64 is not supported but i64 is.",
            ));
        }
    };
    let offset =
        at.strip_prefix(b"#").map_or_else(|| offset(at, 1), |index| offset(index, bits))?;
    Ok(Field { offset, bits, signed, ..Field::default() })
}

/// `word` counts steps of so many bits. Redis takes any offset within 512 MiB, which is any `u32`.
fn offset(word: &[u8], step_bits: u32) -> Result<u32, Value> {
    number::integer(word)
        .and_then(|steps| u32::try_from(steps).ok()?.checked_mul(step_bits))
        .ok_or_else(|| Value::err("bit offset is not an integer or out of range"))
}

/// One for each field. A field that failed has no digits.
fn results(reply: &Reply) -> Vec<Value> {
    let found = reply.elements.iter().flat_map(|elements| &elements.found);
    found.map(|it| number::integer(&it.value).map_or(Value::Null, Value::Integer)).collect()
}
