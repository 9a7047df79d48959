package clients;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.Lock;
import java.util.function.IntFunction;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RScript;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/** What the programs share. */
final class Support {
  static final String URL = System.getenv("REDIS_URL");
  static final int THREADS = 6;
  static final int ROUNDS = 5;

  /** Longer than a test may take, so a waiter that misses its message fails the test. */
  static final long LONG_MS = 600_000;

  interface Body {
    void run() throws Exception;
  }

  interface Contender {
    void run(int number) throws Exception;
  }

  interface Attempt {
    boolean run(int number) throws Exception;
  }

  /** A critical section, which fails when too many are inside. */
  static final class Room {
    final AtomicInteger visits = new AtomicInteger();
    private final AtomicInteger inside = new AtomicInteger();
    private final int places;

    Room(int places) {
      this.places = places;
    }

    void visit() throws InterruptedException {
      check(inside.incrementAndGet() <= places, "more holders than " + places);
      Thread.sleep(10);
      inside.decrementAndGet();
      visits.incrementAndGet();
    }

    boolean isEmpty() {
      return inside.get() == 0;
    }
  }

  private Support() {}

  /** The libraries' threads would keep a failed program alive, so a failure ends it here. */
  static void test(String name, Body body) {
    System.out.println(name);
    orExit(body);
  }

  static Future<Void> spawn(Body body) {
    var task = new FutureTask<Void>(() -> orExit(body), null);
    new Thread(task).start();
    return task;
  }

  private static void orExit(Body body) {
    try {
      body.run();
    } catch (Exception | AssertionError failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }

  static void check(boolean holds, String otherwise) {
    if (!holds) {
      throw new AssertionError(otherwise);
    }
  }

  static void equal(Object got, Object wanted) {
    check(Objects.equals(got, wanted), "got " + got + ", wanted " + wanted);
  }

  static void until(Callable<Boolean> holds) throws Exception {
    while (!holds.call()) {
      Thread.sleep(20);
    }
  }

  /** Starts the threads at one moment, and waits for them all. */
  static void race(Contender contender) throws Exception {
    var start = new CyclicBarrier(THREADS);
    var threads = new ArrayList<Future<Void>>();
    for (int i = 0; i < THREADS; i++) {
      int number = i;
      threads.add(
          spawn(
              () -> {
                start.await();
                contender.run(number);
              }));
    }
    for (var thread : threads) {
      thread.get();
    }
  }

  /** Has each thread try a few times, and counts the successes. */
  static int granted(Attempt attempt) throws Exception {
    var count = new AtomicInteger();
    race(
        number -> {
          for (int round = 0; round < ROUNDS; round++) {
            count.addAndGet(attempt.run(number) ? 1 : 0);
          }
        });
    return count.get();
  }

  /** Has each thread take its lock a few times, and fails if two hold it at once. */
  static void excludes(IntFunction<Lock> locks) throws Exception {
    var room = new Room(1);
    granted(
        number -> {
          var lock = locks.apply(number);
          lock.lock();
          room.visit();
          lock.unlock();
          return true;
        });
  }

  /** See ../program.rs. */
  static void ask(String request) throws IOException {
    System.out.println("cluster: " + request);
    int read;
    do {
      read = System.in.read();
      check(read >= 0, "no answer");
    } while (read != '\n');
  }

  /** The lock's fencing token. Redisson sends a command that it does not know through a script. */
  static long token(RedissonClient client, RLock lock) {
    return client
        .getScript(StringCodec.INSTANCE)
        .<Long>eval(
            RScript.Mode.READ_WRITE,
            "return redis.call('NX.TOKEN', KEYS[1])",
            RScript.ReturnType.LONG,
            List.of(lock.getName()));
  }

  static RedissonClient redisson(long leaseMs) {
    var config = new Config().setLockWatchdogTimeout(leaseMs);
    config.useSingleServer().setAddress(URL);
    return Redisson.create(config);
  }
}
