"""The key commands, as steps of a transaction. Each is also a method of the clients."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from . import _limits as limits
from ._errors import InvalidError
from ._limits import Data, Duration
from ._results import Claim, Item, Lifetime, Page, ValueType, Written, item, seconds_left
from .v1 import kv_pb2 as pb

__all__ = ["Op", "delete", "expire", "get", "get_set", "incr", "persist", "scan", "set", "set_nx", "ttl"]

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Op(Generic[T_co]):
    """One step, and how to read its result."""

    kind: str
    """Its field in the protocol's `Operation` and `OperationResult`."""
    request: Any
    decode: Callable[[Any], T_co] = field(repr=False)

    @property
    def writes(self) -> bool:
        return self.kind not in ("get", "ttl", "scan")


def _item(reply: Any, name: str) -> Item | None:
    return item(getattr(reply, name)) if reply.HasField(name) else None


def _value(data: Data | None) -> bytes | None:
    return None if data is None else limits.value(data)


def _ttl_ms(ttl: Duration | None) -> int | None:
    return None if ttl is None else limits.ttl_ms(ttl)


def get(key: Data) -> Op[Item | None]:
    """Reads a key."""
    return Op("get", pb.GetRequest(key=limits.key(key)), lambda reply: _item(reply, "item"))


def set(
    key: Data,
    value: Data,
    *,
    ttl: Duration | None = None,
    keep_ttl: bool = False,
    if_absent: bool = False,
    if_present: bool = False,
    if_equal: Data | None = None,
    if_not_equal: Data | None = None,
    return_previous: bool = False,
) -> Op[Written]:
    """Stores a value, on at most one condition. Without `ttl` or `keep_ttl`, the key does not expire."""
    if ttl is not None and keep_ttl:
        raise InvalidError("give ttl or keep_ttl, not both")
    flags = {"keep_ttl": keep_ttl, "if_absent": if_absent, "if_present": if_present}
    if sum(map(bool, (if_absent, if_present, if_equal is not None, if_not_equal is not None))) > 1:
        raise InvalidError("give at most one of if_absent, if_present, if_equal and if_not_equal")
    request = pb.SetRequest(
        key=limits.key(key),
        value=limits.value(value),
        ttl_ms=_ttl_ms(ttl),
        if_equal=_value(if_equal),
        if_not_equal=_value(if_not_equal),
        return_previous=return_previous,
    )
    # Even a false member of a oneof would displace the one that is meant.
    for flag in filter(flags.get, flags):
        setattr(request, flag, True)
    return Op("set", request, lambda reply: Written(reply.token if reply.set else 0, _item(reply, "previous")))


def set_nx(key: Data, value: Data, ttl: Duration | None = None) -> Op[Claim]:
    """Stores a value if the key is absent. Of all who race for one key, exactly one gets a true `Claim`."""
    request = pb.SetNxRequest(key=limits.key(key), value=limits.value(value), ttl_ms=_ttl_ms(ttl))
    return Op("set_nx", request, lambda reply: Claim(reply.token if reply.set else 0, _item(reply, "holder")))


def get_set(key: Data, value: Data) -> Op[Item | None]:
    """Stores a value, clears the TTL, and returns what was there."""
    request = pb.GetSetRequest(key=limits.key(key), value=limits.value(value))
    return Op("get_set", request, lambda reply: _item(reply, "previous"))


def delete(*keys: Data, if_equal: Data | None = None) -> Op[int]:
    """Deletes keys in one step, or those of them that hold `if_equal`. Returns how many went."""
    if not keys:
        raise InvalidError("a delete needs at least one key")
    request = pb.DelRequest(keys=[limits.key(key) for key in keys], if_equal=_value(if_equal))
    return Op("del", request, lambda reply: reply.deleted)


def expire(key: Data, ttl: Duration) -> Op[bool]:
    """Gives a key a new TTL. False if it is absent."""
    return Op("expire", pb.ExpireRequest(key=limits.key(key), ttl_ms=limits.ttl_ms(ttl)), lambda reply: reply.changed)


def persist(key: Data) -> Op[bool]:
    """Removes a key's TTL. False if it is absent or had none."""
    return Op("persist", pb.PersistRequest(key=limits.key(key)), lambda reply: reply.changed)


def ttl(key: Data) -> Op[Lifetime | None]:
    """Tells how long a key has left and what it holds. None if it is absent."""
    request = pb.TtlRequest(key=limits.key(key))
    return Op("ttl", request, lambda it: Lifetime(seconds_left(it), ValueType(it.type)) if it.exists else None)


def incr(key: Data, by: int = 1) -> Op[int]:
    """Adds to a decimal integer, keeps its TTL, and returns the sum. An absent key counts as 0."""
    request = pb.IncrRequest(key=limits.key(key), by=limits.integer("the increment", by, -(2**63), 2**63 - 1))
    return Op("incr", request, lambda reply: reply.value)


def scan(prefix: Data = "", *, after: Data | None = None, limit: int = 1000, keys_only: bool = False) -> Op[Page]:
    """Reads one page of the keys with a prefix, in byte order. It may be shorter than `limit`, even empty."""
    request = pb.ScanRequest(
        prefix=limits.key(prefix),
        after=None if after is None else limits.key(after),
        limit=limits.integer("the limit", limit, 1, 10_000),
        keys_only=keys_only,
    )

    def decode(reply: pb.ScanResponse) -> Page:
        return Page([item(it) for it in reply.items], reply.next_after if reply.HasField("next_after") else None)

    return Op("scan", request, decode)
