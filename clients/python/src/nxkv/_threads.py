"""The runtime of `Client`: blocking gRPC, and a thread for each piece of background work."""

import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar, cast
from weakref import WeakSet

import grpc

from ._errors import Error, OverloadedError, UnavailableError, broken, from_status
from ._fork import gate
from ._runtime import FOLLOWER_HEADER, Condition, Runtime, Work
from ._settings import CHANNEL_OPTIONS, Headers, Settings

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that awaits only this runtime, and so never suspends."""
    try:
        work.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    raise AssertionError("a blocking call was suspended")


class Threads(Runtime):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._mutex = threading.Lock()
        self._channels: WeakSet[_Channel] = WeakSet()
        self._signals: WeakSet[_Signal] = WeakSet()
        self._threads: WeakSet[threading.Thread] = WeakSet()

    def channel(self, address: str) -> "_Channel":
        with self._mutex:
            self.check()
            self._channels.add(channel := _Channel(address, self.settings))
        return channel

    def signal(self) -> "_Signal":
        with self._mutex:
            self._signals.add(signal := _Signal(self))
        return signal

    def spawn(self, work: Work) -> None:
        def main() -> None:
            with suppress(Error):
                run(work)

        if self.inherited:
            return work.close()
        with self._mutex:
            if self.closed:
                return work.close()
            # A daemon, so that a program which forgets to close its client can still end.
            thread = threading.Thread(target=main, name="nxkv", daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                work.close()
                raise OverloadedError(f"the client needs a thread: {error}") from None
            self._threads.add(thread)

    async def close(self) -> None:
        with self._mutex:
            self.closed = True
            signals, channels, threads = list(self._signals), list(self._channels), list(self._threads)
        for signal in signals:
            signal.notify()
        for channel in channels:
            await channel.close()
        for thread in threads:
            thread.join()


class _Signal:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._changed = threading.Condition()

    def notify(self) -> None:
        if not self._runtime.inherited:
            with self._changed:
                self._changed.notify_all()

    async def wait(self, condition: Condition, timeout: float) -> bool:
        def holds() -> bool:
            self._runtime.check()
            return bool(condition())

        self._runtime.check()
        with self._changed:
            return self._changed.wait_for(holds, timeout)


class _Channel:
    """Connects on first use, and again after a fork."""

    def __init__(self, address: str, settings: Settings) -> None:
        self._address = address
        self._settings = settings
        self._mutex = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._closed = False

    def _connect(self) -> Any:
        with self._mutex:
            if self._closed:
                raise UnavailableError(f"{self._address}: the connection was closed")
            if self._channel is None:
                gate.connecting(self)
                # Without this option, gRPC reads streams on a thread of its own, which the gate would not see.
                options = (*CHANNEL_OPTIONS, ("SingleThreadedUnaryStream", 1))
                target = f"dns:///{self._address}"
                if credentials := self._settings.credentials():
                    self._channel = grpc.secure_channel(target, credentials, options)
                else:
                    self._channel = grpc.insecure_channel(target, options)
            return self._channel

    async def call(self, method: str, request: bytes, headers: Headers, timeout: float) -> tuple[bytes, bool]:
        with gate:
            try:
                reply, call = self._connect().unary_unary(method).with_call(request, timeout, headers)
            except (grpc.RpcError, ValueError) as failure:
                raise _error(self._address, failure) from None
        return reply, any(header[0] == FOLLOWER_HEADER for header in call.initial_metadata())

    def stream(self, method: str, request: bytes, headers: Headers) -> "_Stream":
        with gate:
            try:
                return _Stream(self._address, self._connect().unary_stream(method)(request, metadata=headers))
            except (grpc.RpcError, ValueError) as failure:
                raise _error(self._address, failure) from None

    def disconnect(self) -> None:
        with self._mutex:
            channel, self._channel = self._channel, None
            if channel is not None:
                channel.close()

    async def close(self) -> None:
        self._closed = True
        with gate:
            self.disconnect()


class _Stream:
    def __init__(self, address: str, call: Any) -> None:
        self._address = address
        self._call = call

    async def read(self) -> bytes:
        with gate:
            try:
                return cast(bytes, next(self._call))
            except StopIteration:
                raise broken(self._address, "it ended the stream") from None
            except (grpc.RpcError, ValueError) as failure:
                raise _error(self._address, failure) from None

    def cancel(self) -> None:
        with gate:
            self._call.cancel()


def _error(address: str, failure: Exception) -> Error:
    """gRPC raises ValueError if another thread has closed the channel."""
    if isinstance(failure, grpc.RpcError):
        return from_status(address, failure)
    return broken(address, str(failure))
