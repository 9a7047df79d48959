"""A longer network and a slower disk, for any store alike. The programs in delay/ do the work."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Delays:
    programs: Path
    one_way_us: int = 1000
    sync_us: int = 2000

    def build(self) -> None:
        for name in ("relay", "slow_syncs"):
            source = Path(__file__).parent / "delay" / f"{name}.c"
            subprocess.run(
                ["cc", "-O2", "-Wall", "-Wextra", "-pthread", "-o", self.programs / name, source], check=True
            )

    def with_slow_syncs(self, command: list[str]) -> list[str]:
        """The command keeps the process's id, and nothing outlives it."""
        return [str(self.programs.absolute() / "slow_syncs"), str(self.sync_us), *command]

    @contextmanager
    def relay(self, listen: tuple[str, int], to_port: int) -> Iterator[int]:
        """Gives the port on which the relay listens."""
        with socket.create_server(listen) as server:
            command = [
                str(word) for word in (self.programs.absolute() / "relay", self.one_way_us, server.fileno(), to_port)
            ]
            process, port = subprocess.Popen(command, pass_fds=[server.fileno()]), server.getsockname()[1]
        try:
            yield port
        finally:
            process.kill()
            process.wait()
