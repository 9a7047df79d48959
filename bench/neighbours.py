"""What heavy callers cost a small claim. Each load is aimed at the leader of a new cluster of three."""

import multiprocessing
import resource
import signal
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from statistics import median
from typing import NamedTuple

from commands import connect, member, send
from crowds import Caller, Connection, Crowd, Watchers, command
from stores import HOST, Nxkv, wait_until

MIB = 1 << 20
CLAIM_INTERVAL_S = 0.02
PING = command("PING")
PURGE = (
    "local keys = redis.call('keys', 'cache:*') for _, key in ipairs(keys) do redis.call('del', key) end return #keys"
)


class Claims(NamedTuple):
    """One caller's waits. That of a claim that fails lasts until one succeeds."""

    waits_ms: list[float]
    failures: int


def claim(port: int, interval_s: float, goes_on: Callable[[], bool]) -> Claims:
    waits, failures, began = [], 0, time.monotonic()
    while goes_on():
        with socket.create_connection((HOST, port)) as connection, connection.makefile("rb") as replies:
            while goes_on():
                connection.sendall(command("SET", f"claim:{port}:{time.monotonic_ns()}", 1, "NX", "PX", 60_000))
                if replies.readline() != b"+OK\r\n":
                    failures += 1
                    break
                waits.append((time.monotonic() - began) * 1000)
                if interval_s:
                    time.sleep(max(0, began + interval_s - time.monotonic()))
                began = time.monotonic()
    return Claims([*waits, (time.monotonic() - began) * 1000], failures)


def claim_for(port: int, interval_s: float, seconds: float) -> Claims:
    ends = time.monotonic() + seconds
    return claim(port, interval_s, lambda: time.monotonic() < ends)


def probe(ports: list[int], parent: Pipe) -> None:
    """Claims on every node until it is told to stop, in a process of its own so that no load delays it."""
    with ThreadPoolExecutor(len(ports)) as pool:
        parent.send(list(pool.map(lambda port: claim(port, CLAIM_INTERVAL_S, lambda: not parent.poll()), ports)))


