"""The blocking client."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from . import _election, _once, op
from ._base import ONCE_KEEP, ONCE_TTL, BaseClient, describe_as
from ._errors import InvalidError
from ._limits import Data, Duration, patience
from ._lock import HeldLock, Lease
from ._results import Event, Item, Leader, Loss, TxnResult
from ._threads import Threads, run
from ._watch import OpenWatch, Watcher
from .guard import Guard
from .op import Op

P = ParamSpec("P")
T = TypeVar("T")


def _command(build: Callable[P, Op[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(self._core.run(build(*args, **kwargs)))

    describe_as(method, build)
    return method


class Lock(HeldLock):
    """A lock that is held, and renews itself on a thread until it is released.

    A process can be paused just after it has looked at `lost`. So pass `token` or `fence` along with each write
    that the lock protects.
    """

    def __enter__(self) -> Self:
        self.check()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        run(self._lease.release(quietly=kind is not None))

    def release(self) -> None:
        """Frees the lock for the next waiter. Raises LockLostError if it had been lost. If it fails, it can be repeated."""
        run(self._lease.release())

    def wait_lost(self, timeout: Duration | None = None) -> Loss | None:
        """Returns `lost`, as soon as it is set or once the timeout has passed."""
        return run(self._lease.wait_lost(patience("the timeout", timeout)))


class Watch(OpenWatch):
    """The changes to a key or prefix, in revision order, with none missed or repeated.

    Consumers that share it take turns, and each event goes to one of them.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while (event := self.next()) is None:
            pass
        return event

    def next(self, timeout: Duration | None = None) -> Event | None:
        """Waits for the next event, or returns None after the timeout.

        It raises HistoryGoneError rather than skip an event, and UnavailableError if no node has served it for
        the client's timeout. Calling it again then goes on from the same place.
        """
        return run(self._watcher.next(patience("the timeout", timeout)))


class Client(BaseClient):
    """A client of one cluster, which threads can share and a forked child can go on using.

    It finds the leader, moves on when a node dies, and retries each write under one request id, so that the
    write takes effect once. When it does give up, the error's `outcome` says whether the write may have happened.
    """

    _runtime = Threads

    get = _command(op.get)
    set = _command(op.set)
    set_nx = _command(op.set_nx)
    get_set = _command(op.get_set)
    delete = _command(op.delete)
    expire = _command(op.expire)
    persist = _command(op.persist)
    ttl = _command(op.ttl)
    incr = _command(op.incr)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every call, watch and thread. A lock that is still held is lost, and frees itself at its TTL."""
        run(self._core.runtime.close())

    def scan(self, prefix: Data = "", *, keys_only: bool = False) -> Iterator[Item]:
        """Yields the keys with a prefix, in byte order. Each page of 1,000 is a read of its own."""
        after = None
        while True:
            page = run(self._core.run(op.scan(prefix, after=after, keys_only=keys_only)))
            yield from page.items
            if (after := page.next_after) is None:
                return

    def txn(
        self, *, when: Iterable[Guard] = (), then: Iterable[Op[Any]] = (), otherwise: Iterable[Op[Any]] = ()
    ) -> TxnResult:
        """Runs `then` if every guard holds, or else `otherwise`, in one step. If one is refused, none takes effect."""
        return run(self._core.txn(when, then, otherwise))

    def lock(self, name: Data, ttl: Duration, *, wait: Duration | None = None, label: Data = "") -> Lock:
        """Takes a lock, to be used in a `with` block. Waiters are served in the order in which they came.

        Args:
            ttl: If the holder dies, the lock is free within this time. Several seconds outlast a failover.
            wait: Raise LockBusyError after this long. 0 tries once, and None waits for ever.
            label: Tells others who holds the lock.
        """
        return Lock(run(Lease(self._core, name, ttl, label).acquire(wait)))

    def once(
        self, key: Data, work: Callable[[], Data | None], *, ttl: Duration = ONCE_TTL, keep: Duration | None = ONCE_KEEP
    ) -> bytes:
        """Calls `work` and stores its result, or returns the result that an earlier caller stored.

        It raises UnderWayError while another caller is at work. If `work` raises, nothing is stored and the next
        caller tries again. If the process dies between the work and the record, the work is done again.

        The record is tried for as long as the claim has left, and at least for the client's timeout. If it fails,
        the error is NotStoredError or LockLostError, and has the `result`.

        Args:
            ttl: How long after a caller's death the next may start.
            keep: How long the result is stored. None is for ever.
        """

        async def call() -> Data | None:
            if inspect.iscoroutine(result := work()):
                result.close()
                raise InvalidError("the work is a coroutine, which needs an AsyncClient")
            return result

        return run(_once.once(self._core, key, call, ttl, keep))

    def campaign(self, election: Data, name: str, ttl: Duration) -> Lock:
        """Waits to be elected under `name`, such as an address. Releasing the lock resigns."""
        return self.lock(election, ttl, label=name)

    def leader(self, election: Data) -> Leader | None:
        """Who leads now."""
        return run(_election.leader(self._core, election))

    def observe(self, election: Data) -> Iterator[Leader | None]:
        """Yields who leads, now and after each change. Of changes that arrive together, it yields the last."""
        with closing(_election.Observer(self._core, election)) as observer:
            while True:
                yield run(observer.next())

    def watch(self, key: Data, *, prefix: bool = False, from_revision: int = 0, initial_state: bool = False) -> Watch:
        """Starts a watch. No change made after this returns is missed.

        Args:
            prefix: Watch every key that starts with `key`.
            from_revision: Start at this revision. The first is 1, and 0 means now.
            initial_state: Put the present keys in the watch's `state`.
        """
        return Watch(run(Watcher(self._core, key, prefix, from_revision, initial_state).open()))
