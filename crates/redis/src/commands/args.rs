//! Reading single arguments.

use bytes::Bytes;

use crate::protocol::{
    Value,
    number::{self, LongDouble},
};

/// Whether `word` is the keyword, in any letter case.
pub fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

pub fn integer(word: &[u8]) -> Result<i64, Value> {
    number::integer(word).ok_or_else(|| Value::err("value is not an integer or out of range"))
}

/// Whether `words` is at most one SYNC or ASYNC. A flush is immediate either way.
pub fn is_flush_mode(words: &[Bytes]) -> bool {
    words.len() <= 1 && words.iter().all(|word| is(word, "sync") || is(word, "async"))
}

pub fn float(word: &[u8]) -> Result<LongDouble, Value> {
    LongDouble::parse(word).ok_or_else(|| Value::err("value is not a valid float"))
}
