"""What `Client` and `AsyncClient` have in common."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from ._core import Core
from ._fork import gate
from ._limits import Duration
from ._runtime import Runtime
from ._settings import Authorities, Settings

ONCE_TTL = 30
ONCE_KEEP = 24 * 60 * 60


class BaseClient:
    _runtime: ClassVar[type[Runtime]]

    def __init__(
        self,
        endpoints: str | Iterable[str],
        *,
        token: str | None = None,
        tls_ca: Authorities | None = None,
        db: int = 0,
        timeout: Duration = 5,
    ) -> None:
        """Checks the settings. It connects on first use.

        Args:
            endpoints: `HOST:PORT,HOST:PORT,...`, the gRPC addresses of some or all nodes. It talks to no others.
            token: An access token. White space around it is dropped.
            tls_ca: A PEM file, or its contents. The client then uses TLS, and trusts only these authorities.
            db: The database, 0 to 15.
            timeout: How long a call may take, retries included.
        """
        self._settings = Settings(endpoints, token, tls_ca, db, timeout)
        self._last_core = Core(self._runtime(self._settings))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({','.join(self._settings.addresses)!r}, db={self._settings.db})"

    @property
    def _core(self) -> Core:
        """A forked child starts afresh. In its parent's session, it would get the replies to its parent's writes."""
        if self._last_core.runtime.inherited:
            with gate.restarting:
                if (parent := self._last_core).runtime.inherited:
                    gate.leak_if_unusable()
                    core = Core(self._runtime(self._settings))
                    core.runtime.closed = parent.runtime.closed
                    core.router.inherit(parent.router)
                    self._last_core = core
        return self._last_core


def describe_as(method: Callable[..., Any], build: Callable[..., Any]) -> None:
    """Gives a method the name, documentation and parameters of the function in `op` that it runs."""
    method.__name__, method.__qualname__, method.__doc__ = build.__name__, build.__name__, build.__doc__
    self = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__dict__["__signature__"] = inspect.Signature([self, *inspect.signature(build).parameters.values()])
