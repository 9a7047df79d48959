import asyncio
import unittest

import nxkv
from support import ENDPOINTS, LONG, PATIENCE, eventually, new_key, waiters


def tasks():
    return [task for task in asyncio.all_tasks() if task.get_name() == "nxkv"]


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        self.kv = await self.enterAsyncContext(nxkv.AsyncClient(ENDPOINTS, timeout=PATIENCE))
        self.key = new_key()

    async def in_line(self, count):
        await asyncio.to_thread(eventually, lambda: waiters(self.key) == count)

    async def test_one_of_a_crowd_wins(self):
        claims = await asyncio.gather(*(self.kv.set_nx(self.key, str(number)) for number in range(200)))
        self.assertEqual(sum(map(bool, claims)), 1)
        self.assertEqual([item.token async for item in self.kv.scan(self.key)], [it.token for it in claims if it])

    async def test_losing_the_lock_interrupts_the_block(self):
        with self.assertRaisesRegex(nxkv.LockLostError, "deleted"):
            async with self.kv.lock(self.key, 4):
                await self.kv.delete(self.key)
                await asyncio.Event().wait()
        self.assertEqual(asyncio.current_task().cancelling(), 0)

    async def test_a_cancelled_waiter_leaves_the_line_and_a_cancelled_holder_releases(self):
        async def hold():
            async with self.kv.lock(self.key, LONG):
                held.set()
                await asyncio.Event().wait()

        held = asyncio.Event()
        holder = asyncio.create_task(hold())
        await held.wait()
        waiter = asyncio.create_task(hold())
        await self.in_line(1)
        for task in (waiter, holder):
            task.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await task
            await self.in_line(0)
        self.assertIsNone(await self.kv.get(self.key))

    async def test_a_cancelled_wait_loses_no_event(self):
        async with self.kv.watch(self.key) as watch:
            with self.assertRaises(TimeoutError):
                await asyncio.wait_for(anext(watch), 0.05)
            await self.kv.set(self.key, "v")
            self.assertEqual((await anext(watch)).value, b"v")

    async def test_an_observer_sees_each_leader(self):
        leaders = self.kv.observe(self.key)
        self.assertIsNone(await anext(leaders))
        async with self.kv.campaign(self.key, "ann", LONG) as lead:
            self.assertEqual(await anext(leaders), nxkv.Leader("ann", lead.token))
        self.assertIsNone(await anext(leaders))

    async def test_another_event_loop_is_refused(self):
        await self.kv.get(self.key)
        with self.assertRaisesRegex(nxkv.InvalidError, "event loop"):
            await asyncio.to_thread(asyncio.run, self.kv.get(self.key))

    async def test_closing_ends_all_that_waits_and_all_later_use(self):
        lock, watch = await self.kv.lock(self.key, LONG), await self.kv.watch(new_key())
        waits = [asyncio.ensure_future(self.kv.lock(self.key, LONG)), asyncio.create_task(watch.next())]
        await self.in_line(1)
        await self.kv.close()
        self.assertEqual(tasks(), [])
        self.assertIs(lock.lost, nxkv.Loss.CLOSED)
        for call in (*waits, self.kv.get("k"), self.kv.lock("k", 1), self.kv.watch("k")):
            with self.assertRaises(nxkv.ClosedError):
                await call
