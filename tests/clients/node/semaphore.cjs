// redis-semaphore against the server at REDIS_URL.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const Redis = require("ioredis");
const { Mutex, MultiSemaphore, Semaphore } = require("redis-semaphore");

const options = { lockTimeout: 60000, acquireTimeout: 60000, retryInterval: 20 };
const kinds = [
  ["Mutex", 1, (redis, more) => new Mutex(redis, "mutex", { ...options, ...more })],
  ["Semaphore", 3, (redis, more) => new Semaphore(redis, "one", 3, { ...options, ...more })],
  [
    "MultiSemaphore",
    2,
    (redis, more) => new MultiSemaphore(redis, "two", 5, 2, { ...options, ...more }),
  ],
];

for (const [name, places, create] of kinds) {
  test(name, async (t) => {
    const clients = Array.from({ length: 6 }, () => new Redis(process.env.REDIS_URL));
    t.after(() => Promise.all(clients.map((redis) => redis.quit())));

    const locks = clients.map((redis) => create(redis, { acquireAttemptsLimit: 1 }));
    const granted = await Promise.all(locks.map((lock) => lock.tryAcquire()));
    await Promise.all(locks.filter((_, at) => granted[at]).map((lock) => lock.release()));
    assert.equal(granted.filter(Boolean).length, places);

    let inside = 0;
    const contend = async (redis) => {
      for (let round = 0; round < 5; round++) {
        const lock = create(redis);
        await lock.acquire();
        assert.ok(++inside <= places, `more holders than ${places}`);
        await sleep(10);
        inside--;
        await lock.release();
      }
    };
    await Promise.all(clients.map(contend));
  });
}
