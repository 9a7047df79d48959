//! Replies, and how each version of the protocol spells them.
//!
//! Commands build RESP3's types. RESP2 has fewer, so the encoder falls back as Redis does: a map
//! becomes a flat array, a boolean an integer, and so on.

use std::fmt::Display;

use bytes::Bytes;

use super::number;

/// The version of RESP that a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RespVersion {
    #[default]
    Resp2,
    Resp3,
}

/// One reply.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// What an aborted EXEC gives. RESP2 spells it differently from [`Value::Null`].
    NullArray,
    Status(Bytes),
    /// The text opens with a code, such as `ERR`.
    Error(Bytes),
    Integer(i64),
    Bulk(Bytes),
    Array(Vec<Value>),
    Map(Vec<(Value, Value)>),
    /// Members with their scores or values: an array of arrays of two, and in RESP2 one flat array.
    Pairs(Vec<(Value, Value)>),
    Set(Vec<Value>),
    Boolean(bool),
    Double(f64),
    BigNumber(Bytes),
    /// Text for people, after a three-letter format.
    Verbatim([u8; 3], Bytes),
    /// What a subscriber is sent. RESP3 marks it as not being the reply to a command.
    Push(Vec<Value>),
    /// Several, one after the other, as SUBSCRIBE answers. It is never a part of another value.
    Frames(Vec<Value>),
}

impl Value {
    pub const OK: Value = Value::Status(Bytes::from_static(b"OK"));

    pub fn error(text: impl Into<Bytes>) -> Value {
        Value::Error(text.into())
    }

    /// An error with the general code, `ERR`.
    pub fn err(reason: impl Display) -> Value {
        Value::error(format!("ERR {reason}"))
    }

    pub fn bulk(bytes: impl Into<Bytes>) -> Value {
        Value::Bulk(bytes.into())
    }

    pub(crate) fn status(text: &'static str) -> Value {
        Value::Status(text.into())
    }

    /// A map whose keys are fixed names.
    pub(crate) fn fields(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
        Value::Map(fields.into_iter().map(|(name, value)| (Value::bulk(name), value)).collect())
    }

    /// About how much memory the reply takes, and no less than its encoding.
    pub fn size_bytes(&self) -> usize {
        let held = match self {
            Value::Status(bytes)
            | Value::Error(bytes)
            | Value::Bulk(bytes)
            | Value::BigNumber(bytes)
            | Value::Verbatim(_, bytes) => bytes.len(),
            Value::Array(items) | Value::Set(items) | Value::Push(items) | Value::Frames(items) => {
                items.iter().map(Value::size_bytes).sum()
            }
            Value::Map(pairs) | Value::Pairs(pairs) => {
                pairs.iter().map(|(a, b)| a.size_bytes() + b.size_bytes()).sum()
            }
            _ => 0,
        };
        size_of::<Value>() + held
    }

    /// Appends the reply to `out`.
    pub fn encode(&self, protocol: RespVersion, out: &mut Vec<u8>) {
        let resp3 = protocol == RespVersion::Resp3;
        match self {
            Value::Null | Value::NullArray if resp3 => out.extend_from_slice(b"_\r\n"),
            Value::Null => out.extend_from_slice(b"$-1\r\n"),
            Value::NullArray => out.extend_from_slice(b"*-1\r\n"),
            Value::Status(text) => line(b'+', text, out),
            Value::Error(text) => line(b'-', text, out),
            Value::Integer(number) => header(b':', *number, out),
            Value::Bulk(bytes) => blob(b'$', &[bytes], out),
            Value::Frames(frames) => frames.iter().for_each(|frame| frame.encode(protocol, out)),
            Value::Array(items) | Value::Set(items) | Value::Push(items) => {
                let kind = match self {
                    Value::Set(_) if resp3 => b'~',
                    Value::Push(_) if resp3 => b'>',
                    _ => b'*',
                };
                header(kind, items.len(), out);
                items.iter().for_each(|item| item.encode(protocol, out));
            }
            Value::Pairs(pairs) if resp3 => {
                header(b'*', pairs.len(), out);
                for (member, beside) in pairs {
                    header(b'*', 2, out);
                    member.encode(protocol, out);
                    beside.encode(protocol, out);
                }
            }
            Value::Map(pairs) | Value::Pairs(pairs) => {
                match protocol {
                    RespVersion::Resp2 => header(b'*', 2 * pairs.len(), out),
                    RespVersion::Resp3 => header(b'%', pairs.len(), out),
                }
                for (key, value) in pairs {
                    key.encode(protocol, out);
                    value.encode(protocol, out);
                }
            }
            Value::Boolean(truth) if resp3 => line(b'#', if *truth { b"t" } else { b"f" }, out),
            Value::Boolean(truth) => header(b':', u8::from(*truth), out),
            Value::Double(x) if resp3 => line(b',', number::double(*x).as_bytes(), out),
            Value::Double(x) => blob(b'$', &[number::double(*x).as_bytes()], out),
            Value::BigNumber(digits) if resp3 => line(b'(', digits, out),
            Value::Verbatim(format, text) if resp3 => blob(b'=', &[format, b":", text], out),
            Value::BigNumber(text) | Value::Verbatim(_, text) => blob(b'$', &[text], out),
        }
    }
}

/// A line break in `text` would end the frame early and let the rest pass for another reply.
fn line(kind: u8, text: &[u8], out: &mut Vec<u8>) {
    out.push(kind);
    out.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
    out.extend_from_slice(b"\r\n");
}

fn header(kind: u8, number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}

fn blob(kind: u8, parts: &[&[u8]], out: &mut Vec<u8>) {
    header(kind, parts.iter().map(|part| part.len()).sum::<usize>(), out);
    parts.iter().for_each(|part| out.extend_from_slice(part));
    out.extend_from_slice(b"\r\n");
}

/// The start of a client's bytes, made safe to repeat in an error or a log.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(128)]);
    text.replace(char::is_control, " ")
}
