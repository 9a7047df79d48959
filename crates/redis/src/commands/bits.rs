//! Commands on the bits of a string.

use nxkv_machine::command::{
    BitFields, Reply,
    bit_fields::{Field, field::Change},
    op::Kind,
};

use super::{Invocation, Parsed, spec::*};
use crate::protocol::{Value, number};

pub(super) const COMMANDS: &[CommandSpec] =
    &[command("getbit", 3, READ, ONE, getbit), command("setbit", 4, WRITE, ONE, setbit)];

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
