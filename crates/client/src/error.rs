//! Why a call failed, and whether it may have taken effect all the same.

use std::{error::Error as _, fmt, iter};

use bytes::Bytes;
use tonic::Status;
use tonic_types::StatusExt;

use crate::proto::{Failure, Reason};

/// What an error calls the authorities that the client trusts.
const AUTHORITIES: &str = "the TLS CA file";

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call that failed, after whatever retries were safe.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message} ({outcome})")]
pub struct Error {
    kind: ErrorKind,
    outcome: Outcome,
    message: String,
    result: Option<Bytes>,
}

/// What became of a failed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It had no effect, and never will. A failed read is always this.
    NotApplied,
    /// It may have taken effect, or may yet.
    Unknown,
}

/// The cause of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request or a setting is malformed or past a limit.
    Invalid,
    /// `incr` met a value that is no integer, or the sum overflows.
    NotANumber,
    /// The call needs a string, and the key holds a hash, list, set or sorted set.
    WrongType,
    /// The store is at its data limit.
    Full,
    /// There are too many requests, waiters or watchers.
    Overloaded,
    /// No node could be reached, or none found a quorum, in time.
    Unavailable,
    /// The cluster forgot the client's session, or a restored one took its place, while the write was
    /// being retried.
    SessionExpired,
    /// The cluster had already forgotten the write's reply.
    StaleRequest,
    /// No node within reach still has the events that a watch needs.
    HistoryGone,
    /// The token is missing or wrong.
    Unauthenticated,
    /// The call needs the admin token.
    Forbidden,
    /// The cluster is in no state for this change, the endpoints lead to two unrelated clusters, or
    /// `once` met a value that it did not write.
    Refused,
    /// `once` did its work, but another caller had taken the key over meanwhile.
    LockLost,
    /// `once` did its work, but the result may not be stored.
    NotStored,
}

impl Error {
    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the call may have taken effect.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The cause in words, without the outcome.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What the work returned, if [`once`](crate::Client::once) failed after doing it.
    pub fn result(&self) -> Option<&Bytes> {
        self.result.as_ref()
    }

    pub(crate) fn after_work(kind: ErrorKind, message: String, result: Bytes) -> Self {
        Self { kind, outcome: Outcome::Unknown, message, result: Some(result) }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::not_applied(ErrorKind::Invalid, message)
    }

    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self::not_applied(ErrorKind::Refused, message)
    }

    pub(crate) fn not_applied(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, outcome: Outcome::NotApplied, message: message.into(), result: None }
    }

    pub(crate) fn unavailable(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Unavailable, outcome, message: message.into(), result: None }
    }

    pub(crate) fn with_outcome(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    /// Reads a status from the node at `address`. No status code proves that a call was not applied:
    /// only nxkv's own word does, or a connection that was never made.
    pub(crate) fn from_status(address: &str, status: &Status) -> Self {
        if let Some(info) = status.get_details_error_info().filter(|info| info.domain == "nxkv") {
            return Self::from(Failure {
                reason: Reason::from_str_name(&info.reason).unwrap_or_default().into(),
                message: status.message().to_owned(),
                not_applied: info.metadata.get("outcome").is_some_and(|is| is == "not_applied"),
            });
        }
        let causes = || iter::successors(status.source(), |&cause| cause.source());
        if let Some(cause) = causes().find(|cause| cause.is::<tonic::ConnectError>()) {
            return Self::from_connect(address, cause);
        }
        if let Some(advice) = nxkv_tls::explain(status, AUTHORITIES) {
            return Self::unavailable(Outcome::Unknown, format!("{address}: {advice}"));
        }
        let cause = match causes().last() {
            Some(cause) => cause.to_string(),
            None if status.message().is_empty() => status.code().to_string(),
            None => status.message().to_owned(),
        };
        Self::unavailable(Outcome::Unknown, format!("{address}: {}", explained(cause)))
    }

    pub(crate) fn from_connect(address: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = iter::successors(Some(error), |&cause| cause.source()).last().unwrap_or(error);
        let cause =
            nxkv_tls::explain(error, AUTHORITIES).unwrap_or_else(|| explained(cause.to_string()));
        Self::unavailable(Outcome::NotApplied, format!("cannot connect to {address}: {cause}"))
    }
}

/// Adds what a library's complaint most likely means. They give these causes only as text.
fn explained(cause: String) -> String {
    const OTHER_PORT: [&str; 4] = [
        "HTTP/2 was not negotiated",
        "frame with invalid size",
        "grpc-status header missing",
        "not implemented or not supported",
    ];
    if OTHER_PORT.iter().any(|sign| cause.contains(sign)) {
        format!("it does not answer as a node's gRPC port would: {cause}")
    } else {
        cause
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.reason() {
            Reason::Invalid => ErrorKind::Invalid,
            Reason::NotANumber => ErrorKind::NotANumber,
            Reason::WrongType => ErrorKind::WrongType,
            Reason::Full => ErrorKind::Full,
            Reason::Overloaded => ErrorKind::Overloaded,
            Reason::Unavailable => ErrorKind::Unavailable,
            Reason::SessionExpired => ErrorKind::SessionExpired,
            Reason::StaleRequest => ErrorKind::StaleRequest,
            Reason::HistoryGone => ErrorKind::HistoryGone,
            Reason::Unauthenticated => ErrorKind::Unauthenticated,
            Reason::Forbidden => ErrorKind::Forbidden,
            Reason::Refused | Reason::Unspecified => ErrorKind::Refused,
        };
        let outcome = if failure.not_applied { Outcome::NotApplied } else { Outcome::Unknown };
        Self { kind, outcome, message: failure.message, result: None }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotApplied => "not applied",
            Self::Unknown => "outcome unknown",
        })
    }
}
