"""Each client's claims a second and lone latency, as a table. clients/run.sh installs what it needs."""

import argparse
import asyncio
import json
import statistics
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import nxkv
import redis.asyncio
from stores import HOST, Nxkv, output

TTL_S = 600
# A load returns the seconds that each of its claims took.
Load = Callable[[Nxkv, int, float], list[float]]


def with_threads(claim: Callable[[str], object], callers: int, seconds: float) -> list[float]:
    def caller(_: int) -> list[float]:
        prefix, took = uuid.uuid4().hex, list[float]()
        while (start := time.perf_counter()) < end:
            assert claim(f"{prefix}{len(took)}")
            took.append(time.perf_counter() - start)
        return took

    claim("warm")
    end = time.perf_counter() + seconds
    with ThreadPoolExecutor(callers) as pool:
        return [each for took in pool.map(caller, range(callers)) for each in took]


async def with_tasks(
    client: AbstractAsyncContextManager[object], claim: Callable[[str], Awaitable[object]], callers: int, seconds: float
) -> list[float]:
    async def caller() -> list[float]:
        prefix, took = uuid.uuid4().hex, list[float]()
        while (start := time.perf_counter()) < end:
            assert await claim(f"{prefix}{len(took)}")
            took.append(time.perf_counter() - start)
        return took

    async with client:
        await claim("warm")
        end = time.perf_counter() + seconds
        return [each for took in await asyncio.gather(*(caller() for _ in range(callers))) for each in took]


def endpoints(store: Nxkv) -> str:
    return ",".join(map(store.address, store.nodes))


def blocking(store: Nxkv, callers: int, seconds: float) -> list[float]:
    with nxkv.Client(endpoints(store)) as kv:
        return with_threads(lambda key: kv.set_nx(key, "v", TTL_S), callers, seconds)


def redis_py(store: Nxkv, callers: int, seconds: float) -> list[float]:
    with redis.Redis(host=HOST, port=store.ports[store.leader()][1]) as kv:
        return with_threads(lambda key: kv.set(key, "v", nx=True, ex=TTL_S), callers, seconds)


def asynchronous(store: Nxkv, callers: int, seconds: float) -> list[float]:
    kv = nxkv.AsyncClient(endpoints(store))
    return asyncio.run(with_tasks(kv, lambda key: kv.set_nx(key, "v", TTL_S), callers, seconds))


def redis_py_asyncio(store: Nxkv, callers: int, seconds: float) -> list[float]:
    kv = redis.asyncio.Redis(host=HOST, port=store.ports[store.leader()][1])
    return asyncio.run(with_tasks(kv, lambda key: kv.set(key, "v", nx=True, ex=TTL_S), callers, seconds))


def go(library: str) -> Load:
    def load(store: Nxkv, callers: int, seconds: float) -> list[float]:
        address = endpoints(store) if library == "nxkv" else store.address(store.leader(), 1)
        return list(json.loads(output("go-claims", library, address, str(callers), f"{seconds}s")))

    return load


LOADS: dict[str, Load] = {
    "Python `Client`": blocking,
    "redis-py": redis_py,
    "Python `AsyncClient`": asynchronous,
    "redis-py, asyncio": redis_py_asyncio,
    "Go": go("nxkv"),
    "go-redis": go("redis"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, required=True, help="where the nodes keep their data")
    parser.add_argument("--seconds", type=float, default=3, help="the length of each run")
    parser.add_argument("--rounds", type=int, default=3, help="how often the clients take turns; the median is shown")
    parser.add_argument("--callers", type=int, default=64, help="threads, tasks or goroutines that share one client")
    options = parser.parse_args()

    rates: dict[str, list[float]] = {name: [] for name in LOADS}
    lone: dict[str, list[float]] = {name: [] for name in LOADS}
    with Nxkv(options.scratch) as store:
        for _ in range(options.rounds):
            for name, load in LOADS.items():
                lone[name] += load(store, 1, options.seconds)
                rates[name].append(len(load(store, options.callers, options.seconds)) / options.seconds)
    print(f"| Client | Claims a second, {options.callers} callers | One caller's p50 / p99, ms |\n|---|---|---|")
    for name in LOADS:
        p50, p99 = (statistics.quantiles(lone[name], n=100)[rank - 1] * 1000 for rank in (50, 99))
        print(f"| {name} | {statistics.median(rates[name]):,.0f} | {p50:.2f} / {p99:.2f} |")


if __name__ == "__main__":
    main()
