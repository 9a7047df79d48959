"""Background work whose result is wanted."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from ._runtime import Runtime

T = TypeVar("T")


class Job(Generic[T]):
    """It goes on when a wait for it times out or is interrupted, and ends with the client."""

    def __init__(self, runtime: Runtime, work: Callable[[], Awaitable[T]]) -> None:
        self._outcome: Future[T] = Future()
        self._ended = runtime.signal()
        runtime.spawn(self._run(work))

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            self._outcome.set_result(await work())
        except BaseException as error:  # noqa: BLE001 - result() raises it
            self._outcome.set_exception(error)
        self._ended.notify()

    async def wait(self, timeout: float) -> bool:
        """Returns whether it has ended."""
        return await self._ended.wait(self._outcome.done, timeout)

    def result(self) -> T:
        """Returns or raises what the work did, once it has ended."""
        return self._outcome.result(0)
