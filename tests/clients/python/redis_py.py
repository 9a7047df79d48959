"""redis-py against the server at REDIS_URL."""

import asyncio
import os
import unittest
from concurrent.futures import ThreadPoolExecutor

import redis
import redis.asyncio
from redis.client import Pipeline
from redis.exceptions import LockNotOwnedError, ResponseError, WatchError

URL = os.environ["REDIS_URL"]


class Resp2(unittest.TestCase):
    protocol = 2

    def setUp(self) -> None:
        self.redis = redis.Redis.from_url(URL, protocol=self.protocol)
        self.addCleanup(self.redis.close)
        self.redis.flushall()
        self.redis.script_flush()

    def test_a_lock_is_taken_extended_and_released(self) -> None:
        lock = self.redis.lock("job", timeout=60)
        self.assertTrue(lock.acquire(blocking=False))
        self.assertFalse(self.redis.lock("job").acquire(blocking=False))
        lock.extend(60)
        self.assertGreater(self.redis.pttl("job"), 60_000)
        lock.reacquire()
        self.assertLessEqual(self.redis.pttl("job"), 60_000)
        lock.release()
        self.assertFalse(lock.locked())

    def test_an_expired_lock_passes_on(self) -> None:
        first, second = self.redis.lock("job", timeout=0.1), self.redis.lock("job")
        self.assertTrue(first.acquire())
        self.assertTrue(second.acquire())
        self.assertRaises(LockNotOwnedError, first.release)
        self.assertTrue(second.owned())

    def test_a_lock_keeps_threads_apart(self) -> None:
        def add(_: int) -> None:
            with self.redis.lock("job", sleep=0.005):
                self.redis.set("count", int(self.redis.get("count") or 0) + 1)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, range(40)))
        self.assertEqual(self.redis.get("count"), b"40")

    def test_a_pipeline_keeps_its_order(self) -> None:
        for transaction in (False, True):
            pipe = self.redis.pipeline(transaction=transaction).delete("n")
            for _ in range(1000):
                pipe.incr("n")
            self.assertEqual(pipe.get("n").execute()[1:], [*range(1, 1001), b"1000"])

    def test_watch_aborts_a_transaction(self) -> None:
        with self.redis.pipeline() as pipe:
            pipe.watch("k")
            self.redis.set("k", "theirs")
            pipe.multi()
            self.assertRaises(WatchError, pipe.set("k", "mine").execute)
        self.assertEqual(self.redis.get("k"), b"theirs")

    def test_optimistic_transactions_lose_no_update(self) -> None:
        def add(pipe: Pipeline) -> None:
            count = int(pipe.get("count") or 0)
            pipe.multi()
            pipe.set("count", count + 1)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: self.redis.transaction(add, "count"), range(40)))
        self.assertEqual(self.redis.get("count"), b"40")

    def test_bytes_are_kept(self) -> None:
        every = bytes(range(256))
        self.redis.set(every, every * 4096)
        self.assertEqual(self.redis.get(every), every * 4096)
        self.assertEqual(list(self.redis.scan_iter()), [every])

    def test_a_value_past_the_limit_gets_an_error(self) -> None:
        for size in (2 << 20, 20 << 20):
            with self.assertRaisesRegex(ResponseError, "limit"):
                self.redis.set("k", bytes(size))
        self.assertIsNone(self.redis.get("k"))

    def test_the_server_describes_itself(self) -> None:
        self.assertEqual(self.redis.info()["role"], "master")
        self.assertEqual(self.redis.config_get("databases"), {"databases": "16"})
        self.assertEqual(self.redis.command()["get"]["arity"], 2)

    def test_an_asyncio_lock_keeps_tasks_apart(self) -> None:
        async def add(client: redis.asyncio.Redis) -> None:
            async with client.lock("job", timeout=60, sleep=0.005) as lock:
                await lock.extend(1)
                await client.set("count", int(await client.get("count") or 0) + 1)

        async def race() -> None:
            async with redis.asyncio.from_url(URL, protocol=self.protocol) as client:
                await asyncio.gather(*(add(client) for _ in range(10)))

        asyncio.run(race())
        self.assertEqual(self.redis.get("count"), b"10")


class Resp3(Resp2):
    protocol = 3


if __name__ == "__main__":
    unittest.main()
