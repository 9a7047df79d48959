"""When to try again, and what to say on giving up.

| An attempt ends with                                  | Then                                           |
|-------------------------------------------------------|------------------------------------------------|
| a reply                                               | that is the result, whatever came before       |
| no connection, no answer, or `UnavailableError`       | choose a node anew and try again               |
| `OverloadedError`                                     | try again, unless a lock call was turned away  |
| `SessionExpiredError`, and no attempt is in doubt     | try again in a new session                     |
| any other failure, or the deadline                    | give up                                        |

An attempt whose outcome is unknown may still be applied later. So from then on the call's outcome is unknown
too, even if every later attempt is plainly refused.
"""

import random
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from enum import Enum, auto
from typing import Any, TypeVar

from google.protobuf.message import Message

from . import _limits as limits
from ._errors import (
    ClosedError,
    Error,
    FullError,
    InvalidError,
    NotANumberError,
    Outcome,
    OverloadedError,
    SessionExpiredError,
    UnavailableError,
    WrongTypeError,
)
from ._fork import gate
from ._results import TxnResult
from ._router import NO_CLUSTER, Node, Router
from ._runtime import Runtime
from ._session import Session
from .guard import Guard
from .op import Op
from .v1 import kv_pb2, lock_pb2

T = TypeVar("T")
M = TypeVar("M", bound=Message)


class Effect(Enum):
    """What sending a call does."""

    READ = auto()
    # The same however often it is sent.
    IDEMPOTENT = auto()
    # As that, thanks to a request id, under which every attempt gets the first one's reply.
    IDENTIFIED = auto()


