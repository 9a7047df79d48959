//! What happens at each limit.

use bytes::Bytes;
use nxkv_machine::{
    CheckedTxn, Invalid, Long, Reader, Unknown, apply,
    command::{
        Entry, Get, Leader, LoadScript, Outcome, Refusal, RequestId, Txn, guard, op::Kind, outcome,
    },
    is_resident,
    level::LEVEL_MAX,
    limits::*,
    op, restored, summary,
};

use crate::replica::{Replica, bytes, parse, text};

fn set(key: Bytes, value: Bytes) -> Txn {
    op::txn(vec![op::set(0, key, value, op::always(), op::never())])
}

fn zeros(length: usize) -> Bytes {
    vec![0; length].into()
}

fn each(lines: impl Iterator<Item = String>) -> Vec<Txn> {
    lines.map(|line| op::txn(vec![parse(&line)])).collect()
}

#[test]
fn what_is_past_a_limit_may_not_enter_the_log() {
    assert_eq!(check(&set(zeros(KEY_BYTES_MAX), zeros(VALUE_BYTES_MAX))), Ok(()));
    assert_eq!(check(&set(zeros(4097), zeros(1))), Err(Invalid::Key(4097)));
    assert_eq!(check(&set(zeros(1), zeros(1_048_577))), Err(Invalid::Value(1_048_577)));
    assert_eq!(check(&op::txn(vec![parse("get a"); 10_001])), Err(Invalid::Operations(10_001)));
    let big = set(zeros(1), zeros(VALUE_BYTES_MAX)).ops.remove(0);
    assert!(matches!(check(&op::txn(vec![big; 4])), Err(Invalid::Size(_))));
    for (line, why) in [
        ("get a db=16", Invalid::Database(16)),
        ("set a 1 ttl=0", Invalid::ZeroTtl),
        ("acquire a ann ttl=0", Invalid::ZeroTtl),
        ("acquire a ann ttl=9999999999999", Invalid::Ttl(9_999_999_999_999)),
        ("acquire a '' ttl=5", Invalid::Owner(0)),
        ("scan a limit=10001", Invalid::ScanLimit(10_001)),
    ] {
        assert_eq!(check(&op::txn(vec![parse(line)])), Err(why), "{line}");
    }
}

#[test]
fn an_unknown_feature_level_is_not_applied() {
    let entry = Entry { level: LEVEL_MAX + 1, ..Entry::default() };
    assert_eq!(
        apply(&Replica::new().state, &entry, Capacities::DEFAULT).unwrap_err(),
        Unknown::Level(LEVEL_MAX + 1)
    );
}

#[test]
fn an_unknown_operation_is_not_applied() {
    let txns = vec![op::txn(vec![Default::default()])];
    let batch = Some(nxkv_machine::command::Batch { txns, ..Default::default() });
    let entry = Entry { level: LEVEL_MAX, batch, ..Entry::default() };
    assert_eq!(
        apply(&Replica::new().state, &entry, Capacities::DEFAULT).unwrap_err(),
        Unknown::Operation
    );
}

#[test]
fn replies_are_bounded_for_a_transaction_and_for_a_batch() {
    let mut replica = Replica::new();
    replica.txn(set(bytes("big"), zeros(VALUE_BYTES_MAX)));
    assert_eq!(replica.run("append big x").refusal(), Refusal::ValueTooLarge);

    let ops = [vec![parse("set a 1")], vec![parse("get big"); 17]].concat();
    assert_eq!(replica.txn(op::txn(ops)).refusal(), Refusal::ReplyTooLarge);
    assert_eq!(replica.value("a"), None);

    let outcomes = replica.batch(each((0..6).map(|_| "set big x nx get".into()))).0;
    let deferred: Vec<_> = outcomes.iter().map(|it| it.kind() == outcome::Kind::Deferred).collect();
    assert_eq!(deferred, [false, false, false, false, true, true]);
}

#[test]
fn small_requests_cannot_rewrite_a_large_value_without_bound() {
    let mut replica = Replica::new();
    replica.txn(set(bytes("big"), zeros(VALUE_BYTES_MAX)));
    let renew = parse("expire big ttl=60000");
    assert_eq!(replica.txn(op::txn(vec![renew.clone(); 10_000])).refusal(), Refusal::TooMuchData);
    assert_eq!(replica.run("get big").item.unwrap().ttl_ms, None);

    let guards = vec![op::guard(0, bytes("big"), guard::Kind::Value(op::present())); 10_000];
    assert_eq!(replica.txn(Txn { guards, ..Txn::default() }).refusal(), Refusal::TooMuchData);

    let outcomes = replica.batch(vec![op::txn(vec![renew]); 2_000]).0;
    assert_eq!(outcomes.iter().filter(|it| it.kind() == outcome::Kind::Done).count(), 15);
}

