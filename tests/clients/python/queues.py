"""Celery with results, and redbeat, in their own processes."""

import os
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import redis
from celery import chord
from support import URL, ask, until
from tasks import app, double, total


def progress(number: int, what: str) -> None:
    if number % 100 == 99:
        # One write, since another thread prints too.
        print(f"{number + 1} {what}\n", end="", flush=True)


class Processes(unittest.TestCase):
    def setUp(self) -> None:
        print(self.id(), flush=True)
        self.redis = self.enterContext(redis.Redis.from_url(URL))
        self.redis.flushall()
        self.path = Path(self.enterContext(tempfile.NamedTemporaryFile()).name)

    def notes(self) -> list[str]:
        return self.path.read_text().splitlines()

    def start(self, arguments: str, **variables: str) -> subprocess.Popen[bytes]:
        command = f"setpriv --pdeathsig KILL celery --app tasks {arguments}".split()
        environment = {**os.environ, "NOTES": str(self.path), **variables}
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)
        return process

    def start_workers(self) -> None:
        for name in ("ann", "bob"):
            self.start(f"worker --concurrency 2 --hostname {name}@test")
        # A ping is a broadcast, which each worker hears through a pattern subscription.
        until(lambda: len(app.control.ping(timeout=1, limit=2)) == 2)

    def assert_each_ran_once(self, count: int) -> None:
        self.assertEqual(sorted(map(int, self.notes())), list(range(count)))
        until(lambda: not self.redis.exists("celery", "unacked", "unacked_index"))


class Celery(Processes):
    def test_a_chord_gathers_its_results(self) -> None:
        self.start_workers()
        self.assertEqual(chord(double.s(number) for number in range(50))(total.s()).get(), 2450)
        self.assert_each_ran_once(50)

    def test_one_redbeat_sends_until_it_stops(self) -> None:
        beat = "beat --scheduler redbeat.RedBeatScheduler"
        first = self.start(beat, BEAT="first")
        until(lambda: "first sends" in self.notes())
        self.start(beat, BEAT="second")
        until(lambda: "second starts" in self.notes())
        sent = self.notes().count("first sends")
        until(lambda: self.notes().count("first sends") >= sent + 5)
        self.assertNotIn("second sends", self.notes())

        first.terminate()
        until(lambda: self.notes().count("second sends") >= 3)
        senders = [note for note, _ in groupby(note for note in self.notes() if note.endswith("sends"))]
        self.assertEqual(senders, ["first sends", "second sends"])
        self.assertGreaterEqual(self.redis.llen("celery"), sent + 7)


class Failover(Processes):
    def test_no_task_is_lost(self) -> None:
        self.start_workers()
        results = []
        with ThreadPoolExecutor(1) as pool:
            for number in range(1000):
                # Each kill comes while tasks are being sent and run.
                if number in (100, 400, 700):
                    kill = pool.submit(ask, "kill the leader")
                elif number in (399, 699, 999):
                    kill.result()
                results.append(double.delay(number))
                progress(number, "sent")
        for number, result in enumerate(results):
            self.assertEqual(result.get(), 2 * number)
            progress(number, "done")
        self.assert_each_ran_once(1000)


if __name__ == "__main__":
    unittest.main()
