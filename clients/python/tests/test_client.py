import pickle
import socket
from datetime import timedelta
from unittest import mock

import nxkv
from nxkv import _lock, guard, op
from support import ENDPOINTS, LONG, PATIENCE, Case, eventually, new_key, threads, waiters


class Keys(Case):
    def test_the_commands(self):
        kv, key = self.kv, self.key
        self.assertIsNone(kv.get(key))
        self.assertIsNone(kv.ttl(key))
        self.assertFalse(kv.set(key, "a", if_present=True))
        claim = kv.set_nx(key, "é", timedelta(minutes=10))
        lost = kv.set_nx(key, "b")
        self.assertTrue(claim)
        self.assertFalse(lost)
        self.assertEqual((lost.holder.value, lost.holder.token), ("é".encode(), claim.token))
        self.assertFalse(kv.set(key, "c", if_equal=""))
        self.assertFalse(kv.set(key, "c", if_not_equal="é"))
        self.assertEqual(
            kv.set(key, "1", if_equal="é", keep_ttl=True, return_previous=True).previous.token, claim.token
        )
        self.assertTrue(LONG - PATIENCE < kv.ttl(key).seconds <= LONG + 1)
        self.assertEqual(kv.incr(key, -3), -2)
        self.assertTrue(kv.persist(key))
        self.assertEqual(kv.ttl(key), nxkv.Lifetime(None, nxkv.ValueType.STRING))
        self.assertTrue(kv.expire(key, LONG))
        self.assertEqual(kv.get_set(key, b"\xff").value, b"-2")
        self.assertRaises(nxkv.NotANumberError, kv.incr, key)
        with nxkv.Client(ENDPOINTS, timeout=PATIENCE) as other_database:
            self.assertIsNone(other_database.get(key))
        self.assertEqual(kv.delete(key, if_equal=""), 0)
        self.assertEqual(kv.delete(key, key + "2"), 1)

    def test_a_transaction_takes_one_branch(self):
        key, written = self.key, self.kv.set(self.key, "paid")
        when = [
            *(guard.present(key), guard.absent(key + "2"), guard.equal(key, "paid"), guard.not_equal(key, "")),
            *(guard.token(key, written.token), guard.revision(key, self.kv.get(key).revision)),
        ]
        ship = {"when": when, "then": [op.set(key, "shipped"), op.incr(key + "2")], "otherwise": [op.get(key)]}
        first, second = self.kv.txn(**ship), self.kv.txn(**ship)
        self.assertEqual((bool(first), first.results[1]), (True, 1))
        self.assertEqual((bool(second), second.results[0].value), (False, b"shipped"))

    def test_a_scan_crosses_pages_and_a_reply_may_be_large(self):
        keys = [f"{self.key}/{number:04}".encode() for number in range(1001)]
        self.kv.txn(then=(op.set(key, "") for key in keys))
        self.assertEqual([item.key for item in self.kv.scan(self.key)], keys)
        self.kv.set(self.key, bytes(1 << 20))
        self.assertEqual(len(self.kv.txn(then=[op.get(self.key)] * 6).results), 6)


class Locks(Case):
    def test_a_second_taker_is_told_who_holds_it(self):
        with self.kv.lock(self.key, LONG, label="ann") as lock:
            for wait in (0, 0.2):
                with self.assertRaises(nxkv.LockBusyError) as busy:
                    self.kv.lock(self.key, LONG, wait=wait)
                self.assertTrue(busy.exception.holder.startswith(b"ann#"))
        self.assertIs(lock.lost, nxkv.Loss.RELEASED)
        lock.release()
        self.assertIsNone(self.kv.get(self.key))

    def test_a_block_that_lost_its_lock_raises_unless_it_has_failed(self):
        with self.assertRaisesRegex(nxkv.LockLostError, "deleted"), self.kv.lock(self.key, 4) as lock:
            self.kv.delete(self.key)
            self.assertIs(lock.wait_lost(), nxkv.Loss.GONE)
        with self.assertRaises(KeyError), self.kv.lock(self.key, LONG):
            self.kv.delete(self.key)
            raise KeyError

    def test_a_lock_lapses_by_whichever_clock_has_gone_further(self):
        for jump in ((LONG, 0), (0, LONG)):
            lock = self.kv.lock(new_key(), LONG)
            waiting = self.pool.submit(lock.wait_lost)
            later = tuple(map(sum, zip(_lock._now(), jump, strict=True)))
            with mock.patch.object(_lock, "_now", return_value=later):
                self.assertIs(waiting.result(PATIENCE), nxkv.Loss.UNRENEWED)
            self.assertRaises(nxkv.LockLostError, lock.check)

    def test_a_fence_keeps_its_database(self):
        with nxkv.Client(ENDPOINTS, timeout=PATIENCE) as other:
            for holder, writer in ((self.kv, other), (other, self.kv)):
                with holder.lock(self.key, LONG) as lock:
                    self.assertTrue(writer.txn(when=[lock.fence], then=[op.incr(self.key + "2")]))

    def test_an_observer_sees_each_leader(self):
        leaders = self.kv.observe(self.key)
        self.assertIsNone(next(leaders))
        with self.kv.campaign(self.key, "a#1", LONG) as lead:
            self.assertEqual(next(leaders), nxkv.Leader("a#1", lead.token))
        self.assertIsNone(next(leaders))

    def test_work_whose_result_cannot_be_stored_is_not_repeated_at_once(self):
        with self.assertRaisesRegex(nxkv.NotStoredError, r"was done.*not dict \(outcome unknown") as caught:
            self.kv.once(self.key, dict, ttl=LONG)
        self.assertEqual(caught.exception.result, {})
        self.assertRaises(nxkv.UnderWayError, self.kv.once, self.key, self.fail)
        self.assertEqual(self.kv.once(self.key + "2", lambda: None, keep=None), b"")
        self.assertIsNone(self.kv.ttl(self.key + "2").seconds)
        self.assertEqual(self.kv.once(self.key + "2", self.fail), b"")


