"""Chooses the node that calls go to.

Every node of a cluster serves every call, so among them the choice affects speed and never safety. All endpoints
are asked at once what they are, which is why a dead or frozen one costs little.

After a restore the endpoints can lead to two clusters, and each would grant the same lock. So the client takes
the one of the highest generation, and leaves it only for a higher. Every call names it, and any other refuses.
"""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from . import _limits as limits
from ._errors import Error, Outcome, OverloadedError, RefusedError, UnavailableError
from ._runtime import Channel, Runtime
from ._settings import Headers
from .v1.cluster_pb2 import NodeStatus

NO_CLUSTER = 0


@dataclass(frozen=True, eq=False)
class Node:
    """An endpoint, as it described itself."""

    address: str
    channel: Channel
    headers: Headers = field(repr=False)
    cluster_id: int
    status: NodeStatus


class _Rank(NamedTuple):
    """How good a choice a node is. Earlier fields count for more."""

    ready: bool
    member: bool
    trusted: bool
    leader: bool


@dataclass
class _Survey:
    """One round of greetings."""

    nodes: list[Node] = field(default_factory=list)
    errors: list[Error] = field(default_factory=list)
    result: Node | Error | None = None


class Router:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._addresses = runtime.settings.addresses
        self._changed = runtime.signal()
        self._mutex = threading.Lock()
        self._channels: dict[str, Channel] = {}
        self._cluster_id = NO_CLUSTER
        self._generation = -1
        self._chosen: Node | None = None
        # The node that failed last. It may go on calling itself the leader for a while.
        self._suspect = ""
        self._survey: _Survey | None = None
        self._seek_at = 0.0
        self._seek_pause = limits.SEEK_PAUSE_MIN

    def inherit(self, parent: "Router") -> None:
        """Keeps a forked child to its parent's cluster."""
        self._cluster_id, self._generation = parent._cluster_id, parent._generation

    async def node(self, deadline: float) -> Node | None:
        """The node to use now, or None if none has answered by the deadline."""
        if chosen := self._chosen:
            return chosen
        survey = self._start_survey()
        await self._changed.wait(lambda: survey.result, deadline - time.monotonic())
        if isinstance(survey.result, Error):
            raise survey.result.with_outcome(Outcome.NOT_APPLIED)
        return survey.result

    def abandon(self, node: Node) -> None:
        """Has the next call choose again, unless that has happened since `node` was chosen."""
        with self._mutex:
            if self._chosen is node:
                self._chosen, self._suspect = None, node.address
                self._seek_at, self._seek_pause = 0.0, limits.SEEK_PAUSE_MIN

    def seek_leader(self) -> None:
        """Moves to the leader in the background, unless that was tried a moment ago."""
        if len(self._addresses) > 1 and time.monotonic() >= self._seek_at:
            # The caller has a reply in hand, which the lack of a thread must not replace.
            with suppress(OverloadedError):
                self._start_survey()

    def check(self, node: Node, outcome: Outcome = Outcome.NOT_APPLIED) -> None:
        """Fails if the node is in another cluster. One that is in none refuses calls by itself."""
        if self._is_foreign(node):
            raise self._foreign(node).with_outcome(outcome)

    def _is_foreign(self, node: Node) -> bool:
        return node.cluster_id not in (self._cluster_id, NO_CLUSTER)

    def _foreign(self, node: Node) -> Error:
        return UnavailableError(
            f"{node.address} is in cluster {node.cluster_id:016x}, and this client uses cluster "
            f"{self._cluster_id:016x}, which it leaves only for a later restore"
        )

    async def greet(self, address: str, timeout: float = limits.GREETING_TIMEOUT) -> Node:
        """Asks a node what it is. A frozen node accepts connections, so only an answer shows that it is alive."""
        settings = self._runtime.settings
        with self._mutex:
            channel = self._channels.get(address) or self._channels.setdefault(address, self._runtime.channel(address))
        try:
            reply, _ = await channel.call("/nxkv.v1.Cluster/Describe", b"", settings.headers, timeout)
        except UnavailableError as error:
            if timeout >= limits.GREETING_TIMEOUT:
                await self._hang_up(address, channel)
            hint = "" if settings.pem else ", and does it need TLS"
            if any(sign in error.message for sign in ("refused", "resolv", "certificate", "in time")):
                raise
            raise UnavailableError(f"{error.message}; is that a node's gRPC port{hint}?") from None
        status = NodeStatus.FromString(reply)
        headers = (*settings.headers, ("nxkv-cluster", f"{status.cluster_id:016x}"))
        return Node(address, channel, headers, status.cluster_id, status)

    async def _hang_up(self, address: str, channel: Channel) -> None:
        with self._mutex:
            if self._channels.get(address) is channel:
                del self._channels[address]
        await channel.close()

    def _start_survey(self) -> _Survey:
        with self._mutex:
            if self._survey is None:
                self._runtime.spawn(self._run(survey := _Survey()))
                self._survey = survey
            return self._survey

    async def _run(self, survey: _Survey) -> None:
        try:
            for address in self._addresses:
                self._runtime.spawn(self._ask(address, survey))
            result: Node | Error = await self._choose(survey)
        except Error as error:
            result = error
        with self._mutex:
            self._survey, survey.result = None, result
            if isinstance(result, Node):
                found = all(self._rank(result))
                if found or self._chosen is None or self._is_foreign(self._chosen):
                    self._chosen = result
                self._suspect = ""
                self._seek_pause = limits.SEEK_PAUSE_MIN if found else min(self._seek_pause * 2, limits.SEEK_PAUSE_MAX)
            self._seek_at = time.monotonic() + self._seek_pause
        self._changed.notify()
        if self._cluster_id != NO_CLUSTER:
            # A cluster that was left may be holding a lock's waiter, whom the new one could serve.
            for node in filter(self._is_foreign, list(survey.nodes)):
                await self._hang_up(node.address, node.channel)

    async def _ask(self, address: str, survey: _Survey) -> None:
        try:
            survey.nodes.append(await self.greet(address))
        except Error as error:
            survey.errors.append(error)
        self._changed.notify()

    async def _choose(self, survey: _Survey) -> Node:
        """Returns the best node of the client's cluster that answers in good time."""

        def answers() -> int:
            return len(survey.nodes) + len(survey.errors)

        async def more_than(count: int, timeout: float) -> bool:
            return count < len(self._addresses) and await self._changed.wait(lambda: answers() > count, timeout)

        if self._cluster_id == NO_CLUSTER:
            # The first to answer may be of a cluster that a slower one's has replaced.
            await self._changed.wait(lambda: survey.nodes or answers() == len(self._addresses), limits.DURATION_MAX)
            await self._changed.wait(lambda: answers() == len(self._addresses), limits.FIRST_CHOICE_GRACE)
        while True:
            count, nodes = answers(), list(survey.nodes)
            self._learn(nodes)
            best = max((node for node in nodes if not self._is_foreign(node)), key=self._rank, default=None)
            if best is None:
                if not await more_than(count, limits.DURATION_MAX):
                    raise _unreachable(survey.errors + [self._foreign(node) for node in nodes])
                continue
            rank = self._rank(best)
            grace = limits.READY_GRACE if rank.ready and rank.trusted else limits.UNREADY_GRACE
            if all(rank) or not await more_than(count, grace):
                return best

    def _rank(self, node: Node) -> _Rank:
        role = node.status.role
        return _Rank(
            node.status.ready, role != NodeStatus.WAITING, node.address != self._suspect, role == NodeStatus.LEADER
        )

    def _learn(self, nodes: list[Node]) -> None:
        """Moves the client to the cluster of the highest generation. Fails if it has none yet, and two are tied."""
        members = [node for node in nodes if node.cluster_id != NO_CLUSTER]
        newest = max(members, key=lambda node: node.status.generation, default=None)
        if newest is None or newest.status.generation <= self._generation:
            return
        for rival in members:
            tied = rival.status.generation == newest.status.generation and rival.cluster_id != newest.cluster_id
            if tied and self._cluster_id == NO_CLUSTER:
                raise RefusedError(
                    f"the endpoints lead to two clusters, and neither is a later restore: {newest.address} is in cluster "
                    f"{newest.cluster_id:016x}, and {rival.address} in cluster {rival.cluster_id:016x}; "
                    "list only one's nodes"
                )
        self._cluster_id, self._generation = newest.cluster_id, newest.status.generation


def _unreachable(errors: list[Error]) -> Error:
    """A refusal, such as of the token, says more than any number of nodes that are down."""
    refusals = (error for error in errors if not isinstance(error, UnavailableError))
    return next(refusals, UnavailableError("; ".join(sorted(error.message for error in errors))))
