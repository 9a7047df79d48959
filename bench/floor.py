"""What the disk and the network take by themselves, with the delays that the stores get."""

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from delays import Delays
from stores import HOST, output

SAMPLES = 500
RECORD = b"x" * 128
BULK = bytes(1 << 20)
BULK_COUNT = 128


def time_syncs(path: Path) -> float:
    syncs = []
    with open(path, "wb", buffering=0) as file:
        file.write(bytes(len(RECORD) * SAMPLES))
        os.fsync(file.fileno())
        for sample in range(SAMPLES):
            began = time.perf_counter()
            os.pwrite(file.fileno(), RECORD, len(RECORD) * sample)
            os.fdatasync(file.fileno())
            syncs.append(time.perf_counter() - began)
    path.unlink()
    return median(syncs) * 1000


def sync_ms(scratch: Path, delays: Delays | None) -> float:
    """The median fdatasync of a small write to a zeroed file, in a process that is started as a node is."""
    command = [sys.executable, __file__, str(scratch / "floor")]
    return float(output(*(delays.with_slow_syncs(command) if delays else command)))


@contextmanager
def link(delays: Delays | None, answer_every_bytes: int) -> Iterator[socket.socket]:
    """A connection to another process, which answers with a byte each time it has read so many."""
    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server((HOST, 0)))
        port = server.getsockname()[1]
        if delays:
            port = stack.enter_context(delays.relay((HOST, 0), port))
        near = stack.enter_context(socket.create_connection((HOST, port)))
        far = stack.enter_context(server.accept()[0])
        if (child := os.fork()) == 0:
            try:
                while far.recv(answer_every_bytes, socket.MSG_WAITALL):
                    far.sendall(b"x")
            finally:
                os._exit(0)
        stack.callback(os.waitpid, child, 0)
        stack.callback(near.shutdown, socket.SHUT_WR)
        yield near


def round_trip_ms(delays: Delays | None) -> float:
    trips = []
    with link(delays, len(RECORD)) as near:
        for _ in range(SAMPLES):
            began = time.perf_counter()
            near.sendall(RECORD)
            near.recv(1)
            trips.append(time.perf_counter() - began)
    return median(trips) * 1000


def relay_mib_per_second(delays: Delays) -> float:
    with link(delays, len(BULK)) as near:
        began = time.perf_counter()
        for _ in range(BULK_COUNT):
            near.sendall(BULK)
        near.recv(BULK_COUNT, socket.MSG_WAITALL)
        return BULK_COUNT / (time.perf_counter() - began)


def floor(scratch: Path, delays: Delays | None) -> str:
    """The least that a write through the leader can take: a round trip to it, one to a follower, and a sync."""
    sync, trip = sync_ms(scratch, delays), round_trip_ms(None)
    parts, between_nodes = f"fdatasync {sync:.3f} ms, round trip {trip:.3f} ms", trip
    if delays:
        between_nodes = round_trip_ms(delays)
        parts += (
            f", between nodes {between_nodes:.3f} ms by a relay that carries {relay_mib_per_second(delays):,.0f} MiB/s"
        )
    return f"{sync + trip + between_nodes:.2f} ms ({parts})"


if __name__ == "__main__":
    print(time_syncs(Path(sys.argv[1])))
