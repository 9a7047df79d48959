//! The error replies that several commands share.

use std::fmt::Display;

use nxkv_machine::{
    Denied,
    command::{Refusal, ValueType},
    explain,
};

use crate::protocol::Value;

/// How the reply to a failed request opens. Clients act on the first word, so each is a promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    /// It had no effect, and may succeed later. Some clients send it again by themselves.
    TryAgain,
    /// It had no effect, because the store is full.
    Full,
    /// It had no effect, because a key holds another type than it needs.
    WrongType,
    /// It had no effect, because the user may not do it.
    NoPermission,
    /// It had no effect, and would fail again.
    Refused,
    /// It may have taken effect. This opens with `ERR`, on which no client sends a request again.
    OutcomeUnknown,
}

impl ErrorCode {
    pub fn reply(self, reason: impl Display) -> Value {
        let code = match self {
            ErrorCode::TryAgain => "TRYAGAIN not applied:",
            ErrorCode::Full => "OOM",
            ErrorCode::WrongType => "WRONGTYPE",
            ErrorCode::NoPermission => "NOPERM",
            ErrorCode::Refused => "ERR",
            ErrorCode::OutcomeUnknown => "ERR outcome unknown:",
        };
        Value::error(format!("{code} {reason}"))
    }
}

/// The error for something that the state machine refused.
pub fn refusal(refusal: Refusal) -> Value {
    let code = match refusal {
        Refusal::Full => ErrorCode::Full,
        Refusal::TooManyOverdue => ErrorCode::TryAgain,
        Refusal::WrongType => ErrorCode::WrongType,
        Refusal::TokenEnded => ErrorCode::NoPermission,
        _ => ErrorCode::Refused,
    };
    code.reply(explain(refusal))
}

/// The error for a refusal, in the words that suit a command on this type.
pub fn refusal_about(subject: ValueType, refused: Refusal) -> Value {
    let too_many = |advice| {
        Value::err(format!(
            "the command would go through more than the limit of 200,000 members or 64 MiB, or \
             return more than 16 MiB; use {advice}"
        ))
    };
    match (subject, refused) {
        (ValueType::Hash, Refusal::NotAnInteger) => Value::err("hash value is not an integer"),
        (ValueType::Hash, Refusal::NotANumber) => {
            Value::err("increment would produce NaN or Infinity")
        }
        (ValueType::Hash, Refusal::TooManyMembers) => too_many("HSCAN"),
        (ValueType::List, Refusal::TooManyMembers) => too_many("LRANGE in pages"),
        (ValueType::Set, Refusal::TooManyMembers) => too_many("SSCAN"),
        (ValueType::SortedSet, Refusal::TooManyMembers) => {
            too_many("ZSCAN, or a range of scores with LIMIT")
        }
        _ => refusal(refused),
    }
}

pub fn invalid_expire_time(command: &str) -> Value {
    Value::err(format!("invalid expire time in '{command}' command"))
}

pub fn wrong_arity(name: &str) -> Value {
    Value::err(format!("wrong number of arguments for '{name}' command"))
}

pub fn syntax_error() -> Value {
    Value::err("syntax error")
}

pub fn no_permission(denied: Denied) -> Value {
    ErrorCode::NoPermission.reply(denied)
}

pub fn no_script() -> Value {
    Value::error("NOSCRIPT No matching script. Please use EVAL.")
}

pub fn no_auth() -> Value {
    Value::error("NOAUTH Authentication required.")
}
