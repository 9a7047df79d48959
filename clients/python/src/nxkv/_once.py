"""Work that is done once for a key.

While the work runs, the key is a lock labelled `under way`. Then it holds `done:` and the result. The Rust and
Go clients use the same form.
"""

from asyncio import CancelledError
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from . import _limits as limits
from . import guard, op
from ._core import Core
from ._errors import (
    Error,
    LockBusyError,
    LockLostError,
    NotStoredError,
    Outcome,
    OverloadedError,
    RefusedError,
    UnderWayError,
)
from ._job import Job
from ._limits import Data, Duration
from ._lock import Lease
from ._results import Loss

_UNDER_WAY = b"under way"
_DONE = b"done:"


async def once(
    core: Core, key: Data, work: Callable[[], Awaitable[Data | None]], ttl: Duration, keep: Duration | None
) -> bytes:
    if keep is not None:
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

    result = b"" if returned is None else returned
    try:
        result = limits.encode("result", result, limits.VALUE_BYTES_MAX - len(_DONE))
        stored = await _shielded(core, partial(_store, lease, _DONE + result, keep))
    except Error as error:
        lease.end(Loss.RELEASED)
        failure = NotStoredError(
            f"the work was done, but its result may not be stored: {error.message}", Outcome.UNKNOWN
        )
        failure.result = result
        raise failure from error
    if not stored:
        lost = LockLostError(f"the work for {key!r} was done, but another caller had taken it over", Outcome.UNKNOWN)
        lost.result = result
        raise lost
    return result


async def _store(lease: Lease, record: bytes, keep: Duration | None) -> bool:
    """False if another caller has the key."""
    try:
        stored = await lease.core.txn(
            [guard.token(lease.key, lease.token)],
            [op.set(lease.key, record, ttl=keep)],
            # A claim that ran out does no harm if nobody has taken its place.
            [op.set(lease.key, record, ttl=keep, if_absent=True)],
            # One long call, since a second would take the record of the first for another caller's.
            max(lease.core.timeout, 0 if lease.loss() else lease.time_left()),
        )
    finally:
        # Not released: without a record, that would only have the work done again sooner.
        lease.end(Loss.RELEASED)
    return bool(stored.results[0])


async def _shielded(core: Core, store: Callable[[], Awaitable[bool]]) -> bool:
    """Goes on storing if the caller is cancelled or interrupted."""
    try:
        job = Job(core.runtime, store)
    except OverloadedError:
        return await store()
    try:
        await job.wait(limits.DURATION_MAX)
    except (CancelledError, KeyboardInterrupt, SystemExit):
        # The caller may be about to close the client, which would end the job.
        with suppress(Error):
            await job.wait(core.timeout)
        raise
    return job.result()
