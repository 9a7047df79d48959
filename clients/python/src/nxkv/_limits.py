"""The client's bounds and periods, in seconds, and the server's limits that it checks before sending."""

import math
from datetime import timedelta

from ._errors import InvalidError

Data = str | bytes
Duration = float | timedelta

KEY_BYTES_MAX = 4 << 10
VALUE_BYTES_MAX = 1 << 20
# Less a request id.
REQUEST_BYTES_MAX = (4 << 20) - 64
LABEL_BYTES_MAX = 1000
DATABASES = 16
# The longest TTL. Longer waits and timeouts are cut to it.
DURATION_MAX = 36_525 * 24 * 60 * 60

# For connecting and hearing a node describe itself.
GREETING_TIMEOUT = 2.0
# A frozen node is noticed within the sum of these, soon enough for a lock's waiter to keep its place.
PING_INTERVAL = 0.4
PING_TIMEOUT = 1.0
# How long a client that has no cluster yet waits for all endpoints, once one has answered.
FIRST_CHOICE_GRACE = 0.5
# How long to wait for the leader's answer, after that of a node that can serve, or that cannot.
READY_GRACE = 0.05
UNREADY_GRACE = 0.3
# The pause between searches for the leader doubles while they fail, as it may be no endpoint.
SEEK_PAUSE_MIN = 0.25
SEEK_PAUSE_MAX = 8.0

ATTEMPT_TIMEOUT = 3.0
# A retry with less time than this would only put the outcome in doubt.
RETRY_TIME_MIN = 0.1
RETRY_PAUSE_MIN = 0.005
RETRY_PAUSE_MAX = 0.2

# Below this, a renewal could not be counted on to arrive in time even on a quiet network.
LOCK_TTL_MIN = 0.1
# However long the TTL, a holder learns this soon that its lock was deleted.
RENEWAL_INTERVAL_MAX = 5.0
RENEWAL_FAILURE_PAUSE = 0.05
# Timers stand still while the machine is suspended, so a wait looks at the clock this often.
CLOCK_CHECK_INTERVAL = 0.25

# A node sends a watch a response at least once a second.
WATCH_SILENCE_MAX = 3.0
# How long a fork waits for other threads to leave gRPC.
FORK_WAIT_MAX = 5.0


def key(data: Data) -> bytes:
    return encode("key", data, KEY_BYTES_MAX)


def value(data: Data) -> bytes:
    return encode("value", data, VALUE_BYTES_MAX)


def encode(what: str, data: object, bytes_max: int) -> bytes:
    if isinstance(data, str):
        try:
            data = data.encode()
        except UnicodeEncodeError as error:
            raise InvalidError(f"the {what} cannot be sent as UTF-8: {error.reason}") from None
    if not isinstance(data, bytes | bytearray):
        raise InvalidError(f"the {what} must be str or bytes, not {type(data).__name__}")
    if len(data) > bytes_max:
        raise InvalidError(f"the {what} has {len(data):,} bytes, and the limit is {bytes_max:,}")
    return bytes(data)


def integer(what: str, number: int, low: int = 0, high: int = 2**64 - 1) -> int:
    if not isinstance(number, int) or not low <= number <= high:
        raise InvalidError(f"{what} must be an integer from {low} to {high}, not {number!r}")
    return int(number)


def seconds(what: str, duration: Duration) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if not isinstance(duration, int | float) or not duration >= 0:
        raise InvalidError(f"{what} must be seconds or a timedelta, and not negative: it is {duration!r}")
    return duration


def patience(what: str, duration: Duration | None) -> float:
    """The seconds of a wait, where None is no limit."""
    return DURATION_MAX if duration is None else min(seconds(what, duration), DURATION_MAX)


def ttl_ms(ttl: Duration) -> int:
    """Rounds up, so that a key never lives less than was asked."""
    ttl = seconds("a TTL", ttl)
    if not 0 < ttl <= DURATION_MAX:
        raise InvalidError("a TTL must be more than 0 and at most 100 years")
    return math.ceil(ttl * 1000)
