package clients;

import static clients.Support.LONG_MS;
import static clients.Support.ask;
import static clients.Support.equal;
import static clients.Support.redisson;
import static clients.Support.test;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.redisson.api.RLock;
import org.springframework.integration.redis.util.RedisLockRegistry.RedisLockType;

/** What was taken before the store filled can be renewed and released. */
final class FullStore {
  private static final long LEASE_MS = 9_000;

  private FullStore() {}

  public static void main(String[] args) {
    test("Taking everything", FullStore::run);
    System.exit(0);
  }

  private static void run() throws Exception {
    var connections = OtherClients.connections();
    var registries =
        Stream.of(RedisLockType.values())
            .map(it -> OtherClients.registry(connections, it))
            .toList();
    registries.forEach(registry -> registry.obtain("job").lock());

    var client = redisson(LEASE_MS);
    var semaphore = client.getSemaphore("semaphore");
    semaphore.trySetPermits(10);
    semaphore.acquire();
    var permits = client.getPermitExpirableSemaphore("permits");
    permits.trySetPermits(10);
    String permit = permits.acquire(LONG_MS, TimeUnit.MILLISECONDS);
    var latch = client.getCountDownLatch("latch");
    latch.trySetCount(2);
    List<RLock> locks =
        List.of(
            client.getLock("RLock"),
            client.getFairLock("RFairLock"),
            client.getFencedLock("RFencedLock"),
            client.getReadWriteLock("read lock").readLock(),
            client.getReadWriteLock("write lock").writeLock());
    for (var lock : locks) {
      lock.lock();
      lock.lock();
    }

    ask("fill the store");

    // Only renewals can keep the locks for longer than a lease.
    Thread.sleep(LEASE_MS + 500);
    for (var lock : locks) {
      test(
          lock.getName(),
          () -> {
            equal(lock.getHoldCount(), 2);
            lock.unlock();
            lock.unlock();
            equal(lock.isLocked(), false);
          });
    }
    System.out.println("Semaphores and the latch");
    semaphore.release();
    equal(semaphore.availablePermits(), 10);
    equal(permits.updateLeaseTime(permit, 2 * LONG_MS, TimeUnit.MILLISECONDS), true);
    permits.release(permit);
    equal(permits.availablePermits(), 10);
    latch.countDown();
    latch.countDown();
    equal(latch.getCount(), 0L);

    System.out.println("Spring Integration");
    for (var registry : registries) {
      registry.renewLock("job", Duration.ofMillis(2 * LONG_MS));
      registry.obtain("job").unlock();
    }
    equal(client.getKeys().countExists("SPIN_LOCK:job", "PUB_SUB_LOCK:job"), 0L);
  }
}
