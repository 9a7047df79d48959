"""What data that stays costs: in speed, memory and disk, and in the time that a node takes to come back."""

import json
import random
import shutil
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from commands import check_values, connect, replies, send
from stores import NXKV, Nxkv, Redis, Store, output, redis_line, wait_until
from tables import table_head, table_row

MIB = 1 << 20
DAY_CLAIMS = ("claims", "--via=redis", "--callers=64", "--ttl=24h")
BRIEF_CLAIMS = ("claims", "--via=client", "--callers=256", "--ttl=10s")
# A key and a value of `nxkv bench`.
CLAIM_BYTES = 32 + 64
LARGE_VALUE_BYTES = 64 << 10
# The keys whose values a node must have after it has come back.
SAMPLE_KEYS = 100
REJOIN_LOAD_S = 60
SIZES = ("Peak memory, MiB", "Disk at the end, MiB", "Peak disk, MiB")


class Usage(NamedTuple):
    """Of one piece of work. Sizes are in MiB, and those of the node that took most."""

    seconds: float
    peak_memory: float
    disk: float
    peak_disk: float


class Contents(NamedTuple):
    """How many keys a store has, and some of them with their values."""

    keys: int
    sample: dict[str, object]


def contents_of(store: Nxkv, keys: int) -> Contents:
    client = connect(store)
    names = [it.decode() for it in replies(client, [("RANDOMKEY",)] * SAMPLE_KEYS) if isinstance(it, bytes)]
    values = list(replies(client, (("GET", name) for name in names)))
    if len(names) < SAMPLE_KEYS or None in values:
        raise AssertionError("a key that was drawn at random has no value")
    return Contents(keys, dict(zip(names, values, strict=True)))


def seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def usage_of(store: Store, work: Callable[[], object]) -> Usage:
    """The peak of memory is the kernel's, since each node started. The disk is looked at five times a second."""
    with ThreadPoolExecutor() as pool:
        running, disks, is_over = pool.submit(seconds_of, work), [], False
        while not is_over:
            is_over = bool(wait([running], timeout=0.2).done)
            disks.append(max(map(store.disk_mib, store.nodes)))
    seconds = running.result()
    return Usage(seconds, max(store.memory_mib(node, "VmHWM") for node in store.nodes), disks[-1], max(disks))


def sizes(usage: Usage, data_bytes: int) -> list[str]:
    """Each disk figure also as a multiple of the keys' and values' bytes."""
    disks = (f"{mib:,.0f} ({mib * MIB / data_bytes:.1f}x)" for mib in (usage.disk, usage.peak_disk))
    return [f"{usage.peak_memory:,.0f}", *disks]


def claim(store: Store, count: int) -> Usage:
    return usage_of(store, partial(store.bench, *DAY_CLAIMS, "--pipeline=16", f"--count={count}"))


def fill(scratch: Path, counts: list[int], runs: int) -> None:
    """Claims that stay for a day, on nxkv and on Redis in turn."""
    table_head("Keys", "Store", "Claims a second", "Of Redis's", *SIZES)
    for count in counts:
        samples: dict[type[Store], list[Usage]] = {Nxkv: [], Redis: []}
        for _ in range(runs):
            for kind, taken in samples.items():
                with kind(scratch) as store:
                    taken.append(claim(store, count))
        medians = {kind: Usage(*map(median, zip(*taken, strict=True))) for kind, taken in samples.items()}
        for kind, usage in medians.items():
            rates = [count / it.seconds / 1000 for it in samples[kind]]
            rate = f"{count / usage.seconds:,.0f} ({min(rates):.1f}-{max(rates):.1f}k)"
            ratio = f"{medians[Redis].seconds / usage.seconds:.2f}"
            table_row(f"{count:,}", kind.name, rate, ratio, *sizes(usage, count * CLAIM_BYTES))


