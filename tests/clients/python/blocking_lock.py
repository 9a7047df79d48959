"""python-redis-lock, whose waiters block on a list."""

import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import redis
from redis_lock import Lock
from support import URL, until


class PythonRedisLock(unittest.TestCase):
    def setUp(self) -> None:
        self.redis = redis.Redis.from_url(URL, socket_timeout=None)
        self.addCleanup(self.redis.close)

    def test_a_lock_keeps_threads_apart(self) -> None:
        inside = threading.Lock()

        def visit(_: int) -> None:
            with Lock(self.redis, "job", expire=600):
                self.assertTrue(inside.acquire(blocking=False), "two holders")
                time.sleep(0.01)
                inside.release()

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(visit, range(60)))

    def test_a_waiter_times_out_or_is_woken(self) -> None:
        holder = Lock(self.redis, "held")
        self.assertTrue(holder.acquire())
        self.assertFalse(Lock(self.redis, "held").acquire(timeout=1))
        with ThreadPoolExecutor(1) as pool:
            waiter = pool.submit(Lock(self.redis, "held").acquire)
            until(lambda: self.redis.info("clients")["blocked_clients"] == 1)
            holder.release()
            self.assertTrue(waiter.result())


if __name__ == "__main__":
    unittest.main()
