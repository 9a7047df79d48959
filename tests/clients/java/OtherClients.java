package clients;

import static clients.Support.LONG_MS;
import static clients.Support.ROUNDS;
import static clients.Support.THREADS;
import static clients.Support.URL;
import static clients.Support.check;
import static clients.Support.equal;
import static clients.Support.excludes;
import static clients.Support.granted;
import static clients.Support.race;
import static clients.Support.test;
import static clients.Support.until;

import clients.Support.Room;
import io.lettuce.core.RedisClient;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.SetArgs;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import java.net.URI;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Stream;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.integration.redis.util.RedisLockRegistry;
import org.springframework.integration.redis.util.RedisLockRegistry.RedisLockType;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.params.SetParams;

/** Spring Integration's lock registry, Jedis and Lettuce. */
final class OtherClients {
  private static final String RELEASE =
      "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end"
          + " return 0";

  private OtherClients() {}

  public static void main(String[] args) {
    for (var type : RedisLockType.values()) {
      test("Spring Integration: " + type, () -> spring(type));
    }
    test("Jedis", OtherClients::jedis);
    test("Lettuce", OtherClients::lettuce);
    System.exit(0);
  }

  static LettuceConnectionFactory connections() {
    var factory =
        new LettuceConnectionFactory(LettuceConnectionFactory.createRedisConfiguration(URL));
    factory.start();
    return factory;
  }

  static RedisLockRegistry registry(LettuceConnectionFactory connections, RedisLockType type) {
    var registry = new RedisLockRegistry(connections, type.name(), Duration.ofMillis(LONG_MS));
    registry.setRedisLockType(type);
    return registry;
  }

  private static void spring(RedisLockType type) throws Exception {
    // Threads that shared a registry would be kept apart by its local lock.
    var connections = connections();
    var registries = Stream.generate(() -> registry(connections, type)).limit(THREADS).toList();
    excludes(number -> registries.get(number).obtain("job"));

    var lock = registries.get(0).obtain("job");
    lock.lock();
    registries.get(0).renewLock("job");
    equal(registries.get(1).obtain("job").tryLock(), false);
    lock.unlock();
    equal(registries.get(1).obtain("job").tryLock(), true);
  }

  private static void jedis() throws Exception {
    var room = new Room(1);
    var popped = ConcurrentHashMap.<String>newKeySet();
    race(
        number -> {
          try (var jedis = new Jedis(URI.create(URL))) {
            String me = "jedis-" + number;
            var claim = SetParams.setParams().nx().px(LONG_MS);
            for (int round = 0; round < ROUNDS; round++) {
              until(() -> jedis.set("jedis:lock", me, claim) != null);
              room.visit();
              equal(jedis.eval(RELEASE, List.of("jedis:lock"), List.of(me)), 1L);

              try (var both = jedis.multi()) {
                both.rpush("jedis:queue", me + "-" + round);
                both.hincrBy("jedis:counts", "pushed", 1);
                both.exec();
              }
              check(popped.add(jedis.blpop(0, "jedis:queue").get(1)), "popped twice");
            }
          }
        });
    try (var jedis = new Jedis(URI.create(URL))) {
      equal(jedis.hgetAll("jedis:counts"), Map.of("pushed", String.valueOf(THREADS * ROUNDS)));
      equal(jedis.exists("jedis:queue"), false);
    }
  }

  private static void lettuce() throws Exception {
    var client = RedisClient.create(URL);
    var heard = new LinkedBlockingQueue<String>();
    var subscriber = client.connectPubSub();
    subscriber.addListener(
        new RedisPubSubAdapter<>() {
          @Override
          public void message(String channel, String message) {
            heard.add(message);
          }
        });
    subscriber.sync().subscribe("lettuce:visits");

    // All threads share one connection, as is usual with Lettuce.
    var redis = client.connect().sync();
    var room = new Room(1);
    String[] keys = {"lettuce:lock"};
    granted(
        number -> {
          String me = "lettuce-" + number;
          until(() -> redis.set(keys[0], me, SetArgs.Builder.nx().px(LONG_MS)) != null);
          room.visit();
          redis.zincrby("lettuce:scores", 0.5, me);
          redis.publish("lettuce:visits", room.visits.toString());
          equal(redis.eval(RELEASE, ScriptOutputType.INTEGER, keys, me), 1L);
          return true;
        });
    for (int visit = 1; visit <= THREADS * ROUNDS; visit++) {
      equal(heard.take(), String.valueOf(visit));
    }
    equal(redis.zscore("lettuce:scores", "lettuce-0"), ROUNDS * 0.5);
  }
}
