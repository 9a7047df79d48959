"""Thousands of clients on one thread. They share the cores with the nodes, so they hardly parse what they get."""

import selectors
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable

from stores import HOST

PONG = b"+PONG\r\n"
DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS = 4
WINDOW_MAX = 2**31 - 1
WINDOW_DEFAULT = 65_535


def command(*words: object) -> bytes:
    parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%b\r\n" % (len(part), part) for part in parts)


class Crowd:
    """Runs connections, and counts what becomes of their requests."""

    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.counts: Counter[str] = Counter()

    def run(self, seconds: float) -> None:
        ends, buffer = time.monotonic() + seconds, bytearray(1 << 18)
        while (left := ends - time.monotonic()) > 0:
            for key, events in self.selector.select(left):
                try:
                    if events & selectors.EVENT_READ:
                        key.data.read(buffer)
                    if events & selectors.EVENT_WRITE:
                        key.data.send(b"")
                except ConnectionError:
                    self.counts["dropped"] += 1
                    self.selector.unregister(key.fileobj)
                    key.data.socket.close()

    def close(self) -> None:
        for key in list(self.selector.get_map().values()):
            key.data.socket.close()
        self.selector.close()


class Connection:
    def __init__(self, crowd: Crowd, port: int) -> None:
        self.crowd, self.unsent, self.events = crowd, memoryview(b""), selectors.EVENT_READ
        self.socket = socket.create_connection((HOST, port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        crowd.selector.register(self.socket, self.events, self)

    def send(self, data: bytes) -> None:
        if data:
            self.unsent = memoryview(bytes(self.unsent) + data)
        try:
            self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except BlockingIOError:
            pass
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self.unsent else 0)
        if events != self.events:
            self.events = events
            self.crowd.selector.modify(self.socket, events, self)

    def read(self, buffer: bytearray) -> None:
        if not (size := self.socket.recv_into(buffer)):
            raise ConnectionError
        self.received(buffer, size)

    def received(self, buffer: bytearray, size: int) -> None:
        self.crowd.counts["bytes"] += size


class Caller(Connection):
    """A Redis client with one request or pipeline under way. A PING behind it marks the end of the replies."""

    def __init__(self, crowd: Crowd, port: int, request: Callable[[bytes], bytes]) -> None:
        """`request` is given the start of the last reply, and must end with `PING`."""
        super().__init__(crowd, port)
        self.request, self.head, self.tail = request, b"", b""

    def ask(self) -> None:
        request, self.head, self.tail = self.request(self.head), b"", b""
        self.send(request)

    def received(self, buffer: bytearray, size: int) -> None:
        super().received(buffer, size)
        self.head = self.head or bytes(buffer[: min(size, 64)])
        self.tail = (self.tail + buffer[max(0, size - 256) : size])[-256:]
        if self.tail.endswith(PONG):
            both = self.head + self.tail
            self.crowd.counts["unknown" if b"unknown" in both else "refused" if b"TRYAGAIN" in both else "done"] += 1
            self.ask()


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


class Watchers(Connection):
    """Watches on one HTTP/2 connection. If they do not read, they get no more than the first window."""

    def __init__(self, crowd: Crowd, port: int, keys: list[bytes], read: bool = True) -> None:
        super().__init__(crowd, port)
        self.reads, self.header, self.skip, self.unacknowledged = read, b"", 0, 0
        fields = {":method": "POST", ":scheme": "http", ":path": "/nxkv.v1.Watch/Watch", ":authority": HOST,
                  "content-type": "application/grpc", "te": "trailers"}  # fmt: skip
        headers = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in fields.items())
        opening = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        opening += frame(SETTINGS, 0, 0, struct.pack(">HI", 4, WINDOW_MAX if read else WINDOW_DEFAULT))
        opening += frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", WINDOW_MAX - WINDOW_DEFAULT))
        for number, key in enumerate(keys):
            request = struct.pack(">BIBB", 0, len(key) + 2, 0x0A, len(key)) + key
            opening += frame(HEADERS, END_HEADERS, 2 * number + 1, headers.encode())
            opening += frame(DATA, END_STREAM, 2 * number + 1, request)
        self.send(opening)

    def received(self, buffer: bytearray, size: int) -> None:
        at, data = self.skip, self.header + buffer[:size] if self.header else buffer
        size += len(self.header)
        while at + 9 <= size:
            word, flags = struct.unpack_from(">IB", data, at)
            length, kind = word >> 8, word & 0xFF
            if kind == DATA:
                self.unacknowledged += length
                self.crowd.counts["bytes"] += length * self.reads
            elif kind == PING and not flags & ACK:
                if at + 9 + length > size:
                    break
                self.send(frame(PING, ACK, 0, bytes(data[at + 9 : at + 9 + length])))
            elif kind == SETTINGS and not flags & ACK:
                self.send(frame(SETTINGS, ACK, 0, b""))
            elif kind == RESET or (kind == HEADERS and flags & END_STREAM):
                self.crowd.counts["dropped"] += self.reads
            elif kind == HEADERS:
                self.crowd.counts["watching"] += 1
            at += 9 + length
        self.header, self.skip = bytes(data[at:size]), max(0, at - size)
        if self.unacknowledged > WINDOW_MAX // 2:
            self.send(frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", self.unacknowledged)))
            self.unacknowledged = 0
