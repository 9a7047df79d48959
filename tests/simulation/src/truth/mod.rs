//! What a cluster really applied, and when.
//!
//! Every node shows its state here after each entry. The first to reach an entry is the witness of it, and
//! has its whole state checked; the others must report the same. A state that was loaded from a snapshot
//! is checked too. A broken invariant is a panic.

mod lines;
pub mod timing;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use nxkv_machine::{
    Change, Event, MEMBERS_TABLE, Report, Summary, View, check_invariants,
    command::{Outcome, Refusal, outcome::Kind},
};
use nxkv_store::StateGuard;
use nxkv_tests::history::{self, Stream};
use parking_lot::Mutex;

use self::{
    lines::Lines,
    timing::{Commit, KeyChange, Timeline},
};
use crate::{paths::RarePath, trace};

pub type SharedTruth = Arc<Mutex<Truth>>;

/// The life of one cluster. A restore begins another.
#[derive(Default)]
pub struct Truth {
    /// By log index, but for those that hold no command.
    entries: BTreeMap<u64, Applied>,
    /// The machine that was first to apply the last of them, and so most likely leads.
    pub leader: Option<usize>,
    /// From the start of each step until the cluster had healed.
    pub troubled_us: Vec<Range<i64>>,
    /// When faults were slowing the way from a stamp to its commit.
    pub slowed_us: Vec<Range<i64>>,
    /// When each machine was out of the clients' reach.
    pub silent_us: Vec<(usize, Range<i64>)>,
    /// The batches that have been applied, by origin and sequence.
    batches: BTreeSet<(u64, u64)>,
    lines: Lines,
}

/// One entry.
struct Applied {
    /// When the first node applied it.
    at_us: i64,
    term: u64,
    events: Vec<Event>,
    summary: Summary,
    outcomes: Option<Result<Vec<Outcome>, Refusal>>,
}

impl Truth {
    /// `entry` is the term and the report of what was applied, or `None` after a snapshot was loaded.
    pub fn witness(&mut self, machine: usize, state: &StateGuard, entry: Option<(u64, &Report)>) {
        let Some((term, report)) = entry else { return check_invariants(state) };
        let (index, outcomes) =
            (state.applied_index(), report.answer.as_ref().map(|it| &it.outcomes));
        if let Some(first) = self.entries.get(&index) {
            let expected = (first.term, &first.events, first.summary, first.outcomes.as_ref());
            let found = (term, &report.events, report.summary, outcomes);
            return assert_eq!(found, expected, "replicas differ at entry {index}");
        }
        check_invariants(state);
        self.lines.check(index, state, report).unwrap_or_else(|unfair| panic!("{unfair}"));
        self.count_paths(report);
        if state.range(&[MEMBERS_TABLE], &[MEMBERS_TABLE + 1]).next().is_some() {
            RarePath::CollectionSpilled.take();
        }
        self.leader = Some(machine);
        let (at_us, events) = (trace::now_us(), report.events.clone());
        let (summary, outcomes) = (report.summary, outcomes.cloned());
        self.entries.insert(index, Applied { at_us, term, events, summary, outcomes });
    }

    pub fn summary(&self) -> Summary {
        self.entries.last_key_value().map(|(_, last)| last.summary).unwrap_or_default()
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.entries.values().flat_map(|entry| &entry.events)
    }

    pub fn timeline(&self) -> Timeline {
        let change = |at_us, event: &Event| KeyChange {
            at_us,
            key: event.key.clone(),
            value: stored(event).map(|(value, _)| value),
            is_expiry: event.change == Change::Expire,
        };
        let entries = || self.entries.values();
        let changes =
            entries().flat_map(|it| it.events.iter().map(|event| change(it.at_us, event)));
        Timeline {
            changes: changes.collect(),
            commits: entries()
                .map(|entry| Commit { at_us: entry.at_us, term: entry.term })
                .collect(),
            troubled_us: self.troubled_us.clone(),
            silent_us: self.silent_us.clone(),
            slowed_us: self.slowed_us.clone(),
        }
    }

    /// Every change, as a watcher would have seen it that missed nothing. With this in a history, the
    /// check of watches finds any write that took effect twice, or that was said not to.
    pub fn as_stream(&self) -> Stream {
        let seen = |event: &Event| history::Event {
            revision: event.revision,
            key: event.key.escape_ascii().to_string(),
            put: stored(event),
        };
        let events: Vec<_> = self.events().map(seen).collect();
        let through = events.last().map_or(0, |last| last.revision);
        let after = events.first().map_or(0, |first| first.revision - 1);
        Stream { prefix: String::new(), after, through, events }
    }

    fn count_paths(&mut self, report: &Report) {
        for wake in &report.wakes {
            wake.token
                .map_or(RarePath::WaiterLostItsLease, |_| RarePath::LockHandedToWaiter)
                .take();
        }
        let Some(answer) = &report.answer else { return };
        if !self.batches.insert((answer.origin, answer.sequence)) {
            RarePath::BatchAppliedAgain.take();
        }
        match &answer.outcomes {
            Err(Refusal::SessionExpired) => RarePath::BatchOfEvictedSession.take(),
            Ok(outcomes) if outcomes.is_empty() => RarePath::BatchVoided.take(),
            _ => {}
        }
        for outcome in answer.outcomes.iter().flatten() {
            match (outcome.kind(), outcome.refusal()) {
                (Kind::GuardFailed, _) => RarePath::GuardFailed.take(),
                (Kind::Deferred, _) => RarePath::DeferredByReservation.take(),
                (Kind::Refused, Refusal::Full) => RarePath::StoreFull.take(),
                (Kind::Refused, Refusal::SessionExpired) => RarePath::ClientSessionEvicted.take(),
                _ => {}
            }
        }
    }
}

/// The value and the token, after a put of an integer.
pub fn stored(event: &Event) -> Option<(i64, u64)> {
    let (value, token) = (event.change == Change::Put).then(|| event.value_and_token())?;
    Some((str::from_utf8(&value).ok()?.parse().ok()?, token))
}
