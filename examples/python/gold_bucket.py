"""The gold bucket over gRPC, with stubs that run.sh generates from proto/."""

import itertools
import os
import sys
import time
from typing import Any

import grpc
from nxkv.v1 import kv_pb2, kv_pb2_grpc

LOCAL_ENDPOINTS = "127.0.0.1:7401,127.0.0.1:7402,127.0.0.1:7403"
PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
KEY = b"goldbucket"


class Client:
    """Makes one call at a time, and tries the next node when one fails."""

    def __init__(self, endpoints: str) -> None:
        channels = [grpc.insecure_channel(it.strip()) for it in endpoints.split(",")]
        self.nodes = itertools.cycle([kv_pb2_grpc.KvStub(it) for it in channels])
        self.node = next(self.nodes)
        self.session = self.call("OpenSession", kv_pb2.OpenSessionRequest()).session
        self.sequence = 0

    def call(self, method: str, request: Any) -> Any:
        deadline = time.monotonic() + 10
        while True:
            try:
                return getattr(self.node, method)(request, timeout=3)
            except grpc.RpcError as error:
                if error.code() not in PASSING or time.monotonic() > deadline:
                    raise
                self.node = next(self.nodes)
                time.sleep(0.05)

    def write(self, method: str, request: Any) -> Any:
        """Under a request id a retry gets the first reply, so a winner stays one."""
        self.sequence += 1
        request.id.session = self.session
        request.id.sequence = request.id.done_below = self.sequence
        return self.call(method, request)


def main() -> None:
    client = Client(os.environ.get("NXKV_ENDPOINTS", LOCAL_ENDPOINTS))
    for player in ("100", "200"):
        request = kv_pb2.SetNxRequest(key=KEY, value=player.encode())
        print(f"SETNX goldbucket {player} -> {client.write('SetNx', request).set:d}")
    item = client.call("Get", kv_pb2.GetRequest(key=KEY)).item
    print(f"GET goldbucket -> {item.value.decode()}")
    deleted = client.write("Del", kv_pb2.DelRequest(keys=[KEY])).deleted
    print(f"DEL goldbucket -> {deleted}")


if __name__ == "__main__":
    try:
        main()
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
