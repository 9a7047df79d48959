//! The `bit` library: operations on the low 32 bits of numbers, with signed results.

use std::rc::Rc;

use mlua::{Lua, MultiValue, Result, Table};

use super::{arguments::Arguments, errors::function, meter::Meter};

type UnaryBitOp = fn(i32) -> i32;
type BinaryBitOp = fn(i32, i32) -> i32;
type Shift = fn(i32, u32) -> i32;

const UNARY: [(&str, UnaryBitOp); 3] =
    [("tobit", |x| x), ("bnot", |x| !x), ("bswap", i32::swap_bytes)];
const FOLDS: [(&str, BinaryBitOp); 3] =
    [("band", |x, y| x & y), ("bor", |x, y| x | y), ("bxor", |x, y| x ^ y)];
/// Each takes its count modulo 32.
const SHIFTS: [(&str, Shift); 5] = [
    ("lshift", i32::wrapping_shl),
    ("rshift", |x, count| x.cast_unsigned().wrapping_shr(count).cast_signed()),
    ("arshift", i32::wrapping_shr),
    ("rol", i32::rotate_left),
    ("ror", i32::rotate_right),
];

pub(super) fn table(lua: &Lua, meter: &Rc<Meter>) -> Result<Table> {
    let bit = lua.create_table()?;
    for (name, apply) in UNARY {
        let body = move |lua: &Lua, meter: &Meter, args| {
            Ok(apply(word(meter, &mut Arguments::new(lua, name, args))?))
        };
        bit.set(name, function(lua, meter, body)?)?;
    }
    for (name, combine) in FOLDS {
        let body = move |lua: &Lua, meter: &Meter, args| {
            let mut args = Arguments::new(lua, name, args);
            let mut result = word(meter, &mut args)?;
            while !args.is_empty() {
                result = combine(result, word(meter, &mut args)?);
            }
            Ok(result)
        };
        bit.set(name, function(lua, meter, body)?)?;
    }
    for (name, shift) in SHIFTS {
        let body = move |lua: &Lua, meter: &Meter, args| {
            let mut args = Arguments::new(lua, name, args);
            Ok(shift(word(meter, &mut args)?, word(meter, &mut args)?.cast_unsigned()))
        };
        bit.set(name, function(lua, meter, body)?)?;
    }
    bit.set("tohex", function(lua, meter, tohex)?)?;
    Ok(bit)
}

/// The last digits, in capitals if their count is negative.
fn tohex(lua: &Lua, meter: &Meter, args: MultiValue) -> Result<String> {
    let mut args = Arguments::new(lua, "tohex", args);
    let x = word(meter, &mut args)?;
    let count = if args.is_empty() { 8 } else { word(meter, &mut args)? };
    let mut digits = if count < 0 { format!("{x:08X}") } else { format!("{x:08x}") };
    Ok(digits.split_off(8 - count.unsigned_abs().min(8) as usize))
}

/// The next argument, rounded to even and taken modulo 2^32. Adding 1.5 * 2^52 leaves just that in
/// the low bits of a double, and past 2^51 gives the same nonsense as in Redis.
fn word(meter: &Meter, args: &mut Arguments) -> Result<i32> {
    // The argument may be megabytes of digits.
    meter.check()?;
    Ok((args.number()? + (3_u64 << 51) as f64).to_bits() as i32)
}
