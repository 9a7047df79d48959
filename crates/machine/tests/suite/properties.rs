//! Properties of random histories. A failure prints its seed and the shrunken history.

use nxkv_machine::{
    Access, Change, CheckedTxn, Event, Memory, Reader, check_invariants,
    command::{Batch, Item, Op, Outcome, RequestId, Txn},
    describe, is_resident,
    limits::KEY_OVERHEAD_BYTES,
    op, summary,
};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::replica::{Replica, parse};

/// Any operation on a few keys, with TTLs short enough to run out.
pub fn any_op(with_waiting: bool) -> impl Strategy<Value = Op> {
    let mut forms = vec![
        "get K",
        "get K",
        "set K V",
        "set K V nx get ttl=T",
        "set K V xx keepttl",
        "set K V ifeq=1 ttl=T",
        "del K",
        "del K ifeq=2",
        "expire K ttl=T",
        "expire K ttl=T gt",
        "expire K",
        "expire K at=10001T",
        "set K V at=10000T",
        "incr K 1",
        "append K x",
        "rename K a",
        "rename K b nx",
        "setmany K:V c:V nx ttl=T",
        "setrange K V x",
        "bits K 6",
        "bits K T add=V",
        "bits K V add=0",
        "copy K a",
        "copy K b to=1 replace",
        "randomkey '' seed=T",
        "move K to=0",
        "move K to=1",
        "countbits K",
        "scan '' limit=2",
        "count",
        "flush",
        "acquire K V ttl=T ticket=V",
    ];
    if with_waiting {
        forms.extend(["acquire K V ttl=T ticket=V wait"; 4]);
        forms.extend(["cancel K V ticket=V", "keepwaiting"]);
    }
    (select(forms), select(vec!["a", "b", "c"]), 1..4u8, 1..40u8, prop::bool::weighted(0.1))
        .prop_map(|(form, key, value, ttl_ms, other_db)| {
            let line = form
                .replace('K', key)
                .replace('V', &value.to_string())
                .replace('T', &ttl_ms.to_string());
            Op { db: other_db.into(), ..parse(&line) }
        })
}

fn any_read() -> impl Strategy<Value = Op> {
    any_op(false).prop_filter("a read", |op| describe(op).access == Access::Read)
}

fn any_txn() -> impl Strategy<Value = Txn> {
    (vec(any_op(true), 1..4), any::<bool>())
        .prop_map(|(ops, all_or_nothing)| Txn { all_or_nothing, ..op::txn(ops) })
}

/// Moments, each with the time since the last and the transactions stamped with it.
pub fn any_history() -> impl Strategy<Value = Vec<(u64, Vec<Txn>)>> {
    vec((prop_oneof![20 => 0..25u64, 1 => Just(3_000u64)], vec(any_txn(), 1..6)), 1..25)
}

struct Run {
    replica: Replica,
    outcomes: Vec<Outcome>,
    events: Vec<Event>,
}

/// Plays a history in batches of `batch_size`.
pub fn play(history: &[(u64, Vec<Txn>)], batch_size: usize) -> Replica {
    run(history, batch_size).replica
}

fn run(history: &[(u64, Vec<Txn>)], batch_size: usize) -> Run {
    let mut run = Run { replica: Replica::new(), outcomes: Vec::new(), events: Vec::new() };
    for (passed_ms, txns) in history {
        run.replica.now_ms += passed_ms;
        for batch in txns.chunks(batch_size) {
            let (outcomes, report) = run.replica.batch(batch.to_vec());
            check_invariants(&run.replica.state);
            run.outcomes.extend(outcomes);
            run.events.extend(report.events);
        }
    }
    run
}

/// The state once its clearing up is done, which goes by entries and so by batching.
fn settled(mut replica: Replica) -> Memory {
    replica.now_ms += 50;
    replica.apply(None);
    replica.apply(None);
    replica.state
}

