//! Makes errors raised in Rust look as they do in Redis.
//!
//! mlua hands Lua such an error as an opaque object. The prelude owns every way to catch one, and
//! passes it through [`recover`] first. That is also where a stopped run is kept from going on.

use std::rc::Rc;

use bytes::Bytes;
use mlua::{Error, FromLuaMulti, Function, IntoLuaMulti, Lua, Result, Value};

use super::meter::{Limit, Meter};

const TEXT_BYTES_MAX: usize = 1024;

/// An error reply raised by the `redis` library. A script sees it as `{err = text}`.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.escape_ascii())]
pub(super) struct ErrorReply(pub Bytes);

pub(super) fn raise(text: impl Into<Bytes>) -> Error {
    Error::external(ErrorReply(text.into()))
}

/// Makes a Lua function whose own errors name the script's line, like those of Lua's libraries.
pub(super) fn function<A: FromLuaMulti + 'static, R: IntoLuaMulti + 'static>(
    lua: &Lua,
    meter: &Rc<Meter>,
    body: impl Fn(&Lua, &Meter, A) -> Result<R> + 'static,
) -> Result<Function> {
    let meter = meter.clone();
    lua.create_function(move |lua, args| {
        body(lua, &meter, args).map_err(|error| match (error, script_line(lua)) {
            // The text is held outside Lua, where the limit on memory does not count it.
            (Error::RuntimeError(text), _) if text.len() > TEXT_BYTES_MAX => {
                Error::runtime(&text[..text.floor_char_boundary(TEXT_BYTES_MAX)])
            }
            (Error::RuntimeError(text), Some(line)) if !text.starts_with("user_script:") => {
                Error::runtime(format!("user_script:{line}: {text}"))
            }
            (error, _) => error,
        })
    })
}

/// The line that the script is at. A tail call may have erased it.
pub(super) fn script_line(lua: &Lua) -> Option<usize> {
    (1..8).find_map(|level| {
        lua.inspect_stack(level, |frame| {
            let ours = frame.source().source.as_deref() == Some("@user_script");
            frame.current_line().filter(|_| ours)
        })?
    })
}

/// Gives a caught error the form that a script expects, or raises again if the run must stop.
pub(super) fn recover(lua: &Lua, meter: &Meter, caught: Value) -> Result<Value> {
    meter.check()?;
    let caught = match caught {
        Value::Error(error) => {
            let cause = cause(&error);
            if let Some(ErrorReply(text)) = cause.downcast_ref() {
                return lua
                    .create_table_from([("err", lua.create_string(text)?)])
                    .map(Value::Table);
            }
            Value::String(match cause {
                Error::MemoryError(_) => return Err(meter.stop(Limit::Memory)),
                other => lua.create_string(message(other))?,
            })
        }
        other => other,
    };
    match &caught {
        Value::String(text) if text == "not enough memory" => Err(meter.stop(Limit::Memory)),
        // A line of the prelude means nothing to the script's author.
        Value::String(text) if let Some(message) = after_prelude_line(&text.as_bytes()) => {
            lua.create_string(message).map(Value::String)
        }
        _ => Ok(caught),
    }
}

/// What follows `sandbox:12: `.
fn after_prelude_line(text: &[u8]) -> Option<&[u8]> {
    let line = text.strip_prefix(b"sandbox:")?;
    line[line.iter().position(|byte| !byte.is_ascii_digit())?..].strip_prefix(b": ")
}

/// The error that a callback raised, without what mlua wraps it in.
pub(super) fn cause(error: &Error) -> &Error {
    match error {
        Error::CallbackError { cause: inner, .. } => cause(inner),
        other => other,
    }
}

/// An error's text, without the traceback that mlua adds.
pub(super) fn message(error: &Error) -> String {
    match cause(error) {
        Error::RuntimeError(text) => text.split("\nstack traceback:").next().unwrap_or(text).into(),
        other => other.to_string(),
    }
}
