"""Watches that resume by themselves.

Each response says up to which revision all events have been sent, so a broken stream is opened again, on any
node, from the revision after. The initial state has no such marks. It is gathered whole before the caller sees
any of it, and asked for again if the stream breaks meanwhile.
"""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from . import _limits as limits
from ._core import Core, Effect
from ._errors import ClosedError, Error, HistoryGoneError, Outcome, UnavailableError
from ._job import Job
from ._limits import Data
from ._results import Event, event
from ._router import Node
from .v1.watch_pb2 import WatchRequest, WatchResponse


class _Feed:
    """A stream from one node, read one message ahead in the background so that a wait for it can time out."""

    def __init__(self, core: Core, node: Node, request: WatchRequest, owner: Callable[[], object]) -> None:
        core.router.check(node)
        self.node = node
        self._core = core
        self._stream = node.channel.stream("/nxkv.v1.Watch/Watch", request.SerializeToString(), node.headers)
        self._changed = core.runtime.signal()
        self._message: bytes | None = None
        self._error: Error | None = None
        self._heard = time.monotonic()
        core.runtime.spawn(self._read(owner))

    async def _read(self, owner: Callable[[], object]) -> None:
        try:
            # A watch that is dropped without being closed has no owner.
            while owner() is not None and self._error is None:
                if await self._changed.wait(lambda: self._message is None or self._error, limits.WATCH_SILENCE_MAX):
                    self._message = await self._stream.read()
                    self._changed.notify()
        except Error as error:
            self._error = self._error or error
        finally:
            self.close()

    async def next(self, deadline: float) -> WatchResponse | None:
        """None if the deadline comes first. It is the same until `advance`, so that an interrupt cannot lose it."""
        silent_at = self._heard + limits.WATCH_SILENCE_MAX
        await self._changed.wait(
            lambda: self._message is not None or self._error, min(deadline, silent_at) - time.monotonic()
        )
        self._core.router.check(self.node)
        if (message := self._message) is not None:
            return WatchResponse.FromString(message)
        if self._error is not None:
            raise self._error.with_outcome(Outcome.NOT_APPLIED)
        if silent_at <= deadline:
            raise UnavailableError(f"{self.node.address}: no answer in time")
        return None

    def advance(self) -> None:
        self._message, self._heard = None, time.monotonic()
        self._changed.notify()

    def close(self) -> None:
        self._error = self._error or ClosedError("the watch is closed")
        if not self._core.runtime.inherited:
            self._stream.cancel()
            self._changed.notify()


class Watcher:
    """One watch, over as many feeds as it takes."""

    def __init__(self, core: Core, key: Data, prefix: bool, from_revision: int, initial_state: bool) -> None:
        self.state: list[Event] = []
        self.received: deque[Event] = deque()
        self._core = core
        # Once it has started, its from_revision is the first that has not been received.
        self._request = WatchRequest(
            key=limits.key(key),
            prefix=prefix,
            from_revision=limits.integer("from_revision", from_revision),
            initial_state=initial_state,
            db=core.db,
        )
        self._cluster_id: int | None = None
        self._feed: _Feed | None = None
        # In the background, so that it gets its full time however briefly the caller waits.
        self._reopening: Job[Watcher] | None = None
        self._turn = threading.Lock()
        self._turn_ended = core.runtime.signal()
        self._closed = False

    @property
    def resume_revision(self) -> int:
        # Read first, since a reopening may receive events meanwhile.
        unreceived = self._request.from_revision
        return self.received[0].revision if self.received else unreceived

    async def next(self, timeout: float) -> Event | None:
        """Callers take turns, or each would open a stream of its own from the same revision."""
        deadline = time.monotonic() + timeout
        while not self._turn.acquire(blocking=False):
            if not await self._turn_ended.wait(lambda: not self._turn.locked(), deadline - time.monotonic()):
                return None
        try:
            return await self._next(deadline)
        finally:
            self._turn.release()
            self._turn_ended.notify()

    async def _next(self, deadline: float) -> Event | None:
        while True:
            self._core.runtime.check()
            if self._closed:
                self.close()
                raise ClosedError("the watch is closed")
            if (reopening := self._reopening) is not None:
                if not await reopening.wait(deadline - time.monotonic()):
                    return None
                self._reopening = None
                if not self._closed:
                    reopening.result()
                continue
            if self.received:
                return self.received.popleft()
            if (feed := self._feed) is None:
                self._reopening = Job(self._core.runtime, self.open)
                continue
            try:
                if (response := await feed.next(deadline)) is None:
                    return None
                self._receive(response)
                feed.advance()
            except Error as error:
                feed.close()
                self._feed = None
                if isinstance(error, UnavailableError):
                    self._core.router.abandon(feed.node)

    async def open(self) -> "Watcher":
        core = self._core
        try:
            await core.retry(Effect.READ, self._open_on)
        except HistoryGoneError:
            # Each node has a history of its own, which a restart or a snapshot cuts short. Each also gets its
            # own time, or a silent one would use up that of the rest.
            for address in core.runtime.settings.addresses:
                with suppress(Error):
                    node = await core.router.greet(address)
                    await self._open_on(node, time.monotonic() + limits.ATTEMPT_TIMEOUT)
                    return self
            core.runtime.check()
            raise
        return self

    async def _open_on(self, node: Node, end: float) -> None:
        if self._closed:
            raise ClosedError("the watch is closed")
        if self._cluster_id not in (None, node.cluster_id) and node.cluster_id:
            raise HistoryGoneError("the cluster was replaced by a restored one, which has another history")
        feed = _Feed(self._core, node, self._request, weakref.ref(self))
        state: list[Event] = []
        try:
            while (response := await feed.next(end)) is not None and response.initial:
                state += map(event, response.events)
                feed.advance()
                # A large state may take long, so only silence ends it.
                end = time.monotonic() + limits.WATCH_SILENCE_MAX
            if response is None:
                raise UnavailableError(f"{node.address}: no answer in time")
        except BaseException:
            feed.close()
            raise
        self.state += state
        self._request.initial_state = False
        self._feed, self._cluster_id = feed, node.cluster_id
        self._receive(response)
        feed.advance()
        if self._closed:
            feed.close()

    def _receive(self, response: WatchResponse) -> None:
        """It takes all of a response or none, and a second time nothing."""
        first = self._request.from_revision
        events = [event(it) for it in response.events if it.revision >= first]
        unreceived = max(first, response.revision + 1, events[-1].revision + 1 if events else 0)
        # No signal's handler runs between these, as they make no call.
        self.received += events
        self._request.from_revision = unreceived

    def close(self) -> None:
        self._closed = True
        if (feed := self._feed) is not None:
            feed.close()


class OpenWatch:
    """What `Watch` and `AsyncWatch` have in common."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    @property
    def state(self) -> list[Event]:
        """The keys that were present at the start, in key order, if `initial_state` was set."""
        return self._watcher.state

    @property
    def resume_revision(self) -> int:
        """The `from_revision` with which another watch would go on where this one is."""
        return self._watcher.resume_revision

    def close(self) -> None:
        """Ends the watch. Whoever is waiting on it gets ClosedError."""
        self._watcher.close()
