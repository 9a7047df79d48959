//! The arguments of a library function, taken in order and refused in the words of Lua's C libraries.

use mlua::{Error, Lua, LuaString, MultiValue, Result, Value};

use super::strings::type_name;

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
            .ok_or_else(|| self.refuse(self.taken, &format!("{wanted} expected, got {got}")))
    }

    pub fn refuse(&self, place: usize, reason: &str) -> Error {
        Error::runtime(format!("bad argument #{place} to '{}' ({reason})", self.function))
    }
}
