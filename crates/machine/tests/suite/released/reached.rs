//! What a replay has exercised at level 2, so that a digest cannot stand for a log that does nothing.

use std::{collections::BTreeSet, fmt::Debug};

use nxkv_machine::{
    Memory, Report, View,
    command::{Entry, Op, Outcome, Refusal, Reply, Txn, ValueType, op::Kind, outcome},
    level::LEVEL_2,
};
use nxkv_proto::state::{Meta, Record, record::Value};
use prost::Message;

const META: u8 = 0x01;
const RECORDS: u8 = 0x20;

/// Names in groups, such as `List Pop` or `refusal Full`.
#[derive(Default)]
pub struct Reached {
    names: BTreeSet<String>,
    /// After the entry before.
    meta: Meta,
}

impl Reached {
    pub fn has(&self, group: &str, name: &str) -> bool {
        self.names.contains(&format!("{group} {name}"))
    }

    /// `state` is the one that `entry` has led to.
    pub fn note(&mut self, entry: &Entry, report: &Report, state: &Memory) {
        let meta = Meta::decode(state.get(&[META]).unwrap()).unwrap();
        if meta.level == LEVEL_2 {
            let txns = entry.batch.as_ref().map_or(&[][..], |batch| &batch.txns);
            let outcomes = report.answer.iter().flat_map(|answer| answer.outcomes.iter().flatten());
            txns.iter().zip(outcomes).for_each(|(txn, outcome)| self.note_txn(txn, outcome));
            self.note_report(report, state);
            self.note_meta(&meta, txns);
        }
        self.meta = meta;
    }

    fn note_txn(&mut self, txn: &Txn, outcome: &Outcome) {
        use outcome::Kind::{Deferred, Done, GuardFailed};
        let is_done = outcome.kind() == Done;
        let has_failed = outcome.kind() == GuardFailed;
        // Which test has failed is known only if there is one.
        let tests = txn.guards.len() + usize::from(txn.only_under.is_some());
        if is_done || (has_failed && tests == 1) {
            let group = if is_done { "held" } else { "failed" };
            txn.guards.iter().flat_map(|it| &it.kind).for_each(|kind| self.add(group, kind));
            self.add_those(group, &[("only_under", txn.only_under.is_some())]);
        }
        self.add_those(
            "txn",
            &[
                ("id", is_done && txn.id.is_some()),
                ("otherwise", has_failed && !outcome.replies.is_empty()),
                ("all_or_nothing", is_done && txn.all_or_nothing),
                ("reserve_ms", is_done && txn.reserve_ms > 0),
                ("follows", is_done && txn.follows),
                ("is_admitted", is_done && txn.is_admitted),
                ("user", is_done && txn.user != 0),
                ("tokens", is_done && txn.tokens.len() > 1),
                ("deferred", outcome.kind() == Deferred),
                ("found", outcome.found() != ValueType::String),
            ],
        );
        self.add("refusal", &outcome.refusal());
        let ops = if is_done { &txn.ops } else { &txn.otherwise };
        ops.iter().zip(&outcome.replies).for_each(|(op, reply)| self.note_op(op, reply));
    }

    /// An operation counts only if it has done or found something.
    fn note_op(&mut self, op: &Op, reply: &Reply) {
        if reply.refusal() != Refusal::None {
            return self.add("refusal", &reply.refusal());
        }
        let has_elements = reply.elements.as_ref().is_some_and(|elements| {
            elements.found.iter().any(|it| !it.absent) || !elements.indexes.is_empty()
        });
        if !(reply.done || reply.number > 0 || reply.item.is_some() || has_elements) {
            return;
        }
        match op.kind.as_ref().unwrap() {
            Kind::Collection(it) => self.add(&variant(&it.r#type()), it.action.as_ref().unwrap()),
            Kind::ChangeUser(it) => self.add("user", it.action.as_ref().unwrap()),
            kind => self.add("op", kind),
        }
    }

    fn note_report(&mut self, report: &Report, state: &Memory) {
        for event in &report.events {
            self.add("report", &event.change);
            // Until its first flush, a database's space is its number.
            let stored = state.get(&[&[RECORDS, event.db as u8], &event.key[..]].concat());
            let value = stored.and_then(|stored| Record::decode(stored).unwrap().value);
            if let Some(Value::Collection(it)) = value {
                self.add_those("state", &[(&format!("large_{:?}", it.r#type()), it.id != 0)]);
            }
        }
        self.add_those(
            "report",
            &[
                ("grant", report.wakes.iter().any(|wake| wake.token.is_some())),
                ("lost_place", report.wakes.iter().any(|wake| wake.token.is_none())),
                ("message", !report.messages.is_empty()),
                ("checkpoint", !report.checkpoints.is_empty()),
                ("users", report.users.is_some()),
            ],
        );
    }

    fn note_meta(&mut self, new: &Meta, txns: &[Txn]) {
        let old = &self.meta;
        let data_bytes = |meta: &Meta| meta.databases.iter().map(|db| db.bytes).sum::<u64>();
        let was_full = old.data_bytes_max == new.data_bytes_max
            && (1..data_bytes(old)).contains(&old.data_bytes_max);
        let is_judged_whole = matches!(txns, [txn] if txn.ops.len() > 1 && !txn.is_admitted);
        let found = [
            ("rise", old.level < LEVEL_2 && old.waiters > 0 && old.deadlines > 0),
            ("wall_forward", new.wall_offset_ms > old.wall_offset_ms),
            ("wall_back", new.wall_offset_ms < old.wall_offset_ms),
            ("grace", was_full && is_judged_whole && data_bytes(new) > data_bytes(old)),
            ("excess", new.excess_bytes > 0),
            ("flushed", !new.discarded.is_empty()),
            ("garbage", new.garbage_first < new.garbage_end),
            ("overdue_by_unix", new.unix_passed_ms != 0),
            ("old_token", new.old_token_until_ms.is_some()),
            ("reserved_key", new.reservations.iter().any(|it| !it.keys.is_empty())),
            ("reserved_range", new.reservations.iter().any(|it| !it.patterns.is_empty())),
        ];
        self.add_those("state", &found);
    }

    fn add(&mut self, group: &str, value: &impl Debug) {
        self.add_those(group, &[(&variant(value), true)]);
    }

    fn add_those(&mut self, group: &str, names: &[(&str, bool)]) {
        let reached = names.iter().filter(|(_, is_reached)| *is_reached);
        self.names.extend(reached.map(|(name, _)| format!("{group} {name}")));
    }
}

fn variant(value: &impl Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphanumeric).collect()
}
