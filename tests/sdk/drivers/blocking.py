"""Does what its standard input says, through nxkv.Client. ../driver.rs lists the commands."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import nxkv
from settings import SETTINGS, ToldToFail, say, work


def count(kv, key):
    def worker():
        sums = []
        while not stop.is_set():
            sums.append(str(kv.incr(key)))
        return sums

    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(worker) for _ in range(3)]
        input()
        stop.set()
    return " ".join(it for each in workers for it in each.result())


with nxkv.Client(**SETTINGS) as kv:
    for line in sys.stdin:
        try:
            match line.split():
                case "setnx", key, size, ttl:
                    say("won" if kv.set_nx(key, b"v" * int(size), int(ttl) / 1000) else "lost")
                case "incr", key:
                    say(kv.incr(key))
                case "count", key:
                    say(count(kv, key))
                case "lock", key, ttl, name:
                    lock = kv.campaign(key, name, int(ttl) / 1000)
                    say(lock.token)
                case ["held"]:
                    say(not lock.lost)
                case "fenced", key:
                    say(bool(kv.txn(when=[lock.fence], then=[nxkv.op.set(key, "v")])))
                case ["unlock"]:
                    try:
                        lock.release()
                        say(True)
                    except nxkv.LockLostError:
                        say(False)
                case "leader", key:
                    say(kv.leader(key).name)
                case "watch", prefix, start:
                    watch = kv.watch(prefix, prefix=True, from_revision=int(start))
                    say("watching")
                case ["next"]:
                    say(next(watch).value)
                case "once", key, ttl:
                    say(kv.once(key, work, ttl=int(ttl) / 1000))
                case _:
                    sys.exit(f"unknown command: {line}")
        except (nxkv.Error, ToldToFail) as error:
            say(error)
