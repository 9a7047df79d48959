"""Leader election: a lock whose owner names the leader, and a watch on it."""

import re

from . import op
from ._core import Core
from ._errors import HistoryGoneError, WrongTypeError
from ._limits import DURATION_MAX, Data
from ._results import Event, EventKind, Item, Leader, ValueType
from ._watch import Watcher


def _leader(held: Item | Event) -> Leader:
    if held.type is not ValueType.STRING:
        raise WrongTypeError("the election's key holds a collection, not a string")
    return Leader(re.sub(rb"#[0-9a-f]{16}\Z", b"", held.value).decode(errors="replace"), held.token)


async def leader(core: Core, election: Data) -> Leader | None:
    item = await core.run(op.get(election))
    return None if item is None else _leader(item)


class Observer:
    def __init__(self, core: Core, election: Data) -> None:
        self._core = core
        self._election = election
        self._watcher: Watcher | None = None
        # Empty before the first report, since None is a report too.
        self._reported: list[Leader | None] = []

    async def next(self) -> Leader | None:
        """Who leads: at once the first time, and then when that has changed."""
        while True:
            last = await self._last_event()
            leader = _leader(last) if last is not None and last.kind is EventKind.PUT else None
            if self._reported != [leader]:
                self._reported = [leader]
                return leader

    async def _last_event(self) -> Event | None:
        if (watcher := self._watcher) is not None:
            try:
                event = await watcher.next(DURATION_MAX)
                while watcher.received:
                    event = watcher.received.popleft()
                return event
            except HistoryGoneError:
                watcher.close()
        watcher = Watcher(self._core, self._election, prefix=False, from_revision=0, initial_state=True)
        self._watcher = await watcher.open()
        return next(iter(self._watcher.state), None)

    def close(self) -> None:
        if self._watcher is not None:
            self._watcher.close()
