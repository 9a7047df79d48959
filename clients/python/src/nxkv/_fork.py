"""Keeps gRPC usable in a forked child.

A child can hang or crash in gRPC if another thread of its parent was in there at the fork. So a fork first
disconnects every blocking channel, and holds other threads at a gate. The parent sees that as a lost
connection: its calls are sent again, and its watches resume. asyncio's gRPC has a thread that cannot be stopped
in this way, so the child of a process that has used it is told that it cannot connect.
"""

import ctypes
import os
import threading
from typing import Protocol
from weakref import WeakSet

from ._errors import ForkError
from ._limits import FORK_WAIT_MAX

_UNPREPARED = "its parent could not disconnect its Client before the fork: first use the client after the fork"
_ASYNCIO = "its parent had used an AsyncClient before the fork: use a Client there, or start processes with spawn"


class _Disconnects(Protocol):
    def disconnect(self) -> None: ...


class _Gate:
    """A thread may be in blocking gRPC only inside `with gate`."""

    def __init__(self) -> None:
        # The process in which gRPC is at work, and what to tell its children.
        self._user: tuple[int, str] | None = None
        self._asyncio = False
        self._owners: WeakSet[object] = WeakSet()
        self._reset()

    def _reset(self) -> None:
        # Held while a client replaces what it inherited.
        self.restarting = threading.Lock()
        self._changed = threading.Condition()
        self._channels: WeakSet[_Disconnects] = WeakSet()
        self._inside: list[int] = []
        self._forks = 0

    def __enter__(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._forks)
            self._inside.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside.remove(threading.get_ident())
            if self._forks:
                self._changed.notify_all()

    def check(self) -> None:
        if self._user is not None and self._is_unusable():
            raise ForkError(f"gRPC cannot be used in this process, as {self._user[1]}")

    def connecting(self, channel: _Disconnects) -> None:
        """Called inside the gate."""
        self.check()
        with self._changed:
            self._channels.add(channel)
            self._user = self._user or (os.getpid(), _UNPREPARED)

    def connecting_asyncio(self) -> None:
        self.check()
        self._asyncio = True
        self._user = (os.getpid(), _ASYNCIO)

    def owns_channels(self, owner: object) -> None:
        self._owners.add(owner)

    def leak_if_unusable(self) -> None:
        """In a child that cannot use gRPC, even freeing what its parent made would crash, so that is leaked."""
        if self._is_unusable():
            for owner in list(self._owners):
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
            self._owners.clear()

    def _is_unusable(self) -> bool:
        return self._user is not None and self._user[0] != os.getpid()

    def _in_child(self) -> None:
        self._reset()
        self.leak_if_unusable()

    def _before_fork(self) -> None:
        if self._is_unusable():
            return
        with self._changed:
            self._forks += 1
        # A thread that has just passed the gate may yet connect, hence the rounds.
        for _ in range(int(FORK_WAIT_MAX / 0.01)):
            with self._changed:
                channels, idle = list(self._channels), not self._inside
            for channel in channels:
                channel.disconnect()
            if idle:
                self._user = self._user if self._asyncio else None
                return
            with self._changed:
                self._changed.wait_for(lambda: not self._inside, 0.01)

    def _after_fork(self) -> None:
        with self._changed:
            self._forks = max(self._forks - 1, 0)
            self._changed.notify_all()


gate = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=gate._before_fork, after_in_parent=gate._after_fork, after_in_child=gate._in_child)
