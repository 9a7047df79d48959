//! The `struct` library, which packs values into bytes as a format says. `struct.pack('>Bc0h', 2, 'ab', -1)`
//! gives `02 61 62 ff ff`.
//!
//! Whatever the machine, sizes and the default byte order are those of Redis on x86-64, so that all
//! nodes pack alike.

use std::rc::Rc;

use mlua::{Error, Lua, LuaString, MultiValue, Result, Table, Value};

use super::{arguments::Arguments, errors::function, meter::Meter};
use crate::limits::LUA_UNPACKED_MAX;

const INTEGER_BYTES_MAX: usize = 32;

pub(super) fn table(lua: &Lua, meter: &Rc<Meter>) -> Result<Table> {
    lua.create_table_from([
        ("pack", function(lua, meter, pack)?),
        ("unpack", function(lua, meter, unpack)?),
        ("size", function(lua, meter, size)?),
    ])
}

fn pack(lua: &Lua, meter: &Meter, mut args: MultiValue) -> Result<LuaString> {
    // Redis calls a missing value nil.
    if !args.is_empty() {
        args.push_back(Value::Nil);
    }
    let mut args = Arguments::new(lua, "pack", args);
    let format = args.string()?.as_bytes();
    let mut format = StructFormat::new(&format, meter);
    let mut out = meter.buffer();
    while let Some(field) = format.next(out.bytes().len(), &args)? {
        out.push(&[0; INTEGER_BYTES_MAX][..field.padding])?;
        let bits = match field.kind {
            Kind::Zero => 0,
            Kind::Signed | Kind::Unsigned => integer_bits(args.number()?),
            Kind::Float => (args.number()? as f32).to_bits().into(),
            Kind::Double => args.number()?.to_bits(),
            Kind::Chars | Kind::Terminated => {
                let text = args.string()?.as_bytes();
                let length = if field.bytes == 0 { text.len() } else { field.bytes };
                // Redis blames the argument after it.
                let short = || args.refuse(args.place() + 1, "string too short");
                out.push(text.get(..length).ok_or_else(short)?)?;
                out.push(if field.kind == Kind::Terminated { b"\0" } else { b"" })?;
                continue;
            }
        };
        // Past eight bytes even a negative integer is filled with zeros.
        let mut bytes = [0; INTEGER_BYTES_MAX];
        bytes[..8].copy_from_slice(&bits.to_le_bytes());
        if format.big_endian {
            bytes[..field.bytes].reverse();
        }
        out.push(&bytes[..field.bytes])?;
    }
    lua.create_string(out.bytes())
}

/// What C's conversion to 64 bits gives on x86-64.
fn integer_bits(number: f64) -> u64 {
    match number {
        _ if number.is_nan() => 1 << 63,
        ..0.0 => (number as i64).cast_unsigned(),
        _ if number >= u64::MAX as f64 => 0,
        _ => number as u64,
    }
}

/// Gives the values, and then the position after them.
fn unpack(lua: &Lua, meter: &Meter, args: MultiValue) -> Result<MultiValue> {
    let mut args = Arguments::new(lua, "unpack", args);
    let (format, data) = (args.string()?.as_bytes(), args.string()?.as_bytes());
    let mut at = match args.integer_or(1)? {
        0 => return Err(args.refuse(3, "offset must be 1 or greater")),
        position => usize::try_from(position).map_or(usize::MAX, |position| position - 1),
    };
    let short = || args.refuse(2, "data string too short");
    let mut format = StructFormat::new(&format, meter);
    let mut values = MultiValue::new();
    while let Some(field) = format.next(at, &args)? {
        if values.len() >= LUA_UNPACKED_MAX {
            return Err(Error::runtime("stack overflow (too many results)"));
        }
        at = at.saturating_add(field.padding);
        let rest = data.get(at..).ok_or_else(short)?;
        let length = match field.kind {
            Kind::Chars if field.bytes == 0 => previous_length(lua, values.pop_back())?,
            Kind::Terminated => memchr::memchr(0, rest)
                .ok_or_else(|| Error::runtime("unfinished string in data"))?,
            _ => field.bytes,
        };
        let bytes = rest.get(..length).ok_or_else(short)?;
        meter.spend(length)?;
        at += length + usize::from(field.kind == Kind::Terminated);
        values.push_back(match field.kind {
            Kind::Zero => continue,
            Kind::Chars | Kind::Terminated => Value::String(lua.create_string(bytes)?),
            Kind::Unsigned => Value::Number(format.bits(bytes) as f64),
            Kind::Signed => {
                let unused = 64 - 8 * length.clamp(1, 8);
                Value::Number(((format.bits(bytes) << unused).cast_signed() >> unused) as f64)
            }
            Kind::Float => Value::Number(f32::from_bits(format.bits(bytes) as u32).into()),
            Kind::Double => Value::Number(f64::from_bits(format.bits(bytes))),
        });
    }
    values.push_back(Value::Number(at as f64 + 1.0));
    Ok(values)
}

