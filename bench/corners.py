"""What large collections cost, and how long a heavy neighbour holds up a lock."""

import random
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from redis import Redis
from stores import HOST, Nxkv

Command = tuple[object, ...]
PIPELINE = 500
DEPTHS = (1, 16, PIPELINE)
PURGE = (
    "local keys = redis.call('keys', 'cache:*') for _, key in ipairs(keys) do redis.call('del', key) end return #keys"
)


def connect(store: Nxkv, node: int = 0) -> Redis:
    return Redis(HOST, store.ports[node][1], socket_timeout=None)


def send(client: Redis, commands: Iterable[Command]) -> None:
    rest = iter(commands)
    while some := list(islice(rest, PIPELINE)):
        pipeline = client.pipeline(transaction=False)
        for command in some:
            pipeline.execute_command(*command)  # type: ignore[no-untyped-call]
        pipeline.execute()


def member(number: int) -> str:
    return f"member:{number:025}"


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


def hand_over_delay_ms(scratch: Path, keys: int) -> float:
    """How late a waiter gets a lock that expires just after so many other keys."""
    with Nxkv(scratch) as store:
        client = connect(store)
        due_ms = int(time.time() * 1000) + 5_000 + keys // 20
        pairs = (tuple(word for n in range(at, at + 100) for word in (member(n), 1)) for at in range(0, keys, 100))
        send(client, (("MSETEX", 100, *some, "PXAT", due_ms) for some in pairs))
        if time.time() * 1000 >= due_ms:
            raise RuntimeError("the keys expired before they were all stored")
        client.set("lock", "ann", pxat=due_ms + 50)
        if not client.execute_command("NX.LOCK", "lock", "bob", 1_000, "WAIT", 120_000):  # type: ignore[no-untyped-call]
            raise RuntimeError("the waiter did not get the lock")
        return time.time() * 1000 - (due_ms + 50)


def wait_beside_purge_ms(scratch: Path, runs: int) -> float:
    """The longest write of keys that soon expire, while a script deletes the 1,000 others that KEYS finds."""
    with Nxkv(scratch) as store, ThreadPoolExecutor() as pool:

        def purge() -> None:
            client = connect(store, 1)
            for _ in range(runs):
                client.mset({f"cache:{n}": 1 for n in range(1_000)})
                if client.eval(PURGE, 0) != 1_000:
                    raise RuntimeError("the script missed keys")

        purging, client, longest = pool.submit(purge), connect(store), 0.0
        while not purging.done():
            began = time.monotonic()
            client.set(f"other:{began}", 1, px=5)
            longest = max(longest, time.monotonic() - began)
        purging.result()
        return longest * 1000
