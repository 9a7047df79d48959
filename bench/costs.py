"""What a command costs its caller and its node, and the loads that measure it on large collections."""

import random
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from commands import PIPELINE, Command, connect, member, send
from stores import Nxkv

DEPTHS = (1, 16, PIPELINE)


class Cost(NamedTuple):
    """Microseconds for each command. The CPU time is the node's, with sled's work in the background."""

    wait: float
    cpu: float


def cost(store: Nxkv, turn: Callable[[int], Command], depth: int, seconds: float) -> Cost:
    """Of the commands that `turn` gives, on node 0 and in pipelines of this depth."""
    client, began, cpu, sent = connect(store), time.monotonic(), store.cpu_seconds(0), 0
    while (took := time.monotonic() - began) < seconds:
        send(client, map(turn, range(sent, sent + depth)))
        sent += depth
    return Cost(took * 1e6 / sent, (store.cpu_seconds(0) - cpu) * 1e6 / sent)


def costs(scratch: Path, fill: Iterable[Command], turn: Callable[[int], Command], seconds: int) -> list[Cost]:
    """With each depth of pipeline, once the load has run as long unmeasured."""
    with Nxkv(scratch, nodes=1) as store:
        send(connect(store), fill)
        return [[cost(store, turn, depth, seconds) for _ in range(2)][1] for depth in DEPTHS]


def list_fill(size: int) -> Iterable[Command]:
    return (("RPUSH", "list", *map(member, range(at, at + 100))) for at in range(0, size, 100))


def push_or_pop(turn: int) -> Command:
    return ("LPOP", "list") if turn % 2 else ("RPUSH", "list", member(turn))


def list_costs(scratch: Path, size: int, seconds: int) -> list[Cost]:
    return costs(scratch, list_fill(size), push_or_pop, seconds)


def scored(numbers: Iterable[int]) -> Command:
    return ("ZADD", "set", *(word for number in numbers for word in (random.random(), member(number))))


def sorted_set_fill(size: int) -> Iterable[Command]:
    return (scored(range(at, at + 100)) for at in range(0, size, 100))


def sorted_set_costs(scratch: Path, size: int, seconds: int) -> list[Cost]:
    return costs(scratch, sorted_set_fill(size), lambda _: scored([random.randrange(size)]), seconds)