class Trial:
    """A cluster and a crowd. A load prepares them, and does its heavy part inside `probed`."""

    def __init__(self, store: Nxkv, crowd: Crowd, seconds: int) -> None:
        self.store, self.crowd, self.seconds, self.leader = store, crowd, seconds, store.leader()
        self.grpc, self.redis = store.ports[self.leader][:2]
        self.client = connect(store, self.leader)
        self.ports = [store.ports[node][1] for node in sorted(store.nodes, key=lambda node: node != self.leader)]
        self.claims: list[Claims] = []

    @contextmanager
    def probed(self) -> Iterator[None]:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(target=probe, args=(self.ports, theirs), daemon=True)
        process.start()
        theirs.close()
        self.crowd.counts.clear()
        yield
        ours.send("stop")
        self.claims = ours.recv()
        process.join()

    def callers(self, requests: Iterable[bytes]) -> list[Caller]:
        """A caller for each request, which it will repeat."""
        return [Caller(self.crowd, self.redis, partial(lambda it, _: it, request + PING)) for request in requests]

    def rate(self, callers: list[Caller], counted: str = "done") -> float:
        with self.probed():
            for caller in callers:
                caller.ask()
            self.crowd.run(self.seconds)
        return self.crowd.counts[counted] / self.seconds

    def repeat(self, request: bytes, interval_s: float) -> None:
        """Sends a request at a steady pace, whatever the replies."""
        sender, began = Connection(self.crowd, self.redis), time.monotonic()
        with self.probed():
            for number in range(round(self.seconds / interval_s)):
                sender.send(request)
                self.crowd.run(began + (number + 1) * interval_s - time.monotonic())

    def watch(self, keys: list[bytes], read: bool = True) -> None:
        wanted = self.crowd.counts["watching"] + len(keys)
        for at in range(0, len(keys), 50):
            Watchers(self.crowd, self.grpc, keys[at : at + 50], read)
        self.run_until("watching", wanted)

    def run_until(self, counted: str, wanted: int) -> None:
        ends = time.monotonic() + 30
        while self.crowd.counts[counted] < wanted:
            if time.monotonic() > ends:
                raise TimeoutError(f"only {self.crowd.counts[counted]} of {wanted}: {counted}")
            self.crowd.run(0.05)

    def fill(self, keys: int, *options: object) -> None:
        pairs = b"".join(b"$16\r\nkey:########:%03d\r\n$1\r\n1\r\n" % number for number in range(1_000))
        head, tail = (command(*words).partition(b"\n")[2] for words in (("MSETEX", 1_000), options))
        with socket.create_connection((HOST, self.redis)) as connection, connection.makefile("rb") as replies:
            for number in range(keys // 1_000):
                body = pairs.replace(b"########", b"%08d" % number)
                connection.sendall(b"*%d\r\n" % (2_002 + len(options)) + head + body + tail)
                if (reply := replies.readline()) != b":1\r\n":
                    raise RuntimeError(f"cannot store keys: {reply!r}")

    def fill_expiring(self, keys: int) -> int:
        """Stores keys that expire together, and returns the Unix time of that in milliseconds."""
        due_ms = int(time.time() * 1000) + keys // 16
        self.fill(keys, "PXAT", due_ms)
        if time.time() * 1000 > due_ms - 500:
            raise RuntimeError("the keys took too long to store")
        return due_ms

    def fill_set(self, key: str, members: int) -> None:
        send(self.client, (("SADD", key, *map(member, range(at, at + 100))) for at in range(0, members, 100)))

    def lone_median_ms(self, seconds: float) -> float:
        return median(claim_for(self.redis, 0, seconds).waits_ms)


def large_sets(trial: Trial) -> str:
    began = time.monotonic()
    for number in range(30):
        trial.client.set(f"large:{number}", bytes(MIB))
    alone = 30 / (time.monotonic() - began)
    callers = trial.callers(command("SET", f"large:{number}", bytes(MIB)) for number in range(300))
    return f"{trial.rate(callers):.0f} SETs/s; one alone {alone:.0f}"


def large_gets(trial: Trial) -> str:
    trial.client.set("large", bytes(MIB))
    return f"{trial.rate(trial.callers([command('GET', 'large') * 20] * 400), 'bytes') / MIB:,.0f} GETs/s"


def large_event(trial: Trial) -> str:
    trial.watch([b"hot"] * 2_000)
    with trial.probed():
        began = time.monotonic()
        trial.client.set("hot", bytes(MIB))
        while trial.crowd.counts["bytes"] < (2_000 - trial.crowd.counts["dropped"]) * MIB:
            trial.crowd.run(0.05)
        return f"sent in {time.monotonic() - began:.1f} s"


def stuck_watchers(trial: Trial) -> str:
    trial.watch([b"hot"] * 2_950, read=False)
    trial.watch([b"hot"] * 50)
    trial.repeat(command("SET", "hot", bytes(MIB // 8)), 0.02)
    return f"{trial.crowd.counts['bytes'] / (MIB // 8) / 50 / trial.seconds:.0f} of 50 events/s"


def idle_watchers(trial: Trial) -> str:
    def p99_ms(seconds: int) -> float:
        with ThreadPoolExecutor() as pool:
            load = pool.submit(trial.store.bench, "claims", "--via=client", "--callers=64", f"--duration={seconds}s")
            while not load.done():
                trial.crowd.run(0.05)
            return float(load.result()["latency_ms"]["p99"])

    before = p99_ms(2)
    trial.watch([b"idle:%d" % number for number in range(9_000)])
    with trial.probed():
        return f"p99 of 64 writers {before:.0f} → {p99_ms(trial.seconds):.0f} ms"


def mass_expiry(trial: Trial) -> str:
    before, due = trial.lone_median_ms(0.5), trial.fill_expiring(200_000) / 1000
    time.sleep(due - time.time())
    with trial.probed():
        during = trial.lone_median_ms(1)
        wait_until("the sweep", lambda: trial.store.metric(trial.leader, "expired_keys_total") >= 200_000)
    return f"a lone caller {before:.2f} → {during:.2f} ms; swept in {time.time() - due:.1f} s"


def flush(trial: Trial) -> str:
    before = trial.lone_median_ms(0.5)
    trial.fill(200_000, "EX", 3_600)
    with trial.probed():
        trial.client.flushall()
        return f"a lone caller {before:.2f} → {trial.lone_median_ms(1):.2f} ms"


def scans(trial: Trial) -> str:
    def scan(last: bytes) -> bytes:
        return command("SCAN", last.split(b"\r\n")[2] if last.startswith(b"*") else 0, "COUNT", 10_000) + PING

    trial.fill(3_000_000)
    return f"{trial.rate([Caller(trial.crowd, trial.redis, scan) for _ in range(3)]):.0f} pages/s"


def starved_leader(trial: Trial) -> str:
    """The leader runs for 5 ms in every 100, as under a container's quota."""
    process, began, took = trial.store.processes[trial.leader], time.monotonic(), None
    term, follower = trial.store.metric(trial.leader, "term"), (trial.leader + 1) % 3
    trial.redis = trial.store.ports[follower][1]
    for caller in trial.callers([command("INCR", "counter")] * 16):
        caller.ask()
    with trial.probed():
        for period in range(10 * (trial.seconds + 1)):
            if period == 10 * trial.seconds:
                trial.crowd.counts["done"] = 0
            process.send_signal(signal.SIGSTOP)
            trial.crowd.run(0.095)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.005)
            if took is None and trial.store.metric(follower, "term") > term:
                took = time.monotonic() - began
    outcome = "it stays" if took is None else f"it hands over in {took:.1f} s"
    return f"{outcome}; {trial.crowd.counts['done']:,} writes/s"


def collection_reads(trial: Trial) -> str:
    trial.fill_set("set", 100_000)
    return f"{trial.rate(trial.callers([command('SMEMBERS', 'set')] * 20)):.1f} replies/s"


def collection_writes(trial: Trial) -> str:
    trial.fill_set("set", 50_000)
    callers = trial.callers(command("SUNIONSTORE", f"copy:{number}", "set") for number in range(3))
    return f"{trial.rate(callers):.1f} copies/s"


def subscribers(trial: Trial) -> str:
    for _ in range(3_000):
        Connection(trial.crowd, trial.redis).send(command("SUBSCRIBE", "news"))
    trial.run_until("bytes", 3_000 * len(b"*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n"))
    trial.repeat(command("PUBLISH", "news", bytes(1_000)), 0.01)
    messages = trial.crowd.counts["bytes"] / len(command("message", "news", bytes(1_000)))
    return f"{messages / 3_000 / trial.seconds:.0f} of 100 messages/s"


def blocked_clients(trial: Trial) -> str:
    """Half of them share a queue that is fed, and the others time out each second."""
    queues = ["jobs" if number % 2 else f"empty:{number}" for number in range(5_000)]
    callers = trial.callers(command("BRPOP", queue, int(queue != "jobs")) for queue in queues)
    return f"{trial.rate(callers + trial.callers([command('LPUSH', 'jobs', 1)])):,.0f} replies/s"


def hand_over(trial: Trial) -> str:
    due_ms = trial.fill_expiring(250_000)
    trial.client.set("lock", "ann", pxat=due_ms + 50)
    time.sleep(due_ms / 1000 - time.time())
    with trial.probed():
        if not trial.client.execute_command("NX.LOCK", "lock", "bob", 1_000, "WAIT", 120_000):  # type: ignore[no-untyped-call]
            raise RuntimeError("the waiter did not get the lock")
        late_ms = time.time() * 1000 - (due_ms + 50)
        time.sleep(1)
    return f"its waiter has it {late_ms:.0f} ms later"


def purges(trial: Trial) -> str:
    store = command("MSET", *(word for number in range(1_000) for word in (f"cache:{number}", 1)))
    return f"{trial.rate(trial.callers([store + command('EVAL', PURGE, 0)])):.0f} scripts/s"


HEAVY_LOADS: dict[str, Callable[[Trial], str]] = {
    "300 clients each SET 1 MiB values": large_sets,
    "400 clients each pipeline 20 GETs of 1 MiB": large_gets,
    "2,000 watchers, and one SET of 1 MiB": large_event,
    "3,000 watchers of 128 KiB values, of which 50 read": stuck_watchers,
    "9,000 idle watchers of other keys": idle_watchers,
    "200,000 keys expire at once": mass_expiry,
    "a lock expires just after 250,000 keys": hand_over,
    "FLUSHALL of 200,000 keys": flush,
    "3 clients SCAN 3 million keys with COUNT 10000": scans,
    "a script deletes the 1,000 keys that KEYS finds": purges,
    "20 clients read 100,000 members with SMEMBERS": collection_reads,
    "3 clients copy 50,000 members with SUNIONSTORE": collection_writes,
    "3,000 subscribers to messages of 1 kB": subscribers,
    "5,000 clients blocked in BRPOP": blocked_clients,
    "a leader that gets 5% of a core": starved_leader,
}


def beside(scratch: Path, load: Callable[[Trial], str], seconds: int) -> list[object]:
    """The cells of a load's row. The waits are those on the first leader, and then on each follower."""
    files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    with Nxkv(scratch) as store, closing(Crowd()) as crowd:
        trial, term = Trial(store, crowd, seconds), store.metric(0, "term")
        with trial.probed():
            time.sleep(0.5)
        idle_ms = median(wait for claims in trial.claims for wait in claims.waits_ms)
        heavy = load(trial)
        elections = int(max(store.metric(node, "term") for node in store.nodes) - term)
        memory_mib = max(store.memory_mib(node, "VmHWM") for node in store.nodes)
        return [
            f"{idle_ms:.1f}",
            " / ".join(f"{median(claims.waits_ms):.1f}" for claims in trial.claims),
            " / ".join(f"{max(claims.waits_ms):,.0f}" for claims in trial.claims),
            sum(claims.failures for claims in trial.claims),
            elections,
            f"{memory_mib:,.0f}",
            heavy,
            " / ".join(f"{crowd.counts[kind]:,}" for kind in ("refused", "unknown", "dropped")),
        ]
