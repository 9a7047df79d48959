"""Each case runs in a process of its own, since what a child may do depends on all that its parent did."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import nxkv
from support import ENDPOINTS, LONG, PATIENCE, new_key

expect = unittest.TestCase()


def in_child(work, fork=os.fork):
    if pid := fork():
        return expect.assertEqual(os.waitpid(pid, 0)[1], 0)
    signal.alarm(PATIENCE)
    try:
        work()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def busy_parent():
    def count():
        while not stop.is_set():
            sums.append(kv.incr(key + "/parent"))

    def child():
        expect.assertIs(lock.lost, nxkv.Loss.CLOSED)
        expect.assertRaises(nxkv.LockLostError, lock.release)
        expect.assertRaisesRegex(nxkv.ClosedError, "forked", next, watch)
        expect.assertEqual(kv.incr(key + "/children"), number)
        kv.close()

    key, stop, sums = new_key(), threading.Event(), []
    with nxkv.Client(ENDPOINTS, timeout=PATIENCE) as kv, kv.lock(key, LONG) as lock:
        watch, _unread = kv.watch(key + "/children"), kv.watch(key, prefix=True)
        (counter := threading.Thread(target=count, daemon=True)).start()
        for number in range(1, int(os.environ.get("FORKS", "10")) + 1):
            in_child(child)
            expect.assertEqual(int(next(watch).value), number)
        stop.set()
        counter.join()
        expect.assertEqual(sums, list(range(1, kv.incr(key + "/parent"))))


def threads_in_child():
    def slow_core(runtime):
        time.sleep(0.2)
        return real(runtime)

    def child():
        with mock.patch.object(nxkv._base, "Core", slow_core), ThreadPoolExecutor(4) as pool:
            expect.assertEqual(len(set(pool.map(lambda _: kv._core, range(4)))), 1)

    kv, real = nxkv.Client(ENDPOINTS), nxkv._base.Core
    in_child(child)


def asyncio_parent():
    def child():
        expect.assertEqual(asyncio.run(kv.incr(key)), 1)

    def refused_child():
        for call in (lambda: asyncio.run(kv.incr(key)), lambda: nxkv.Client(ENDPOINTS).incr(key)):
            expect.assertRaisesRegex(nxkv.ForkError, "AsyncClient before the fork.*not applied", call)

    key, kv = new_key(), nxkv.AsyncClient(ENDPOINTS, timeout=PATIENCE)
    in_child(child)
    expect.assertEqual(asyncio.run(kv.incr(key)), 2)
    in_child(refused_child)


def fork_from_c():
    with nxkv.Client(ENDPOINTS, timeout=PATIENCE) as kv:
        kv.get("k")
        in_child(lambda: expect.assertRaises(nxkv.ForkError, kv.get, "k"), ctypes.PyDLL(None).fork)


class Forks(unittest.TestCase):
    def passes(self, case):
        subprocess.run([sys.executable, __file__, case.__name__], check=True, timeout=PATIENCE)

    def test_a_child_has_its_own_session_and_its_parent_keeps_its_lock_watch_and_count(self):
        self.passes(busy_parent)

    def test_the_threads_of_a_child_share_one_fresh_start(self):
        self.passes(threads_in_child)

    def test_an_async_client_works_in_the_child_only_if_its_parent_has_not_used_one(self):
        self.passes(asyncio_parent)

    def test_a_fork_that_skips_the_hooks_is_named(self):
        self.passes(fork_from_c)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
