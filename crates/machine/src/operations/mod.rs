//! What each operation does, with Redis's meaning.
//!
//! An operation is a function from the [`Keyspace`](crate::keyspace::Keyspace) and its arguments to a
//! reply. It needs to know nothing of sessions, scripts or the log. It sets `done` if it changed
//! anything, and one that is refused changes nothing: it either refuses before its first write, or the
//! executor runs it `atomically`.

pub mod bits;
pub mod collections;
pub mod keys;
pub mod locks;
pub mod random;
pub mod scan;
pub mod strings;

use crate::command::Reply;

pub fn done(done: bool) -> Reply {
    Reply { done, ..Reply::default() }
}

pub fn token(token: u64) -> Reply {
    Reply { token, ..done(true) }
}

pub fn number(number: i64) -> Reply {
    Reply { number, ..done(true) }
}

/// Only the one spelling of each integer, as in Redis: no `+`, spaces, leading zeros or `-0`.
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}
