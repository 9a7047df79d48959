//! The proposer against a real state machine, with seeded faults between the two.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use nxkv_machine::{
    Answer, CheckedTxn, Memory, apply,
    command::{Batch, Entry, Op, Refusal, op::Kind},
    level::LEVEL_MAX,
    limits::Capacities,
    op,
};
use prost::Message;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::time::Instant;

use super::proposer::{JobCaller, JobResult, Outgoing, Proposer, WriteJob};

/// A caller from this number up follows its job.
const FOLLOWER: usize = 1_000;

thread_local! {
    static WITHDRAWN: RefCell<BTreeSet<usize>> = RefCell::default();
}

impl JobCaller for usize {
    fn has_gone(&self) -> bool {
        false
    }

    fn follows(&self) -> bool {
        *self >= FOLLOWER
    }

    fn has_withdrawn(&self) -> bool {
        WITHDRAWN.with_borrow(|withdrawn| withdrawn.contains(self))
    }
}

fn job(caller: usize, op: Op, deadline: Instant) -> WriteJob<usize> {
    WriteJob { txns: vec![CheckedTxn::of(op).unwrap()], bytes: 1, deadline, caller: Some(caller) }
}

#[derive(Default)]
struct Log {
    state: Memory,
    /// The sessions that this log pretends to have evicted.
    evicted: Vec<u64>,
    /// When each caller's write was applied.
    applied: BTreeMap<usize, Vec<Instant>>,
}

impl Log {
    fn append(&mut self, batch: Bytes, now: Instant) -> Answer {
        let batch = Batch::decode(batch).unwrap();
        let id = batch.id.unwrap();
        if self.evicted.contains(&id.session) {
            let outcomes = Err(Refusal::SessionExpired);
            return Answer { origin: batch.origin, sequence: id.sequence, outcomes };
        }
        let entry = Entry { level: LEVEL_MAX, batch: Some(batch), ..Entry::default() };
        let applied = apply(&self.state, &entry, Capacities::DEFAULT).unwrap();
        self.state.write(applied.writes);
        for event in applied.report.events {
            let caller = str::from_utf8(&event.key).unwrap().parse().unwrap();
            self.applied.entry(caller).or_default().push(now);
        }
        applied.report.answer.unwrap()
    }
}

/// Runs one history, and returns the names of the results in it.
fn run(seed: u64) -> Vec<&'static str> {
    let (mut random, mut now) = (StdRng::seed_from_u64(seed), Instant::now());
    let (mut proposer, mut log) = (Proposer::new(7), Log::default());
    let (mut deadlines, mut results) = (Vec::new(), BTreeMap::new());
    // Each copy on its way, and whether the link that it was sent on is still the present one.
    let mut copies: Vec<(Outgoing, bool)> = Vec::new();
    for step in 0..500 {
        match random.random_range(0..20) {
            0..5 if step < 300 => {
                let deadline = now + Duration::from_millis(random.random_range(1..400));
                let incr = op::new(0, deadlines.len().to_string().into(), Kind::Incr(1));
                proposer.on_job(job(deadlines.len(), incr, deadline));
                deadlines.push(deadline);
            }
            5..11 if !copies.is_empty() => {
                let (copy, is_heard) = copies.remove(random.random_range(0..copies.len()));
                let session = Batch::decode(copy.batch.clone()).unwrap().id.unwrap().session;
                if copy.deadline.is_some_and(|deadline| now > deadline) || random.random_bool(0.2) {
                    if is_heard {
                        proposer.on_rejection(copy.sequence, now);
                    }
                } else if random.random_bool(0.2) {
                    // A snapshot takes this node past the entry.
                    log.append(copy.batch, now);
                    proposer.on_gap();
                } else {
                    proposer.on_answer(log.append(copy.batch, now));
                }
                if session != 0 && random.random_bool(0.05) {
                    log.evicted.push(session);
                }
            }
            11 => {
                copies.retain(|_| random.random_bool(0.5));
                copies.iter_mut().for_each(|(_, is_heard)| *is_heard = false);
                proposer.on_gap();
            }
            12..16 => now += Duration::from_millis(random.random_range(0..30)),
            _ => proposer.on_tick(now),
        }
        copies.extend(std::iter::from_fn(|| proposer.next_outgoing(now)).map(|copy| (copy, true)));
        results.extend(proposer.results());
    }
    proposer.on_tick(now + Duration::from_secs(1));
    results.extend(proposer.results());

    let judge = |(caller, deadline): (usize, &Instant)| {
        let applied = log.applied.get(&caller).map_or(&[][..], Vec::as_slice);
        let (name, times) = match results[&caller] {
            JobResult::Ran(_) => ("ran", 1..=1),
            JobResult::NotApplied => ("not applied", 0..=0),
            JobResult::Unconfirmed => ("unconfirmed", 0..=1),
            JobResult::Forgotten => ("forgotten", 0..=1),
        };
        assert!(times.contains(&applied.len()), "seed {seed}: {name}, and ran {}", applied.len());
        assert!(applied.iter().all(|at| at <= deadline), "seed {seed}: a write landed late");
        name
    };
    deadlines.iter().enumerate().map(judge).collect()
}

#[test]
fn every_verdict_is_true_and_no_write_lands_twice_or_late() {
    let mut met: Vec<_> = (0..300).flat_map(run).collect();
    met.sort_unstable();
    met.dedup();
    assert_eq!(met, ["forgotten", "not applied", "ran", "unconfirmed"]);
}

