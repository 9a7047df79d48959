//! How collections are stored, cleared away, and guarded. What each command replies is compared with Redis
//! elsewhere.

use bytes::Bytes;
use nxkv_machine::{
    Conclusion, Speculation, apply, check_invariants, check_op,
    command::{
        Add, Batch, Combine, Element, Entry, Members, Op, Pop, Push, Range, Ranks, Refusal,
        RemoveEqual, Sample, ScanMembers, Size, ValueType, collection_op::Action, outcome::Kind,
        range,
    },
    is_resident,
    limits::Capacities,
    op, summary,
};
use proptest::{collection::vec, prelude::*, sample::select};
use prost::Message;

use crate::{
    replica::{Replica, bytes, parse},
    speculation::visible,
};

const TYPES: [ValueType; 4] =
    [ValueType::Hash, ValueType::List, ValueType::Set, ValueType::SortedSet];

fn on(key: &str, of: ValueType, action: Action) -> Op {
    op::collection(0, bytes(key), Vec::new(), of, action)
}

fn names(numbers: std::ops::Range<u32>) -> Vec<Bytes> {
    numbers.map(|n| bytes(&format!("m{n}"))).collect()
}

fn add(key: &str, of: ValueType, numbers: std::ops::Range<u32>) -> Op {
    let element = |(n, member): (u32, Bytes)| Element {
        member,
        value: if of == ValueType::Hash { bytes("v") } else { Bytes::new() },
        score: if of == ValueType::SortedSet { f64::from(n % 7) } else { 0.0 },
        absent: false,
    };
    let action = if of == ValueType::List {
        Action::Push(Push { elements: names(numbers), at_end: true, if_present: false })
    } else {
        let elements = numbers.clone().zip(names(numbers)).map(element).collect();
        Action::Add(Add { elements, ..Add::default() })
    };
    on(key, of, action)
}

fn everything(key: &str, of: ValueType) -> Op {
    let is_ordered = matches!(of, ValueType::List | ValueType::SortedSet);
    let by = is_ordered.then_some(range::By::Ranks(Ranks { start: 0, stop: -1 }));
    on(key, of, Action::Range(Range { by, ..Range::default() }))
}

fn remove(key: &str, of: ValueType, numbers: std::ops::Range<u32>) -> Op {
    let action = if of == ValueType::List {
        Action::RemoveEqual(RemoveEqual { element: names(numbers).remove(0), count: 0 })
    } else {
        Action::Remove(Members { members: names(numbers) })
    };
    on(key, of, action)
}

fn take(key: &str, of: ValueType, count: u64) -> Op {
    let action = match of {
        ValueType::List | ValueType::SortedSet => {
            Action::Pop(Pop { from_end: count.is_multiple_of(2), count, push_at_end: None })
        }
        _ => {
            Action::Sample(Sample { count, repeats: false, remove: of == ValueType::Set, seed: 1 })
        }
    };
    on(key, of, action)
}