def await_keys(store: Nxkv, node: int, contents: Contents) -> None:
    """Until the node answers a read, which shows that it has caught up. DBSIZE is a counter, so values are read too."""
    keys = contents.keys
    wait_until(f"a node to serve {keys} keys", lambda: redis_line(store.ports[node][1], "DBSIZE") == b":%d" % keys)
    check_values(connect(store, node), contents.sample)


def follower(store: Nxkv) -> int:
    wait_until("a leader", lambda: store.leader() in store.nodes)
    return (store.leader() + 1) % len(store.nodes)


def restart(store: Nxkv, nodes: list[int], contents: Contents) -> None:
    for node in nodes:
        store.stop(node, signal.SIGKILL)
    for node in nodes:
        store.start(node)
    for node in nodes:
        await_keys(store, node, contents)


def seconds_to_replace(store: Nxkv, contents: Contents) -> float:
    """From the start of an empty node in a follower's place, until it votes and serves."""
    node = follower(store)
    cluster = partial(output, NXKV, "cluster", f"--endpoints={store.address(store.leader())}")
    members = json.loads(cluster("status", "--json"))["members"]
    old = next(member["id"] for member in members if member["peer_address"] == store.address(node, 2))
    store.stop(node, signal.SIGKILL)
    cluster("remove", str(old))
    shutil.rmtree(store.dir / str(node))
    began = time.monotonic()
    store.start(node)
    store.await_live(node)
    cluster("add", store.address(node, 2), "--timeout=15m")
    await_keys(store, node, contents)
    return time.monotonic() - began


class Restored(Nxkv):
    """The cluster of one that a backup makes."""

    def __init__(self, scratch: Path, backup: Path, contents: Contents) -> None:
        super().__init__(scratch, nodes=1)
        self.backup, self.contents = backup, contents

    def start(self, node: int) -> None:
        output(NXKV, "restore", str(self.backup), f"--data-dir={self.dir / '0'}", f"--peer-listen={self.address(0, 2)}")
        super().start(node)

    def settle(self) -> None:
        await_keys(self, 0, self.contents)


def seconds_to_restore(store: Nxkv, contents: Contents) -> float:
    """From the start of `nxkv restore` until its node serves."""
    backup = store.dir / "backup"
    output(NXKV, "backup", str(backup), f"--endpoints={store.address(store.leader())}")
    began = time.monotonic()
    with Restored(store.dir, backup, contents):
        seconds = time.monotonic() - began
    backup.unlink()
    return seconds


def scale(scratch: Path, counts: list[int]) -> None:
    """One cluster is filled to each size in turn, and there loses a follower, all its nodes, and a disk."""
    waits = ("Follower killed, s", "All killed, s", "Node replaced, s", "Restore, s")
    table_head("Keys", "Claims a second", *SIZES, *waits)
    with Nxkv(scratch) as store:
        for before, count in zip([0, *counts], counts, strict=False):
            usage = claim(store, count - before)
            contents = contents_of(store, count)
            times = [
                seconds_of(partial(restart, store, [follower(store)], contents)),
                seconds_of(partial(restart, store, list(store.nodes), contents)),
                seconds_to_replace(store, contents),
                seconds_to_restore(store, contents),
            ]
            rate = f"{(count - before) / usage.seconds:,.0f}"
            table_row(f"{count:,}", rate, *sizes(usage, count * CLAIM_BYTES), *(f"{it:.1f}" for it in times))


def rejoin(scratch: Path, count: int) -> None:
    """A follower is killed while claims go on as fast as the cluster takes them. It has served once it answers reads."""
    table_head("Keys before the load", "Pipeline", "Claims a second", "Follower serves after, s")
    with ThreadPoolExecutor() as pool, Nxkv(scratch) as store:
        claim(store, count)
        sample = contents_of(store, count).sample
        for depth in (1, 16):
            node, leader = follower(store), store.leader()
            claims = (*DAY_CLAIMS, f"--pipeline={depth}", f"--duration={REJOIN_LOAD_S}s")
            keys = store.metric(leader, "keys")
            load = pool.submit(store.bench, *claims, node=leader)
            if wait([load], timeout=1).done:
                raise AssertionError(f"the load has ended early: {load.result()}")
            began = time.monotonic()
            store.stop(node, signal.SIGKILL)
            store.start(node)
            wait_until("a node to serve", partial(is_serving, store, node))
            check_values(connect(store, node), sample)
            served = f"{time.monotonic() - began:.1f}" + (", once the load had ended" if load.done() else "")
            table_row(f"{keys:,.0f}", depth, f"{load.result()['per_second']:,.0f}", served)


