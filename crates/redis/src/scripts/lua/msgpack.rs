//! The `cmsgpack` library. It knows the MessagePack of Redis, which has no binary or extension types.

use std::rc::Rc;

use mlua::{Error, Lua, LuaString, MultiValue, Result, Table, Value};
use rmp::{Marker, encode};

use super::{
    arguments::Arguments,
    errors::function,
    meter::{Meter, MeteredBuffer},
};
use crate::limits::{LUA_UNPACKED_MAX, MSGPACK_PACK_DEPTH_MAX, MSGPACK_UNPACK_DEPTH_MAX};

pub(super) fn table(lua: &Lua, meter: &Rc<Meter>) -> Result<Table> {
    lua.create_table_from([
        ("pack", function(lua, meter, pack)?),
        ("unpack", function(lua, meter, unpack)?),
        ("unpack_one", function(lua, meter, unpack_one)?),
        ("unpack_limit", function(lua, meter, unpack_limit)?),
    ])
}

fn pack(lua: &Lua, meter: &Meter, values: MultiValue) -> Result<LuaString> {
    if values.is_empty() {
        return Err(Arguments::new(lua, "pack", values).refuse(0, "MessagePack pack needs input."));
    }
    let mut packer = Packer { meter, out: meter.buffer() };
    values.into_iter().try_for_each(|value| packer.value(value, 0))?;
    lua.create_string(packer.out.bytes())
}

struct Packer<'a> {
    meter: &'a Meter,
    out: MeteredBuffer<'a>,
}

impl Packer<'_> {
    fn value(&mut self, value: Value, depth: usize) -> Result<()> {
        match value {
            Value::Boolean(truth) => self.head(|out| encode::write_bool(out, truth)),
            Value::Integer(whole) => self.head(|out| encode::write_sint(out, whole)),
            // mlua keeps -0 a float.
            Value::Number(0.0) => self.value(Value::Integer(0), depth),
            Value::Number(x) if f64::from(x as f32) == x => {
                self.head(|out| encode::write_f32(out, x as f32))
            }
            Value::Number(x) => self.head(|out| encode::write_f64(out, x)),
            Value::String(text) => {
                let text = text.as_bytes();
                self.head(|out| encode::write_str_len(out, text.len() as u32))?;
                self.out.push(&text)
            }
            Value::Table(table) if depth < MSGPACK_PACK_DEPTH_MAX => self.table(&table, depth + 1),
            _ => self.head(|out| encode::write_nil(out)),
        }
    }

    /// A table is an array if its keys are just 1 to n, or it has none.
    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        // Finding the keys of a table that was once large takes long, however few are left.
        self.meter.check()?;
        let (mut count, mut greatest) = (0, 0);
        for pair in table.pairs::<Value, Value>() {
            self.meter.spend(16)?;
            count += 1;
            greatest = match pair?.0 {
                Value::Integer(key @ 1..) => greatest.max(key),
                _ => i64::MAX,
            };
        }
        if greatest == i64::from(count) {
            self.head(|out| encode::write_array_len(out, count))?;
            return (1..=count).try_for_each(|index| self.value(table.raw_get(index)?, depth));
        }
        self.head(|out| encode::write_map_len(out, count))?;
        table.pairs().try_for_each(|pair| {
            let (key, value) = pair?;
            self.value(key, depth)?;
            self.value(value, depth)
        })
    }

    /// Writes a marker and the number that follows it.
    fn head<T, E>(
        &mut self,
        write: impl FnOnce(&mut &mut [u8]) -> std::result::Result<T, E>,
    ) -> Result<()> {
        let mut bytes = [0; 9];
        let mut free = &mut bytes[..];
        assert!(write(&mut free).is_ok(), "a marker is followed by eight bytes at most");
        let unused = free.len();
        self.out.push(&bytes[..bytes.len() - unused])
    }
}

fn unpack(lua: &Lua, meter: &Meter, args: MultiValue) -> Result<MultiValue> {
    let data = Arguments::new(lua, "unpack", args).string()?;
    unpack_from(lua, meter, &data.as_bytes(), 0, 0)
}

fn unpack_one(lua: &Lua, meter: &Meter, args: MultiValue) -> Result<MultiValue> {
    let mut args = Arguments::new(lua, "unpack_one", args);
    unpack_from(lua, meter, &args.string()?.as_bytes(), 1, args.integer_or(0)?)
}

