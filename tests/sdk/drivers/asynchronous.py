"""Does what its standard input says, through nxkv.AsyncClient. ../driver.rs lists the commands."""

import asyncio
import sys
from functools import partial

import nxkv
from settings import SETTINGS, ToldToFail, say, work


async def count(kv, key):
    async def worker():
        while not stop.done():
            sums.append(str(await kv.incr(key)))

    stop, sums = asyncio.create_task(asyncio.to_thread(input)), []
    await asyncio.gather(worker(), worker(), worker())
    return " ".join(sums)


async def serve(kv):
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            match line.split():
                case "setnx", key, size, ttl:
                    say("won" if await kv.set_nx(key, b"v" * int(size), int(ttl) / 1000) else "lost")
                case "incr", key:
                    say(await kv.incr(key))
                case "count", key:
                    say(await count(kv, key))
                case "lock", key, ttl, name:
                    lock = await kv.campaign(key, name, int(ttl) / 1000)
                    say(lock.token)
                case ["held"]:
                    say(not lock.lost)
                case "fenced", key:
                    say(bool(await kv.txn(when=[lock.fence], then=[nxkv.op.set(key, "v")])))
                case ["unlock"]:
                    try:
                        await lock.release()
                        say(True)
                    except nxkv.LockLostError:
                        say(False)
                case "leader", key:
                    say((await kv.leader(key)).name)
                case "watch", prefix, start:
                    watch = await kv.watch(prefix, prefix=True, from_revision=int(start))
                    say("watching")
                case ["next"]:
                    say((await anext(watch)).value)
                case "once", key, ttl:
                    say(await kv.once(key, partial(asyncio.to_thread, work), ttl=int(ttl) / 1000))
                case _:
                    sys.exit(f"unknown command: {line}")
        except (nxkv.Error, ToldToFail) as error:
            say(error)


async def main():
    async with nxkv.AsyncClient(**SETTINGS) as kv:
        await serve(kv)


asyncio.run(main())
