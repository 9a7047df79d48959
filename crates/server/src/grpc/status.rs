//! A failure in gRPC's terms: a `Status` that ends a call, or a `Failure` inside a message, as in a
//! pipeline's answers and between nodes.

use std::collections::HashMap;

use nxkv_proto::v1::Failure;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::error::{Effect, Error, Reason};

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.reason {
            Reason::Invalid => Code::InvalidArgument,
            Reason::NotANumber
            | Reason::WrongType
            | Reason::SessionExpired
            | Reason::StaleRequest
            | Reason::Refused => Code::FailedPrecondition,
            Reason::Full | Reason::Overloaded => Code::ResourceExhausted,
            Reason::Unavailable => Code::Unavailable,
            Reason::HistoryGone => Code::OutOfRange,
            Reason::Unauthenticated => Code::Unauthenticated,
            Reason::Forbidden => Code::PermissionDenied,
            Reason::Unspecified => Code::Unknown,
        };
        let metadata = HashMap::from([("outcome".to_owned(), error.effect().name().to_owned())]);
        let details = ErrorDetails::with_error_info(error.reason.as_str_name(), "nxkv", metadata);
        Self::with_error_details(code, error.message, details)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let not_applied = error.effect() == Effect::NotApplied;
        let Error { reason, message, .. } = error;
        Self { reason: reason.into(), message, not_applied }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let effect = if failure.not_applied { Effect::NotApplied } else { Effect::Unknown };
        Self::new(failure.reason(), failure.message, effect)
    }
}