fn unpack_limit(lua: &Lua, meter: &Meter, args: MultiValue) -> Result<MultiValue> {
    let mut args = Arguments::new(lua, "unpack_limit", args);
    let (data, limit) = (args.string()?, args.number()? as i64);
    unpack_from(lua, meter, &data.as_bytes(), limit, args.integer_or(0)?)
}

/// With neither a limit nor an offset, gives all the values. Otherwise the offset to go on from
/// comes first, which is -1 at the end.
fn unpack_from(
    lua: &Lua,
    meter: &Meter,
    data: &[u8],
    limit: i64,
    offset: i64,
) -> Result<MultiValue> {
    let length = data.len();
    let (Ok(most), Ok(start)) = (usize::try_from(limit), usize::try_from(offset)) else {
        return Err(Error::runtime(format!(
            "Invalid request to unpack with offset of {offset} and limit of {limit}."
        )));
    };
    let rest = data.get(start..).ok_or_else(|| {
        Error::runtime(format!("Start offset {offset} greater than input length {length}."))
    })?;
    let all = (most, start) == (0, 0);
    let mut unpacker = Unpacker { lua, meter, rest };
    let mut values = MultiValue::new();
    while !unpacker.rest.is_empty() && (all || values.len() < most) {
        if values.len() == LUA_UNPACKED_MAX {
            return Err(Error::runtime(
                "stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)",
            ));
        }
        values.push_back(unpacker.value(0)?);
    }
    if !all {
        let left = unpacker.rest.len();
        values.push_front(Value::Integer(if left == 0 { -1 } else { (length - left) as i64 }));
    }
    Ok(values)
}

/// Builds Lua's values directly, so that they count against the script's memory. A length in the
/// input reserves nothing.
struct Unpacker<'a> {
    lua: &'a Lua,
    meter: &'a Meter,
    rest: &'a [u8],
}

impl<'a> Unpacker<'a> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        self.meter.spend_on_value()?;
        let marker = Marker::from_u8(self.take(1)?[0]);
        // The number that the marker holds, or that follows it.
        let bits = match marker {
            Marker::FixPos(n) | Marker::FixStr(n) | Marker::FixArray(n) | Marker::FixMap(n) => {
                n.into()
            }
            Marker::U8 | Marker::I8 | Marker::Str8 => self.bits(1)?,
            Marker::U16 | Marker::I16 | Marker::Str16 | Marker::Array16 | Marker::Map16 => {
                self.bits(2)?
            }
            Marker::U32 | Marker::I32 | Marker::F32 => self.bits(4)?,
            Marker::Str32 | Marker::Array32 | Marker::Map32 => self.bits(4)?,
            Marker::U64 | Marker::I64 | Marker::F64 => self.bits(8)?,
            _ => 0,
        };
        Ok(match marker {
            Marker::Null => Value::Nil,
            Marker::True | Marker::False => Value::Boolean(marker == Marker::True),
            Marker::FixNeg(n) => Value::Integer(n.into()),
            Marker::I8 => Value::Integer((bits as i8).into()),
            Marker::I16 => Value::Integer((bits as i16).into()),
            Marker::I32 => Value::Integer((bits as i32).into()),
            // As in Redis, an unsigned integer from 2^63 up comes out negative.
            Marker::FixPos(_)
            | Marker::U8
            | Marker::U16
            | Marker::U32
            | Marker::U64
            | Marker::I64 => Value::Integer(bits.cast_signed()),
            Marker::F32 => Value::Number(f32::from_bits(bits as u32).into()),
            Marker::F64 => Value::Number(f64::from_bits(bits)),
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                Value::String(self.lua.create_string(self.take(bits as usize)?)?)
            }
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                let table = self.table(depth)?;
                for index in 1..=bits {
                    table.raw_set(index, self.value(depth + 1)?)?;
                }
                Value::Table(table)
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => {
                let table = self.table(depth)?;
                for _ in 0..bits {
                    table.raw_set(self.value(depth + 1)?, self.value(depth + 1)?)?;
                }
                Value::Table(table)
            }
            _ => return Err(Error::runtime("Bad data format in input.")),
        })
    }

    fn table(&self, depth: usize) -> Result<Table> {
        if depth == MSGPACK_UNPACK_DEPTH_MAX {
            return Err(Error::runtime("stack overflow (too many nested tables)"));
        }
        self.lua.create_table()
    }

    fn bits(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    fn take(&mut self, bytes: usize) -> Result<&'a [u8]> {
        self.meter.spend(bytes)?;
        self.rest.split_off(..bytes).ok_or_else(|| Error::runtime("Missing bytes in input."))
    }
}
