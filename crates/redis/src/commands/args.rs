//! Reading single arguments.

use bytes::Bytes;
use nxkv_machine::command::Ranks;
use nxkv_machine::limits::DATABASES;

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

/// An integer whose sign gives a direction, so that its opposite must be one too.
pub fn negatable(word: &[u8]) -> Result<i64, Value> {
    match integer(word)? {
        i64::MIN => Err(Value::err(format!(
            "value is out of range, value must between {} and {}",
            -i64::MAX,
            i64::MAX
        ))),
        number => Ok(number),
    }
}

/// Redis gives the same `error` for a smaller number and for what is no number.
pub fn at_least(least: u64, word: &[u8], error: &str) -> Result<u64, Value> {
    let number = number::integer(word).and_then(|number| u64::try_from(number).ok());
    number.filter(|number| *number >= least).ok_or_else(|| Value::err(error))
}

/// How many to pop.
pub fn count(word: &[u8]) -> Result<u64, Value> {
    at_least(0, word, "value is out of range, must be positive")
}

/// How many keys follow.
pub fn key_count(word: &[u8]) -> Result<usize, Value> {
    at_least(1, word, "numkeys should be greater than 0").map(|count| count as usize)
}

pub fn ranks(start: &[u8], stop: &[u8]) -> Result<Ranks, Value> {
    Ok(Ranks { start: integer(start)?, stop: integer(stop)? })
}

pub fn cursor(word: &[u8]) -> Result<u64, Value> {
    let cursor = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    cursor.ok_or_else(|| Value::err("invalid cursor"))
}

pub fn database(word: &[u8]) -> Result<u32, Value> {
    let db = i32::try_from(integer(word)?).map_err(|_| {
        Value::err("value is out of range, value must between -2147483648 and 2147483647")
    })?;
    let db = u32::try_from(db).ok().filter(|db| *db < DATABASES);
    db.ok_or_else(|| Value::err("DB index is out of range"))
}

/// Whether `words` is at most one SYNC or ASYNC. A flush is immediate either way.
pub fn is_flush_mode(words: &[Bytes]) -> bool {
    words.len() <= 1 && words.iter().all(|word| is(word, "sync") || is(word, "async"))
}

pub fn float(word: &[u8]) -> Result<LongDouble, Value> {
    LongDouble::parse(word).ok_or_else(|| Value::err("value is not a valid float"))
}
