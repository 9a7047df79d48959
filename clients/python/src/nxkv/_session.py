"""Request ids, which make it safe to send a write again.

The cluster keeps a write's reply until the session's `done_below` passes its sequence. That is the lowest
sequence still in use, so a call that is given up holds nothing back.
"""

import threading

from .v1.kv_pb2 import RequestId


class Session:
    def __init__(self, id: int, cluster_id: int) -> None:
        self.cluster_id = cluster_id
        self._id = id
        self._mutex = threading.Lock()
        self._last = 0
        self._done_below = 1
        self._in_use: set[int] = set()

    def begin(self) -> RequestId:
        """The id of a new write, for all of its attempts."""
        with self._mutex:
            self._last += 1
            self._in_use.add(self._last)
            while self._done_below not in self._in_use:
                self._done_below += 1
            return RequestId(session=self._id, sequence=self._last, done_below=self._done_below)

    def end(self, id: RequestId) -> None:
        with self._mutex:
            self._in_use.remove(id.sequence)
