//! `cjson.decode`. Like that library it takes strings that are not UTF-8, and it builds Lua's values
//! directly, so that they count against the script's memory.

use mlua::{Error, Lua, LuaString, Result, Value};

use super::{arguments, json_encode::DEPTH_MAX, meter::Meter};

pub(super) fn decode(lua: &Lua, meter: &Meter, text: Value) -> Result<Value> {
    let text = arguments::string(lua, text, 1, "decode")?.as_bytes();
    let mut decoder = Decoder { lua, meter, text: &text, at: 0 };
    let value = decoder.value(1)?;
    match decoder.peek() {
        None => Ok(value),
        Some(_) => Err(decoder.expected("the end")),
    }
}

struct Decoder<'a> {
    lua: &'a Lua,
    meter: &'a Meter,
    text: &'a [u8],
    at: usize,
}

impl Decoder<'_> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        self.meter.spend_on_value()?;
        match self.peek() {
            Some(b'[' | b'{') if depth > DEPTH_MAX => Err(Error::runtime(format!(
                "Found too many nested data structures ({depth}) at character {}",
                self.at + 1
            ))),
            Some(b'"') => self.string().map(Value::String),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ if self.take("[") => self.array(depth),
            _ if self.take("{") => self.object(depth),
            _ if self.take("true") => Ok(Value::Boolean(true)),
            _ if self.take("false") => Ok(Value::Boolean(false)),
            _ if self.take("null") => Ok(Value::NULL),
            _ => Err(self.expected("value")),
        }
    }

    fn array(&mut self, depth: usize) -> Result<Value> {
        let table = self.lua.create_table()?;
        let mut length = 0;
        while !self.take("]") {
            if length > 0 && !self.take(",") {
                return Err(self.expected("comma or array end"));
            }
            length += 1;
            table.raw_seti(length, self.value(depth + 1)?)?;
        }
        Ok(Value::Table(table))
    }

    fn object(&mut self, depth: usize) -> Result<Value> {
        let table = self.lua.create_table()?;
        let mut first = true;
        while !self.take("}") {
            if !std::mem::take(&mut first) && !self.take(",") {
                return Err(self.expected("comma or object end"));
            }
            if self.peek() != Some(b'"') {
                return Err(self.expected("object key string"));
            }
            let key = self.string()?;
            if !self.take(":") {
                return Err(self.expected("colon"));
            }
            table.raw_set(key, self.value(depth + 1)?)?;
        }
        Ok(Value::Table(table))
    }

    fn number(&mut self) -> Result<Value> {
        let rest = &self.text[self.at..];
        let length = rest.iter().take_while(|byte| b"+-.0123456789eE".contains(byte)).count();
        let number = str::from_utf8(&rest[..length]).ok().and_then(|text| text.parse().ok());
        let number = number.ok_or_else(|| self.found("value", "invalid number"))?;
        self.at += length;
        Ok(Value::Number(number))
    }

    fn string(&mut self) -> Result<LuaString> {
        let mut out = self.meter.buffer();
        self.at += 1;
        loop {
            let rest = &self.text[self.at..];
            let plain = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            out.push(&rest[..plain])?;
            self.at += plain;
            let (escaped, length) = match &rest[plain..] {
                [] => return Err(self.found("value", "unexpected end of string")),
                [b'"', ..] => break,
                [_, byte @ (b'"' | b'\\' | b'/'), ..] => (char::from(*byte), 2),
                [_, b'b', ..] => ('\x08', 2),
                [_, b't', ..] => ('\t', 2),
                [_, b'n', ..] => ('\n', 2),
                [_, b'f', ..] => ('\x0c', 2),
                [_, b'r', ..] => ('\r', 2),
                escape @ [_, b'u', ..] => unicode(escape)
                    .ok_or_else(|| self.found("value", "invalid unicode escape code"))?,
                _ => return Err(self.found("value", "invalid escape code")),
            };
            out.push(escaped.encode_utf8(&mut [0; 4]).as_bytes())?;
            self.at += length;
        }
        self.at += 1;
        self.lua.create_string(out.bytes())
    }

    /// The first byte of the next token.
    fn peek(&mut self) -> Option<u8> {
        self.at = self.text.len() - self.text[self.at..].trim_ascii_start().len();
        self.text.get(self.at).copied()
    }

    fn take(&mut self, token: &str) -> bool {
        let found = self.peek().is_some() && self.text[self.at..].starts_with(token.as_bytes());
        self.at += if found { token.len() } else { 0 };
        found
    }

    fn expected(&mut self, wanted: &str) -> Error {
        let token = match self.peek() {
            None => "T_END",
            Some(b'{') => "T_OBJ_BEGIN",
            Some(b'}') => "T_OBJ_END",
            Some(b'[') => "T_ARR_BEGIN",
            Some(b']') => "T_ARR_END",
            Some(b':') => "T_COLON",
            Some(b',') => "T_COMMA",
            Some(b'"') => "T_STRING",
            Some(b'-' | b'0'..=b'9') => "T_NUMBER",
            Some(_) => "invalid token",
        };
        self.found(wanted, token)
    }

    fn found(&self, wanted: &str, token: &str) -> Error {
        Error::runtime(format!("Expected {wanted} but found {token} at character {}", self.at + 1))
    }
}

/// The character of a `\u` escape or of a surrogate pair of them, and how many bytes spell it.
fn unicode(escape: &[u8]) -> Option<(char, usize)> {
    let units = escape.chunks_exact(6).take(2).map_while(|chunk| {
        let digits = chunk.strip_prefix(b"\\u").filter(|digits| digits[0] != b'+')?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    });
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}