/// `c0` takes its length from the value before it, which is then not a result.
fn previous_length(lua: &Lua, previous: Option<Value>) -> Result<usize> {
    let length = lua.coerce_number(previous.unwrap_or(Value::Nil))?;
    let length = length.ok_or_else(|| Error::runtime("format 'c0' needs a previous size"))?;
    Ok(if length > -1.0 { length as usize } else { usize::MAX })
}

fn size(lua: &Lua, meter: &Meter, args: MultiValue) -> Result<usize> {
    let mut args = Arguments::new(lua, "size", args);
    let format = args.string()?.as_bytes();
    let mut format =
        StructFormat { skips_unknown_letters: true, ..StructFormat::new(&format, meter) };
    let mut total = 0;
    while let Some(field) = format.next(total, &args)? {
        total += match (field.kind, field.bytes) {
            (Kind::Terminated, _) => return Err(args.refuse(1, "option 's' has no fixed size")),
            (Kind::Chars, 0) => return Err(args.refuse(1, "option 'c0' has no fixed size")),
            (_, bytes) => field.padding + bytes,
        };
    }
    Ok(total)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Zero,
    Signed,
    Unsigned,
    Float,
    Double,
    Chars,
    /// A string that ends at a NUL.
    Terminated,
}

struct Field {
    kind: Kind,
    /// What comes before it, to align it. Less than `bytes`.
    padding: usize,
    /// For a string, 0 means that the length varies.
    bytes: usize,
}

/// What is left of a format, and the settings that it has made so far.
struct StructFormat<'a> {
    rest: &'a [u8],
    meter: &'a Meter,
    big_endian: bool,
    alignment: usize,
    /// As `struct.size` does in Redis.
    skips_unknown_letters: bool,
}

impl<'a> StructFormat<'a> {
    fn new(text: &'a [u8], meter: &'a Meter) -> StructFormat<'a> {
        StructFormat {
            rest: text,
            meter,
            big_endian: false,
            alignment: 1,
            skips_unknown_letters: false,
        }
    }

    /// The next field, which would start at `offset` but for its padding.
    fn next(&mut self, offset: usize, args: &Arguments) -> Result<Option<Field>> {
        // A field's argument may be megabytes of digits.
        self.meter.check()?;
        while let Some(&option @ 1..) = self.rest.split_off_first() {
            self.meter.spend(1)?;
            let integer = if option.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            let (kind, bytes) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.integer_bytes()?),
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Double, 8),
                b'x' => (Kind::Zero, 1),
                b'c' => (Kind::Chars, self.count_or(1)?),
                b's' => (Kind::Terminated, 0),
                setting => {
                    self.set(setting, args)?;
                    continue;
                }
            };
            let unit = if kind == Kind::Chars { 1 } else { bytes.clamp(1, self.alignment) };
            // This is the distance to a multiple only for a power of 2, but it is what Redis does.
            let padding = (unit - (offset & (unit - 1))) & (unit - 1);
            return Ok(Some(Field { kind, padding, bytes }));
        }
        Ok(None)
    }

    fn set(&mut self, setting: u8, args: &Arguments) -> Result<()> {
        match setting {
            b' ' => {}
            _ if self.skips_unknown_letters && setting.is_ascii_alphanumeric() => {}
            b'<' | b'>' => self.big_endian = setting == b'>',
            b'!' => match self.count_or(8)? {
                bytes if bytes.is_power_of_two() => self.alignment = bytes,
                bytes => {
                    return Err(Error::runtime(format!("alignment {bytes} is not a power of 2")));
                }
            },
            _ => {
                let reason = format!("invalid format option '{}'", setting.escape_ascii());
                return Err(args.refuse(1, &reason));
            }
        }
        Ok(())
    }

    fn integer_bytes(&mut self) -> Result<usize> {
        match self.count_or(4)? {
            bytes @ ..=INTEGER_BYTES_MAX => Ok(bytes),
            bytes => Err(Error::runtime(format!(
                "integral size {bytes} is larger than limit of {INTEGER_BYTES_MAX}"
            ))),
        }
    }

    /// The number that follows an option.
    fn count_or(&mut self, default: usize) -> Result<usize> {
        let mut count = None;
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            self.meter.spend(1)?;
            self.rest = rest;
            count = Some(10 * count.unwrap_or(0) + usize::from(digit - b'0'));
            if count > Some(i32::MAX as usize) {
                return Err(Error::runtime("integral size overflow"));
            }
        }
        Ok(count.unwrap_or(default))
    }

    /// The low 64 bits of a number.
    fn bits(&self, bytes: &[u8]) -> u64 {
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rev().fold(0, append)
        }
    }
}