class Watches(Case):
    def test_state_then_events_and_a_second_watch_that_goes_on(self):
        self.kv.set(self.key + "a", "1")
        with self.kv.watch(self.key, prefix=True, initial_state=True) as watch:
            self.assertEqual([event.value for event in watch.state], [b"1"])
            self.assertIsNone(watch.next(timeout=0.05))
            self.kv.txn(then=[op.set(self.key + "b", "2"), op.delete(self.key + "a")])
            self.assertEqual(next(watch).value, b"2")
        self.assertRaises(nxkv.ClosedError, next, watch)
        with self.kv.watch(self.key, prefix=True, from_revision=watch.resume_revision) as watch:
            self.assertIs(next(watch).kind, nxkv.EventKind.DELETE)

    def test_a_dropped_watch_leaves_no_thread(self):
        self.kv.watch(self.key)
        eventually(lambda: not threads())


class BadInput(Case):
    def test_settings(self):
        for cause, settings in [
            ("no endpoint", {"endpoints": " , "}),
            ("'db' is not HOST:PORT", {"endpoints": "a:1,db"}),
            ("'a:70000' is not", {"endpoints": ["a:70000"]}),
            (r"'\.\.\.@a:1' is not", {"endpoints": "redis://ann:secret@a:1"}),
            ("printable ASCII", {"token": "a\nb"}),
            ("cannot read tls_ca", {"tls_ca": "/no/such/file"}),
            ("no PEM certificate", {"tls_ca": __file__}),
            ("database", {"db": 16}),
            ("timeout", {"timeout": 0}),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(nxkv.InvalidError, cause):
                nxkv.Client(**{"endpoints": " [::1]:1 , a:2,\r\n", **settings})

    def test_arguments(self):
        kv, key = self.kv, self.key
        for cause, call in [
            ("key has 4,097 bytes", lambda: kv.get("k" * 4097)),
            ("not int", lambda: kv.set(key, 1)),
            ("UTF-8", lambda: kv.get("\ud800")),
            ("TTL", lambda: kv.expire(key, -1)),
            ("TTL", lambda: kv.set(key, "", ttl=float("nan"))),
            ("TTL", lambda: kv.set(key, "", ttl=float("inf"))),
            ("TTL", lambda: kv.set_nx(key, "", "60")),
            ("TTL", lambda: kv.once(key, self.fail, keep=0)),
            ("100 ms", lambda: kv.lock(key, 0.01)),
            ("at most one", lambda: kv.set(key, "", if_absent=True, if_equal="")),
            ("increment", lambda: kv.incr(key, 2**63)),
            ("4 MiB", lambda: kv.txn(then=[op.set(key, bytes(1 << 20))] * 4)),
            ("nxkv.op", lambda: kv.txn(then=[kv.get(key)])),
            ("nxkv.guard", lambda: kv.txn(when=[True])),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(nxkv.InvalidError, cause):
                call()

    def test_a_silent_endpoint_fails_the_call_and_the_error_can_be_pickled(self):
        silent = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        with nxkv.Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.2) as kv:
            for call in (kv.incr, kv.watch, lambda key: kv.lock(key, LONG)):
                with self.assertRaisesRegex(nxkv.UnavailableError, "no answer.*not applied") as caught:
                    call(self.key)
        error = caught.exception.with_outcome(nxkv.Outcome.UNKNOWN)
        self.assertEqual(str(pickle.loads(pickle.dumps(error))), str(error))

    def test_closing_ends_all_that_waits_and_all_later_use(self):
        with nxkv.Client(ENDPOINTS, timeout=PATIENCE) as kv:
            lock, unread = kv.lock(self.key, LONG), kv.watch(self.key)
            waits = [self.pool.submit(kv.lock, self.key, LONG), self.pool.submit(next, kv.watch(new_key()))]
            eventually(lambda: waiters(self.key) == 1)
        self.assertEqual(threads(), [])
        for wait in waits:
            self.assertRaises(nxkv.ClosedError, wait.result, PATIENCE)
        self.assertIs(lock.lost, nxkv.Loss.CLOSED)
        for call in (lambda: kv.get("k"), lambda: kv.lock("k", 1), lambda: kv.watch("k"), unread.next):
            self.assertRaises(nxkv.ClosedError, call)
        kv.close()
