"""Django's caches and the limits package against the server at REDIS_URL."""

import os
import unittest
from concurrent.futures import ThreadPoolExecutor

import limits
from django.conf import settings
from django.core.cache import caches

URL = os.environ["REDIS_URL"]
BACKENDS = {
    "default": "django.core.cache.backends.redis.RedisCache",
    "django-redis": "django_redis.cache.RedisCache",
}
settings.configure(CACHES={name: {"BACKEND": backend, "LOCATION": f"{URL}/1"} for name, backend in BACKENDS.items()})


class Django(unittest.TestCase):
    def test_the_cache_api(self) -> None:
        for name in BACKENDS:
            with self.subTest(name):
                cache = caches[name]
                cache.clear()
                self.assertTrue(cache.add("k", {"a": 1}, 60))
                self.assertFalse(cache.add("k", "other", 60))
                self.assertEqual(cache.get("k"), {"a": 1})
                cache.set_many({"x": 1, "y": 2}, 60)
                self.assertEqual(cache.incr("x", 4), 5)
                self.assertEqual(cache.get_many(["x", "y", "z"]), {"x": 5, "y": 2})
                self.assertTrue(cache.touch("x", None))
                self.assertTrue(cache.delete("x"))
                self.assertFalse(cache.has_key("x"))

    def test_what_django_redis_adds(self) -> None:
        cache = caches["django-redis"]
        cache.set_many({f"page:{number}": number for number in range(600)}, 60)
        with cache.lock("job", timeout=60):
            self.assertFalse(cache.lock("job").acquire(blocking=False))
            self.assertEqual(cache.delete_pattern("page:*"), 600)


class Limits(unittest.TestCase):
    def test_the_third_hit_of_two_is_refused(self) -> None:
        storage = limits.storage.storage_from_string(URL)
        rate = limits.parse("2/year")
        for name in ("fixed-window", "sliding-window-counter", "moving-window"):
            with self.subTest(name):
                limiter = limits.strategies.STRATEGIES[name](storage)
                hits = [limiter.hit(rate, name) for _ in range(3)]
                self.assertEqual(hits, [True, True, False])
                storage.reset()
                self.assertTrue(limiter.hit(rate, name))

    def test_a_moving_window_grants_threads_its_limit(self) -> None:
        limiter = limits.strategies.MovingWindowRateLimiter(limits.storage.storage_from_string(URL))
        rate = limits.parse("25/hour")
        with ThreadPoolExecutor(6) as pool:
            self.assertEqual(sum(pool.map(lambda _: limiter.hit(rate, "shared"), range(60))), 25)
        self.assertEqual(limiter.get_window_stats(rate, "shared").remaining, 0)


if __name__ == "__main__":
    unittest.main()
