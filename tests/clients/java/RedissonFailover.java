package clients;

import static clients.Support.LONG_MS;
import static clients.Support.ROUNDS;
import static clients.Support.ask;
import static clients.Support.check;
import static clients.Support.equal;
import static clients.Support.race;
import static clients.Support.redisson;
import static clients.Support.spawn;
import static clients.Support.test;
import static clients.Support.token;
import static clients.Support.until;

import clients.Support.Contender;
import clients.Support.Room;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;

/** Through ten leader kills, one lock is held and renewed while threads pass another around. */
final class RedissonFailover {
  private static final int KILLS = 10;
  private static final long LEASE_MS = 9_000;

  private RedissonFailover() {}

  public static void main(String[] args) {
    test("RLock through leader kills", RedissonFailover::run);
    System.exit(0);
  }

  private static void run() throws Exception {
    var holder = redisson(LEASE_MS);
    var held = holder.getLock("held");
    held.lock();
    long heldToken = token(holder, held);

    var clients = List.of(redisson(LONG_MS), redisson(LONG_MS));
    var heir = spawn(() -> clients.get(0).getLock("held").lock());
    var stop = new AtomicBoolean();
    var room = new Room(1);
    var last = new AtomicLong();
    Contender contender =
        number -> {
          var client = clients.get(number % clients.size());
          var lock = client.getLock("passed");
          while (!stop.get()) {
            lock.lock();
            long token = token(client, lock);
            check(last.getAndSet(token) < token, "a token did not rise");
            room.visit();
            lock.unlock();
          }
        };
    var contenders = spawn(() -> race(contender));

    for (int kill = 0; kill <= KILLS; kill++) {
      int visits = room.visits.get();
      until(() -> room.visits.get() >= visits + ROUNDS);
      equal(held.isHeldByCurrentThread(), true);
      equal(token(holder, held), heldToken);
      equal(heir.isDone(), false);
      if (kill < KILLS) {
        ask("kill the leader");
      }
    }
    stop.set(true);
    contenders.get();
    equal(holder.getLock("passed").isLocked(), false);

    held.unlock();
    heir.get();
    check(token(holder, held) > heldToken, "the heir's token did not rise");
    System.out.println(room.visits + " grants");
  }
}
