"""What calls return."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from .v1 import kv_pb2, watch_pb2


class ValueType(Enum):
    """What a key holds. Only the Redis port can reach the members of a collection."""

    STRING = kv_pb2.STRING
    HASH = kv_pb2.HASH
    LIST = kv_pb2.LIST
    SET = kv_pb2.SET
    SORTED_SET = kv_pb2.SORTED_SET


@dataclass(frozen=True, slots=True)
class Item:
    """A key and what it holds."""

    key: bytes
    value: bytes
    ttl: float | None
    """Seconds left, if it expires."""
    revision: int
    """The revision of its last change."""
    token: int
    """The fencing token: the revision at which it took this value."""
    type: ValueType


@dataclass(frozen=True, slots=True)
class Claim:
    """The result of `set_nx`, which is true for the winner."""

    token: int
    """The winner's fencing token, or 0."""
    holder: Item | None
    """What a loser found."""

    def __bool__(self) -> bool:
        return self.token != 0


@dataclass(frozen=True, slots=True)
class Written:
    """The result of `set`, which is true if the value was stored."""

    token: int
    """The key's new fencing token, or 0."""
    previous: Item | None
    """What it held, if that was asked for."""

    def __bool__(self) -> bool:
        return self.token != 0


@dataclass(frozen=True, slots=True)
class Lifetime:
    """The result of `ttl`, for a key that is present."""

    seconds: float | None
    """None if it does not expire."""
    type: ValueType


@dataclass(frozen=True, slots=True)
class Page:
    """The result of `op.scan`."""

    items: list[Item]
    next_after: bytes | None
    """The `after` of the next page, if there is one."""


@dataclass(frozen=True, slots=True)
class TxnResult:
    """What a transaction did. It is true if every guard held."""

    succeeded: bool
    results: list[Any]
    """One for each operation that ran."""
    revision: int

    def __bool__(self) -> bool:
        return self.succeeded


class EventKind(Enum):
    """What can happen to a key. A FLUSH deletes every key of the database."""

    PUT = watch_pb2.Event.PUT
    DELETE = watch_pb2.Event.DELETE
    EXPIRE = watch_pb2.Event.EXPIRE
    FLUSH = watch_pb2.Event.FLUSH


@dataclass(frozen=True, slots=True)
class Event:
    """One change. Only a PUT has a value, a token and a type."""

    kind: EventKind
    key: bytes
    value: bytes
    revision: int
    token: int
    type: ValueType


@dataclass(frozen=True, slots=True)
class Leader:
    """Who leads an election. The fencing token rises with each leader."""

    name: str
    token: int


class Loss(Enum):
    """Why a lock can no longer be trusted."""

    UNRENEWED = "it could not be renewed in time"
    GONE = "it was deleted or taken over"
    RELEASED = "it was released"
    CLOSED = "its client was closed, or belongs to the process that this one was forked from"


def seconds_left(message: kv_pb2.Item | kv_pb2.TtlResponse) -> float | None:
    return message.ttl_ms / 1000 if message.HasField("ttl_ms") else None


def item(it: kv_pb2.Item) -> Item:
    return Item(it.key, it.value, seconds_left(it), it.revision, it.token, ValueType(it.type))


def event(it: watch_pb2.Event) -> Event:
    return Event(EventKind(it.kind), it.key, it.value, it.revision, it.token, ValueType(it.type))
