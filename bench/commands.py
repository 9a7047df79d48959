"""Sends Redis commands to a node of nxkv, in pipelines."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from redis import Redis
from stores import HOST, Nxkv

Command = tuple[object, ...]
PIPELINE = 500


def connect(store: Nxkv, node: int = 0) -> Redis:
    return Redis(HOST, store.ports[node][1], socket_timeout=None)


def replies(client: Redis, commands: Iterable[Command]) -> Iterator[object]:
    rest = iter(commands)
    while some := list(islice(rest, PIPELINE)):
        pipeline = client.pipeline(transaction=False)
        for command in some:
            pipeline.execute_command(*command)  # type: ignore[no-untyped-call]
        yield from pipeline.execute()


def send(client: Redis, commands: Iterable[Command]) -> None:
    for _ in replies(client, commands):
        pass


def check_values(client: Redis, expected: Mapping[str, object]) -> None:
    """None stands for a key that must be absent."""
    for (key, value), found in zip(expected.items(), replies(client, (("GET", it) for it in expected)), strict=True):
        if found != value:
            raise AssertionError(f"{key} does not hold what it should")


def member(number: int) -> str:
    return f"member:{number:025}"