#[test]
fn what_follows_a_deferred_transaction_is_deferred_with_it() {
    let mut replica = Replica::new();
    let lost = op::guard(0, bytes("hot"), guard::Kind::Revision(9));
    replica.txn(Txn { guards: vec![lost], reserve_ms: 50, ..Txn::default() });

    let mut txns = each(["set hot 1", "set a 1", "set b 1"].into_iter().map(String::from));
    txns[1].follows = true;
    let kinds: Vec<_> = replica.batch(txns).0.iter().map(|outcome| outcome.kind()).collect();
    assert_eq!(kinds, [outcome::Kind::Deferred, outcome::Kind::Deferred, outcome::Kind::Done]);
}

#[test]
fn a_sweep_is_bounded_but_no_overdue_key_shows() {
    let mut replica = Replica::new();
    replica.batch(each((0..1_000).map(|n| format!("set key{n:04} 1 ttl=10"))));
    replica.now_ms = 11;

    let (outcomes, report) = replica.batch(each(["get key0999".to_owned()].into_iter()));
    assert_eq!(outcomes[0].replies[0].item, None);
    assert_eq!((report.summary.keys, report.summary.due_ms), (1_000 - 10 - 1, Some(11)));
    let ticks = (1..).find(|_| replica.apply(None).summary.due_ms.is_none());
    assert_eq!((ticks, summary(&replica.state).keys), (Some(4), 0));
}

#[test]
fn a_batch_sweeps_in_step_with_its_size_but_at_level_1_in_full() {
    for (level, writes, swept) in
        [(1, 1, 256), (1, 500, 256), (2, 1, 10), (2, 50, 108), (2, 200, 256), (2, 500, 500)]
    {
        let mut replica = Replica { level, ..Replica::new() };
        replica.batch(each((0..1_000).map(|n| format!("set key{n} 1 ttl=10"))));
        replica.now_ms = 11;
        let report = replica.batch(each((0..writes).map(|n| format!("set new{n} 1")))).1;
        assert_eq!(report.events.len() - writes, swept, "{writes} at level {level}");
    }
}

/// Ways to store much in one entry: how many operations, and each one, with KEY for a fresh key.
fn heavy_writes() -> Vec<(u64, String)> {
    let set = |bytes: usize| format!("set KEY {} ttl=10", "v".repeat(bytes));
    let copy = "copy large KEY db=1 to=0".to_owned();
    let sizes = [(1, 1_000 << 10), (4, 500 << 10), (32, 64 << 10), (100, 12 << 10), (5_000, 1)];
    sizes.into_iter().map(|(count, bytes)| (count, set(bytes))).chain([(6, copy)]).collect()
}

#[test]
fn no_writer_outruns_the_sweep_of_overdue_or_flushed_keys() {
    let both_ways = |writes: (u64, String)| [(writes.clone(), false), (writes, true)];
    for ((count, line), is_flushed) in heavy_writes().into_iter().flat_map(both_ways) {
        let mut replica = Replica::new();
        let mut stored_after = |round: u64| {
            // Keys that are flushed have no time to expire.
            replica.now_ms = if is_flushed { 0 } else { round * 11 };
            replica.run(&format!("set large {} ttl=10 db=1", "v".repeat(100 << 10)));
            replica.batch(each((0..count).map(|n| line.replace("KEY", &format!("{round}:{n}")))));
            if is_flushed {
                replica.run("flush");
            }
            replica.state.0.keys().filter(|key| !is_resident(key)).count()
        };
        let first = stored_after(0);
        let most = (1..5).map(stored_after).max().unwrap();
        assert!(most <= first, "{count} of {line:.20}, flushed {is_flushed}: {first} to {most}");
    }
}

#[test]
fn a_transaction_of_many_flushes_clears_up_after_itself() {
    let mut replica = Replica::new();
    let pairs = (0..5_000).flat_map(|_| [parse("set a 1"), parse("flush")]);
    replica.txn(op::txn(pairs.collect()));
    assert_eq!(replica.apply(None).summary.due_ms, None);
    assert!(replica.state.0.keys().all(|key| is_resident(key)));
}

#[test]
fn the_counts_of_one_entry_do_not_sweep_without_bound() {
    let mut replica = Replica::new();
    replica.batch(each((0..5_000).map(|n| format!("set key{n} 1 ttl=10"))));
    replica.now_ms = 11;
    let report = replica.batch(each((0..100).map(|_| "count".into()))).1;
    assert_eq!(report.events.len(), 8 + 2 * 100 + 4 * 256);
}

