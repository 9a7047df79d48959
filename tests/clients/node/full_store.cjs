// What was taken before the store filled can be renewed and released.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { setTimeout: sleep } = require("node:timers/promises");
const Redis = require("ioredis");
const { Mutex, MultiSemaphore, Semaphore } = require("redis-semaphore");
const Redlock = require("redlock");

async function main() {
  const redis = new Redis(process.env.REDIS_URL);
  const options = { lockTimeout: 60000, refreshInterval: 100 };
  const held = new Map([
    ["mutex:a", new Mutex(redis, "a", options)],
    ["semaphore:b", new Semaphore(redis, "b", 3, options)],
    ["semaphore:c", new MultiSemaphore(redis, "c", 5, 2, options)],
  ]);
  await Promise.all([...held.values()].map((lock) => lock.acquire()));
  const redlock = await new Redlock([redis]).lock("redlock", 60000);

  // See ../program.rs.
  console.log("cluster: fill the store");
  await once(process.stdin, "data");

  for (const [key, lock] of held) {
    // A refresh moves the deadline, and one that fails ends the program.
    const deadline = await redis.pexpiretime(key);
    while ((await redis.pexpiretime(key)) < deadline + 200) {
      await sleep(20);
    }
    await lock.release();
  }
  await redlock.extend(120000);
  await redlock.unlock();
  assert.equal(await redis.exists("redlock", ...held.keys()), 0);
  process.exit(0);
}

main();
