//! Running a script outside the log.
//!
//! A speculation runs operations over a private overlay, at one fixed time. What they read becomes
//! guards, and what they change becomes unconditional operations: if the guards still hold when the
//! log gets there, the operations have the effect that the script saw.
//!
//! The state may move between operations. Each key reads the same every time, but two keys may come
//! from different moments, so no reply may be shown before [`Speculation::finish`] has its say.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use nxkv_proto::state::{Deadline, Record};
use prost::Message;

use crate::{
    CheckedTxn, Glob,
    command::{self, Clock, Expiry, Guard, Op, Reply, Txn, expiry, guard::Kind, outcome},
    deadlines::Now,
    draft::{Draft, Work, decode},
    keys::{self, Slot},
    layout, op,
    operations::done,
    read::Reader,
    transactions::store_version,
    view::{Key, View},
};

pub struct Speculation {
    clock: Clock,
    work: Work,
    /// How many guards and effects `bytes` has counted.
    counted: (usize, usize),
    bytes: usize,
    /// Databases that it has flushed last of all. What a flush leaves rests on every lock's line, so it
    /// is worked out, and guarded, only if something comes after it.
    flushed: BTreeSet<u32>,
}

/// What to do with the replies of a speculation.
#[derive(Debug)]
pub enum Conclusion {
    /// It changed nothing, and what it read still holds: they are right.
    Settled,
    /// It changed nothing, and what it read no longer holds: run it again.
    Stale,
    /// They are right if this transaction, sent through the log, is done. If not, run it again.
    Commit(CheckedTxn),
}

impl Speculation {
    /// The view must hold all that was committed when the leader read `clock`.
    pub fn new(view: &dyn View, clock: Clock) -> Self {
        let mut work = Work::new(view, clock);
        work.journal = Some(Journal { version: store_version(&work.meta), ..Journal::default() });
        Self { clock, work, counted: (0, 0), bytes: 0, flushed: BTreeSet::new() }
    }

    /// Runs an operation that has passed [`crate::check_op`]. It must not wait for a lock, or concern
    /// sessions or the cluster.
    pub fn run(&mut self, view: &dyn View, op: &Op) -> Reply {
        if matches!(op.kind, Some(command::op::Kind::Flush(_)))
            && self.flushed.last() <= Some(&op.db)
        {
            self.flushed.insert(op.db);
            return done(true);
        }
        self.run_flushes(view);
        self.work.record_bytes_before = self.work.record_bytes;
        let reply = self.work.over(view).operate(op);
        self.work.report = Default::default();
        self.journal().needs_log |= matches!(op.kind, Some(command::op::Kind::Set(_)));
        reply
    }

    /// [`Self::run`] for a scan of which only the keys that match are wanted, and so guarded.
    pub fn run_matching(&mut self, view: &dyn View, scan: &Op, glob: &Glob) -> Reply {
        self.journal().scan_pattern = Some(glob.clone());
        let reply = self.run(view, scan);
        self.journal().scan_pattern = None;
        reply
    }

    fn run_flushes(&mut self, view: &dyn View) {
        for db in std::mem::take(&mut self.flushed) {
            self.work.over(view).flush(db);
        }
    }

    /// Tells whether a guard holds at this point, such as the WATCH before an EXEC.
    pub fn holds(&mut self, view: &dyn View, guard: &Guard) -> bool {
        self.run_flushes(view);
        let holds = self.work.over(view).holds(guard);
        if holds {
            // An absent key may come and go before the commit, which its revision would not show.
            self.journal().guards.push(guard.clone());
        }
        holds
    }

    /// Whether the speculation has written a key. Its revision and token are then not final.
    pub fn wrote(&self, db: u32, key: &[u8]) -> bool {
        self.work
            .writes
            .contains_key(&layout::record(keys::database(&self.work.meta, db).space, key))
    }

    /// The size so far of the transaction to commit: its operations or its guards, whichever are
    /// more, and its bytes. The caller keeps them within the limits of one transaction.
    pub fn size(&mut self) -> (usize, usize) {
        let journal = self.work.journal.as_ref().expect("a speculation has a journal");
        let guards = journal.guards[self.counted.0..].iter().map(Message::encoded_len);
        let effects = journal.effects[self.counted.1..].iter().map(Message::encoded_len);
        self.bytes += guards.chain(effects).map(|length| length + 4).sum::<usize>();
        self.counted = (journal.guards.len(), journal.effects.len());
        (self.counted.0.max(self.counted.1), self.bytes)
    }

    /// The records loaded and stored so far. The commit may need twice as much, as its guards load them too.
    pub fn record_bytes(&self) -> usize {
        self.work.record_bytes
    }

