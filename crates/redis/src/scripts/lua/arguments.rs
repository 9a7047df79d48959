//! The arguments of library functions, refused in the words of Lua's C libraries.
//!
//! [`Arguments`] takes any number of them in order. The functions below it are for a fixed number, which
//! mlua hands over as a tuple, with nil for those that are missing.

use mlua::{Error, Lua, LuaString, MultiValue, Result, Value};

pub(super) struct Arguments<'a> {
    lua: &'a Lua,
    function: &'static str,
    rest: MultiValue,
    taken: usize,
}

impl<'a> Arguments<'a> {
    pub fn new(lua: &'a Lua, function: &'static str, all: MultiValue) -> Arguments<'a> {
        Arguments { lua, function, rest: all, taken: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The place of the argument that was last taken, from 1.
    pub fn place(&self) -> usize {
        self.taken
    }

    /// A string that spells a number will do.
    pub fn number(&mut self) -> Result<f64> {
        self.take("number", Lua::coerce_number)
    }

    /// So will a number for a string.
    pub fn string(&mut self) -> Result<LuaString> {
        self.take("string", Lua::coerce_string)
    }

    pub fn integer_or(&mut self, default: i64) -> Result<i64> {
        if self.rest.front().is_some_and(|value| !value.is_nil()) {
            return self.number().map(|number| number as i64);
        }
        self.rest.pop_front();
        self.taken += 1;
        Ok(default)
    }

    fn take<T>(&mut self, wanted: &str, coerce: fn(&Lua, Value) -> Result<Option<T>>) -> Result<T> {
        self.taken += 1;
        let value = self.rest.pop_front();
        let got = value.as_ref().map_or("no value", type_name);
        coerce(self.lua, value.unwrap_or(Value::Nil))?
            .ok_or_else(|| wrong_type(self.taken, self.function, wanted, got))
    }

    pub fn refuse(&self, place: usize, reason: &str) -> Error {
        bad_argument(place, self.function, reason)
    }
}

pub(super) fn string(lua: &Lua, arg: Value, place: usize, function: &str) -> Result<LuaString> {
    let got = type_name(&arg);
    lua.coerce_string(arg)?.ok_or_else(|| wrong_type(place, function, "string", got))
}

pub(super) fn optional_integer(
    lua: &Lua,
    arg: Value,
    place: usize,
    function: &str,
) -> Result<Option<i64>> {
    if arg.is_nil() {
        return Ok(None);
    }
    let got = type_name(&arg);
    let number =
        lua.coerce_number(arg)?.ok_or_else(|| wrong_type(place, function, "number", got))?;
    Ok(Some(number as i64))
}

/// What Lua's `type` says.
pub(super) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        Value::LightUserData(_) => "userdata",
        other => other.type_name(),
    }
}

fn wrong_type(place: usize, function: &str, wanted: &str, got: &str) -> Error {
    bad_argument(place, function, &format!("{wanted} expected, got {got}"))
}

fn bad_argument(place: usize, function: &str, reason: &str) -> Error {
    Error::runtime(format!("bad argument #{place} to '{function}' ({reason})"))
}