/// Any operation on two keys, whose collections pass the size at which they spill.
fn any_op() -> impl Strategy<Value = Op> {
    let of = prop_oneof![3 => Just(None), 1 => select(TYPES.to_vec()).prop_map(Some)];
    (0..14, select(vec!["a", "b"]), of, 0..100u32, select(vec![1, 2, 70])).prop_map(
        |(form, key, of, from, count)| {
            let of = of.unwrap_or(if key == "a" { ValueType::SortedSet } else { ValueType::List });
            match form {
                0..4 => add(key, of, from..from + count),
                4 => remove(key, of, from..from + count),
                5 => take(key, of, count.into()),
                6 | 7 => everything(key, of),
                8 => on(key, of, Action::Size(Size {})),
                9 => {
                    let union = Combine { r#use: range::Use::Store.into(), ..Combine::default() };
                    let (sources, of) = (vec![bytes("a"), bytes("b")], ValueType::SortedSet);
                    op::collection(0, bytes(key), sources, of, Action::Combine(union))
                }
                10 => parse(&format!("rename {key} {}", if key == "a" { "b" } else { "a" })),
                11 => parse(&format!("expire {key} ttl={}", from + 1)),
                12 => parse(&format!("del {key}")),
                _ => parse(&if from < 30 { "flush".into() } else { format!("set {key} 1") }),
            }
        },
    )
}

fn play(history: &[(u64, Op)]) -> Replica {
    let mut replica = Replica::new();
    for (passed_ms, op) in history {
        check_op(op).unwrap();
        replica.now_ms += passed_ms;
        replica.op(op.clone());
        check_invariants(&replica.state);
    }
    replica
}

/// Ticks until nothing is due. Returns how many that took, and the most writes that one made.
fn clear_up(replica: &mut Replica) -> (usize, usize) {
    let (mut ticks, mut writes_max) = (0, 0);
    while let Some(due_ms) = summary(&replica.state).due_ms {
        let before = replica.state.0.len();
        replica.now_ms = replica.now_ms.max(due_ms);
        replica.apply(None);
        (ticks, writes_max) = (ticks + 1, writes_max.max(before.abs_diff(replica.state.0.len())));
        assert!(ticks < 1_000, "clearing up does not end");
    }
    (ticks, writes_max)
}

fn stored_records(replica: &Replica) -> usize {
    replica.state.0.keys().filter(|key| !is_resident(key)).count()
}

#[test]
fn a_small_collection_is_one_record() {
    for of in TYPES {
        let mut replica = Replica::new();
        replica.op(add("a", of, 0..20));
        assert_eq!(stored_records(&replica), 1, "{of:?}");
    }
}

#[test]
fn a_large_collection_goes_at_once_and_is_cleared_in_bounded_steps() {
    for (of, ending) in TYPES.into_iter().zip(["del a", "set a 1 ttl=1", "expire a ttl=1", "flush"])
    {
        let mut replica = Replica::new();
        (0..4).for_each(|n| drop(replica.op(add("a", of, n * 5_000..(n + 1) * 5_000))));
        replica.run(ending);
        assert!(stored_records(&replica) > 10_000, "{ending}");
        let (ticks, writes_max) = clear_up(&mut replica);
        assert!(ticks > 1 && writes_max <= 5_000, "{ending}: {ticks} ticks, {writes_max} writes");
        assert_eq!((stored_records(&replica), summary(&replica.state).data_bytes), (0, 0));
    }
}

#[test]
fn a_scan_meets_each_member_that_stays_once() {
    for of in [ValueType::Hash, ValueType::Set, ValueType::SortedSet] {
        let mut replica = Replica::new();
        replica.op(add("a", of, 0..500));
        let (mut cursor, mut found) = (0, Vec::new());
        for round in 1.. {
            let scan = on("a", of, Action::Scan(ScanMembers { cursor, count: 10 }));
            let page = replica.op(scan).elements.unwrap();
            found.extend(page.found.into_iter().map(|element| element.member));
            replica.op(add("a", of, 1_000 + round..1_001 + round));
            cursor = page.cursor;
            if cursor == 0 {
                break;
            }
        }
        let times = |name: &Bytes| found.iter().filter(|it| *it == name).count();
        assert!(names(0..500).iter().all(|name| times(name) == 1), "{of:?}");
    }
}

#[test]
fn a_full_store_lets_consumers_pop_and_move_but_nobody_push() {
    let mut replica = Replica::new();
    replica.op(add("a", ValueType::List, 0..100));
    replica.run("limit 1");
    assert_eq!(replica.op(add("a", ValueType::List, 0..1)).refusal(), Refusal::Full);
    assert!(replica.op(take("a", ValueType::List, 1)).done);
    let lmove = Action::Pop(Pop { from_end: false, count: 1, push_at_end: Some(true) });
    let lmove = op::collection(0, bytes("a"), vec![bytes("b")], ValueType::List, lmove);
    assert!(replica.op(lmove).done);
}

fn push(key: &str, element_bytes: usize) -> Op {
    let elements = vec![vec![0; element_bytes].into()];
    on(key, ValueType::List, Action::Push(Push { elements, at_end: true, if_present: false }))
}

#[test]
fn no_mix_of_allowed_steps_grows_a_full_store_without_end() {
    let mut replica = Replica::new();
    replica.txn(op::txn(vec![push("a", 1), parse("set lock ann")]));
    replica.run("limit 1");
    let lmove = Action::Pop(Pop { from_end: false, count: 1, push_at_end: Some(true) });
    let lmove = op::collection(0, bytes("tmp"), vec![bytes("a")], ValueType::List, lmove);
    for ops in [vec![push("tmp", 5_000), lmove], vec![parse("expire a ttl=60000"), push("a", 900)]]
    {
        assert_eq!(replica.txn(op::txn(ops)).refusal(), Refusal::Full);
    }

    let release = |n| {
        let marker =
            op::set(0, bytes(&format!("m{n}")), vec![0; 900].into(), op::always(), op::after_ms(9));
        op::txn(vec![parse("set lock ann"), marker])
    };
    let first_refused = (0..20_000).find(|&n| replica.txn(release(n)).refusal() == Refusal::Full);
    assert!(first_refused > Some(10_000), "{first_refused:?}");
    assert!(summary(&replica.state).data_bytes < 17 << 20);
}

#[test]
fn a_transaction_pays_for_stepping_over_what_it_has_removed() {
    let mut replica = Replica::new();
    let of = ValueType::SortedSet;
    replica.op(add("a", of, 0..7_000));
    let between = |r#use: range::Use| {
        let by =
            Some(range::By::Scores(range::Scores { min: 1.0, max: 5.0, ..Default::default() }));
        on("a", of, Action::Range(Range { by, r#use: r#use.into(), ..Range::default() }))
    };
    let ops = [vec![between(range::Use::Remove)], vec![between(range::Use::Count); 9_000]].concat();
    assert_eq!(replica.txn(op::txn(ops)).refusal(), Refusal::TooManyMembers);

    // Each removal of the lowest member has to find the next.
    let comes_and_goes = [add("a", of, 7_000..7_001), remove("a", of, 7_000..7_001)];
    let lowest =
        Some(range::By::Scores(range::Scores { min: 0.0, max: 5.0, ..Default::default() }));
    let range = Range { by: lowest, r#use: range::Use::Remove.into(), ..Range::default() };
    let mut ops = vec![on("a", of, Action::Range(range))];
    ops.extend(comes_and_goes.into_iter().cycle().take(400));
    assert_eq!(replica.txn(op::txn(ops)).kind(), Kind::Refused);
}

#[test]
fn one_operation_pays_for_each_time_that_it_steps_over_removed_members() {
    let (mut replica, of) = (Replica::new(), ValueType::Set);
    replica.op(add("a", of, 0..5_001));
    let union = Action::Combine(Combine::default());
    let union = op::collection(0, bytes("a"), vec![bytes("a"); 1_000], of, union);
    let ops = vec![remove("a", of, 0..5_000), union];
    assert_eq!(replica.txn(op::txn(ops)).refusal(), Refusal::TooManyMembers);
}

#[test]
fn members_that_share_a_score_and_a_long_start_can_be_removed_one_by_one() {
    let of = ValueType::SortedSet;
    let name = |n: u32| bytes(&format!("{n:060}"));
    let element =
        |n| Element { member: name(n), score: f64::from(n / 2_000), ..Element::default() };
    let both_ways =
        |gone: std::ops::Range<u32>| [gone.clone().collect(), gone.rev().collect::<Vec<_>>()];
    for gone in [0..2_000, 2_000..4_000].into_iter().flat_map(both_ways) {
        let mut replica = Replica::new();
        let elements = (0..4_000).map(element).collect();
        replica.op(on("a", of, Action::Add(Add { elements, ..Add::default() })));
        let removals = gone
            .into_iter()
            .map(|n| on("a", of, Action::Remove(Members { members: vec![name(n)] })));
        assert_eq!(replica.txn(op::txn(removals.collect())).kind(), Kind::Done);
        check_invariants(&replica.state);
    }
}

#[test]
fn moves_to_new_keys_grow_a_full_store_by_no_more_than_its_headroom() {
    let mut replica = Replica::new();
    replica.op(add("list", ValueType::List, 0..5_000));
    replica.op(add("set", ValueType::Set, 0..100));
    let last = "l".repeat(4_000);
    replica.op(add(&last, ValueType::Set, 0..1));
    replica.run("limit 1");
    let mut move_to = |from: &str, to: usize| {
        let (of, action) = match from {
            "list" => (
                ValueType::List,
                Action::Pop(Pop { count: 1, push_at_end: Some(true), from_end: false }),
            ),
            _ => (ValueType::Set, Action::Move(bytes("m0"))),
        };
        let to = vec![bytes(&format!("{to:4000}"))];
        replica.op(op::collection(0, bytes(from), to, of, action)).refusal()
    };
    let moved = (0..5_000).take_while(|&to| move_to("list", to) == Refusal::None).count();
    assert!((4_000..4_300).contains(&moved), "{moved}");
    assert_eq!((move_to("set", moved), move_to("list", 0)), (Refusal::Full, Refusal::None));
    assert_eq!(move_to(&last, moved), Refusal::None);
    let size = replica.op(on("list", ValueType::List, Action::Size(Size {})));
    assert_eq!(size.number as usize, 5_000 - moved - 1);
}

#[test]
fn a_batch_pays_for_ranges_that_find_nothing() {
    let mut replica = Replica::new();
    let of = ValueType::SortedSet;
    replica.op(add("a", of, 0..7_000));
    let by = Some(range::By::Scores(range::Scores { min: 1.25, max: 1.5, ..Default::default() }));
    let range = on("a", of, Action::Range(Range { by, ..Range::default() }));
    let (outcomes, _) = replica.batch(vec![op::txn(vec![range; 9_000]); 2]);
    assert_eq!((outcomes[0].kind(), outcomes[1].kind()), (Kind::Done, Kind::Deferred));
}

#[test]
fn writers_of_large_members_do_not_outrun_the_clearing_up() {
    let mut replica = Replica::new();
    for _ in 0..10 {
        replica.txn(op::txn(vec![
            parse("del a"),
            push("a", 1 << 20),
            push("a", 1 << 20),
            push("a", 1 << 20),
        ]));
    }
    assert!(stored_records(&replica) <= 4, "{}", stored_records(&replica));
}

#[test]
fn a_transaction_pays_for_the_digits_of_its_floats() {
    let increments = |by: &str| {
        let by = Element { member: bytes("f"), value: bytes(by), ..Element::default() };
        let op = on("a", ValueType::Hash, Action::IncrementFloat(by));
        Replica::new().txn(op::txn(vec![op; 200])).kind()
    };
    assert_eq!((increments("1"), increments("1e4000")), (Kind::Done, Kind::Refused));
}

#[test]
fn a_large_collection_that_is_overdue_does_not_tear_a_script_when_it_is_swept() {
    let mut replica = Replica::new();
    replica.op(add("a", ValueType::Set, 0..100));
    replica.run("expire a ttl=10");
    replica.now_ms += 11;
    let mut speculation = Speculation::new(&replica.state, replica.clock());
    speculation.run(&replica.state, &everything("a", ValueType::Set));
    replica.apply(None);
    assert_eq!(summary(&replica.state).data_bytes, 0);
    assert!(!speculation.is_torn(&replica.state));
}

proptest! {
    #[test]
    fn nothing_is_left_of_collections_that_are_gone(history in vec((0..20u64, any_op()), 1..20)) {
        let mut replica = play(&history);
        replica.txn(op::txn(vec![parse("del a"), parse("del b")]));
        clear_up(&mut replica);
        let figures = summary(&replica.state);
        prop_assert_eq!((stored_records(&replica), figures.data_bytes, figures.garbage_collections), (0, 0, 0));
    }

    #[test]
    fn a_script_over_collections_that_gets_through_ran_as_if_in_one_step(
        history in vec((0..20u64, any_op()), 1..8),
        steps in vec((any_op(), prop::option::weighted(0.25, any_op())), 1..6),
    ) {
        let mut replica = play(&history);
        let mut speculation = Speculation::new(&replica.state, replica.clock());
        let mut seen = Vec::new();
        speculation.begin_script();
        for (op, intruder) in &steps {
            if speculation.is_torn(&replica.state) {
                let Conclusion::Commit(txn) = speculation.abandon(Some(1)) else { panic!("it reserves") };
                prop_assert_eq!(replica.txn(txn.into_inner()).kind(), Kind::GuardFailed);
                return Ok(());
            }
            seen.push(speculation.run(&replica.state, op));
            intruder.iter().for_each(|op| drop(replica.op(op.clone())));
        }
        speculation.end_script(&replica.state).unwrap();

        let mut direct = replica.clone();
        let got_through = match speculation.finish(&replica.state) {
            Conclusion::Valid => true,
            Conclusion::Stale => false,
            Conclusion::Commit(txn) => replica.txn(txn.into_inner()).kind() == Kind::Done,
        };
        check_invariants(&replica.state);
        prop_assert!(got_through || steps.iter().any(|(_, intruder)| intruder.is_some()));
        if got_through {
            let ops: Vec<Op> = steps.into_iter().map(|(op, _)| op).collect();
            prop_assert_eq!(visible(seen), visible(direct.txn(op::txn(ops)).replies));
            let all = TYPES.into_iter().flat_map(|of| [everything("a", of), everything("b", of)]);
            let all = op::txn(all.chain([parse("scan ''")]).collect());
            prop_assert_eq!(visible(replica.txn(all.clone()).replies), visible(direct.txn(all).replies));
        }
    }
}

#[test]
fn no_stored_member_keeps_its_log_entry_in_memory() {
    let replica = Replica::new();
    for (of, count) in TYPES.into_iter().flat_map(|of| [(of, 3), (of, 100)]) {
        let batch = Batch { txns: vec![op::txn(vec![add("a", of, 0..count)])], ..Batch::default() };
        let entry = Entry { level: replica.level, batch: Some(batch), ..Entry::default() };
        let encoded = Bytes::from(entry.encode_to_vec());
        let entry = Entry::decode(encoded.clone()).unwrap();
        let writes = apply(&replica.state, &entry, Capacities::DEFAULT).unwrap().writes;
        let is_part = |value: &Bytes| encoded.as_ptr_range().contains(&value.as_ptr());
        assert!(writes.len() > 1 && !writes.values().flatten().any(is_part), "{count} of {of:?}");
    }
}
