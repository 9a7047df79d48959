"""The three stores, each as processes on loopback that end with the `with` block that started them."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from delays import Delays

HOST = "127.0.0.1"
NXKV = os.environ.get("NXKV_BIN", "nxkv")
# Default settings are what is measured.
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith(("NXKV_", "ETCD_"))}
FAILURES = (OSError, http.client.HTTPException, subprocess.CalledProcessError, KeyError, StopIteration)


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def output(*command: str) -> str:
    return subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_until(what: str, holds: Callable[[], object], patience_s: float = 900) -> None:
    deadline = time.monotonic() + patience_s
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except FAILURES:
            pass
        time.sleep(0.02)
    raise TimeoutError(f"gave up waiting for {what}")


def fetch(port: int, path: str, body: object = None, timeout_s: float = 2) -> str:
    connection = http.client.HTTPConnection(HOST, port, timeout=timeout_s)
    try:
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body))
        response = connection.getresponse()
        if response.status != 200:
            raise http.client.HTTPException(response.status)
        return response.read().decode()
    finally:
        connection.close()


def redis_line(port: int, command: str, timeout_s: float = 2) -> bytes:
    with socket.create_connection((HOST, port), timeout_s) as connection:
        connection.sendall(command.encode() + b"\r\n")
        return connection.makefile("rb").readline().strip()


class Store:
    """Nodes are numbered from 0."""

    name = ""
    # Which of a node's ports the other nodes call, and which the relay in front of that one has.
    peer_port, relay_port = 0, 4

    def __init__(self, scratch: Path, nodes: int = 3, delays: Delays | None = None) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="run-", dir=scratch))
        self.nodes = range(nodes)
        ports = iter(free_ports(5 * nodes))
        self.ports = [[next(ports) for _ in range(5)] for _ in self.nodes]
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.delays, self.relays = delays, ExitStack()

    def __enter__(self) -> Self:
        try:
            for node in self.nodes:
                if self.delays:
                    ports = self.ports[node]
                    self.relays.enter_context(self.delays.relay((HOST, ports[self.relay_port]), ports[self.peer_port]))
                self.start(node)
            self.settle()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in list(self.processes):
            self.stop(node, signal.SIGKILL)
        self.relays.close()
        shutil.rmtree(self.dir)

    def start(self, node: int) -> None:
        command = self.delays.with_slow_syncs(self.command(node)) if self.delays else self.command(node)
        with open(self.dir / f"{node}.log", "ab") as log:
            self.processes[node] = subprocess.Popen(command, env=ENVIRONMENT, stdout=log, stderr=log)

    def stop(self, node: int, how: signal.Signals) -> None:
        process = self.processes.pop(node)
        process.send_signal(how)
        process.wait()

    def address(self, node: int, port: int = 0) -> str:
        return f"{HOST}:{self.ports[node][port]}"

    def peer_address(self, node: int) -> str:
        """Where the other nodes reach this one."""
        return self.address(node, self.relay_port if self.delays else self.peer_port)

    def bench(self, *arguments: str, node: int | None = None) -> dict[str, Any]:
        command = [NXKV, "bench", "--json", "--keep", *self.target(arguments, node)]
        ran = subprocess.run(command, env=ENVIRONMENT, check=False, capture_output=True, text=True)
        # A node that was asked for is meant to be a follower.
        sys.stderr.writelines(it for it in ran.stderr.splitlines(True) if node is None or "costs a hop" not in it)
        ran.check_returncode()
        report: dict[str, Any] = json.loads(ran.stdout)
        return report

    def memory_mib(self, node: int, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.processes[node].pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in status if line.startswith(f"{field}:")) / 1024

    def disk_mib(self, node: int) -> float:
        # A file may go while it is being counted, which du reports and gets past.
        usage = subprocess.run(["du", "-sk", self.dir / str(node)], capture_output=True, check=False)
        return int((usage.stdout or b"0").split()[0]) / 1024

    def command(self, node: int) -> list[str]:
        raise NotImplementedError

    def settle(self) -> None:
        """Returns once every node serves."""
        raise NotImplementedError

    def target(self, arguments: tuple[str, ...], node: int | None) -> list[str]:
        """The arguments of `nxkv bench`, aimed at this node, or else at the leader."""
        raise NotImplementedError

    def leader(self) -> int:
        raise NotImplementedError


class Nxkv(Store):
    name = "nxkv"
    peer_port = 2

    def __init__(self, scratch: Path, nodes: int = 3, delays: Delays | None = None, binary: str = NXKV) -> None:
        super().__init__(scratch, nodes, delays)
        self.binary = binary

    def command(self, node: int) -> list[str]:
        flags = ["--listen", "--redis-listen", "--peer-listen", "--http-listen"]
        listen = [f"{flag}={self.address(node, port)}" for port, flag in enumerate(flags)]
        join = ",".join(map(self.peer_address, self.nodes))
        return [self.binary, "serve", f"--data-dir={self.dir / str(node)}", f"--join={join}", *listen]

    def settle(self) -> None:
        for node in self.nodes:
            self.await_live(node)
        output(NXKV, "cluster", "init", f"--endpoints={self.address(0)}")
        for node in self.nodes:
            self.await_ready(node)

    def await_live(self, node: int) -> None:
        wait_until("nxkv to listen", lambda: fetch(self.ports[node][3], "/livez"), 30)

    def await_ready(self, node: int) -> None:
        wait_until("nxkv to serve", lambda: fetch(self.ports[node][3], "/readyz"))

    def target(self, arguments: tuple[str, ...], node: int | None) -> list[str]:
        return [*arguments, "--endpoints=" + ",".join(map(self.address, self.nodes if node is None else [node]))]

    def metric(self, node: int, name: str) -> float:
        lines = fetch(self.ports[node][3], "/metrics", timeout_s=10).splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"nxkv_{name} "))

    def leader(self) -> int:
        return next(node for node in self.nodes if self.metric(node, "leader"))

    def write(self, node: int, timeout_s: float) -> bool:
        return redis_line(self.ports[node][1], "SET probe 1", timeout_s) == b"+OK"

    def cpu_seconds(self, node: int) -> float:
        fields = Path(f"/proc/{self.processes[node].pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Etcd(Store):
    name = "etcd"
    peer_port = 1

    def command(self, node: int) -> list[str]:
        client, peer = (f"http://{self.address(node, port)}" for port in (0, 1))
        members = ",".join(f"n{each}=http://{self.peer_address(each)}" for each in self.nodes)
        return [
            "etcd", f"--name=n{node}", f"--data-dir={self.dir / str(node)}", f"--initial-cluster={members}",
            f"--listen-client-urls={client}", f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls=http://{self.peer_address(node)}",
        ]  # fmt: skip

    def settle(self) -> None:
        wait_until("etcd to serve", lambda: all(self.write(node, 2) for node in self.nodes), 60)

    def target(self, arguments: tuple[str, ...], node: int | None) -> list[str]:
        load = [argument for argument in arguments if not argument.startswith("--via")]
        return [*load, f"--etcd={self.address(self.leader() if node is None else node)}"]

    def leader(self) -> int:
        statuses = (json.loads(fetch(self.ports[node][0], "/v3/maintenance/status", {})) for node in self.nodes)
        return next(node for node, it in enumerate(statuses) if it["leader"] == it["header"]["member_id"])

    def write(self, node: int, timeout_s: float) -> bool:
        pair = {"key": b64encode(b"probe").decode(), "value": b64encode(b"1").decode()}
        return "header" in json.loads(fetch(self.ports[node][0], "/v3/kv/put", pair, timeout_s))


class Redis(Store):
    """Node 0 is the primary. Every node syncs each write."""

    name = "Redis"

    def command(self, node: int) -> list[str]:
        (self.dir / str(node)).mkdir(exist_ok=True)
        primary = ["--replicaof", HOST, str(self.ports[0][0])] if node else []
        return [
            "redis-server", "--bind", HOST, "--port", str(self.ports[node][0]), "--dir", str(self.dir / str(node)),
            "--appendonly", "yes", "--appendfsync", "always", "--repl-diskless-sync-delay", "0", *primary,
        ]  # fmt: skip

    def settle(self) -> None:
        wait_until("Redis's replicas", lambda: redis_line(self.ports[0][0], "WAIT 2 100") == b":2", 60)

    def target(self, arguments: tuple[str, ...], node: int | None) -> list[str]:
        return [*arguments, f"--redis={self.address(node or 0)}"]