proptest! {
    #[test]
    fn batching_changes_no_reply_event_or_record(history in any_history(), batch_size in 2..6usize) {
        let (single, batched) = (run(&history, 1), run(&history, batch_size));
        prop_assert_eq!(single.outcomes, batched.outcomes);
        prop_assert_eq!(single.events, batched.events);
        prop_assert_eq!(settled(single.replica), settled(batched.replica));
    }

    #[test]
    fn a_batch_sent_many_times_runs_once(history in any_history(), copies in 1..4usize) {
        let (plain, mut replica) = (run(&history, usize::MAX), Replica::new());
        let session = replica.run("open 0").token;
        let (mut outcomes, mut events) = (Vec::new(), Vec::new());
        for (sequence, (passed_ms, txns)) in (1..).zip(history) {
            replica.now_ms += passed_ms;
            let batch = Batch { origin: 1, id: Some(RequestId { session, sequence, done_below: sequence }), txns };
            let mut answers = Vec::new();
            for _ in 0..=copies {
                let report = replica.apply(Some(batch.clone()));
                answers.push(report.answer.unwrap().outcomes.unwrap());
                events.extend(report.events);
            }
            prop_assert!(answers.iter().all(|answer| *answer == answers[0]));
            outcomes.append(&mut answers[0]);
        }
        prop_assert_eq!((outcomes, events), (plain.outcomes, plain.events));
    }

    #[test]
    fn events_and_counts_agree_with_the_keys(history in any_history()) {
        let Run { mut replica, events, .. } = run(&history, 3);
        let mut mirror = std::collections::BTreeMap::new();
        for (revision, event) in (1..).zip(&events) {
            prop_assert_eq!(event.revision, revision);
            match event.change {
                Change::Put => drop(mirror.insert((event.db, event.key.clone()), event.value_and_token())),
                Change::Flush => mirror.retain(|(db, _), _| *db != event.db),
                _ => prop_assert!(mirror.remove(&(event.db, event.key.clone())).is_some()),
            }
        }
        let mut found = std::collections::BTreeMap::new();
        let mut waiters = 0;
        for db in 0..2 {
            for item in replica.run(&format!("scan '' db={db}")).page.unwrap().items {
                waiters += item.waiters;
                found.insert((db, item.key), (item.value, item.token));
            }
        }
        let sizes = found.iter().map(|((_, key), (value, _))| (key.len() + value.len()) as u64 + KEY_OVERHEAD_BYTES);
        let figures = summary(&replica.state);
        // That the waiters add up also shows that none waits for an absent key.
        prop_assert_eq!((figures.keys, figures.data_bytes, figures.waiters), (found.len() as u64, sizes.sum(), waiters));
        prop_assert_eq!(found, mirror);
    }

    #[test]
    fn ticks_alone_clear_out_all_that_waits_on_the_clock(history in any_history()) {
        let mut replica = play(&history, 3);
        for _ in 0..100 {
            let Some(due_ms) = summary(&replica.state).due_ms else { break };
            replica.now_ms = replica.now_ms.max(due_ms);
            replica.apply(None);
        }
        let figures = summary(&replica.state);
        let records = replica.state.0.keys().filter(|key| !is_resident(key)).count();
        prop_assert_eq!((figures.due_ms, figures.waiters, records as u64), (None, 0, figures.keys));
    }

    #[test]
    fn a_read_that_skips_the_log_says_what_the_log_would(history in any_history(), op in any_read(), later_ms in 0..40u64) {
        let (mut replica, txn) = (play(&history, 3), CheckedTxn::of(op).unwrap());
        replica.now_ms += later_ms;
        let read = |replica: &Replica| Reader::new(&replica.state, replica.clock()).read(&txn);
        let before_any_entry = read(&replica);
        let logged = replica.txn(Txn::clone(&txn));
        // The log has now expired what was overdue, so the read has no cause to decline.
        prop_assert_eq!(read(&replica), Some(logged.clone()));

        // That entry may also have dropped dead waiters, and an overdue key just after a page.
        let found = |outcome: Outcome| {
            let reply = outcome.replies.into_iter().next().unwrap();
            let items = reply.item.into_iter().chain(reply.page.unwrap_or_default().items);
            (reply.number, items.map(|item| Item { waiters: 0, ..item }).collect::<Vec<_>>())
        };
        if let Some(early) = before_any_entry {
            prop_assert_eq!(found(early), found(logged));
        }
    }
}
