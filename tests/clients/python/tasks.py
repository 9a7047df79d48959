"""The Celery application. Its processes note what they do in the file that NOTES names."""

import os

from celery import Celery, signals
from support import URL

app = Celery("tasks", broker=URL, backend=URL)
app.conf.beat_max_loop_interval = 0.2
app.conf.redbeat_redis_url = URL
app.conf.redbeat_lock_timeout = 600
app.conf.beat_schedule = {"tick": {"task": "tasks.total", "args": [[]], "schedule": 0.2}}


def note(text: str) -> None:
    with open(os.environ["NOTES"], "a") as notes:
        notes.write(f"{text}\n")


@app.task
def double(number: int) -> int:
    note(str(number))
    return 2 * number


@app.task
def total(numbers: list[int]) -> int:
    return sum(numbers)


if beat := os.environ.get("BEAT"):
    signals.beat_init.connect(lambda **_: note(f"{beat} starts"), weak=False)
    signals.after_task_publish.connect(lambda **_: note(f"{beat} sends"), weak=False)
