"""What was taken before the store filled can be renewed and released, and what was queued can be popped."""

import unittest

import redis
import redis_lock
from support import URL, ask


class FullStore(unittest.TestCase):
    def test_locks_and_consumers_go_on(self) -> None:
        client = self.enterContext(redis.Redis.from_url(URL))
        locks = {"plain": client.lock("plain", timeout=60), "lock:list": redis_lock.Lock(client, "list", expire=60)}
        for lock in locks.values():
            self.assertTrue(lock.acquire())
        client.rpush("queue", "a", "b", "c")
        client.zadd("due", {"a": 1})

        ask("fill the store")

        for key, lock in locks.items():
            with self.subTest(key):
                lock.extend(600)
                self.assertGreater(client.ttl(key), 60)
                lock.release()
                self.assertFalse(client.exists(key))
        self.assertEqual(client.lpop("queue"), b"a")
        self.assertEqual(client.blmove("queue", "in-progress", 0), b"b")
        self.assertEqual(client.brpop(["queue"]), (b"queue", b"c"))
        self.assertEqual(client.bzpopmin(["due"]), (b"due", b"a", 1))


if __name__ == "__main__":
    unittest.main()