fn with_session(now: Instant) -> (Proposer<usize>, Log) {
    let (mut proposer, mut log) = (Proposer::new(7), Log::default());
    let open = proposer.next_outgoing(now).unwrap();
    proposer.on_answer(log.append(open.batch, now));
    (proposer, log)
}

#[test]
fn a_patient_job_outlives_the_batch_that_it_shared_with_a_hasty_one() {
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    let (mut proposer, mut log) = with_session(start);
    proposer.on_job(job(0, op::new(0, "0".into(), Kind::Incr(1)), start + second));
    proposer.on_job(job(1, op::new(0, "1".into(), Kind::Incr(1)), start + 9 * second));
    assert_eq!(proposer.next_outgoing(start).unwrap().transactions, 2);

    let now = start + 2 * second;
    proposer.on_tick(now);
    while let Some(copy) = proposer.next_outgoing(now) {
        proposer.on_answer(log.append(copy.batch, now));
    }
    let results: Vec<_> = proposer.results().collect();
    assert!(matches!(results[..], [(0, JobResult::Unconfirmed), (1, JobResult::Ran(_))]));
    assert_eq!(log.applied.into_keys().collect::<Vec<_>>(), [1]);
}

#[test]
fn a_followed_job_learns_its_fate_long_after_its_deadline_whichever_copy_is_first() {
    for original_is_first in [true, false] {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let (mut proposer, mut log) = with_session(start);
        proposer.on_job(job(FOLLOWER, op::new(0, "0".into(), Kind::Incr(1)), start + second));
        let original = proposer.next_outgoing(start).unwrap();

        let now = start + 100 * second;
        proposer.on_tick(now);
        assert_eq!(proposer.results().count(), 0);
        if original_is_first {
            // A snapshot takes this node past the entry.
            log.append(original.batch.clone(), start);
            proposer.on_gap();
        }
        let void = proposer.next_outgoing(now).unwrap();
        proposer.on_answer(log.append(void.batch, now));
        proposer.on_answer(log.append(original.batch, now));
        proposer.on_tick(now);
        let results: Vec<_> = proposer.results().map(|(_, result)| result).collect();
        let ran = log.applied.values().flatten().count();
        match original_is_first {
            true => assert!(matches!((&results[..], ran), ([JobResult::Ran(_)], 1))),
            false => assert!(matches!((&results[..], ran), ([JobResult::NotApplied], 0))),
        }
    }
}

#[test]
fn a_withdrawn_job_is_not_sent_to_the_next_leader() {
    let (now, second) = (Instant::now(), Duration::from_secs(1));
    let (mut proposer, mut log) = with_session(now);
    let incr = |caller: usize| {
        job(caller, op::new(0, caller.to_string().into(), Kind::Incr(1)), now + second)
    };
    proposer.on_job(incr(FOLLOWER));
    proposer.on_job(incr(0));
    proposer.next_outgoing(now).expect("a copy, which is lost");
    proposer.on_job(incr(FOLLOWER + 1));

    WITHDRAWN.set([FOLLOWER, FOLLOWER + 1].into());
    proposer.on_tick(now);
    proposer.on_gap();
    while let Some(copy) = proposer.next_outgoing(now) {
        proposer.on_answer(log.append(copy.batch, now));
    }
    WITHDRAWN.take();
    let results: Vec<_> = proposer.results().map(|(_, result)| result).collect();
    use JobResult::{NotApplied, Ran};
    assert!(matches!(results[..], [NotApplied, NotApplied, Ran(_)]), "{results:?}");
    assert_eq!(log.applied.into_keys().collect::<Vec<_>>(), [0]);
}

#[test]
fn a_cancel_waits_for_the_batches_before_it() {
    let (now, second) = (Instant::now(), Duration::from_secs(1));
    let (mut proposer, mut log) = with_session(now);
    let incr = || op::new(0, "0".into(), Kind::Incr(1));
    proposer.on_job(job(0, incr(), now + 9 * second));
    let first = proposer.next_outgoing(now).unwrap();

    proposer.on_job(job(1, op::global(Kind::Cancel(Default::default())), now + 9 * second));
    proposer.on_job(job(2, incr(), now + 9 * second));
    assert!(proposer.next_outgoing(now + second).is_none());
    proposer.on_answer(log.append(first.batch, now));
    assert_eq!(proposer.next_outgoing(now + second).unwrap().transactions, 2);
}

#[test]
fn a_job_that_is_nearly_out_of_time_neither_sinks_nor_delays_the_others() {
    let (mut proposer, mut log, now) = (Proposer::new(7), Log::default(), Instant::now());
    let opening = proposer.next_outgoing(now).unwrap();
    proposer.on_answer(log.append(opening.batch, now));
    let [soon, late] = [1, 3_000].map(|ms| now + Duration::from_millis(ms));
    for (caller, deadline) in [soon, late, soon, late].into_iter().enumerate() {
        let incr = op::new(0, caller.to_string().into(), Kind::Incr(1));
        proposer.on_job(job(caller, incr, deadline));
    }

    let hurried = proposer.next_outgoing(now).unwrap();
    assert_eq!((hurried.transactions, hurried.deadline), (2, Some(soon)));
    proposer.on_rejection(hurried.sequence, soon);
    let others = proposer.next_outgoing(soon).unwrap();
    assert_eq!((others.transactions, others.deadline), (2, Some(late)));
}
