"""Work that is done once for a key.

While the work runs, the key is a lock labelled `under way`. Then it holds `done:` and the result. The Rust and
Go clients use the same form.
"""

from collections.abc import Awaitable, Callable

from . import _limits as limits
from . import guard, op
from ._core import Core
from ._errors import Error, LockBusyError, LockLostError, Outcome, RefusedError, UnderWayError
from ._limits import Data, Duration
from ._lock import Lease
from ._results import Loss

_UNDER_WAY = b"under way"
_DONE = b"done:"


async def once(
    core: Core, key: Data, work: Callable[[], Awaitable[Data | None]], ttl: Duration, keep: Duration
) -> bytes:
    limits.ttl_ms(keep)
    try:
        lease = await Lease(core, key, ttl, _UNDER_WAY).acquire(wait=0)
    except LockBusyError as busy:
        if busy.holder.startswith(_DONE):
            return busy.holder.removeprefix(_DONE)
        if busy.holder.startswith(_UNDER_WAY + b"#"):
            raise UnderWayError(f"the work for {key!r} is under way") from None
        raise RefusedError(f"the key {key!r} holds a value that once did not write") from None

    try:
        returned = await work()
    except BaseException:
        await lease.release(quietly=True)
        raise

    try:
        result = limits.encode("result", b"" if returned is None else returned, limits.VALUE_BYTES_MAX - len(_DONE))
        record = _DONE + result
        # A claim that ran out does no harm if nobody has taken its place.
        stored = await core.txn(
            [guard.token(key, lease.token)],
            [op.set(key, record, ttl=keep)],
            [op.set(key, record, ttl=keep, if_absent=True)],
        )
    except Error as error:
        raise type(error)(
            f"the work was done, but its result may not be stored: {error.message}", Outcome.UNKNOWN
        ) from None
    finally:
        # Not released: without a record, that would only have the work done again sooner.
        lease.end(Loss.RELEASED)
    if not stored.results[0]:
        raise LockLostError(f"the work for {key!r} was done, but another caller had taken it over", Outcome.UNKNOWN)
    return result
