"""Cancellations, a lack of threads and slow links, each at the worst moment."""

import asyncio
import socket
import threading
import unittest
from unittest import mock

import nxkv
from nxkv import _asyncio, _lock, _threads, _watch
from support import ENDPOINTS, LONG, PATIENCE, Case, eventually, new_key


def no_threads():
    return mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread"))


def first_call_raises(owner, name, error):
    real, errors = getattr(owner, name), [error]

    async def method(*args):
        if errors:
            raise errors.pop()
        return await real(*args)

    return mock.patch.object(owner, name, method)


class Blocking(Case):
    def test_a_reply_stands_if_no_thread_can_seek_the_leader(self):
        real = _threads._Channel.call

        async def from_follower(*args):
            return (await real(*args))[0], True

        self.kv.incr(self.key)
        router = self.kv._core.router
        with no_threads(), mock.patch.object(_threads._Channel, "call", from_follower):
            router._addresses, router._seek_at = [*router._addresses] * 2, 0
            self.assertEqual(self.kv.incr(self.key), 2)

    def test_a_lock_that_gets_no_thread_is_released(self):
        self.kv.get(self.key)
        with no_threads(), self.assertRaisesRegex(nxkv.OverloadedError, "thread"):
            self.kv.lock(self.key, LONG)
        self.assertIsNone(self.kv.get(self.key))

    def test_a_result_is_stored_without_a_thread(self):
        self.kv.once(self.key, lambda: self.enterContext(no_threads()) and "receipt")
        self.assertEqual(self.kv.get(self.key).value, b"done:receipt")

    def test_an_interrupted_release_goes_on(self):
        lock = self.kv.lock(self.key, LONG)
        with first_call_raises(_lock.Lease, "_free", KeyboardInterrupt()):
            self.assertRaises(KeyboardInterrupt, lock.release)
        eventually(lambda: self.kv.get(self.key) is None)
        lock.release()

    def test_a_failed_release_can_be_repeated(self):
        lock = self.kv.lock(self.key, LONG)
        with first_call_raises(_lock.Lease, "_free", nxkv.UnavailableError("down")):
            self.assertRaises(nxkv.UnavailableError, lock.release)
        lock.release()
        self.assertIsNone(self.kv.get(self.key))

    def test_an_interrupt_is_not_replaced_when_the_client_leaves_a_cluster(self):
        self.kv.get(self.key)
        left = mock.patch.object(self.kv._core.router, "check", side_effect=[None, nxkv.RefusedError("left")])
        with left, first_call_raises(_threads._Channel, "call", KeyboardInterrupt()):
            self.assertRaises(KeyboardInterrupt, self.kv.get, self.key)

    def test_a_watch_that_is_interrupted_within_a_response_loses_and_repeats_nothing(self):
        keys, real, decoded = [f"{self.key}/{number}".encode() for number in range(4)], _watch.event, []

        def event(message):
            decoded.append(message)
            if len(decoded) == 2:
                raise KeyboardInterrupt
            return real(message)

        with self.kv.watch(self.key, prefix=True) as watch, mock.patch.object(_watch, "event", event):
            self.kv.txn(then=[nxkv.op.set(key, "") for key in keys[:3]])
            seen = []
            with self.assertRaises(KeyboardInterrupt):
                while True:
                    seen.append(watch.next(PATIENCE).key)
            self.kv.set(keys[3], "")
            while keys[3] not in seen:
                seen.append(watch.next(PATIENCE).key)
        self.assertEqual(seen, keys)

    def test_a_polled_watch_resumes_over_a_slow_link(self):
        real = _threads._Stream.read

        async def slowly(stream):
            await self.kv._core.runtime.sleep(0.3)
            return await real(stream)

        with self.kv.watch(self.key) as watch, mock.patch.object(_threads._Stream, "read", slowly):
            watch._watcher._feed.close()
            self.kv.set(self.key, "v")
            eventually(lambda: watch.next(timeout=0))

    def test_a_silent_endpoint_does_not_hide_a_later_one_that_has_the_history(self):
        silent = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        kv = self.enterContext(nxkv.Client(f"127.0.0.1:{silent.getsockname()[1]},{ENDPOINTS}", timeout=PATIENCE))
        kv.get(self.key)
        kv._core.timeout = 1
        with first_call_raises(_watch.Watcher, "_open_on", nxkv.HistoryGoneError("gone")):
            kv.watch(self.key).close()


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        self.kv = await self.enterAsyncContext(nxkv.AsyncClient(ENDPOINTS, timeout=PATIENCE))
        self.key = new_key()

    async def test_a_cancellation_asked_for_before_a_call_ends_it(self):
        async def call():
            asyncio.current_task().cancel()
            await self.kv.get(self.key)

        await self.kv.get(self.key)
        with self.assertRaises(asyncio.CancelledError):
            await asyncio.create_task(call())

    async def test_a_result_is_stored_though_its_caller_is_cancelled_and_closes_the_client(self):
        async def work():
            asyncio.current_task().cancel()
            return "receipt"

        async def caller():
            async with nxkv.AsyncClient(ENDPOINTS, timeout=PATIENCE) as kv:
                await kv.once(self.key, work, ttl=LONG)

        with self.assertRaises(asyncio.CancelledError):
            await asyncio.create_task(caller())
        self.assertEqual(await self.kv.once(self.key, self.fail), b"receipt")

    async def test_two_consumers_of_a_watch_get_each_event_once_when_it_resumes(self):
        real, broken = _asyncio._Channel.stream, asyncio.Event()

        def stream(*args):
            broken.set()
            return real(*args)

        async with self.kv.watch(self.key) as watch:
            consumers = asyncio.gather(watch.next(), watch.next())
            await asyncio.sleep(0)
            with mock.patch.object(_asyncio._Channel, "stream", autospec=True, side_effect=stream) as opened:
                watch._watcher._feed.close()
                await broken.wait()
                for _ in range(3):
                    await self.kv.incr(self.key)
                events = [*await consumers, await watch.next()]
        self.assertEqual(sorted(event.value for event in events), [b"1", b"2", b"3"])
        self.assertEqual(opened.call_count, 1)
