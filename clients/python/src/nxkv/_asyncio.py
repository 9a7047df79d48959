"""The runtime of `AsyncClient`: grpc.aio, and a task for each piece of background work."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

import grpc

from ._errors import Error, InvalidError, UnavailableError, broken, from_status
from ._fork import gate
from ._runtime import FOLLOWER_HEADER, Condition, Runtime, Work
from ._settings import CHANNEL_OPTIONS, Headers, Settings


def current_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task is not None, "an AsyncClient runs in asyncio's tasks"
    return task


class Tasks(Runtime):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._channels: WeakSet[_Channel] = WeakSet()
        self._signals: WeakSet[_Signal] = WeakSet()
        self._tasks: set[asyncio.Task[object]] = set()

    def check(self) -> None:
        super().check()
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is not asyncio.get_running_loop():
            raise InvalidError("an AsyncClient belongs to the event loop that first used it: make one for each loop")

    def channel(self, address: str) -> "_Channel":
        self.check()
        self._channels.add(channel := _Channel(address, self.settings))
        return channel

    def signal(self) -> "_Signal":
        self._signals.add(signal := _Signal(self))
        return signal

    def spawn(self, work: Work) -> None:
        def ended(task: asyncio.Task[object]) -> None:
            self._tasks.remove(task)
            with suppress(Error, asyncio.CancelledError):
                task.result()

        if self.closed or self.inherited:
            return work.close()
        self._tasks.add(task := asyncio.create_task(work, name="nxkv"))
        task.add_done_callback(ended)

    async def close(self) -> None:
        self.closed = True
        if self._loop is not asyncio.get_running_loop():
            return
        for signal in list(self._signals):
            signal.notify()
        for channel in list(self._channels):
            await channel.close()
        if self._tasks:
            await asyncio.wait(self._tasks)


class _Signal:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._changed = asyncio.Event()

    def notify(self) -> None:
        if not self._runtime.inherited:
            self._changed.set()
            self._changed.clear()

    async def wait(self, condition: Condition, timeout: float) -> bool:
        self._runtime.check()
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()
                    self._runtime.check()
        except TimeoutError:
            return bool(condition())
        return True


class _Channel:
    def __init__(self, address: str, settings: Settings) -> None:
        gate.connecting_asyncio()
        self._address = address
        self.closed = False
        self._calls: WeakSet[Any] = WeakSet()
        if credentials := settings.credentials():
            self._channel = grpc.aio.secure_channel(f"dns:///{address}", credentials, CHANNEL_OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(f"dns:///{address}", CHANNEL_OPTIONS)

    def _start(self, method: Any, request: bytes, headers: Headers, timeout: float | None) -> Any:
        if self.closed:
            raise UnavailableError(f"{self._address}: the connection was closed")
        self._calls.add(call := method(request, timeout=timeout, metadata=headers))
        return call

    async def call(self, method: str, request: bytes, headers: Headers, timeout: float) -> tuple[bytes, bool]:
        with _errors(self._address, lambda: self.closed):
            call = self._start(self._channel.unary_unary(method), request, headers, timeout)
            return await call, FOLLOWER_HEADER in await call.initial_metadata()

    def stream(self, method: str, request: bytes, headers: Headers) -> "_Stream":
        return _Stream(self, self._address, self._start(self._channel.unary_stream(method), request, headers, None))

    async def close(self) -> None:
        self.closed = True
        for call in list(self._calls):
            call.cancel()
        await self._channel.close(None)


class _Stream:
    def __init__(self, channel: _Channel, address: str, call: Any) -> None:
        self._channel = channel
        self._address = address
        self._call = call
        self._cancelled = False

    async def read(self) -> bytes:
        with _errors(self._address, lambda: self._cancelled or self._channel.closed):
            message = await self._call.read()
        if not isinstance(message, bytes):
            raise broken(self._address, "it ended the stream")
        return message

    def cancel(self) -> None:
        self._cancelled = True
        self._call.cancel()


@contextmanager
def _errors(address: str, hung_up: Callable[[], bool]) -> Iterator[None]:
    """grpc.aio raises CancelledError for a call that the client hung up on too, which must not pass for the task's."""
    task = current_task()
    cancellations = task.cancelling()
    try:
        yield
    except grpc.RpcError as failure:
        raise from_status(address, failure) from None
    except asyncio.CancelledError:
        # The count alone would miss a cancellation that was asked for before the call, and is delivered in it.
        if not hung_up() or task.cancelling() > cancellations:
            raise
        raise broken(address, "the connection was closed") from None
