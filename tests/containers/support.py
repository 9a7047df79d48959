"""Running programs, and waiting for conditions."""

import subprocess
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PATIENCE_S = 120


def scratch():
    """A new directory, which run.sh removes at the end."""
    return Path(tempfile.mkdtemp())


def attempt(*command, **options):
    return subprocess.run(command, check=False, capture_output=True, text=True, timeout=PATIENCE_S * 2, **options)


def output(finished):
    """What a program printed, if it succeeded."""
    assert finished.returncode == 0, f"{finished.args} exited {finished.returncode}\n{finished.stdout}{finished.stderr}"
    return finished.stdout.strip()


def run(*command, **options):
    return output(attempt(*command, **options))


def eventually(what, condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value
