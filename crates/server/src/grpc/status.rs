//! A failure in gRPC's terms.

use std::collections::HashMap;

use nxkv_proto::v1::Failure;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::error::{Error, Reason};

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.reason {
            Reason::Invalid => Code::InvalidArgument,
            Reason::NotANumber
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
        let outcome = if error.not_applied { "not_applied" } else { "unknown" };
        let metadata = HashMap::from([("outcome".to_owned(), outcome.to_owned())]);
        let details = ErrorDetails::with_error_info(error.reason.as_str_name(), "nxkv", metadata);
        Self::with_error_details(code, error.message, details)
    }
}

impl From<Error> for Failure {
    fn from(Error { reason, message, not_applied }: Error) -> Self {
        Self { reason: reason.into(), message, not_applied }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self {
            reason: failure.reason(),
            not_applied: failure.not_applied,
            message: failure.message,
        }
    }
}