class Core:
    """All that a client is in one process."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.router = Router(runtime)
        self.db = runtime.settings.db
        self.timeout = runtime.settings.timeout
        self._session: Session | None = None
        self._opening = threading.Lock()
        self._opened = runtime.signal()
        gate.owns_channels(self)

    async def run(self, op: Op[T]) -> T:
        result: T = (await self.txn((), (op,), ())).results[0]
        return result

    async def txn(
        self,
        when: Iterable[Guard],
        then: Iterable[Op[Any]],
        otherwise: Iterable[Op[Any]],
        timeout: float | None = None,
    ) -> TxnResult:
        when, then, otherwise = list(when), list(then), list(otherwise)
        if not all(isinstance(guard, Guard) for guard in when):
            raise InvalidError("a transaction's guards must come from nxkv.guard, or be a lock's fence")
        request = kv_pb2.TxnRequest(guards=[guard.condition for guard in when])
        for guard, condition in zip(when, request.guards, strict=True):
            condition.db = self.db if guard.db is None else guard.db
        for steps, ops in ((request.then, then), (request.otherwise, otherwise)):
            for op in ops:
                if not isinstance(op, Op):
                    raise InvalidError(f"a transaction's steps come from nxkv.op, and one is {type(op).__name__}")
                step = getattr(steps.add(), op.kind)
                step.CopyFrom(op.request)
                step.db = self.db
        if request.ByteSize() > limits.REQUEST_BYTES_MAX:
            raise InvalidError(f"the request has {request.ByteSize():,} bytes, and the limit is 4 MiB")

        if any(op.writes for op in then + otherwise):
            reply = await self.exactly_once("Kv/Txn", request, kv_pb2.TxnResponse, timeout)
        else:
            reply = await self.retry(
                Effect.READ, lambda node, end: self.send(node, end, "Kv/Txn", request, kv_pb2.TxnResponse), timeout
            )
        ran = zip(then if reply.succeeded else otherwise, reply.results, strict=True)
        return TxnResult(reply.succeeded, [op.decode(getattr(result, op.kind)) for op, result in ran], reply.revision)

    async def exactly_once(
        self,
        method: str,
        request: kv_pb2.TxnRequest | lock_pb2.ReleaseRequest,
        reply: type[M],
        timeout: float | None = None,
    ) -> M:
        """Sends a write under one request id until it is answered."""
        session: Session | None = None

        async def attempt(node: Node, end: float) -> M:
            nonlocal session
            if session is None:
                session = self._session or await self._open_session(node, end)
                request.id.CopyFrom(session.begin())
            try:
                # A restore keeps no session, so the new cluster could not tell whether this write has run.
                if node.cluster_id not in (session.cluster_id, NO_CLUSTER):
                    raise SessionExpiredError("the client's cluster was replaced by a restored one during the write")
                return await self.send(node, end, method, request, reply)
            except SessionExpiredError as error:
                if self._session is session:
                    self._session = None
                session = None
                raise error.with_outcome(Outcome.NOT_APPLIED) from None

        try:
            return await self.retry(Effect.IDENTIFIED, attempt, timeout)
        finally:
            if session is not None:
                session.end(request.id)

    async def _open_session(self, node: Node, end: float) -> Session:
        """Callers take turns, so that a crowd of first writes opens one session."""
        while (session := self._session) is None:
            if not self._opening.acquire(blocking=False):
                if not await self._opened.wait(lambda: not self._opening.locked(), end - time.monotonic()):
                    raise UnavailableError(f"{node.address}: no answer in time")
                continue
            try:
                if self._session is None:
                    request = kv_pb2.OpenSessionRequest()
                    reply = await self.send(node, end, "Kv/OpenSession", request, kv_pb2.OpenSessionResponse)
                    self._session = Session(reply.session, node.cluster_id)
            except Error as error:
                raise error.with_outcome(Outcome.NOT_APPLIED) from None
            finally:
                self._opening.release()
                self._opened.notify()
        return session

    async def send(self, node: Node, end: float, method: str, request: Message, reply: type[M]) -> M:
        """One attempt, which is over by `end`."""
        self.router.check(node)
        try:
            data, follower = await node.channel.call(
                f"/nxkv.v1.{method}", request.SerializeToString(), node.headers, end - time.monotonic()
            )
        except Error:
            self.router.check(node, Outcome.UNKNOWN)
            raise
        # Whatever a cluster says once the client has left it does not count.
        self.router.check(node, Outcome.UNKNOWN)
        if follower:
            self.router.seek_leader()
        return reply.FromString(data)

    async def retry(
        self,
        effect: Effect,
        attempt: Callable[[Node, float], Awaitable[T]],
        timeout: float | None = None,
        in_line_until: float | None = None,
    ) -> T:
        """Makes attempts until the timeout. For a call that waits for a lock, that counts from `in_line_until`."""
        timeout = self.timeout if timeout is None else timeout
        deadline = max(time.monotonic(), in_line_until or 0) + timeout
        error: Error | None = None
        in_doubt, pause = False, 0.0
        while True:
            node = None
            try:
                if pause:
                    await self.runtime.sleep(pause * random.uniform(0.5, 1))
                self.runtime.check()
                if (node := await self.router.node(deadline)) is None:
                    break
                start = max(time.monotonic(), in_line_until or 0)
                return await attempt(node, min(start + limits.ATTEMPT_TIMEOUT, deadline))
            except Error as failure:
                first, error = error is None, failure
            if effect is Effect.IDENTIFIED and isinstance(error, NotANumberError | WrongTypeError | FullError):
                # Only the state machine refuses like this, so it is the write's one real reply.
                raise error
            in_doubt |= effect is not Effect.READ and error.outcome is Outcome.UNKNOWN
            if isinstance(error, UnavailableError):
                if node is not None:
                    self.router.abandon(node)
            elif isinstance(error, OverloadedError):
                if in_line_until is not None and not in_doubt:
                    break
            elif in_doubt or not isinstance(error, SessionExpiredError):
                break
            pause = 0 if first else min(max(pause * 2, limits.RETRY_PAUSE_MIN), limits.RETRY_PAUSE_MAX)
            if time.monotonic() + pause + min(limits.RETRY_TIME_MIN, timeout / 4) >= deadline:
                break
        if self.runtime.closed:
            error = ClosedError("the client is closed")
        error = error or UnavailableError(f"no answer from {', '.join(self.runtime.settings.addresses)}")
        raise error.with_outcome(Outcome.UNKNOWN if in_doubt else Outcome.NOT_APPLIED)
