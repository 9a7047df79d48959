//! Level 2, as release 0.2.0 applied it.
//!
//! `fixtures/level-2.log.zst` is a log: `Entry` messages, each after its length as a varint, in one
//! Zstandard frame. `fixtures/level-2.digests` is what that release made of them. The entries are:
//!
//! 1. random ones at level 1, which end with waiters, deadlines, a flush and a store over its limit
//! 2. the rise to level 2
//! 3. random ones of every kind, from three nodes and some users, with commits of scripts, while the
//!    leader, the wall clock and the data limit change
//! 4. steps across bounds: inline collections, sweeps, reservations, a full store's grace and its
//!    headroom, the work of a transaction, and the tables of sessions, scripts and cursors

use bytes::Bytes;
use nxkv_machine::{
    Applied, Event, Memory, Message as Published, Report, Wake, Writes, apply, check_invariants,
    command::Entry, limits::Capacities,
};
use prost::Message;
use xxhash_rust::xxh3::Xxh3Default;

use super::reached::Reached;

const ENTRIES_PER_LINE: usize = 50;

/// What the log must show at level 2, in the words of [`Reached`].
const REACHED: [(&str, &str); 12] = [
    (
        "op",
        "Get Set Del Expire Incr Append Rename SetMany Scan Count Flush Time Publish SetRange \
         BitFields Copy RandomKey MoveTo CountBits Acquire Cancel KeepWaiting LoadScript GetScript \
         FlushScripts SaveCursor OpenSession SetLimit NextNodeId NoteNodeId Checkpoint",
    ),
    ("user", "Add Rotate Remove"),
    ("Hash", "Size Range LookUp Add Remove Sample Scan Increment IncrementFloat"),
    ("List", "Size Range Pop Push Replace Trim RemoveEqual Insert Find"),
    ("Set", "Size Range LookUp Add Remove Sample Scan Combine Move"),
    ("SortedSet", "Size Range LookUp Add Remove Sample Scan Combine Rank Pop"),
    ("held", "Value Revision Token UnchangedSince QueueVersion StoreVersion Listed only_under"),
    ("failed", "Value Revision Token UnchangedSince QueueVersion StoreVersion Listed only_under"),
    (
        "txn",
        "id otherwise all_or_nothing reserve_ms follows is_admitted user tokens deferred found",
    ),
    (
        "refusal",
        "NotAnInteger Overflow NoSuchKey ValueTooLarge ReplyTooLarge Full TooManyWaiters \
         UnknownCursor SessionExpired StaleRequest TtlTooLong TooMuchData WrongType TooManyMembers \
         OutOfRange NotAFloat NotANumber TooManyOverdue TokenEnded UserExists NoSuchUser \
         TooManyOldTokens",
    ),
    ("report", "Put Delete Expire Flush grant lost_place message checkpoint users"),
    (
        "state",
        "rise wall_forward wall_back grace excess flushed garbage overdue_by_unix old_token \
         reserved_key reserved_range large_Hash large_List large_Set large_SortedSet",
    ),
];

/// Of a stretch of the log.
#[derive(Default)]
struct Digests {
    outcomes: Digest,
    reports: Digest,
    states: Digest,
}

#[derive(Default)]
struct Digest(Xxh3Default);

impl Digest {
    fn add(&mut self, numbers: &[u64], strings: &[&[u8]]) {
        numbers.iter().for_each(|number| self.0.update(&number.to_le_bytes()));
        for string in strings {
            self.0.update(&(string.len() as u64).to_le_bytes());
            self.0.update(string);
        }
    }
}

impl Digests {
    fn add_report(&mut self, index: u64, report: &Report) {
        if let Some(answer) = &report.answer {
            let refusal = answer.outcomes.as_ref().err().map_or(0, |&refusal| refusal as u64);
            self.outcomes.add(&[index, answer.origin, answer.sequence, refusal], &[]);
            for outcome in answer.outcomes.iter().flatten() {
                self.outcomes.add(&[], &[&outcome.encode_to_vec()]);
            }
        }
        for event @ Event { revision, change, db, key, .. } in &report.events {
            let ((value, token), of) = (event.value_and_token(), event.value_type());
            let numbers = [index, *revision, *change as u64, (*db).into(), token, of as u64];
            self.reports.add(&numbers, &[key, &value]);
        }
        for Wake { origin, ticket, db, key, owner, token } in &report.wakes {
            let numbers = [index, *origin, *ticket, (*db).into(), token.unwrap_or(0)];
            self.reports.add(&numbers, &[key, owner]);
        }
        for Published { channel, payload } in &report.messages {
            self.reports.add(&[index], &[channel, payload]);
        }
        self.reports.add(&report.checkpoints, &[]);
        for user in report.users.iter().flatten() {
            self.reports.add(&[index], &[&user.encode_to_vec()]);
        }
    }

    /// Every state follows from the records that changed. A write that changes nothing may come or go.
    fn add_changes(&mut self, index: u64, before: &Memory, writes: &Writes) {
        for (key, value) in writes {
            if before.0.get(&key[..]) != value.as_ref() {
                let stored = value.as_deref().unwrap_or_default();
                self.states.add(&[index, value.is_some().into()], &[key, stored]);
            }
        }
    }

    fn line(self, first: u64, last: u64) -> String {
        let [outcomes, reports, states] =
            [self.outcomes, self.reports, self.states].map(|digest| digest.0.digest());
        format!(
            "entries {first} to {last}: outcomes {outcomes:016x} reports {reports:016x} states {states:016x}"
        )
    }
}

fn entries() -> Vec<Entry> {
    let packed = include_bytes!("../../fixtures/level-2.log.zst");
    let (mut log, mut entries) = (Bytes::from(zstd::decode_all(&packed[..]).unwrap()), Vec::new());
    while !log.is_empty() {
        let length = prost::decode_length_delimiter(&mut log).unwrap();
        let (stored, index) = (log.split_to(length), entries.len());
        let entry =
            Entry::decode(stored.clone()).unwrap_or_else(|it| panic!("entry {index}: {it}"));
        assert!(
            entry.encode_to_vec() == stored,
            "entry {index} has a field that is no longer known"
        );
        entries.push(entry);
    }
    entries
}

#[test]
fn level_2_replays_as_in_release_0_2_0() {
    let mut released = include_str!("../../fixtures/level-2.digests").lines();
    let (mut state, mut reached, mut index) = (Memory::default(), Reached::default(), 0);
    for stretch in entries().chunks(ENTRIES_PER_LINE) {
        let (first, mut digests) = (index, Digests::default());
        for entry in stretch {
            let Applied { writes, report } = apply(&state, entry, Capacities::DEFAULT).unwrap();
            digests.add_report(index, &report);
            digests.add_changes(index, &state, &writes);
            state.write(writes);
            reached.note(entry, &report, &state);
            index += 1;
        }
        let line = digests.line(first, index - 1);
        assert_eq!(Some(&*line), released.next(), "the replay (left) first differs here");
    }
    assert_eq!(released.next(), None, "the log ends early");
    check_invariants(&state);

    let wanted =
        REACHED.iter().flat_map(|&(group, names)| names.split(' ').map(move |it| (group, it)));
    let missed: Vec<_> = wanted.filter(|(group, name)| !reached.has(group, name)).collect();
    assert!(missed.is_empty(), "the log never reaches {missed:?}");
}
