"""Copies every key of nxkv to an empty Redis. Nothing may write to either meanwhile.

Usage: FROM_URL=redis://nxkv:7501 TO_URL=redis://redis:6379 python3 copy_back.py

It needs redis-py. The URLs name no database, and are variables because they may hold passwords.
"""

import os
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

PAGE = 500


def members(source: Any, key: bytes, kind: bytes) -> Iterator[tuple[Any, ...]]:
    """For each member, the arguments that add it."""
    if kind == b"hash":
        yield from source.hscan_iter(key, count=PAGE)
    elif kind == b"set":
        yield from ((member,) for member in source.sscan_iter(key, count=PAGE))
    elif kind == b"zset":
        yield from ((score, member) for member, score in source.zscan_iter(key, count=PAGE))
    else:
        for start in range(0, source.llen(key), PAGE):
            yield from ((element,) for element in source.lrange(key, start, start + PAGE - 1))


def copy(source: Any, target: Any, key: bytes) -> None:
    # Read before the value and set after it, a TTL can only come out longer.
    kind, ttl_ms = source.pipeline().type(key).pttl(key).execute()
    if kind == b"none":
        return
    if kind == b"string":
        if (value := source.get(key)) is not None:
            target.set(key, value)
    else:
        add = {b"hash": "HSET", b"set": "SADD", b"zset": "ZADD", b"list": "RPUSH"}[kind]
        rest = members(source, key, kind)
        while page := list(islice(rest, PAGE)):
            target.execute_command(add, key, *(word for member in page for word in member))
    if ttl_ms >= 0:
        # It may have expired part of the way through.
        target.pexpire(key, ttl_ms + 1 if source.exists(key) else 0)


def connect(variable: str, db: int) -> Any:
    if variable not in os.environ:
        sys.exit(__doc__)
    # With no retries, since a second RPUSH would double its elements.
    return redis.Redis.from_url(os.environ[variable].strip(), db=db, retry=Retry(NoBackoff(), 0))


def main() -> None:
    if connect("TO_URL", 0).info("keyspace"):
        sys.exit("Redis is not empty; its keys are out of date, so flush it first")
    copied = 0
    for name in connect("FROM_URL", 0).info("keyspace"):
        source, target = (connect(variable, int(name.removeprefix("db"))) for variable in ("FROM_URL", "TO_URL"))
        for key in source.scan_iter(count=PAGE):
            copy(source, target, key)
            copied += 1
    print(f"copied {copied} keys")


if __name__ == "__main__":
    main()