    pub fn finish(mut self, view: &dyn View) -> Conclusion {
        let journal = self.take_journal();
        let txn = Txn { guards: journal.guards, all_or_nothing: true, ..op::txn(journal.effects) };
        if !txn.ops.is_empty() || journal.needs_log {
            return Conclusion::Commit(CheckedTxn::for_log(txn));
        }
        match Reader::new(view, self.clock).read(&txn).map(|outcome| outcome.kind()) {
            Some(outcome::Kind::Done) => Conclusion::Settled,
            Some(_) => Conclusion::Stale,
            None => Conclusion::Commit(CheckedTxn::for_log(txn)),
        }
    }

    /// [`Self::finish`] for a speculation that has lost before: its transaction always goes through
    /// the log, where losing again reserves its keys for `reserve_ms`.
    pub fn finish_reserving(mut self, reserve_ms: u32) -> CheckedTxn {
        let journal = self.take_journal();
        CheckedTxn::for_log(Txn {
            guards: journal.guards,
            all_or_nothing: true,
            reserve_ms,
            ..op::txn(journal.effects)
        })
    }

    fn take_journal(&mut self) -> Journal {
        let mut journal = std::mem::take(self.journal());
        journal.effects.extend(self.flushed.iter().copied().map(op::flush));
        journal
    }

    fn journal(&mut self) -> &mut Journal {
        self.work.journal.as_mut().expect("a speculation has a journal")
    }
}

/// What a speculation has read and done.
#[derive(Default)]
pub(crate) struct Journal {
    pub effects: Vec<Op>,
    guards: Vec<Guard>,
    /// Records as they were first read.
    seen: BTreeMap<Key, Option<Bytes>>,
    queues_seen: BTreeSet<(u32, Bytes)>,
    /// The store's version at the start.
    version: u64,
    /// One guard covers the whole store, so only keys that can expire need their own.
    pub guards_everything: bool,
    /// The keys in the ranges that it guards.
    pub listed_keys: usize,
    pub scan_pattern: Option<Glob>,
    /// Only the log may say that a key has expired, or that a SETNX has lost.
    needs_log: bool,
}

impl Journal {
    pub fn read(
        &mut self,
        db: u32,
        key: &Bytes,
        stored: &Key,
        now: Now,
        fetch: impl FnOnce() -> Option<Bytes>,
    ) -> Option<Bytes> {
        if let Some(seen) = self.seen.get(stored) {
            return seen.clone();
        }
        let raw = fetch();
        let record = raw.clone().map(decode::<Record>);
        let expires = record.as_ref().is_some_and(|record| record.deadline.is_some());
        let live = record.filter(|record| !now.is_past(record));
        self.needs_log |= raw.is_some() && live.is_none();
        // Time alone does not move the store's version.
        if expires || !self.guards_everything {
            let revision = Kind::Revision(live.map_or(0, |record| record.revision));
            self.guards.push(op::guard(db, key.clone(), revision));
        }
        self.seen.insert(stored.clone(), raw.clone());
        raw
    }

    pub fn read_queue(&mut self, db: u32, key: &Bytes, version: u64) {
        if self.queues_seen.insert((db, key.clone())) {
            self.guard(db, key, Kind::QueueVersion(version));
        }
    }

    pub fn put(&mut self, slot: &Slot, value: &Bytes, deadline: Option<Deadline>, now: Now) {
        // A new deadline counts from the commit, which is later: a TTL is never cut short.
        let expiry = match deadline {
            None => op::never(),
            Some(_) if deadline == slot.deadline() => op::keep_ttl(),
            Some(Deadline { at_ms, unix_ms, absolute }) => {
                let resolved = expiry::Resolved { ttl_ms: at_ms - now.ms, unix_ms, absolute };
                Expiry { kind: Some(expiry::Kind::Resolved(resolved)) }
            }
        };
        let (db, key) = (slot.db, slot.key.clone());
        self.effects.push(match slot.value() == Some(value) && deadline != slot.deadline() {
            true => op::expire(db, key, expiry),
            false => op::set(db, key, value.clone(), op::always(), expiry),
        });
    }

    pub fn guard(&mut self, db: u32, key: &Bytes, kind: Kind) {
        if !self.guards_everything {
            self.guards.push(op::guard(db, key.clone(), kind));
        }
    }
}

impl Draft<'_> {
    /// For an operation whose result rests on more keys than can be guarded one by one.
    pub fn depend_on_everything(&mut self) {
        if let Some(journal) = &mut self.work.journal {
            journal.guard(0, &Bytes::new(), Kind::StoreVersion(journal.version));
            journal.guards_everything = true;
        }
    }

    /// For an operation that changes something other than keys.
    pub fn repeat_at_commit(&mut self, op: &Op) {
        if let Some(journal) = &mut self.work.journal {
            journal.effects.push(op.clone());
        }
    }
}
