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
pub(super) enum OptionWord {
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

const WORDS: [(&str, OptionWord); 11] = [
    ("nx", OptionWord::Nx),
    ("px", OptionWord::Time(TimeUnit::Milliseconds)),
    ("ex", OptionWord::Time(TimeUnit::Seconds)),
    ("xx", OptionWord::Xx),
    ("get", OptionWord::Get),
    ("ifeq", OptionWord::IfEq),
    ("ifne", OptionWord::IfNe),
    ("keepttl", OptionWord::KeepTtl),
    ("persist", OptionWord::Persist),
    ("exat", OptionWord::Time(TimeUnit::UnixSeconds)),
    ("pxat", OptionWord::Time(TimeUnit::UnixMilliseconds)),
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
pub(super) struct SetOptions<'a> {
    condition: Option<(OptionWord, Option<&'a Bytes>)>,
    expiry: Option<(OptionWord, Option<&'a Bytes>)>,
    pub get: bool,
}

impl<'a> SetOptions<'a> {
    pub fn parse(
        words: &'a [Bytes],
        allows: fn(OptionWord) -> bool,
    ) -> Result<SetOptions<'a>, Value> {
        let mut options = SetOptions::default();
        let mut words = words.iter();
        while let Some(text) = words.next() {
            let known = WORDS.iter().find(|(name, word)| is(text, name) && allows(*word));
            let word = known.ok_or_else(syntax_error)?.1;
            let argument = match word {
                OptionWord::IfEq | OptionWord::IfNe | OptionWord::Time(_) => {
                    Some(words.next().ok_or_else(syntax_error)?)
                }
                _ => None,
            };
            let slot = match word {
                OptionWord::Nx | OptionWord::Xx | OptionWord::IfEq | OptionWord::IfNe => {
                    &mut options.condition
                }
                OptionWord::KeepTtl | OptionWord::Persist | OptionWord::Time(_) => {
                    &mut options.expiry
                }
                OptionWord::Get => {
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
            Some((OptionWord::Nx, _)) => op::absent(),
            Some((OptionWord::Xx, _)) => op::present(),
            Some((OptionWord::IfEq, Some(value))) => op::equal(value.clone()),
            Some((OptionWord::IfNe, Some(value))) => op::not_equal(value.clone()),
            _ => op::always(),
        }
    }

    pub fn expiry(&self, command: &str) -> Result<Option<Expiry>, Value> {
        Ok(match self.expiry {
            None => None,
            Some((OptionWord::Time(unit), Some(time))) => Some(unit.positive(time, command)?),
            Some((OptionWord::KeepTtl, _)) => Some(op::keep_ttl()),
            Some(_) => Some(op::never()),
        })
    }
}
