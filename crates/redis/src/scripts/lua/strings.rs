//! `string.find`, `match`, `gmatch` and `gsub`, on the metered matcher.

use std::{ops::Range, rc::Rc};

use mlua::{Error, Lua, LuaString, MultiValue, Result, Table, Value};

use super::{
    arguments::{optional_integer, string, type_name},
    errors::function,
    meter::{Meter, MeteredBuffer},
    pattern::{Capture, Matcher},
};

/// Puts the functions in `string`. The prelude builds `gmatch` on `next_match`.
pub(super) fn install(lua: &Lua, meter: &Rc<Meter>, string: &Table, host: &Table) -> Result<()> {
    string.set("find", function(lua, meter, find)?)?;
    string.set("match", function(lua, meter, first_match)?)?;
    string.set("gsub", function(lua, meter, gsub)?)?;
    host.set("next_match", function(lua, meter, next_match)?)
}

fn find(lua: &Lua, meter: &Meter, args: (Value, Value, Value, bool)) -> Result<MultiValue> {
    let (text, pattern) = (string(lua, args.0, 1, "find")?, string(lua, args.1, 2, "find")?);
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let from = start(optional_integer(lua, args.2, 3, "find")?, text.len());
    let mut matcher = Matcher::new(&text, &pattern, meter);
    meter.spend(pattern.len())?;
    // Lua looks for special characters only up to a NUL.
    let mut head = pattern.iter().take_while(|&&byte| byte != 0);
    let found = if args.3 || !head.any(|byte| b"^$*+?.([%-".contains(byte)) {
        let offset = memchr::memmem::find(&text[from..], &pattern);
        offset.map(|offset| from + offset..from + offset + pattern.len())
    } else {
        let last = if matcher.take_anchor() { from } else { text.len() };
        matcher.search(from..last + 1)?
    };
    let Some(found) = found else { return Ok(MultiValue::from_iter([Value::Nil])) };
    let bounds = [found.start + 1, found.end].map(|bound| Ok(Value::Number(bound as f64)));
    bounds.into_iter().chain(matcher.captures.iter().map(|one| value(lua, &text, one))).collect()
}

fn first_match(lua: &Lua, meter: &Meter, args: (Value, Value, Value)) -> Result<MultiValue> {
    let (text, pattern) = (string(lua, args.0, 1, "match")?, string(lua, args.1, 2, "match")?);
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let from = start(optional_integer(lua, args.2, 3, "match")?, text.len());
    let mut matcher = Matcher::new(&text, &pattern, meter);
    let last = if matcher.take_anchor() { from } else { text.len() };
    match matcher.search(from..last + 1)? {
        Some(found) => captures(lua, &text, &matcher, found),
        None => Ok(MultiValue::from_iter([Value::Nil])),
    }
}

/// Gives the offset to search from next, and then the captures.
fn next_match(lua: &Lua, meter: &Meter, args: (Value, Value, usize)) -> Result<MultiValue> {
    let (text, pattern) = (string(lua, args.0, 1, "gmatch")?, string(lua, args.1, 2, "gmatch")?);
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let mut matcher = Matcher::new(&text, &pattern, meter);
    let Some(found) = matcher.search(args.2..text.len() + 1)? else { return Ok(MultiValue::new()) };
    let next = found.end + usize::from(found.is_empty());
    let mut values = captures(lua, &text, &matcher, found)?;
    values.push_front(Value::Number(next as f64));
    Ok(values)
}

