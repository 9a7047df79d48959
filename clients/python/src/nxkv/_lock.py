"""Taking a lock, and keeping it.

A holder trusts its lock for a TTL counted from when it *sent* the request, which is before the cluster began to
count. A request that waited in line says little about when the grant came, so a renewal follows it before the
lock is handed out.
"""

import math
import secrets
import sys
import time
from contextlib import suppress

from . import _limits as limits
from . import guard
from ._core import Core, Effect
from ._errors import (
    ClosedError,
    Error,
    InvalidError,
    LockBusyError,
    LockLostError,
    Outcome,
    OverloadedError,
    UnavailableError,
)
from ._limits import Data, Duration
from ._results import Loss
from ._router import Node
from .v1.lock_pb2 import AcquireRequest, AcquireResponse, ReleaseRequest, ReleaseResponse, RenewRequest, RenewResponse

Moment = tuple[float, float]


def _now() -> Moment:
    """Reads two clocks: one that counts while the machine is suspended, and one that nothing sets back."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME), time.clock_gettime(time.CLOCK_MONOTONIC_RAW)
    return time.time(), time.monotonic()


def _since(moment: Moment) -> float:
    return max(now - then for now, then in zip(_now(), moment, strict=True))


class Lease:
    """One owner's claim on a lock. No two share an owner, or the late release of one could free the next."""

    def __init__(self, core: Core, key: Data, ttl: Duration, label: Data) -> None:
        core.runtime.check()
        self.core = core
        self.key = limits.key(key)
        self.owner = limits.encode("label", label, limits.LABEL_BYTES_MAX) + b"#" + secrets.token_hex(8).encode()
        self.token = 0
        self._ttl_ms = limits.ttl_ms(ttl)
        self._ttl = self._ttl_ms / 1000
        if self._ttl < limits.LOCK_TTL_MIN:
            raise InvalidError("a lock that renews itself needs a TTL of at least 100 ms")
        self._interval = min(self._ttl / 4, limits.RENEWAL_INTERVAL_MAX)
        self._sent = _now()
        self._loss: Loss | None = None
        self._released = False
        self._release_failed = False
        self._changed = core.runtime.signal()

    async def acquire(self, wait: Duration | None) -> "Lease":
        wait_end = time.monotonic() + limits.patience("the wait", wait)
        try:
            while not await self._take(wait_end):
                if time.monotonic() > wait_end + self.core.timeout:
                    raise _too_slow()
        except BaseException as error:
            if not (isinstance(error, Error) and error.outcome is Outcome.NOT_APPLIED):
                await self._withdraw()
            raise
        try:
            self.core.runtime.spawn(self._keep())
        except OverloadedError as error:
            await self._withdraw()
            raise error.with_outcome(Outcome.UNKNOWN) from None
        return self

    async def _take(self, wait_end: float) -> bool:
        """False if the lock was granted, and was gone again before that could be confirmed."""
        # Trying once first spares a free lock the renewal, and a wrong address a long wait.
        self._sent = _now()
        reply = await self._ask(0)
        waits = not reply.acquired and time.monotonic() < wait_end
        if waits:
            reply = await self._ask(wait_end)
        if not reply.acquired:
            busy = LockBusyError(f"the lock {self.key!r} is held by another")
            busy.holder = reply.holder.owner
            raise busy
        self.token = reply.token

        stale = waits or _since(self._sent) > self._interval
        give_up = time.monotonic() + self.core.timeout
        while stale:
            if time.monotonic() > give_up:
                raise _too_slow()
            self._sent = _now()
            try:
                if not await self._renew(self.core.timeout):
                    return False
            except Error as error:
                # The grant stands, whatever became of the renewal.
                raise error.with_outcome(Outcome.UNKNOWN) from None
            stale = _since(self._sent) > self._ttl / 2
        return True

    async def _ask(self, wait_end: float) -> AcquireResponse:
        """Waits in line until `wait_end`, or with 0 tries once."""

        async def attempt(node: Node, end: float) -> AcquireResponse:
            # Even with no time left, ask to wait: that call's end is what gives up the place.
            wait_ms = max(math.ceil((wait_end - time.monotonic()) * 1000), 1) if wait_end else 0
            request = AcquireRequest(
                key=self.key, owner=self.owner, ttl_ms=self._ttl_ms, wait_ms=wait_ms, db=self.core.db
            )
            return await self.core.send(node, end, "Lock/Acquire", request, AcquireResponse)

        return await self.core.retry(Effect.IDEMPOTENT, attempt, in_line_until=wait_end)

    async def _renew(self, timeout: float) -> bool:
        core = self.core
        request = RenewRequest(key=self.key, owner=self.owner, ttl_ms=self._ttl_ms, token=self.token, db=core.db)
        reply = await core.retry(
            Effect.IDEMPOTENT, lambda node, end: core.send(node, end, "Lock/Renew", request, RenewResponse), timeout
        )
        return reply.held

    async def _free(self) -> bool:
        request = ReleaseRequest(key=self.key, owner=self.owner, db=self.core.db)
        return (await self.core.exactly_once("Lock/Release", request, ReleaseResponse)).released

    async def _withdraw(self) -> None:
        """Releases in the background, given a thread. Nobody hears if that fails, and the TTL makes up for it."""
        try:
            self.core.runtime.spawn(self._free())
        except OverloadedError:
            with suppress(Error):
                await self._free()

    async def _keep(self) -> None:
        """Renews the lock until it is lost or released."""
        while not await self.wait_lost(max(self._interval - _since(self._sent), 0)):
            sent = _now()
            try:
                # The TTL counts from the first attempt, so a call that has dragged on is worth less than a new one.
                held = await self._renew(min(self.time_left(), self._ttl / 2))
            except Error:
                await self.core.runtime.sleep(limits.RENEWAL_FAILURE_PAUSE)
                continue
            if not held:
                self.end(Loss.GONE)
            elif not self.loss():
                self._sent = sent

    def time_left(self) -> float:
        """A tenth of the TTL is held back, for clocks that run at different rates and for the holder to act."""
        return max(self._ttl * 0.9 - _since(self._sent), 0)

    def loss(self) -> Loss | None:
        if self._loss is None:
            if self.core.runtime.closed or self.core.runtime.inherited:
                self._loss = Loss.CLOSED
            elif not self.time_left():
                self._loss = Loss.UNRENEWED
        return self._loss

    def end(self, loss: Loss) -> None:
        """Stops the renewals. The cluster is not told."""
        self._loss = self.loss() or loss
        self._changed.notify()

    async def wait_lost(self, timeout: float) -> Loss | None:
        deadline = time.monotonic() + timeout
        with suppress(ClosedError):
            while not self.loss() and (left := deadline - time.monotonic()) > 0:
                await self._changed.wait(self.loss, min(left, self.time_left(), limits.CLOCK_CHECK_INTERVAL))
        return self.loss()

    def lost_error(self, loss: Loss) -> Error:
        return LockLostError(f"the lock {self.key!r} was lost: {loss.value}", Outcome.UNKNOWN)

    async def release(self, *, quietly: bool = False) -> None:
        """`quietly` is for a block that is already failing, whose own exception says more."""
        if self._released:
            return
        self._released = True
        self.end(Loss.RELEASED)
        try:
            if self._loss is not None and self._loss is not Loss.RELEASED:
                await self._withdraw()
                raise self.lost_error(self._loss)
            try:
                freed = await self._free()
            except BaseException as error:
                self._released, self._release_failed = False, True
                if not isinstance(error, Error):
                    await self._withdraw()
                raise
            # A release that failed may have freed it all the same.
            if not freed and not self._release_failed:
                raise self.lost_error(Loss.GONE)
        except Error:
            if not quietly:
                raise


def _too_slow() -> Error:
    return UnavailableError("the cluster answers too slowly to keep a lock with so short a TTL", Outcome.UNKNOWN)


class HeldLock:
    """What `Lock` and `AsyncLock` have in common."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._lease.key!r}, token {self.token}, {self.lost or 'held'}>"

    @property
    def token(self) -> int:
        """The fencing token, which is higher than that of every earlier holder."""
        return self._lease.token

    @property
    def fence(self) -> guard.Guard:
        """A guard for a transaction, which holds only while this grant does."""
        return guard.Guard(guard.token(self._lease.key, self.token).condition, self._lease.core.db)

    @property
    def lost(self) -> Loss | None:
        """Why the lock can no longer be trusted, or None while it can. A lost lock is never regained.

        If renewals fail, this is set a tenth of the TTL before the cluster could give the lock to another. It
        reads the clock, so it is right at once after the process or the machine was suspended.
        """
        return self._lease.loss()

    @property
    def time_left(self) -> float:
        """The seconds for which the lock can be trusted if no further renewal succeeds."""
        return 0.0 if self.lost else self._lease.time_left()

    def check(self) -> None:
        """Raises LockLostError if the lock is lost."""
        if loss := self.lost:
            raise self._lease.lost_error(loss)
