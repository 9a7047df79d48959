"""What it costs to read keys and members that have reached sled, on one node of each build."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from hashlib import md5, sha256
from pathlib import Path

from commands import PIPELINE, Command, check_values, connect, member, send
from costs import Cost, cost, list_fill, push_or_pop, scored, sorted_set_fill
from stores import Nxkv, wait_until
from tables import table_head, table_row

MEMBERS = 1_000_000
# `nxkv bench` writes most keys, but does not tell their names. One key in so many is written here.
KNOWN_SHARE = 10
# The keys that are written in one turn, so that the known ones are of all ages.
SLICE = 100_000
# The present keys, and the absent ones, that are checked at each size.
CHECKED_KEYS = 1_000


def key(number: int) -> str:
    """Like those of `nxkv bench`, and all over them."""
    return "nxkv-bench:" + md5(b"%d" % number, usedforsecurity=False).hexdigest()[:21]


def value(number: int) -> bytes:
    return sha256(b"%d" % number).hexdigest().encode()


def check(store: Nxkv, known: int) -> None:
    """The loads do not look at their replies, so this shows that their GETs find what they should."""
    present = {key(number): value(number) for number in random.sample(range(known), min(known, CHECKED_KEYS))}
    check_values(connect(store), {**present, **{key(-1 - number): None for number in range(CHECKED_KEYS)}})


def pattern(digits: int) -> str:
    return f"nxkv-bench:{random.getrandbits(4 * digits):0{digits}x}*"


def loads(known: int) -> list[tuple[str, int, Callable[[int], Command]]]:
    """Each one's name, depth of pipeline and commands. The writes come last, as they unsettle."""
    any_of = random.randrange
    return [
        ("GET of a present key", PIPELINE, lambda _: ("GET", key(any_of(known)))),
        ("GET of an absent key", PIPELINE, lambda _: ("GET", key(-1 - any_of(1 << 40)))),
        ("KEYS, a millionth of all", 16, lambda _: ("KEYS", pattern(5))),
        ("KEYS, one in 4,096", 1, lambda _: ("KEYS", pattern(3))),
        ("SCAN, a page of 256", 16, lambda _: ("SCAN", 0, "MATCH", pattern(2), "COUNT", 256)),
        ("LINDEX", PIPELINE, lambda _: ("LINDEX", "list", any_of(MEMBERS))),
        ("ZSCORE", PIPELINE, lambda _: ("ZSCORE", "set", member(any_of(MEMBERS)))),
        ("ZRANGEBYSCORE of 10", PIPELINE, lambda _: ("ZRANGEBYSCORE", "set", random.random(), 1, "LIMIT", 0, 10)),
        ("RPUSH and LPOP in turn", PIPELINE, push_or_pop),
        ("ZADD of a new score", PIPELINE, lambda _: scored([any_of(MEMBERS)])),
    ]


def grow(store: Nxkv, before: int, size: int) -> None:
    for first in range(before, size, SLICE):
        end = min(size, first + SLICE)
        known = range(first // KNOWN_SHARE, end // KNOWN_SHARE)
        send(connect(store), (("SET", key(number), value(number)) for number in known))
        store.bench("claims", "--via=redis", "--pipeline=16", "--timeout=1m", f"--count={end - first - len(known)}")


def is_idle(store: Nxkv) -> bool:
    before = store.cpu_seconds(0)
    time.sleep(0.5)
    return store.metric(0, "buffered_bytes") == 0 and store.cpu_seconds(0) - before < 0.05


def cache_files(store: Nxkv) -> None:
    """The kernel may have dropped some of sled's files from its cache while the other builds were at work."""
    for path in (store.dir / "0" / "state").rglob("db"):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def least_cost(stores: list[Nxkv], turn: Callable[[int], Command], depth: int, seconds: int) -> Iterator[Cost]:
    """Each build's best second. They take turns, so that a slow spell of the machine meets them all."""
    for store in stores:
        cache_files(store)
    rounds = [[cost(store, turn, depth, 1) for store in stores] for _ in range(seconds)]
    return map(min, zip(*rounds, strict=True))


def settled(scratch: Path, builds: list[str], sizes: list[int], seconds: int) -> None:
    """A cell has the caller's wait and the node's CPU time for one command, in microseconds."""
    table_head("Keys", "Command", *(f"{build}: wait / CPU, µs" for build in builds))
    with ExitStack() as nodes:
        stores = [nodes.enter_context(Nxkv(scratch, nodes=1, binary=build)) for build in builds]
        for store in stores:
            send(connect(store), [*list_fill(MEMBERS), *sorted_set_fill(MEMBERS)])
        for before, size in zip([0, *sizes], sizes, strict=False):
            for store in stores:
                grow(store, before, size)
            wait_until("the keys to settle", lambda: all(map(is_idle, stores)))
            for name, depth, turn in loads(size // KNOWN_SHARE):
                costs = least_cost(stores, turn, depth, seconds)
                table_row(f"{size:,}", name, *(f"{it.wait:,.1f} / {it.cpu:,.1f}" for it in costs))
            for store in stores:
                check(store, size // KNOWN_SHARE)
