package clients;

import static clients.Support.LONG_MS;
import static clients.Support.ROUNDS;
import static clients.Support.THREADS;
import static clients.Support.check;
import static clients.Support.equal;
import static clients.Support.excludes;
import static clients.Support.granted;
import static clients.Support.redisson;
import static clients.Support.spawn;
import static clients.Support.test;
import static clients.Support.token;
import static clients.Support.until;

import clients.Support.Room;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.redisson.api.RateType;
import org.redisson.api.RedissonClient;

/** Redisson's locks, semaphores, latch and limiter, contended by threads of two clients. */
final class RedissonObjects {
  private static final List<RedissonClient> CLIENTS = List.of(redisson(LONG_MS), redisson(LONG_MS));

  private RedissonObjects() {}

  public static void main(String[] args) {
    test("RLock", RedissonObjects::lock);
    test("RLock: an expired lease passes on", RedissonObjects::expiry);
    test("RLock: NX.TOKEN", RedissonObjects::tokens);
    test("RFairLock", RedissonObjects::fairLock);
    test("RFencedLock", RedissonObjects::fencedLock);
    test("RReadWriteLock", RedissonObjects::readWriteLock);
    test("RSemaphore", RedissonObjects::semaphore);
    test("RPermitExpirableSemaphore", RedissonObjects::expirableSemaphore);
    test("RCountDownLatch", RedissonObjects::latch);
    test("RRateLimiter", RedissonObjects::rateLimiter);
    System.exit(0);
  }

  private static RedissonClient client(int number) {
    return CLIENTS.get(number % CLIENTS.size());
  }

  private static void lock() throws Exception {
    excludes(number -> client(number).getLock("lock"));
    var lock = client(0).getLock("lock");
    lock.lock();
    lock.lock();
    equal(lock.getHoldCount(), 2);
    lock.unlock();
    equal(client(1).getLock("lock").tryLock(), false);
    lock.unlock();
    equal(lock.isLocked(), false);
  }

  private static void expiry() {
    var first = client(0).getLock("brief");
    first.lock(200, TimeUnit.MILLISECONDS);
    client(1).getLock("brief").lock();
    equal(first.isHeldByCurrentThread(), false);
  }

  private static void tokens() throws Exception {
    var last = new AtomicLong();
    granted(
        number -> {
          var lock = client(number).getLock("tokens");
          lock.lock();
          long token = token(client(number), lock);
          check(last.getAndSet(token) < token, "a token did not rise");
          lock.lock();
          equal(token(client(number), lock), token);
          lock.unlock();
          lock.unlock();
          return true;
        });
  }

  private static void fairLock() throws Exception {
    excludes(number -> client(number).getFairLock("fair"));

    var lock = client(0).getFairLock("fair");
    var queue = client(0).getList("redisson_lock_queue:{fair}");
    var served = new CopyOnWriteArrayList<Integer>();
    var waiters = new ArrayList<Future<Void>>();
    lock.lock();
    for (int number : List.of(0, 1, 2, 3)) {
      waiters.add(
          spawn(
              () -> {
                var mine = client(number).getFairLock("fair");
                mine.lock();
                served.add(number);
                mine.unlock();
              }));
      until(() -> queue.size() == number + 1);
    }
    lock.unlock();
    for (var waiter : waiters) {
      waiter.get();
    }
    equal(served, List.of(0, 1, 2, 3));
  }

  private static void fencedLock() throws Exception {
    var room = new Room(1);
    var last = new AtomicLong();
    granted(
        number -> {
          var lock = client(number).getFencedLock("fenced");
          long token = lock.lockAndGetToken();
          check(last.getAndSet(token) < token, "a token did not rise");
          room.visit();
          lock.unlock();
          return true;
        });
  }

  private static void readWriteLock() throws Exception {
    var mine = client(0).getReadWriteLock("rw");
    var theirs = client(1).getReadWriteLock("rw");
    mine.readLock().lock();
    equal(theirs.writeLock().tryLock(), false);
    equal(theirs.readLock().tryLock(), true);
    mine.readLock().unlock();
    theirs.readLock().unlock();

    var writers = new Room(1);
    var readers = new Room(THREADS);
    granted(
        number -> {
          var both = client(number).getReadWriteLock("rw");
          boolean writes = number < THREADS / 2;
          var lock = writes ? both.writeLock() : both.readLock();
          lock.lock();
          check((writes ? readers : writers).isEmpty(), "a reader met a writer");
          (writes ? writers : readers).visit();
          lock.unlock();
          return true;
        });
  }

  private static void semaphore() throws Exception {
    var semaphore = client(0).getSemaphore("semaphore");
    semaphore.trySetPermits(2);
    equal(granted(number -> client(number).getSemaphore("semaphore").tryAcquire()), 2);
    semaphore.release(2);

    var room = new Room(2);
    granted(
        number -> {
          var mine = client(number).getSemaphore("semaphore");
          mine.acquire();
          room.visit();
          mine.release();
          return true;
        });
    equal(semaphore.availablePermits(), 2);
  }

  private static void expirableSemaphore() throws Exception {
    var semaphore = client(0).getPermitExpirableSemaphore("permits");
    semaphore.trySetPermits(2);
    var held = new ConcurrentLinkedQueue<String>();
    granted(
        number -> {
          var mine = client(number).getPermitExpirableSemaphore("permits");
          String permit = mine.tryAcquire(0, LONG_MS, TimeUnit.MILLISECONDS);
          return permit != null && held.add(permit);
        });
    equal(held.size(), 2);

    // Both permits come back by expiring.
    for (String permit : held) {
      equal(semaphore.updateLeaseTime(permit, 200, TimeUnit.MILLISECONDS), true);
    }
    until(() -> semaphore.availablePermits() == 2);
    var room = new Room(2);
    granted(
        number -> {
          var mine = client(number).getPermitExpirableSemaphore("permits");
          String permit = mine.acquire(LONG_MS, TimeUnit.MILLISECONDS);
          room.visit();
          mine.release(permit);
          return true;
        });
    equal(semaphore.availablePermits(), 2);
  }

  private static void latch() throws Exception {
    var latch = client(0).getCountDownLatch("latch");
    latch.trySetCount(THREADS * ROUNDS + 1);
    var waiter = spawn(() -> client(1).getCountDownLatch("latch").await());
    granted(
        number -> {
          client(number).getCountDownLatch("latch").countDown();
          return true;
        });
    equal(latch.getCount(), 1L);
    equal(waiter.isDone(), false);
    latch.countDown();
    waiter.get();
  }

  private static void rateLimiter() throws Exception {
    client(0).getRateLimiter("hourly").trySetRate(RateType.OVERALL, 13, Duration.ofHours(1));
    equal(granted(number -> client(number).getRateLimiter("hourly").tryAcquire()), 13);

    // Permits that come back are counted by unpacking what was packed.
    var brief = client(0).getRateLimiter("refilled");
    brief.trySetRate(RateType.OVERALL, 5, Duration.ofMillis(200));
    brief.acquire(3);
    brief.acquire(5);
    until(() -> brief.availablePermits() == 5);
  }
}
