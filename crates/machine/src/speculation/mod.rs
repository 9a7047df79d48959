//! Running a script outside the log.
//!
//! A speculation runs a script's operations over a private overlay, at one fixed time, and makes a
//! transaction of them. What they read becomes guards, and those that changed something are its
//! operations. Take the script that releases a lock, while `job` holds `ann` from revision 7:
//!
//! ```text
//! the script     sees      the transaction gains
//! GET job        "ann"     the guard "job is at revision 7"
//! DEL job        1         the guard "nobody waits for job", and the operation DEL job
//! ```
//!
//! If the guards still hold when the log gets there, the operations have the effect that the script
//! saw. If not, nothing happens, and the script runs again. The operations themselves know nothing of
//! this: the only view that they are given is the `recorder`'s, so no read can go unguarded.
//!
//! The state may move between operations. Each key reads the same every time, but two keys may come
//! from different moments, so no reply may be shown before [`Speculation::finish`] has its say.

mod effects;
mod recorder;

use std::collections::BTreeSet;

use bytes::Bytes;
use prost::Message;

use self::recorder::Recorder;
use crate::{
    Access, Change, CheckedTxn, Glob, Keys, Reader, View,
    command::{Clock, Guard, Item, Op, Refusal, Reply, Scan, Txn, Unit, op::Kind, outcome},
    describe,
    executor::{Executor, Pending},
    keyspace::{deadlines::Now, growth::Growth},
    level::LEVEL_2,
    op,
    operations::{done, random},
    storage::Counts,
    tables::reservations::Reservations,
};

/// One run of one or more scripts.
pub struct Speculation {
    clock: Clock,
    pending: Pending,
    recorder: Recorder,
    effects: Vec<Op>,
    /// What the effects count against a transaction's limits: their cost, and their bytes.
    effects_size: (usize, usize),
    /// The commit makes the effects' replies again, and is held to the limit on those.
    effect_reply_bytes: usize,
    /// Only the log may say that a write, such as a SETNX, has lost.
    has_tried_to_write: bool,
    /// Databases that it has flushed last of all. What a flush leaves rests on every lock's line, so it
    /// is worked out, and guarded, only if something comes after it.
    flushed: BTreeSet<u32>,
    /// The keys that it has stored. Revisions cannot tell, as one of its own may equal another writer's.
    written: BTreeSet<(u32, Bytes)>,
}

/// What to do with the replies of a speculation.
#[derive(Debug)]
pub enum Conclusion {
    /// It changed nothing, and what it read still holds: they are right.
    Valid,
    /// It changed nothing, and what it read no longer holds: run it again.
    Stale,
    /// They are right if this transaction, sent through the log, is done. If not, run it again.
    Commit(CheckedTxn),
}

/// A reply's token may be longer at the commit, but not by more than this.
const REVISION_BYTES_MAX: usize = 10;

/// What a guard or an operation adds to an encoded transaction.
fn framed_bytes(message: &impl Message) -> usize {
    message.encoded_len() + 4
}

impl Speculation {
    /// The view must hold all that was committed when the leader read `clock`.
    pub fn new(view: &dyn View, clock: Clock) -> Self {
        let pending = Pending { counts: Counts::Stale, ..Pending::new(view, clock) };
        Self {
            clock,
            recorder: Recorder::new(&pending.meta),
            pending,
            effects: Vec::new(),
            effects_size: (0, 0),
            effect_reply_bytes: 0,
            has_tried_to_write: false,
            flushed: BTreeSet::new(),
            written: BTreeSet::new(),
        }
    }

    /// Says which user the scripts are of, which decides whose cursors they may use.
    pub fn for_user(mut self, id: u64) -> Self {
        self.pending.user = id;
        self
    }

    /// The feature level that it runs at.
    pub fn level(&self) -> u32 {
        crate::level::of(&self.pending.meta)
    }

