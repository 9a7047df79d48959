"""What the client's logic needs of threads or of asyncio.

The logic is written as coroutines that await only what is declared here. Under asyncio those suspend. With
threads they block, so a coroutine runs from start to end in one step, and needs no event loop.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from ._errors import ClosedError
from ._settings import Headers, Settings

Work = Coroutine[Any, Any, object]
Condition = Callable[[], object]

FOLLOWER_HEADER = "nxkv-follower"


class Stream(Protocol):
    async def read(self) -> bytes:
        """The next message. The end of the stream is an error."""

    def cancel(self) -> None: ...


class Channel(Protocol):
    """The way to one node. Every failure is an `Error`."""

    async def call(self, method: str, request: bytes, headers: Headers, timeout: float) -> tuple[bytes, bool]:
        """Returns the reply, and whether a follower gave it."""

    def stream(self, method: str, request: bytes, headers: Headers) -> Stream: ...

    async def close(self) -> None:
        """Also ends the calls that are under way."""


class Signal(Protocol):
    def notify(self) -> None:
        """Has those who wait look at their conditions again."""

    async def wait(self, condition: Condition, timeout: float) -> bool:
        """Returns whether the condition came to hold in time. Raises ClosedError if the client closes first."""


class Runtime(ABC):
    """Owns a client's channels and background work."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.closed = False
        self._pid = os.getpid()

    @property
    def inherited(self) -> bool:
        """This is a forked child, which must not touch what the parent made."""
        return self._pid != os.getpid()

    def check(self) -> None:
        if self.closed:
            raise ClosedError("the client is closed")
        if self.inherited:
            raise ClosedError("this lock or watch belongs to the process that this one was forked from")

    async def sleep(self, seconds: float) -> None:
        await self.signal().wait(lambda: False, seconds)

    @abstractmethod
    def channel(self, address: str) -> Channel: ...

    @abstractmethod
    def signal(self) -> Signal: ...

    @abstractmethod
    def spawn(self, work: Work) -> None:
        """Runs `work` in the background. It must end once its waits and calls fail, and its `Error` is dropped."""

    @abstractmethod
    async def close(self) -> None:
        """Fails every wait and call, and returns once the background work has ended."""
