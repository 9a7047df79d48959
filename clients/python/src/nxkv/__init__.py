"""The client for nxkv, a replicated store for locks, idempotency keys and leader election.

    with nxkv.Client("a:7401,b:7401,c:7401") as kv:
        if claim := kv.set_nx("pay/7", "ann", ttl=60):
            print(claim.token)
        with kv.lock("job", ttl=10) as lock:
            print(lock.token, kv.incr("runs"))

`AsyncClient` has the same methods, for asyncio. Keys and values are `bytes`, and a `str` is sent as UTF-8.
Durations are seconds or a `timedelta`.
"""

# The logic is written once, as coroutines over a `Runtime`, and each module uses only those below it.
#
#   _client, _async_client    the blocking client and the asyncio one, with what they share in _base
#   _once, _election          recipes
#   _lock, _watch             what lasts longer than a call
#   _core, _session           retries under one request id
#   _router                   which cluster, and which of its nodes
#   _threads, _asyncio        the two runtimes
#   _fork                     keeping gRPC usable in a forked child

from . import guard, op
from ._async_client import AsyncClient, AsyncLock, AsyncWatch
from ._client import Client, Lock, Watch
from ._errors import (
    ClosedError,
    Error,
    ForbiddenError,
    ForkError,
    FullError,
    HistoryGoneError,
    InvalidError,
    LockBusyError,
    LockLostError,
    NotANumberError,
    NotStoredError,
    Outcome,
    OverloadedError,
    RefusedError,
    SessionExpiredError,
    StaleRequestError,
    UnauthenticatedError,
    UnavailableError,
    UnderWayError,
    WrongTypeError,
)
from ._results import Claim, Event, EventKind, Item, Leader, Lifetime, Loss, Page, TxnResult, ValueType, Written
from ._settings import LOCAL_ENDPOINTS

__all__ = [
    "LOCAL_ENDPOINTS",
    "AsyncClient",
    "AsyncLock",
    "AsyncWatch",
    "Claim",
    "Client",
    "ClosedError",
    "Error",
    "Event",
    "EventKind",
    "ForbiddenError",
    "ForkError",
    "FullError",
    "HistoryGoneError",
    "InvalidError",
    "Item",
    "Leader",
    "Lifetime",
    "Lock",
    "LockBusyError",
    "LockLostError",
    "Loss",
    "NotANumberError",
    "NotStoredError",
    "Outcome",
    "OverloadedError",
    "Page",
    "RefusedError",
    "SessionExpiredError",
    "StaleRequestError",
    "TxnResult",
    "UnauthenticatedError",
    "UnavailableError",
    "UnderWayError",
    "ValueType",
    "Watch",
    "Written",
    "WrongTypeError",
    "guard",
    "op",
]