    /// Whether it cannot go on over this view, because a large collection that it has read has changed.
    /// Ask before each operation or guard. If so it has lost, and [`Self::abandon`] is all that is left.
    pub fn is_torn(&self, view: &dyn View) -> bool {
        self.recorder.has_torn_collection(view)
    }

    /// Call before each script. From level 2 it is held to the data limit as a whole, by `end_script`.
    pub fn begin_script(&mut self) {
        if self.level() >= LEVEL_2 {
            self.pending.budget.growth = Growth::deferred();
        }
    }

    /// Call after each script. If it is refused, the speculation must be thrown away.
    pub fn end_script(&mut self, view: &dyn View) -> Result<(), Refusal> {
        self.pending.over(&self.recorder.over(view, None)).keys().judge_growth()
    }

    /// Runs an operation that has passed [`crate::check_op`], and is of its level. It must not wait for
    /// a lock, or concern sessions or the cluster.
    pub fn run(&mut self, view: &dyn View, op: &Op) -> Reply {
        if let Some(Kind::RandomKey(seed)) = op.kind
            && self.pending.user != 0
            && let Some(reply) = self.draw_key(view, op, seed)
        {
            return reply;
        }
        self.run_seeing(view, op, None)
    }

    /// A random key that other users' writes cannot void. Any live key is a right answer, so the search
    /// goes unrecorded, and what is guarded is the key that it finds, or that there is none. `None` if
    /// overdue keys are in the way.
    fn draw_key(&mut self, view: &dyn View, op: &Op, seed: u64) -> Option<Reply> {
        let found = |key| Reply { item: Some(Item { key, ..Item::default() }), ..done(false) };
        if let Some(key) = random::candidate(&mut self.pending.over(view).keys(), op, seed)
            && self.run_seeing(view, &op::inspect(op.db, key.clone()), None).item.is_some()
        {
            return Some(found(key));
        }
        let first = Kind::Scan(Scan { limit: 1, without_values: true, ..Scan::default() });
        let mut page = self.run_seeing(view, &op::new(op.db, op.key.clone(), first), None).page?;
        match page.items.pop() {
            Some(item) => Some(found(item.key)),
            None => page.next_after.is_none().then(|| done(false)),
        }
    }

    /// [`Self::run`] for a scan of which only the names that match are wanted, and so guarded.
    pub fn run_matching(&mut self, view: &dyn View, scan: &Op, glob: &Glob) -> Reply {
        let mut reply = self.run_seeing(view, scan, Some(glob));
        reply.page.iter_mut().for_each(|page| page.items.retain(|item| glob.matches(&item.key)));
        reply
    }

    fn run_seeing(&mut self, view: &dyn View, op: &Op, names: Option<&Glob>) -> Reply {
        let info = describe(op);
        self.has_tried_to_write |= info.access == Access::Write;
        let reply = if matches!(op.kind, Some(Kind::Flush(_))) && self.flushed.last() < Some(&op.db)
        {
            self.flushed.insert(op.db);
            done(true)
        } else {
            if matches!(info.keys, Keys::Database) || matches!(op.kind, Some(Kind::RandomKey(_))) {
                self.recorder.guard_everything();
            }
            self.execute(view, names, |executor| executor.operate(op))
        };
        if info.access != Access::Read
            && reply.done
            && let Some(effect) = effects::of(op, &reply, Now::of(&self.pending.meta), self.level())
        {
            self.effects_size.0 += describe(&effect).cost;
            self.effects_size.1 += framed_bytes(&effect);
            self.effect_reply_bytes += reply.encoded_len() + REVISION_BYTES_MAX;
            self.effects.push(effect);
        }
        reply
    }

    /// Tells whether a guard holds at this point, such as the WATCH before an EXEC.
    pub fn holds(&mut self, view: &dyn View, guard: &Guard) -> bool {
        let holds = self.execute(view, None, |executor| executor.holds(guard));
        if holds {
            // An absent key may come and go before the commit, which its revision would not show.
            self.recorder.add(guard.clone());
        }
        holds
    }

