"""A client's arguments, checked."""

import os
import re
import ssl
from collections.abc import Iterable
from pathlib import Path

import grpc

from . import _limits as limits
from ._errors import InvalidError

LOCAL_ENDPOINTS = "127.0.0.1:7401,127.0.0.1:7402,127.0.0.1:7403"
"""The gRPC addresses of the local cluster. The first is also that of a lone `nxkv serve`."""

Authorities = str | os.PathLike[str] | bytes
Headers = tuple[tuple[str, str], ...]

_ADDRESS = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):(\d{1,5})", re.ASCII)

CHANNEL_OPTIONS = (
    ("grpc.keepalive_time_ms", int(limits.PING_INTERVAL * 1000)),
    ("grpc.keepalive_timeout_ms", int(limits.PING_TIMEOUT * 1000)),
    ("grpc.http2.ping_timeout_ms", int(limits.PING_TIMEOUT * 1000)),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", -1),
    # A new channel must connect at once, rather than share the back-off of one that failed.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
)


class Settings:
    def __init__(
        self,
        endpoints: str | Iterable[str],
        token: str | None,
        tls_ca: Authorities | None,
        db: int,
        timeout: limits.Duration,
    ) -> None:
        self.addresses = _addresses(endpoints)
        self.headers = () if token is None else _authorization(token)
        self.pem = None if tls_ca is None else _authorities(tls_ca)
        self.db = limits.integer("the database", db, 0, limits.DATABASES - 1)
        self.timeout = limits.patience("the timeout", timeout)
        if not self.timeout:
            raise InvalidError("the timeout must be more than 0")

    def credentials(self) -> grpc.ChannelCredentials | None:
        return None if self.pem is None else grpc.ssl_channel_credentials(self.pem)


def _addresses(endpoints: str | Iterable[str]) -> list[str]:
    listed = endpoints.split(",") if isinstance(endpoints, str) else endpoints
    addresses = list(dict.fromkeys(filter(None, (str(address).strip() for address in listed))))
    if not addresses:
        raise InvalidError("no endpoint was given")
    for address in addresses:
        match = _ADDRESS.fullmatch(address)
        if not match or not 0 < int(match[1]) < 2**16:
            # A URL may hold a password.
            raise InvalidError(f"the endpoint {re.sub('.*@', '...@', address)!r} is not HOST:PORT")
    return addresses


def _authorization(token: str) -> Headers:
    if not isinstance(token, str) or not re.fullmatch("[ -~]+", token.strip()):
        raise InvalidError("a token must be one line of printable ASCII")
    return (("authorization", f"Bearer {token.strip()}"),)


def _authorities(tls_ca: Authorities) -> bytes:
    if isinstance(tls_ca, str) and "-----BEGIN" in tls_ca:
        tls_ca = tls_ca.encode()
    try:
        pem = tls_ca if isinstance(tls_ca, bytes) else Path(tls_ca).read_bytes()
    except OSError as error:
        raise InvalidError(f"cannot read tls_ca: {error}") from None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError):
        raise InvalidError("tls_ca holds no PEM certificate") from None
    return pem
