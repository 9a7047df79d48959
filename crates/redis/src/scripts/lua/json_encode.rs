//! `cjson.encode`, with that library's default settings.

use mlua::{Error, Lua, LuaString, Result, Table, Value};

use super::{
    arguments::type_name,
    meter::{Meter, MeteredBuffer},
};

pub(super) const DEPTH_MAX: usize = 1000;

pub(super) fn encode(lua: &Lua, meter: &Meter, value: Value) -> Result<LuaString> {
    let mut encoder = Encoder { lua, meter, out: meter.buffer() };
    encoder.value(value, 1)?;
    lua.create_string(encoder.out.bytes())
}

struct Encoder<'a> {
    lua: &'a Lua,
    meter: &'a Meter,
    out: MeteredBuffer<'a>,
}

impl Encoder<'_> {
    fn value(&mut self, value: Value, depth: usize) -> Result<()> {
        match value {
            Value::Nil | Value::LightUserData(_) => self.out.push(b"null"),
            Value::Boolean(truth) => self.out.push(if truth { b"true" } else { b"false" }),
            Value::Integer(_) | Value::Number(_) => self.number(value),
            Value::String(text) => self.string(&text.as_bytes()),
            Value::Table(_) if depth > DEPTH_MAX => {
                Err(Error::runtime(format!("Cannot serialise, excessive nesting ({depth})")))
            }
            Value::Table(table) => match self.array_length(&table)? {
                0 => self.object(&table, depth),
                length => self.array(&table, length, depth),
            },
            other => Err(refusal(&other, "type not supported")),
        }
    }

    fn number(&mut self, number: Value) -> Result<()> {
        if number.as_number().is_some_and(|x| !x.is_finite()) {
            return Err(refusal(&number, "must not be NaN or Inf"));
        }
        self.out.push(&self.lua.unpack::<LuaString>(number)?.as_bytes())
    }

    fn string(&mut self, text: &[u8]) -> Result<()> {
        self.out.push(b"\"")?;
        for &byte in text {
            match byte {
                b'"' | b'\\' | b'/' => self.out.push(&[b'\\', byte]),
                0x08 => self.out.push(b"\\b"),
                b'\t' => self.out.push(b"\\t"),
                b'\n' => self.out.push(b"\\n"),
                0x0c => self.out.push(b"\\f"),
                b'\r' => self.out.push(b"\\r"),
                ..0x20 | 0x7f => self.out.push(format!("\\u{byte:04x}").as_bytes()),
                _ => self.out.push(&[byte]),
            }?;
        }
        self.out.push(b"\"")
    }

    /// The greatest key if all are positive integers, and otherwise 0.
    fn array_length(&self, table: &Table) -> Result<i64> {
        // Finding the keys of a table that was once large takes long, however few are left.
        self.meter.check()?;
        let (mut greatest, mut count) = (0, 0);
        for pair in table.pairs::<Value, Value>() {
            self.meter.spend(16)?;
            let Value::Integer(key @ 1..) = pair?.0 else { return Ok(0) };
            (greatest, count) = (greatest.max(key), count + 1);
        }
        if greatest > 10 && greatest > 2 * count {
            return Err(Error::runtime("Cannot serialise table: excessively sparse array"));
        }
        Ok(greatest)
    }

    fn array(&mut self, table: &Table, length: i64, depth: usize) -> Result<()> {
        for index in 1..=length {
            self.out.push(if index == 1 { b"[" } else { b"," })?;
            self.value(table.raw_get(index)?, depth + 1)?;
        }
        self.out.push(b"]")
    }

    fn object(&mut self, table: &Table, depth: usize) -> Result<()> {
        self.out.push(b"{")?;
        for (index, pair) in table.pairs::<Value, Value>().enumerate() {
            let (key, value) = pair?;
            if index > 0 {
                self.out.push(b",")?;
            }
            match key {
                Value::String(key) => self.string(&key.as_bytes())?,
                Value::Integer(_) | Value::Number(_) => {
                    self.out.push(b"\"")?;
                    self.number(key)?;
                    self.out.push(b"\"")?;
                }
                other => return Err(refusal(&other, "table key must be a number or string")),
            }
            self.out.push(b":")?;
            self.value(value, depth + 1)?;
        }
        self.out.push(b"}")
    }
}

fn refusal(value: &Value, reason: &str) -> Error {
    Error::runtime(format!("Cannot serialise {}: {reason}", type_name(value)))
}
