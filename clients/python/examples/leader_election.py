"""Three workers take turns to lead, and only the leader of the moment can write."""

import asyncio
import os

import nxkv


async def worker(kv: nxkv.AsyncClient, name: str) -> None:
    # If the lead is lost, the block is cancelled and raises LockLostError.
    async with kv.campaign("scheduler", name, ttl=10) as lead:
        print(name, "leads")
        for _ in range(3):
            # nxkv itself refuses this once another leads, however long this process was paused.
            if not await kv.txn(when=[lead.fence], then=[nxkv.op.incr("scheduler/ticks")]):
                break
        print(name, "resigns")


async def main() -> None:
    async with nxkv.AsyncClient(os.environ.get("NXKV_ENDPOINTS", nxkv.LOCAL_ENDPOINTS)) as kv:
        await asyncio.gather(worker(kv, "ann"), worker(kv, "bob"), worker(kv, "cat"))


asyncio.run(main())
