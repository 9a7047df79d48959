//! The one way in which a request fails: a cause, and whether it may have taken effect.

use nxkv_machine::{
    Denied, Invalid,
    command::{Refusal, ValueType},
    explain, type_name,
};
pub use nxkv_proto::v1::Reason;

/// What a request that failed has done to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It had no effect, and never will. It is safe to send again.
    NotApplied,
    /// It may have taken effect, or may yet.
    Unknown,
}

impl Effect {
    /// As a gRPC status and the metrics spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotApplied => "not_applied",
            Self::Unknown => "unknown",
        }
    }
}

/// A failed request, as either front end reports it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
    effect: Effect,
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>, effect: Effect) -> Self {
        Self { reason, message: message.into(), effect }
    }

    pub fn effect(&self) -> Effect {
        self.effect
    }

    pub fn not_applied(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(reason, message, Effect::NotApplied)
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::not_applied(Reason::Invalid, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::not_applied(Reason::Refused, message)
    }

    pub fn not_a_string(found: ValueType) -> Self {
        let found = type_name(found);
        let message = format!(
            "the key holds a {found}, not a string: only the Redis port can reach its members"
        );
        Self::not_applied(Reason::WrongType, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::not_applied(Reason::Unavailable, message)
    }

    pub fn stopping() -> Self {
        Self::unavailable("this node is stopping")
    }

    /// A request whose caller may have given up, and gone on to later writes that it must not undo.
    pub fn late() -> Self {
        Self::unavailable(
            "the request lay at this node past its wait limit: the node was paused or overloaded",
        )
    }

    /// The same failure, of a request that may have taken effect.
    pub fn unknown(self) -> Self {
        Self { effect: Effect::Unknown, ..self }
    }

    /// The same failure, of a request that was never sent or that changes nothing.
    pub fn without_effect(self) -> Self {
        Self { effect: Effect::NotApplied, ..self }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid.to_string())
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        Self::not_applied(Reason::Forbidden, denied.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let because = |reason| Self::not_applied(reason, explain(refusal));
        match refusal {
            Refusal::NotAnInteger | Refusal::Overflow => because(Reason::NotANumber),
            Refusal::WrongType => because(Reason::WrongType),
            Refusal::Full => because(Reason::Full),
            Refusal::TooManyWaiters => because(Reason::Overloaded),
            Refusal::TokenEnded => because(Reason::Unauthenticated),
            Refusal::UserExists
            | Refusal::NoSuchUser
            | Refusal::TooManyUsers
            | Refusal::TooManyOldTokens => because(Reason::Refused),
            // The reply that would tell whether an earlier attempt ran is gone.
            Refusal::SessionExpired => because(Reason::SessionExpired).unknown(),
            Refusal::StaleRequest => because(Reason::StaleRequest).unknown(),
            _ => because(Reason::Invalid),
        }
    }
}
