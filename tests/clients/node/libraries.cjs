// ioredis, node-redis and redlock against the server at REDIS_URL.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const Redis = require("ioredis");
const { createClient, WatchError } = require("redis");
const Redlock = require("redlock");

const url = process.env.REDIS_URL;
const RELEASE =
  "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0";

test("ioredis", async (t) => {
  const redis = new Redis(url);
  t.after(() => redis.quit());
  assert.equal(await redis.set("io:job", "ann", "PX", 60000, "NX"), "OK");
  assert.equal(await redis.set("io:job", "bob", "PX", 60000, "NX"), null);

  redis.defineCommand("release", { numberOfKeys: 1, lua: RELEASE });
  assert.equal(await redis.release("io:job", "bob"), 0);
  assert.equal(await redis.release("io:job", "ann"), 1);

  const piped = await redis.pipeline().set("io:n", 1).release("io:n", 1).incr("io:n").exec();
  assert.deepEqual(piped, [
    [null, "OK"],
    [null, 1],
    [null, 1],
  ]);
  const atomic = await redis.multi().incr("io:n").get("io:n").exec();
  assert.deepEqual(atomic, [
    [null, 2],
    [null, "2"],
  ]);
});

test("node-redis", async (t) => {
  const redis = await createClient({ url }).connect();
  t.after(() => redis.close());
  const claim = { condition: "NX", expiration: { type: "PX", value: 60000 } };
  assert.equal(await redis.set("node:job", "ann", claim), "OK");
  assert.equal(await redis.set("node:job", "bob", claim), null);

  const sha = await redis.scriptLoad(RELEASE);
  assert.equal(await redis.evalSha(sha, { keys: ["node:job"], arguments: ["ann"] }), 1);

  assert.deepEqual(await redis.multi().incr("node:n").get("node:n").exec(), [1, "1"]);
  await redis.watch("node:n");
  await redis.incr("node:n");
  await assert.rejects(redis.multi().incr("node:n").exec(), WatchError);
});

test("redlock", async (t) => {
  const redis = new Redis(url);
  t.after(() => redis.quit());
  const redlock = new Redlock([redis], { retryCount: 0 });
  const lock = await redlock.lock(["red:a", "red:b"], 60000);
  await assert.rejects(redlock.lock("red:b", 60000), Redlock.LockError);
  await lock.extend(120000);
  assert.ok((await redis.pttl("red:a")) > 60000);
  await lock.unlock();
  assert.equal(await redis.exists("red:a", "red:b"), 0);
});