    fn execute<T>(
        &mut self,
        view: &dyn View,
        names: Option<&Glob>,
        step: impl FnOnce(&mut Executor) -> T,
    ) -> T {
        if !self.flushed.is_empty() {
            self.recorder.guard_everything();
        }
        let recorded = self.recorder.over(view, names);
        let mut executor = self.pending.over(&recorded);
        for db in std::mem::take(&mut self.flushed) {
            executor.operate(&op::new(db, Bytes::new(), Kind::Flush(Unit {})));
        }
        executor.pending.budget.begin_txn();
        let result = step(&mut executor);

        for event in std::mem::take(&mut self.pending.report).events {
            match event.change {
                Change::Put => _ = self.written.insert((event.db, event.key)),
                Change::Delete | Change::Expire => self.recorder.guard_line(event.db, event.key),
                Change::Flush => {}
            }
        }
        result
    }

    /// Whether the speculation has stored a key. Its revision and token are then not final.
    pub fn wrote(&self, db: u32, key: &Bytes) -> bool {
        self.written.contains(&(db, key.clone()))
    }

    /// The size so far of the transaction to commit: its operations or its guards, whichever are
    /// more, and its bytes. The caller keeps them within the limits of one transaction.
    pub fn size(&mut self) -> (usize, usize) {
        let ((guards, guard_bytes), (cost, effect_bytes)) =
            (self.recorder.size(), self.effects_size);
        (guards.max(cost), guard_bytes + effect_bytes)
    }

    /// At most what the commit's replies will take.
    pub fn reply_bytes(&self) -> usize {
        self.effect_reply_bytes
    }

    /// The records loaded and stored so far. The commit may need twice as much, as its guards load them too.
    pub fn record_bytes(&self) -> usize {
        self.pending.budget.spent + self.recorder.work_bytes()
    }

    /// Whether [`Self::finish_reserving`] could hold back the writers of every key in a database.
    pub fn would_reserve_everything(&mut self) -> bool {
        let txn = Txn { guards: self.recorder.guards(), ..Txn::default() };
        Reservations::new(&mut self.pending.meta, 0).would_cover_everything(&txn)
    }

    pub fn finish(self, view: &dyn View) -> Conclusion {
        let needs_log = self.has_tried_to_write || self.recorder.has_met_overdue();
        let (clock, txn) = (self.clock, self.into_txn());
        if !needs_log && txn.ops.is_empty() {
            match Reader::new(view, clock).read(&txn) {
                Some(outcome) if outcome.kind() == outcome::Kind::Done => {
                    return Conclusion::Valid;
                }
                Some(_) => return Conclusion::Stale,
                None => {}
            }
        }
        Conclusion::Commit(CheckedTxn::for_log(txn))
    }

    /// [`Self::finish`] for a speculation that has lost before: its transaction always goes through
    /// the log, where losing again reserves its keys for `reserve_ms`.
    pub fn finish_reserving(self, reserve_ms: u32) -> CheckedTxn {
        CheckedTxn::for_log(Txn { reserve_ms, ..self.into_txn() })
    }

    /// Ends a torn speculation. With `reserve_ms`, its guards alone go through the log, where they fail
    /// and so reserve its keys.
    pub fn abandon(self, reserve_ms: Option<u32>) -> Conclusion {
        let guards = self.recorder.into_guards();
        let reserving =
            |reserve_ms| CheckedTxn::for_log(Txn { guards, reserve_ms, ..Txn::default() });
        reserve_ms.map_or(Conclusion::Stale, |ms| Conclusion::Commit(reserving(ms)))
    }

    fn into_txn(self) -> Txn {
        let is_admitted = self.level() >= LEVEL_2;
        Txn {
            is_admitted,
            guards: self.recorder.into_guards(),
            all_or_nothing: true,
            ..op::txn(self.effects)
        }
    }
}
