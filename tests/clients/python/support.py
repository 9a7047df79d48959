"""What the programs share."""

import os
import sys
import time
from collections.abc import Callable

URL = os.environ["REDIS_URL"]


def ask(request: str) -> None:
    """See ../program.rs."""
    print(f"cluster: {request}\n", end="", flush=True)
    assert sys.stdin.readline() == "done\n"


def until(holds: Callable[[], object]) -> None:
    while not holds():
        time.sleep(0.02)
