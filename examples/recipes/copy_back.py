"""Copies every key of nxkv to a new, empty Redis. Nothing may write to either meanwhile.

Usage: FROM_URL=redis://nxkv:7501 TO_URL=redis://redis:6379 python3 copy_back.py

It needs redis-py. The URLs name no database, and are variables because they may hold passwords.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

PAGE = 500


def page(source: Any, key: bytes, kind: bytes, position: int, count: int) -> tuple[int, list[Any]]:
    """The next position, or 0 at the end, and the arguments that add these members."""
    if kind == b"list":
        elements = source.lrange(key, position, position + count - 1)
        return position + count if len(elements) == count else 0, elements
    if kind == b"set":
        position, members = source.sscan(key, position, count=count)
        return position, members
    if kind == b"hash":
        position, fields = source.hscan(key, position, count=count)
        return position, [word for pair in fields.items() for word in pair]
    position, scored = source.zscan(key, position, count=count)
    return position, [word for member, score in scored for word in (score, member)]


def pages(source: Any, key: bytes, kind: bytes) -> Iterator[list[Any]]:
    position, count = 0, PAGE
    while True:
        try:
            position, words = page(source, key, kind, position, count)
        except redis.ResponseError:
            # nxkv bounds a reply, so large members have to come a few at a time.
            if count == 1:
                raise
            count //= 2
            continue
        if words:
            yield words
        if position == 0:
            return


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
        for words in pages(source, key, kind):
            target.execute_command(add, key, *words)
    if ttl_ms >= 0:
        # It may have expired part of the way through.
        target.pexpire(key, ttl_ms + 1 if source.exists(key) else 0)


def connect(variable: str, db: int) -> Any:
    if variable not in os.environ:
        sys.exit(__doc__)
    # With no retries, since a second RPUSH would double its elements.
    pool = redis.ConnectionPool.from_url(os.environ[variable].strip(), retry=Retry(NoBackoff(), 0))
    if pool.connection_kwargs.get("db", 0) != 0:
        sys.exit(f"{variable} must name no database: each is copied to the one with its number")
    # As an argument of from_url, it would give way to a /0 in the URL.
    pool.connection_kwargs["db"] = db
    return redis.Redis(connection_pool=pool)


def main() -> None:
    if connect("TO_URL", 0).info("keyspace"):
        sys.exit("the Redis in TO_URL is not empty; start a new one")
    copied = 0
    for name in connect("FROM_URL", 0).info("keyspace"):
        source, target = (connect(variable, int(name.removeprefix("db"))) for variable in ("FROM_URL", "TO_URL"))
        for key in source.scan_iter(count=PAGE):
            copy(source, target, key)
            copied += 1
    print(f"copied {copied} keys")


if __name__ == "__main__":
    main()