#[test]
fn a_transaction_pays_for_the_records_that_its_scans_and_script_flushes_pass() {
    let mut replica = Replica::new();
    let load = |n: usize| {
        let script = LoadScript { body: bytes("return 1"), pinned: true };
        op::new(0, bytes(&format!("{n:040}")), Kind::LoadScript(script))
    };
    replica.txn(op::txn((0..2_000).map(load).collect()));
    replica.batch(each((0..2_000).map(|n| format!("set key{n} 1"))));
    let flush = op::global(Kind::FlushScripts(Default::default()));
    let deletes = (0..2_000).map(|n| parse(&format!("del key{n}")));
    for ops in [vec![flush; 1_000], deletes.chain(vec![parse("scan key limit=1"); 1_000]).collect()]
    {
        assert_eq!(replica.txn(op::txn(ops)).refusal(), Refusal::TooMuchData);
    }
}

#[test]
fn writes_that_are_tried_together_share_one_budget_of_members_and_bytes() {
    let mut replica = Replica::new();
    replica.batch(each((0..1_100).map(|n| format!("set key{n:04} 1"))));
    replica.batch(vec![set(bytes("large"), zeros(VALUE_BYTES_MAX))]);
    // Whether so many such transactions are long, and how many of them were tried.
    let trial = |line: &str, count| {
        let txns = vec![CheckedTxn::new(op::txn(vec![parse(line)])).unwrap(); count];
        let mut untried = txns.iter();
        let is_long = Reader::new(&replica.state, replica.clock()).finds_long(&mut untried);
        (is_long, count - untried.len())
    };
    assert_eq!(trial("scan key limit=9000", 1), (false, 1));
    assert_eq!(trial("scan key limit=9000", 256), (true, 2));
    assert_eq!(trial("get large", 7), (false, 7));
    assert_eq!(trial("get large", 256), (true, 8));

    let scans = CheckedTxn::new(op::txn(vec![parse("scan key limit=9000"); 2])).unwrap();
    let of_a_script = scans.only_under(Leader { term: 1, node: 1 });
    assert!(Reader::new(&replica.state, replica.clock()).finds_long([&of_a_script].into_iter()));
}

#[test]
fn a_brief_read_gives_up_on_a_long_transaction_and_leaves_no_trace() {
    let mut replica = Replica::new();
    replica.batch(each((0..2_500).map(|n| format!("set key{n:04} 1"))));
    let mut reader = Reader::new(&replica.state, replica.clock());
    let [all, some] =
        ["key", "key1"].map(|it| op::txn(vec![parse(&format!("scan {it} limit=9000"))]));
    let found =
        |outcome: Option<Outcome>| outcome.unwrap().replies[0].page.take().unwrap().items.len();
    assert_eq!(reader.read_briefly(&all), Err(Long));
    assert_eq!(found(reader.read(&all)), 2_500);
    assert_eq!(found(reader.read_briefly(&some).unwrap()), 1_000);
}

#[test]
fn a_flush_is_cleared_out_by_later_entries() {
    let mut replica = Replica::new();
    replica.batch(each((0..1_000).map(|n| format!("set key{n} 1 ttl=100000"))));
    replica.run("flush");
    let ticks = (1..).find(|_| replica.apply(None).summary.due_ms.is_none());
    assert_eq!(ticks, Some(4));
    assert!(replica.state.0.keys().all(|key| is_resident(key)));
}

#[test]
fn the_sessions_used_longest_ago_are_evicted_and_stay_so() {
    let mut replica = Replica::new();
    let [idle, busy] = [100, 200].map(|nonce| replica.run(&format!("open {nonce}")).token);
    let request = |session| Txn {
        id: Some(RequestId { session, sequence: 1, done_below: 1 }),
        ..op::txn(vec![parse("incr n 1")])
    };
    replica.txn(request(idle));
    replica.now_ms = 1;
    replica.batch(each((2..Capacities::DEFAULT.sessions).map(|_| "open 1000".into())));
    replica.now_ms = 2;
    replica.txn(request(busy));
    replica.run("open 1000");

    assert_eq!(replica.txn(request(idle)).refusal(), Refusal::SessionExpired);
    assert_eq!(replica.txn(request(busy)).replies[0].number, 2);
    assert!(summary(&replica.state).sessions < Capacities::DEFAULT.sessions);
}

#[test]
fn a_session_that_hoards_replies_is_evicted_before_any_other() {
    let mut replica = Replica::new();
    replica.txn(set(bytes("big"), zeros(VALUE_BYTES_MAX)));
    let [modest, hoarder] = [100, 200].map(|nonce| replica.run(&format!("open {nonce}")).token);
    let mut ask = |session, sequence| {
        let id = Some(RequestId { session, sequence, done_below: 0 });
        replica.txn(Txn { id, ..op::txn(vec![parse("set big x nx get")]) }).refusal()
    };
    ask(modest, 1);
    assert_eq!(
        (1..300).find(|&sequence| ask(hoarder, sequence) == Refusal::SessionExpired),
        Some(256)
    );
    assert_eq!(ask(modest, 1), Refusal::None);
}

