"""These tests need a cluster, in NXKV_ENDPOINTS. tests/sdk/run.sh starts one for them."""

import os
import threading
import time
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import nxkv
from nxkv.v1 import lock_pb2

ENDPOINTS = os.environ["NXKV_ENDPOINTS"]
# No test waits this out, so a lock that comes free was released.
LONG = 600
PATIENCE = 60


def new_key():
    return f"test/{uuid.uuid4()}"


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def waiters(key):
    """How many are in line for a lock, which only the protocol tells."""
    with grpc.insecure_channel(ENDPOINTS.split(",")[0]) as channel:
        request = lock_pb2.ListRequest(prefix=key.encode()).SerializeToString()
        reply = lock_pb2.ListResponse.FromString(channel.unary_unary("/nxkv.v1.Lock/List")(request))
    return sum(lock.waiters for lock in reply.locks)


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "nxkv"]


class Case(unittest.TestCase):
    def setUp(self):
        self.addCleanup(lambda: self.assertEqual(threads(), []))
        self.pool = self.enterContext(ThreadPoolExecutor())
        self.kv = self.enterContext(nxkv.Client(ENDPOINTS, db=3, timeout=PATIENCE))
        self.key = new_key()
