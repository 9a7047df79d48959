"""Why a call failed, and whether it may have taken effect all the same."""

import copy
import re
from enum import Enum
from typing import Any, Self

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status


class Outcome(Enum):
    """What became of a failed call."""

    NOT_APPLIED = "not applied"
    """It had no effect, and never will. A failed read is always this."""
    UNKNOWN = "outcome unknown"
    """It may have taken effect, or may yet."""


class Error(Exception):
    """A call that failed, after whatever retries were safe."""

    def __init__(self, message: str, outcome: Outcome = Outcome.NOT_APPLIED) -> None:
        super().__init__(message)
        self.message = message
        self.outcome = outcome

    def __str__(self) -> str:
        return f"{self.message} ({self.outcome.value})"

    def with_outcome(self, outcome: Outcome) -> Self:
        error = copy.copy(self)
        error.outcome = outcome
        return error


class InvalidError(Error, ValueError):
    """The request or a setting is malformed or past a limit."""


class NotANumberError(Error):
    """`incr` met a value that is no integer, or the sum overflows."""


class WrongTypeError(Error):
    """The call needs a string, and the key holds a hash, list, set or sorted set."""


class FullError(Error):
    """The store is at its data limit."""


class OverloadedError(Error):
    """There are too many requests, waiters or watchers."""


class UnavailableError(Error):
    """No node could be reached, or none found a quorum, in time."""


class SessionExpiredError(Error):
    """The cluster forgot the client's session, or was replaced by a restored one, during a write's retries."""


class StaleRequestError(Error):
    """The cluster had already forgotten the write's reply."""


class HistoryGoneError(Error):
    """No node within reach still has the events that a watch needs."""


class UnauthenticatedError(Error):
    """The token is missing or wrong."""


class ForbiddenError(Error):
    """The token does not allow this call."""


class RefusedError(Error):
    """The endpoints lead to two unrelated clusters, or a key holds something that the call must not replace."""


class LockBusyError(Error):
    """Another held the lock for the whole wait."""

    holder: bytes = b""
    """Its owner: a label, `#` and a random number, if one of nxkv's clients took it."""


class LockLostError(Error):
    """A lock could not be trusted for as long as it was used, so another may have held it meanwhile."""

    result: Any = None
    """From `once`, the result of the work."""


class NotStoredError(Error):
    """`once` did the work, but its result may not be stored."""

    result: Any = None
    """The result, as bytes, or as the work returned it if that cannot be stored."""


class UnderWayError(Error):
    """Another caller of `once` is doing the work. Ask again later."""


class ClosedError(Error):
    """The client or the watch is closed."""


class ForkError(Error):
    """gRPC cannot be used in this process, because of how it was forked."""


_BY_REASON: dict[str, type[Error]] = {
    "INVALID": InvalidError,
    "NOT_A_NUMBER": NotANumberError,
    "WRONG_TYPE": WrongTypeError,
    "FULL": FullError,
    "OVERLOADED": OverloadedError,
    "UNAVAILABLE": UnavailableError,
    "SESSION_EXPIRED": SessionExpiredError,
    "STALE_REQUEST": StaleRequestError,
    "HISTORY_GONE": HistoryGoneError,
    "UNAUTHENTICATED": UnauthenticatedError,
    "FORBIDDEN": ForbiddenError,
}


def broken(address: str, cause: str) -> Error:
    """A call that ended without the node's word on it."""
    return UnavailableError(f"{address}: {cause}", Outcome.UNKNOWN)


def from_status(address: str, failure: grpc.RpcError) -> Error:
    """No status code proves that a call was not applied: only nxkv's own word does."""
    trailers: Any = failure.trailing_metadata()
    for name, value in trailers or ():
        if name == "grpc-status-details-bin":
            status, info = Status.FromString(value), ErrorInfo()
            if any(detail.Unpack(info) and info.domain == "nxkv" for detail in status.details):
                outcome = Outcome.NOT_APPLIED if info.metadata.get("outcome") == "not_applied" else Outcome.UNKNOWN
                return _BY_REASON.get(info.reason, RefusedError)(status.message, outcome)
    if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
        return broken(address, "no answer in time")
    cause = re.sub(r"^.*last error: (\w+: )?(ipv[46]:\S+ )?", "", failure.details() or failure.code().name)
    return broken(address, _advice(cause) + cause)


def _advice(cause: str) -> str:
    """gRPC gives these causes only as text."""
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return "its certificate has expired, or is not signed by an authority in tls_ca: "
    if re.search("verification|not in peer certificate", cause, re.IGNORECASE):
        return "its certificate does not list this name: "
    if "WRONG_VERSION_NUMBER" in cause:
        return "the port does not use TLS: "
    return ""
