// ioredis and node-redis in Sentinel mode. See ../failover/app.rs.

const readline = require("node:readline");

const [library, ...addresses] = process.argv.slice(2);
const sentinels = addresses
  .map((address) => address.split(":"))
  .map(([host, port]) => ({ host, port: Number(port) }));

const libraries = {
  async ioredis() {
    const Redis = require("ioredis");
    const client = new Redis({
      name: "mymaster",
      sentinels,
      failoverDetector: true,
      sentinelCommandTimeout: 500,
      sentinelReconnectStrategy: () => 500,
      disconnectTimeout: 100,
    });
    client.on("error", console.error);
    await client.ping();
    return {
      claim: (key, value) => client.set(key, value, "EX", 3600, "NX"),
      incr: (key) => client.incr(key),
    };
  },

  async "node-redis"() {
    const client = require("redis").createSentinel({
      name: "mymaster",
      sentinelRootNodes: sentinels,
      sentinelClientOptions: { pingInterval: 500, socket: { socketTimeout: 1000 } },
    });
    client.on("error", console.error);
    await client.connect();
    const options = { condition: "NX", expiration: { type: "EX", value: 3600 } };
    return {
      claim: (key, value) => client.set(key, value, options),
      incr: (key) => client.incr(key),
    };
  },
};

async function main() {
  const client = await libraries[library]();
  console.log("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [verb, key, value] = line.split(" ");
    try {
      const reply = await client[verb](key, value);
      console.log(verb === "incr" ? String(reply) : reply === "OK" ? "won" : "lost");
    } catch (error) {
      console.error(error);
      console.log(`error ${error.name}`);
    }
  }
  process.exit();
}

main();