def is_serving(store: Nxkv, node: int) -> bool:
    return redis_line(store.ports[node][1], "DBSIZE").startswith(b":")


def large_values(scratch: Path, mib: int) -> None:
    """One node, with random values, which do not compress."""
    count = mib * MIB // LARGE_VALUE_BYTES
    table_head("Work", "Seconds", *SIZES)
    with Nxkv(scratch, nodes=1) as store:
        sample: dict[str, object] = {f"large:{it}": None for it in random.sample(range(count), min(count, SAMPLE_KEYS))}

        def in_groups() -> list[list[str]]:
            names = [f"large:{number}" for number in random.sample(range(count), count)]
            return [names[at : at + 16] for at in range(0, count, 16)]

        def write() -> None:
            client = connect(store)
            for names in in_groups():
                values = {name: random.randbytes(LARGE_VALUE_BYTES) for name in names}
                send(client, (("SET", *pair) for pair in values.items()))
                sample.update((name, values[name]) for name in names if name in sample)

        def read() -> None:
            client = connect(store)
            for names in in_groups():
                for name, found in zip(names, replies(client, (("GET", it) for it in names)), strict=True):
                    if found is None or found != sample.get(name, found):
                        raise AssertionError(f"{name} does not hold what was written")

        steps: dict[str, Callable[[], object]] = {
            "write each key": write,
            "read each": read,
            "write each again": write,
            "start after a kill": partial(restart, store, [0], Contents(count, sample)),
        }
        for name, work in steps.items():
            usage = usage_of(store, work)
            table_row(name, f"{usage.seconds:.1f}", *sizes(usage, mib * MIB))


def soak_one(scratch: Path, build: str, minutes: int) -> list[float]:
    """Prints a row for each minute, and returns the figures of the whole run."""
    # In this order, an interrupt stops the nodes first, and that ends the load.
    with ThreadPoolExecutor() as pool, Nxkv(scratch, binary=build) as store:

        def highest(metric: str) -> float:
            return max(store.metric(node, metric) for node in store.nodes)

        term = highest("term")
        load = pool.submit(store.bench, *BRIEF_CLAIMS, f"--duration={minutes}m", "--timeout=1m")
        for minute in range(1, minutes + 1):
            memory, disk, ends = 0.0, 0.0, time.monotonic() + 60
            while time.monotonic() < ends and not wait([load], timeout=2).done:
                memory = max(memory, *map(store.memory_mib, store.nodes))
                disk = max(disk, *map(store.disk_mib, store.nodes))
            table_row(build, minute, *(f"{it:,.0f}" for it in (highest("keys"), memory, disk)))
        report = load.result()
        figures = [report["per_second"], report["latency_ms"]["p99"], report["latency_ms"]["max"]]
        return [*figures, highest("term") - term, highest("snapshots_total")]


def soak(scratch: Path, builds: list[str], minutes: int) -> None:
    """Claims that expire, on a cluster of each build in turn."""
    table_head("Build", "Minute", "Keys", "Most memory of a node, MiB", "Most disk of a node, MiB")
    runs = [soak_one(scratch, build, minutes) for build in builds]
    table_head("Build", "Claims a second", "p99, ms", "Longest, ms", "Elections", "Snapshots on a node")
    for build, figures in zip(builds, runs, strict=True):
        table_row(build, *(f"{it:,.0f}" for it in figures))