fn gsub(lua: &Lua, meter: &Meter, args: (Value, Value, Value, Value)) -> Result<(LuaString, i64)> {
    let (text, pattern) = (string(lua, args.0, 1, "gsub")?, string(lua, args.1, 2, "gsub")?);
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let most = optional_integer(lua, args.3, 4, "gsub")?.unwrap_or(i64::MAX);
    let with = match args.2 {
        // The prelude has made a function of a table.
        with @ Value::Function(_) => with,
        other => Value::String(lua.coerce_string(other)?.ok_or_else(|| {
            Error::runtime("bad argument #3 to 'gsub' (string/function/table expected)")
        })?),
    };
    let mut matcher = Matcher::new(&text, &pattern, meter);
    let last = if matcher.take_anchor() { 0 } else { text.len() };
    let (mut out, mut copied, mut from, mut count) = (meter.buffer(), 0, 0, 0);
    while count < most
        && let Some(found) = matcher.search(from..last + 1)?
    {
        out.push(&text[copied..found.start])?;
        replace(lua, &text, &matcher, found.clone(), &with, &mut out)?;
        (copied, from, count) = (found.end, found.end + usize::from(found.is_empty()), count + 1);
    }
    out.push(&text[copied..])?;
    Ok((lua.create_string(out.bytes())?, count))
}

fn replace(
    lua: &Lua,
    text: &[u8],
    matcher: &Matcher,
    found: Range<usize>,
    with: &Value,
    out: &mut MeteredBuffer,
) -> Result<()> {
    let whole = Capture::Text(found.clone());
    let new: Value = match with {
        Value::Function(function) => function.call(captures(lua, text, matcher, found.clone())?)?,
        Value::String(template) => return expand(&template.as_bytes(), text, matcher, &whole, out),
        _ => Value::Nil,
    };
    // A C function in either role runs no instructions for the hook to count.
    matcher.meter.check()?;
    if matches!(new, Value::Nil | Value::Boolean(false)) {
        return out.push(&text[found]);
    }
    let kind = type_name(&new);
    let invalid = || Error::runtime(format!("invalid replacement value (a {kind})"));
    out.push(&lua.coerce_string(new)?.ok_or_else(invalid)?.as_bytes())
}

/// Writes `template` with the captures in place of `%0` to `%9`.
fn expand(
    mut template: &[u8],
    text: &[u8],
    matcher: &Matcher,
    whole: &Capture,
    out: &mut MeteredBuffer,
) -> Result<()> {
    while let Some(at) = memchr::memchr(b'%', template) {
        out.push(&template[..at])?;
        let escaped = template.get(at + 1).copied().unwrap_or(0);
        template = template.get(at + 2..).unwrap_or_default();
        let capture = match escaped {
            b'0' => Some(whole),
            b'1' => matcher.captures.first().or(Some(whole)),
            b'2'..=b'9' => matcher.captures.get(usize::from(escaped - b'1')),
            _ => {
                out.push(&[escaped])?;
                continue;
            }
        };
        match capture.ok_or_else(|| Error::runtime("invalid capture index"))? {
            Capture::Text(range) => out.push(&text[range.clone()])?,
            Capture::Position(at) => out.push((at + 1).to_string().as_bytes())?,
            Capture::Open(_) => return Err(Error::runtime("unfinished capture")),
        }
    }
    out.push(template)
}

/// The captures, or the whole match if the pattern has none.
fn captures(lua: &Lua, text: &[u8], matcher: &Matcher, found: Range<usize>) -> Result<MultiValue> {
    let whole = [Capture::Text(found)];
    let captures = if matcher.captures.is_empty() { &whole[..] } else { &matcher.captures };
    captures.iter().map(|capture| value(lua, text, capture)).collect()
}

fn value(lua: &Lua, text: &[u8], capture: &Capture) -> Result<Value> {
    match capture {
        Capture::Text(range) => lua.create_string(&text[range.clone()]).map(Value::String),
        Capture::Position(at) => Ok(Value::Number((at + 1) as f64)),
        Capture::Open(_) => Err(Error::runtime("unfinished capture")),
    }
}

/// The offset for a position that counts from 1, or back from the end.
fn start(position: Option<i64>, length: usize) -> usize {
    let length = length as i64;
    let offset = match position.unwrap_or(1) {
        back @ ..0 => length + back,
        forward => forward - 1,
    };
    offset.clamp(0, length) as usize
}
