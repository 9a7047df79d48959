"""The asyncio client."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import closing
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from . import _election, _once, op
from ._asyncio import Tasks, current_task
from ._base import ONCE_KEEP, ONCE_TTL, BaseClient, describe_as
from ._errors import InvalidError
from ._limits import DURATION_MAX, Data, Duration, patience
from ._lock import HeldLock, Lease
from ._results import Event, Item, Leader, Loss, TxnResult
from ._watch import OpenWatch, Watcher
from .guard import Guard
from .op import Op

P = ParamSpec("P")
T = TypeVar("T")


def _command(build: Callable[P, Op[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._core.run(build(*args, **kwargs))

    describe_as(method, build)
    return method


class AsyncLock(HeldLock):
    """As `Lock`. If it is lost inside `async with`, the block is cancelled, and raises LockLostError.

    It is renewed by a task, so code that blocks the event loop for most of the TTL loses it.
    """

    _block: asyncio.Task[Any] | None = None
    _interrupted = False

    async def __aenter__(self) -> Self:
        self.check()
        self._block = current_task()
        self._cancellations = self._block.cancelling()
        self._lease.core.runtime.spawn(self._interrupt())
        return self

    async def _interrupt(self) -> None:
        if await self._lease.wait_lost(DURATION_MAX) is not Loss.RELEASED and self._block is not None:
            self._interrupted = self._block.cancel()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._block = None
        # As in asyncio.timeout, a cancellation from elsewhere must go on its way.
        only_ours = self._interrupted and current_task().uncancel() <= self._cancellations
        if only_ours and kind is asyncio.CancelledError:
            await self._lease.release(quietly=True)
            self.check()
        await self._lease.release(quietly=kind is not None)

    async def release(self) -> None:
        """As `Lock.release`."""
        await self._lease.release()

    async def wait_lost(self, timeout: Duration | None = None) -> Loss | None:
        """As `Lock.wait_lost`."""
        return await self._lease.wait_lost(patience("the timeout", timeout))


class AsyncWatch(OpenWatch):
    """As `Watch`. Cancelling a wait for an event loses none."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while (event := await self.next()) is None:
            pass
        return event

    async def next(self, timeout: Duration | None = None) -> Event | None:
        """As `Watch.next`."""
        return await self._watcher.next(patience("the timeout", timeout))


R = TypeVar("R", AsyncLock, AsyncWatch)


class Opening(Generic[R]):
    """A lock or a watch that is yet to be had, with `await` or `async with`."""

    def __init__(self, open: Callable[[], Coroutine[Any, Any, R]]) -> None:
        self._open: Callable[[], Coroutine[Any, Any, R]] = open
        self._used = False

    def __await__(self) -> Generator[Any, None, R]:
        return self._open().__await__()

    async def __aenter__(self) -> R:
        if self._used:
            raise InvalidError("call lock or watch anew for each `async with`")
        self._used = True
        self._opened: R = await (await self._open()).__aenter__()
        return self._opened

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        await self._opened.__aexit__(kind, *rest)


class AsyncClient(BaseClient):
    """As `Client`, for the tasks of one event loop. Cancelling a write does not withdraw it: its outcome is unknown."""

    _runtime = Tasks

    get = _command(op.get)
    set = _command(op.set)
    set_nx = _command(op.set_nx)
    get_set = _command(op.get_set)
    delete = _command(op.delete)
    expire = _command(op.expire)
    persist = _command(op.persist)
    ttl = _command(op.ttl)
    incr = _command(op.incr)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """As `Client.close`."""
        await self._core.runtime.close()

    async def scan(self, prefix: Data = "", *, keys_only: bool = False) -> AsyncIterator[Item]:
        """As `Client.scan`."""
        after = None
        while True:
            page = await self._core.run(op.scan(prefix, after=after, keys_only=keys_only))
            for item in page.items:
                yield item
            if (after := page.next_after) is None:
                return

    async def txn(
        self, *, when: Iterable[Guard] = (), then: Iterable[Op[Any]] = (), otherwise: Iterable[Op[Any]] = ()
    ) -> TxnResult:
        """As `Client.txn`."""
        return await self._core.txn(when, then, otherwise)

    def lock(self, name: Data, ttl: Duration, *, wait: Duration | None = None, label: Data = "") -> Opening[AsyncLock]:
        """As `Client.lock`. Cancelling the wait gives up the place in line."""

        async def acquire() -> AsyncLock:
            return AsyncLock(await Lease(self._core, name, ttl, label).acquire(wait))

        return Opening(acquire)

    async def once(
        self,
        key: Data,
        work: Callable[[], Awaitable[Data | None]],
        *,
        ttl: Duration = ONCE_TTL,
        keep: Duration | None = ONCE_KEEP,
    ) -> bytes:
        """As `Client.once`. If it is cancelled after the work, the result is still stored."""

        async def call() -> Data | None:
            # A plain function has done its work by now, so its result must be stored all the same.
            result = work()
            return await result if inspect.isawaitable(result) else result

        return await _once.once(self._core, key, call, ttl, keep)

    def campaign(self, election: Data, name: str, ttl: Duration) -> Opening[AsyncLock]:
        """As `Client.campaign`."""
        return self.lock(election, ttl, label=name)

    async def leader(self, election: Data) -> Leader | None:
        """As `Client.leader`."""
        return await _election.leader(self._core, election)

    async def observe(self, election: Data) -> AsyncIterator[Leader | None]:
        """As `Client.observe`."""
        with closing(_election.Observer(self._core, election)) as observer:
            while True:
                yield await observer.next()

    def watch(
        self, key: Data, *, prefix: bool = False, from_revision: int = 0, initial_state: bool = False
    ) -> Opening[AsyncWatch]:
        """As `Client.watch`."""

        async def start() -> AsyncWatch:
            return AsyncWatch(await Watcher(self._core, key, prefix, from_revision, initial_state).open())

        return Opening(start)
