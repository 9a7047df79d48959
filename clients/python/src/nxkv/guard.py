"""Conditions on one key, for the `when` of a transaction."""

from dataclasses import dataclass

from . import _limits as limits
from ._limits import Data
from .v1 import kv_pb2

__all__ = ["Guard", "absent", "equal", "not_equal", "present", "revision", "token"]


@dataclass(frozen=True)
class Guard:
    """A condition. Only a lock's fence names a database: the others look in that of the transaction's client."""

    condition: kv_pb2.Guard
    db: int | None = None


def present(key: Data) -> Guard:
    """The key is present."""
    return Guard(kv_pb2.Guard(key=limits.key(key), exists=True))


def absent(key: Data) -> Guard:
    """The key is absent."""
    return Guard(kv_pb2.Guard(key=limits.key(key), exists=False))


def equal(key: Data, value: Data) -> Guard:
    """The key holds this value."""
    return Guard(kv_pb2.Guard(key=limits.key(key), equal=limits.value(value)))


def not_equal(key: Data, value: Data) -> Guard:
    """The key is absent or holds another value."""
    return Guard(kv_pb2.Guard(key=limits.key(key), not_equal=limits.value(value)))


def revision(key: Data, revision: int) -> Guard:
    """The key's last change has this revision. An absent key has 0."""
    return Guard(kv_pb2.Guard(key=limits.key(key), revision=limits.integer("a revision", revision)))


def token(key: Data, token: int) -> Guard:
    """The key is present and has this fencing token: its holder has not changed."""
    return Guard(kv_pb2.Guard(key=limits.key(key), token=limits.integer("a fencing token", token)))
