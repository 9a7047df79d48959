"""The same loads on nxkv and on a peer, in turn, each on a new cluster."""

import signal
import threading
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from delays import Delays
from stores import FAILURES, Etcd, Nxkv, Redis, Store


class Load(NamedTuple):
    title: str
    peer: type[Store]
    arguments: str


GRPC_LOADS = [
    Load("claims, 256 unary gRPC callers", Etcd, "claims --via=grpc --callers=256"),
    Load("claims, 256 callers of one Rust client", Etcd, "claims --via=client --callers=256"),
    Load("reads, 256 unary gRPC callers", Etcd, "reads --via=grpc --callers=256"),
    Load("claims, one caller", Etcd, "claims --via=grpc --callers=1"),
]
CYCLES = Load("lock cycles, 64 Redis connections", Redis, "cycles --via=redis")
SCRIPT_CYCLES = Load("lock cycles released by EVALSHA", Redis, "script-cycles")
CLAIMS = Load("claims, 64 Redis connections", Redis, "claims --via=redis")
LOADS = [
    *GRPC_LOADS,
    CYCLES,
    Load("lock cycles, pipelines of 16", Redis, "cycles --via=redis --pipeline=16"),
    SCRIPT_CYCLES,
    CLAIMS,
    Load("a rate limiter's script on fresh keys", Redis, "rate-limits"),
    Load("a hash lock taken and released by scripts", Redis, "hash-locks"),
    Load("a queue of LPUSH and BRPOP", Redis, "queue"),
    Load("PUBLISH to ten subscribers", Redis, "publish"),
]
FOLLOWER_LOADS = [*GRPC_LOADS, CYCLES, SCRIPT_CYCLES, CLAIMS]
# A write that is lost in an election is tried again this soon, so that its timeout is not what is measured.
ATTEMPT_S = 0.05


@dataclass
class Comparison:
    caption: str
    loads: list[Load]
    delays: Delays | None = None
    on_follower: bool = False


@dataclass
class Figures:
    """Medians over the runs, and the range of the rates."""

    per_second: float
    lowest: float
    highest: float
    p50_ms: float
    p99_ms: float


@dataclass
class Row:
    load: str
    peer: str
    ours: Figures
    theirs: Figures


def run_load(store: Store, arguments: list[str], on_follower: bool) -> dict[str, Any]:
    # Redis's replicas take no writes.
    if not on_follower or isinstance(store, Redis):
        return store.bench(*arguments)
    follower = (store.leader() + 1) % len(store.nodes)
    report = store.bench(*arguments, node=follower)
    if store.leader() == follower:
        raise RuntimeError(f"{store.name}'s follower became the leader during the run")
    return report


def compare_load(scratch: Path, comparison: Comparison, load: Load, runs: int, seconds: int) -> Row:
    title, peer, arguments = load
    samples: dict[type[Store], list[tuple[float, float, float]]] = {Nxkv: [], peer: []}
    for _ in range(runs):
        for kind, taken in samples.items():
            with kind(scratch, delays=comparison.delays) as store:
                report = run_load(store, [*arguments.split(), f"--duration={seconds}s"], comparison.on_follower)
            taken.append((report["per_second"], report["latency_ms"]["p50"], report["latency_ms"]["p99"]))

    def figures(kind: type[Store]) -> Figures:
        rates, p50, p99 = zip(*samples[kind], strict=True)
        return Figures(median(rates), min(rates), max(rates), median(p50), median(p99))

    return Row(title, peer.name, figures(Nxkv), figures(peer))


def pause_ms(store: Nxkv | Etcd, how: signal.Signals) -> float:
    """The longest wait between two acknowledged writes through a follower, as the leader is stopped."""
    time.sleep(1)
    leader = store.leader()
    stopper = threading.Thread(target=store.stop, args=(leader, how))
    acknowledged = [time.monotonic()]
    deadline, after_exit = acknowledged[0] + 60, 0
    while after_exit < 20:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{store.name} took no writes after its leader stopped")
        try:
            if not store.write((leader + 1) % 3, ATTEMPT_S):
                continue
        except FAILURES:
            continue
        acknowledged.append(time.monotonic())
        if len(acknowledged) == 20:
            stopper.start()
        after_exit += len(acknowledged) > 20 and not stopper.is_alive()
    return max(later - earlier for earlier, later in pairwise(acknowledged[19:])) * 1000


def median_pause_ms(scratch: Path, kind: type[Nxkv | Etcd], how: signal.Signals, runs: int) -> float:
    pauses = []
    for _ in range(runs):
        with kind(scratch) as store:
            pauses.append(pause_ms(store, how))
    return median(pauses)