#[test]
fn a_full_line_refuses_a_newcomer_and_keeps_its_own() {
    let mut replica = Replica::new();
    replica.run("set job ann");
    let wait = |n| format!("acquire job owner{n} ttl=5 ticket={n} wait");
    replica.batch(each((0..WAITERS_PER_LOCK_MAX).map(wait)));
    assert_eq!(replica.run(&wait(WAITERS_PER_LOCK_MAX)).refusal(), Refusal::TooManyWaiters);
    assert_eq!(replica.run(&wait(7)).item.unwrap().waiters, WAITERS_PER_LOCK_MAX);
}

#[test]
fn scripts_that_were_merely_run_are_forgotten_first() {
    let mut replica = Replica::new();
    let load = |name: &str, pinned| {
        op::txn(vec![op::new(
            0,
            bytes(name),
            Kind::LoadScript(LoadScript { body: bytes("x"), pinned }),
        )])
    };
    replica.txn(load("pinned", true));
    replica.batch((0..Capacities::DEFAULT.scripts).map(|n| load(&n.to_string(), false)).collect());
    let known = ["pinned", "0", "4095"]
        .map(|name| replica.op(op::new(0, bytes(name), Kind::GetScript(Get::default()))).done);
    assert_eq!(known, [true, false, true]);
}

#[test]
fn a_cursor_leads_through_every_key_once() {
    let mut replica = Replica::new();
    replica.batch(each((0..10).map(|n| format!("set key{n} 1"))));
    let (mut seen, mut cursor) = (Vec::new(), 0);
    loop {
        let page = replica.run(&format!("scan key limit=3 cursor={cursor}")).page.unwrap();
        seen.extend(page.items.iter().map(|item| text(&item.key)));
        cursor = page.next_cursor;
        if cursor == 0 {
            break;
        }
    }
    assert_eq!(seen, (0..10).map(|n| format!("key{n}")).collect::<Vec<_>>());
}

#[test]
fn a_restore_keeps_keys_lifts_tokens_and_drops_sessions_and_waiters() {
    let mut replica = Replica::new();
    let session = replica.run("open 5").token;
    replica.run("set job ann ttl=100");
    replica.run("acquire job bob ttl=5 ticket=1 wait");
    let records = std::mem::take(&mut replica.state.0).into_iter();
    replica.state.0 = records
        .filter_map(|(key, value)| Some((key.clone(), restored(&key, value, 7_000)?)))
        .collect();

    let job = replica.run("get job").item.unwrap();
    assert_eq!((job.ttl_ms, job.token, job.waiters), (Some(100), 1, 0));
    assert_eq!(replica.run("set other 1").token, 7_001);
    let id = Some(RequestId { session, sequence: 1, done_below: 1 });
    assert_eq!(replica.txn(Txn { id, ..Txn::default() }).refusal(), Refusal::SessionExpired);
    replica.run("del job");
    assert_eq!(replica.value("job"), None);
}

fn check(txn: &Txn) -> Result<(), Invalid> {
    CheckedTxn::new(txn.clone()).map(drop)
}

/// A store that is 20 MiB over its limit.
fn overfull(level: u32) -> Replica {
    let mut replica = Replica { level, ..Replica::new() };
    for number in 0..20 {
        replica.txn(set(bytes(&format!("large{number}")), zeros(VALUE_BYTES_MAX)));
    }
    replica.run("set lock ann");
    replica.run("limit 1");
    replica
}

/// Rewrites `lock`, and leaves a marker of about 1 KiB.
fn leaves_marker(replica: &mut Replica, number: usize) -> bool {
    let marker = format!("set marker{number} {} ttl=60000", "x".repeat(900));
    let txn = op::txn(vec![parse("set lock ann"), parse(&marker)]);
    replica.txn(txn).kind() == outcome::Kind::Done
}

#[test]
fn a_store_that_is_overfull_when_its_level_rises_has_headroom() {
    let mut replica = overfull(1);
    replica.level = 2;
    assert!(leaves_marker(&mut replica, 0));
}

#[test]
fn what_is_freed_of_an_overfull_store_is_no_headroom() {
    let mut replica = overfull(2);
    for number in 0..20 {
        replica.run(&format!("del large{number}"));
    }
    let markers = (0..20_000).take_while(|&number| leaves_marker(&mut replica, number)).count();
    assert!((16_000..18_000).contains(&markers), "{markers} markers fit in 16 MiB");
}
