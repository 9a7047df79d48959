package clients;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.SetArgs;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.NettyCustomizer;
import io.netty.channel.Channel;
import io.netty.handler.timeout.ReadTimeoutHandler;
import java.time.Duration;
import java.util.List;
import java.util.Scanner;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.BiPredicate;
import java.util.function.ToLongFunction;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;
import org.redisson.config.ConstantDelay;
import org.redisson.config.ReadMode;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.RedisSentinelClient;
import redis.clients.jedis.params.SetParams;
import redis.clients.jedis.util.Delay;

/** Jedis, Lettuce and Redisson in Sentinel mode. See ../failover/app.rs. */
final class Failover {
  private static final String MASTER = "mymaster";
  private static final Duration HOUR = Duration.ofHours(1);

  private record Library(BiPredicate<String, String> claim, ToLongFunction<String> incr) {}

  private Failover() {}

  public static void main(String[] args) {
    var sentinels = List.of(args).stream().skip(1).map(HostAndPort::from).toList();
    var library =
        switch (args[0]) {
          case "Jedis" -> jedis(sentinels);
          case "Lettuce" -> lettuce(sentinels);
          case "Redisson-RLock" -> reentrant(redisson(sentinels));
          default -> plain(redisson(sentinels));
        };
    System.out.println("ready");
    for (var input = new Scanner(System.in); input.hasNextLine(); ) {
      var words = input.nextLine().split(" ");
      try {
        if (words[0].equals("incr")) {
          System.out.println(library.incr.applyAsLong(words[1]));
        } else {
          System.out.println(library.claim.test(words[1], words[2]) ? "won" : "lost");
        }
      } catch (RuntimeException error) {
        System.err.println(error);
        System.out.println("error " + error.getClass());
      }
    }
    System.exit(0);
  }

  private static Library jedis(List<HostAndPort> sentinels) {
    var client =
        RedisSentinelClient.builder()
            .masterName(MASTER)
            .sentinels(Set.copyOf(sentinels))
            .clientConfig(DefaultJedisClientConfig.builder().timeoutMillis(3_000).build())
            .sentinelReconnectDelay(Delay.constant(Duration.ofMillis(500)))
            .build();
    var claim = SetParams.setParams().nx().ex(HOUR.toSeconds());
    return new Library((key, value) -> client.set(key, value, claim) != null, client::incr);
  }

  private static Library lettuce(List<HostAndPort> sentinels) {
    var uri = RedisURI.builder().withSentinelMasterId(MASTER).withTimeout(Duration.ofSeconds(3));
    sentinels.forEach(sentinel -> uri.withSentinel(sentinel.getHost(), sentinel.getPort()));
    var built = uri.build();
    built.getSentinels().forEach(sentinel -> sentinel.setTimeout(Duration.ofMillis(500)));
    // Lettuce asks the sentinels again only when its connection has closed.
    var closeWhenSilent =
        new NettyCustomizer() {
          @Override
          public void afterChannelInitialized(Channel channel) {
            channel.pipeline().addFirst(new ReadTimeoutHandler(3));
          }
        };
    var resources = ClientResources.builder().nettyCustomizer(closeWhenSilent).build();
    var client = RedisClient.create(resources, built).connect().sync();
    var claim = SetArgs.Builder.nx().ex(HOUR);
    return new Library((key, value) -> client.set(key, value, claim) != null, client::incr);
  }

  private static RedissonClient redisson(List<HostAndPort> sentinels) {
    var config = new Config().setCodec(StringCodec.INSTANCE);
    var servers = config.useSentinelServers().setMasterName(MASTER);
    sentinels.forEach(sentinel -> servers.addSentinelAddress("redis://" + sentinel));
    servers.setReadMode(ReadMode.MASTER).setScanInterval(200).setConnectTimeout(500);
    servers.setRetryDelay(new ConstantDelay(Duration.ofMillis(200)));
    return Redisson.create(config);
  }

  private static Library plain(RedissonClient client) {
    return new Library(
        (key, value) -> client.getBucket(key).setIfAbsent(value, HOUR),
        key -> client.getAtomicLong(key).incrementAndGet());
  }

  /** Redisson never resends INCR, but does resend a lock's script. So this counts by re-entry. */
  private static Library reentrant(RedissonClient client) {
    return new Library(
        plain(client).claim,
        key -> {
          var lock = client.getLock(key);
          lock.lock(1, TimeUnit.HOURS);
          return lock.getHoldCount();
        });
  }
}
