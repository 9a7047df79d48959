//! Redis's conversions between replies and Lua's values.

use bytes::Bytes;
use mlua::{IntoLua, Lua, Result, Table, Value as LuaValue};
use nxkv_machine::limits::REPLY_BYTES_MAX;

use super::meter::{Limit, Meter};
use crate::{RespVersion, Value, protocol::number};

/// Tables in a result nest at most this deep, which also ends one that contains itself.
const DEPTH_MAX: usize = 128;

/// What a script gets for a command's reply, in the protocol that it chose with `redis.setresp`.
pub(super) fn to_lua(
    lua: &Lua,
    meter: &Meter,
    reply: Value,
    protocol: RespVersion,
) -> Result<LuaValue> {
    let resp3 = protocol == RespVersion::Resp3;
    let string = |bytes: &[u8]| lua.create_string(bytes).map(LuaValue::String);
    let tagged = |tag, value: LuaValue| lua.create_table_from([(tag, value)])?.into_lua(lua);
    let table = |pairs: &mut dyn Iterator<Item = (Value, Value)>| {
        let table = lua.create_table()?;
        for (key, value) in pairs {
            meter.spend_on_value()?;
            table.raw_set(
                to_lua(lua, meter, key, protocol)?,
                to_lua(lua, meter, value, protocol)?,
            )?;
        }
        Ok::<_, mlua::Error>(LuaValue::Table(table))
    };
    match reply {
        Value::Null | Value::NullArray if resp3 => Ok(LuaValue::Nil),
        Value::Null | Value::NullArray => Ok(LuaValue::Boolean(false)),
        Value::Status(text) => tagged("ok", string(&text)?),
        Value::Error(text) => tagged("err", string(&text)?),
        Value::Integer(number) => Ok(LuaValue::Number(number as f64)),
        Value::Boolean(truth) => Ok(LuaValue::Boolean(truth)),
        Value::Double(x) if resp3 => tagged("double", LuaValue::Number(x)),
        Value::Double(x) => string(number::double(x).as_bytes()),
        Value::Verbatim(format, text) if resp3 => {
            let fields = [("format", string(&format)?), ("string", string(&text)?)];
            tagged("verbatim_string", lua.create_table_from(fields)?.into_lua(lua)?)
        }
        Value::Bulk(bytes) | Value::BigNumber(bytes) | Value::Verbatim(_, bytes) => string(&bytes),
        Value::Map(pairs) if resp3 => tagged("map", table(&mut pairs.into_iter())?),
        Value::Pairs(pairs) if resp3 => {
            let arrays = pairs.into_iter().map(|pair| Value::Array(<[_; 2]>::from(pair).into()));
            table(&mut (1..).map(Value::Integer).zip(arrays))
        }
        Value::Map(pairs) | Value::Pairs(pairs) => {
            let flat = pairs.into_iter().flat_map(|(key, value)| [key, value]);
            table(&mut (1..).map(Value::Integer).zip(flat))
        }
        Value::Set(items) if resp3 => {
            tagged("set", table(&mut items.into_iter().map(|item| (item, Value::Boolean(true))))?)
        }
        Value::Push(_) | Value::Frames(_) => unreachable!("a script cannot subscribe"),
        Value::Array(items) | Value::Set(items) => table(&mut (1..).map(Value::Integer).zip(items)),
    }
}

/// The reply for what a script returned.
pub(super) fn to_reply(meter: &Meter, result: LuaValue, protocol: RespVersion) -> Result<Value> {
    Replier { meter, protocol, bytes_left: REPLY_BYTES_MAX }.value(result, 0)
}

/// A small value can stand for a huge reply, since a table may hold another many times over.
struct Replier<'a> {
    meter: &'a Meter,
    protocol: RespVersion,
    bytes_left: usize,
}

impl Replier<'_> {
    fn value(&mut self, value: LuaValue, depth: usize) -> Result<Value> {
        self.charge(size_of::<Value>())?;
        Ok(match value {
            LuaValue::Boolean(truth) if self.protocol == RespVersion::Resp3 => {
                Value::Boolean(truth)
            }
            LuaValue::Boolean(true) => Value::Integer(1),
            LuaValue::Integer(number) => Value::Integer(number),
            LuaValue::Number(x) if x.abs() < i64::MAX as f64 => Value::Integer(x as i64),
            LuaValue::Number(_) => Value::Integer(i64::MIN),
            LuaValue::String(text) => Value::Bulk(self.copy(&text.as_bytes())?),
            LuaValue::Table(_) if depth == DEPTH_MAX => {
                return Err(mlua::Error::runtime("reached lua stack limit"));
            }
            LuaValue::Table(table) => self.table(&table, depth + 1)?,
            _ => Value::Null,
        })
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<Value> {
        // Finding the keys of a table that was once large takes long, however few are left.
        self.meter.check()?;
        if let LuaValue::String(text) = table.raw_get("err")? {
            return Ok(Value::Error(self.copy(&text.as_bytes())?));
        }
        if let LuaValue::String(text) = table.raw_get("ok")? {
            return Ok(Value::Status(self.copy(&text.as_bytes())?));
        }
        match table.raw_get("double")? {
            LuaValue::Integer(number) => return Ok(Value::Double(number as f64)),
            LuaValue::Number(x) => return Ok(Value::Double(x)),
            _ => {}
        }
        if let LuaValue::String(digits) = table.raw_get("big_number")? {
            return Ok(Value::BigNumber(self.copy(&digits.as_bytes())?));
        }
        if let LuaValue::Table(fields) = table.raw_get("verbatim_string")?
            && let LuaValue::String(format) = fields.raw_get("format")?
            && let LuaValue::String(text) = fields.raw_get("string")?
        {
            let format = std::array::from_fn(|at| *format.as_bytes().get(at).unwrap_or(&b' '));
            return Ok(Value::Verbatim(format, self.copy(&text.as_bytes())?));
        }
        if let LuaValue::Table(map) = table.raw_get("map")? {
            let pairs = map.pairs().map(|pair| {
                let (key, value) = pair?;
                Ok((self.value(key, depth)?, self.value(value, depth)?))
            });
            return pairs.collect::<Result<_>>().map(Value::Map);
        }
        if let LuaValue::Table(set) = table.raw_get("set")? {
            let members = set.pairs::<_, LuaValue>().map(|pair| self.value(pair?.0, depth));
            return members.collect::<Result<_>>().map(Value::Set);
        }
        let items = table.sequence_values().map(|item| self.value(item?, depth));
        items.collect::<Result<_>>().map(Value::Array)
    }

    fn copy(&mut self, bytes: &[u8]) -> Result<Bytes> {
        self.charge(bytes.len())?;
        Ok(Bytes::copy_from_slice(bytes))
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        let left = self.bytes_left.checked_sub(bytes);
        self.bytes_left = left.ok_or_else(|| self.meter.stop(Limit::Reply))?;
        self.meter.spend(bytes)
    }
}
