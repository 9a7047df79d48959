//! The options that SET, GETEX and MSETEX share.

use bytes::Bytes;
use nxkv_machine::{
    command::{Condition, Expiry},
    op,
};

use super::{
    args::{integer, is},
    errors::{invalid_expire_time, syntax_error},
};
use crate::protocol::Value;

/// An option's keyword.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Word {
    Nx,
    Xx,
    IfEq,
    IfNe,
    Get,
    KeepTtl,
    Persist,
    Time(TimeUnit),
}

/// How a time is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TimeUnit {
    Seconds,
    Milliseconds,
    UnixSeconds,
    UnixMilliseconds,
}

const WORDS: [(&str, Word); 11] = [
    ("nx", Word::Nx),
    ("px", Word::Time(TimeUnit::Milliseconds)),
    ("ex", Word::Time(TimeUnit::Seconds)),
    ("xx", Word::Xx),
    ("get", Word::Get),
    ("ifeq", Word::IfEq),
    ("ifne", Word::IfNe),
    ("keepttl", Word::KeepTtl),
    ("persist", Word::Persist),
    ("exat", Word::Time(TimeUnit::UnixSeconds)),
    ("pxat", Word::Time(TimeUnit::UnixMilliseconds)),
];

impl TimeUnit {
    /// `None` if it overflows.
    pub fn to_ms(self, time: i64) -> Option<i64> {
        time.checked_mul(if matches!(self, TimeUnit::Seconds | TimeUnit::UnixSeconds) {
            1000
        } else {
            1
        })
    }

    pub fn expiry(self, ms: i64) -> Expiry {
        match self {
            TimeUnit::Seconds | TimeUnit::Milliseconds if ms > 0 => op::after_ms(ms as u64),
            _ => op::at_unix_ms(ms.max(0)),
        }
    }

    /// Reads a time that must be positive.
    pub fn positive(self, word: &[u8], command: &str) -> Result<Expiry, Value> {
        let ms = self.to_ms(integer(word)?).filter(|ms| *ms > 0);
        Ok(self.expiry(ms.ok_or_else(|| invalid_expire_time(command))?))
    }
}

/// At most one condition and one expiry, each with its argument. Either may be repeated.
#[derive(Default)]
pub(super) struct Options<'a> {
    condition: Option<(Word, Option<&'a Bytes>)>,
    expiry: Option<(Word, Option<&'a Bytes>)>,
    pub get: bool,
}

impl<'a> Options<'a> {
    pub fn parse(words: &'a [Bytes], allows: fn(Word) -> bool) -> Result<Options<'a>, Value> {
        let mut options = Options::default();
        let mut words = words.iter();
        while let Some(text) = words.next() {
            let known = WORDS.iter().find(|(name, word)| is(text, name) && allows(*word));
            let word = known.ok_or_else(syntax_error)?.1;
            let argument = match word {
                Word::IfEq | Word::IfNe | Word::Time(_) => {
                    Some(words.next().ok_or_else(syntax_error)?)
                }
                _ => None,
            };
            let slot = match word {
                Word::Nx | Word::Xx | Word::IfEq | Word::IfNe => &mut options.condition,
                Word::KeepTtl | Word::Persist | Word::Time(_) => &mut options.expiry,
                Word::Get => {
                    options.get = true;
                    continue;
                }
            };
            if slot.replace((word, argument)).is_some_and(|(earlier, _)| earlier != word) {
                return Err(syntax_error());
            }
        }
        Ok(options)
    }

    pub fn condition(&self) -> Condition {
        match self.condition {
            Some((Word::Nx, _)) => op::absent(),
            Some((Word::Xx, _)) => op::present(),
            Some((Word::IfEq, Some(value))) => op::equal(value.clone()),
            Some((Word::IfNe, Some(value))) => op::not_equal(value.clone()),
            _ => op::always(),
        }
    }

    pub fn expiry(&self, command: &str) -> Result<Option<Expiry>, Value> {
        Ok(match self.expiry {
            None => None,
            Some((Word::Time(unit), Some(time))) => Some(unit.positive(time, command)?),
            Some((Word::KeepTtl, _)) => Some(op::keep_ttl()),
            Some(_) => Some(op::never()),
        })
    }
}
