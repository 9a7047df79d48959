"""The same loads on nxkv and on a peer, in turn, each on a new cluster."""

import os
import signal
import socket
import threading
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from stores import FAILURES, HOST, Etcd, Nxkv, Redis, Store

LOADS: list[tuple[str, type[Store], str]] = [
    ("claims, 256 unary gRPC callers", Etcd, "claims --via=grpc --callers=256"),
    ("claims, 256 callers of one Rust client", Etcd, "claims --via=client --callers=256"),
    ("reads, 256 unary gRPC callers", Etcd, "reads --via=grpc --callers=256"),
    ("claims, one caller", Etcd, "claims --via=grpc --callers=1"),
    ("lock cycles, 64 Redis connections", Redis, "cycles --via=redis"),
    ("lock cycles, pipelines of 16", Redis, "cycles --via=redis --pipeline=16"),
    ("lock cycles released by EVALSHA", Redis, "script-cycles --via=redis"),
    ("claims, 64 Redis connections", Redis, "claims --via=redis"),
]
# A write that is lost in an election is tried again this soon, so that its timeout is not what is measured.
ATTEMPT_S = 0.05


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


def compare_load(scratch: Path, load: tuple[str, type[Store], str], runs: int, seconds: int) -> Row:
    title, peer, arguments = load
    samples: dict[type[Store], list[tuple[float, float, float]]] = {Nxkv: [], peer: []}
    for _ in range(runs):
        for kind, taken in samples.items():
            with kind(scratch) as store:
                report = store.bench(*arguments.split(), f"--duration={seconds}s")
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


def floor_ms(scratch: Path, samples: int = 2000) -> tuple[float, float]:
    """The median fdatasync of a small write to a zeroed file, and the median loopback round trip."""
    syncs, trips = [], []
    path = scratch / "floor"
    with open(path, "wb", buffering=0) as file:
        file.write(bytes(128 * samples))
        os.fsync(file.fileno())
        for sample in range(samples):
            began = time.perf_counter()
            os.pwrite(file.fileno(), b"x" * 128, 128 * sample)
            os.fdatasync(file.fileno())
            syncs.append(time.perf_counter() - began)
    path.unlink()

    with socket.create_server((HOST, 0)) as server, socket.create_connection(server.getsockname()) as near:
        far = server.accept()[0]
        if (echo := os.fork()) == 0:
            for _ in range(samples):
                far.sendall(far.recv(128))
            os._exit(0)
        for _ in range(samples):
            began = time.perf_counter()
            near.sendall(b"x" * 128)
            near.recv(128)
            trips.append(time.perf_counter() - began)
        os.waitpid(echo, 0)
        far.close()
    return median(syncs) * 1000, median(trips) * 1000
