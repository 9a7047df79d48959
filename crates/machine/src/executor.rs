//! Running a transaction: its guards, and then one list of operations or the other.
//!
//! The executor owns nothing but the pending changes. It lends each operation the one part of the state
//! that it needs, and takes back what a refused one has done.

use bytes::Bytes;
use nxkv_proto::state::Meta;
use prost::Message;

use crate::{
    Report, View,
    command::{
        Clock, Guard, Item, Leader, Op, Outcome, Page, Refusal, Reply, Scan, Txn, UserChange,
        ValueType, guard, op::Kind, outcome, user_change::Action,
    },
    keyspace::{Budget, Keyspace, databases, digest, slot},
    level::LEVEL_2,
    limits::{Capacities, PASSED_RECORD_WORK_BYTES, REPLY_BYTES_MAX},
    operations::{bits, collections, done, keys, locks, number, random, scan, strings, token},
    rights::scripts_of,
    storage::{Counts, overlay::Changes, stored_meta},
    tables::{
        cache::{Cache, Cursors},
        sessions::SessionTable,
        users::UserTable,
    },
};

/// What an entry, a read or a speculation has changed so far.
#[derive(Default)]
pub struct Pending {
    /// Changed in place; `apply` stores it at the end.
    pub meta: Meta,
    pub changes: Changes,
    pub report: Report,
    pub budget: Budget,
    pub counts: Counts,
    pub capacities: Capacities,
    /// Who has stamped this entry.
    pub leader: Leader,
    /// The process whose batch this is.
    pub origin: u64,
    /// The user whose transaction is running, or 0.
    pub user: u64,
}

impl Pending {
    /// Starts at `clock`, or at the state's own time if that is later: time never goes back.
    pub fn new(view: &dyn View, clock: Clock) -> Self {
        let mut meta = stored_meta(view);
        meta.now_ms = meta.now_ms.max(clock.now_ms);
        meta.wall_offset_ms = clock.wall_offset_ms;
        Self { meta, ..Self::default() }
    }

    pub fn over<'a>(&'a mut self, view: &'a dyn View) -> Executor<'a> {
        Executor { view, pending: self }
    }
}

/// Pending changes, and the view that they are made over.
pub struct Executor<'a> {
    view: &'a dyn View,
    pub pending: &'a mut Pending,
}

/// Why a whole transaction is refused. The fields are those of its outcome.
struct Refused {
    refusal: Refusal,
    found: ValueType,
}

pub fn refused(refusal: Refusal) -> Outcome {
    Outcome { kind: outcome::Kind::Refused.into(), refusal: refusal.into(), ..Outcome::default() }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, found: ValueType::String }
    }
}

impl Executor<'_> {
    pub fn transact(&mut self, txn: &Txn) -> Outcome {
        self.pending.budget.begin_txn();
        self.try_transact(txn).unwrap_or_else(|Refused { refusal, found }| Outcome {
            found: found.into(),
            ..refused(refusal)
        })
    }

    /// The node that took a transaction may have been behind, or cut off, when its token ended.
    pub fn has_token_ended(&mut self, txn: &Txn) -> bool {
        txn.user != 0 && !self.users().accepts(txn.user, &txn.tokens)
    }

    fn try_transact(&mut self, txn: &Txn) -> Result<Outcome, Refused> {
        if self.has_token_ended(txn) {
            return Err(Refusal::TokenEnded.into());
        }
        self.pending.user = txn.user;
        let (mut kind, mut ops) = (outcome::Kind::Done, &txn.ops);
        for guard in &txn.guards {
            self.pending.budget.check()?;
            let holds = self.paying(|it| it.test(guard));
            let holds = holds.map_err(|it| self.blame(it, guard.db, &guard.key))?;
            if !holds {
                (kind, ops) = (outcome::Kind::GuardFailed, &txn.otherwise);
                break;
            }
        }
        // One operation is atomic by itself, and its reply is within the limit.
        let replies = match ops.len() {
            0 | 1 => self.operate_all(ops, txn)?,
            _ => self.atomically(|executor| executor.operate_all(ops, txn))?,
        };
        let revision = self.pending.meta.revision;
        Ok(Outcome { kind: kind.into(), replies, revision, ..Outcome::default() })
    }

    /// Adds to a refusal of something that needs a string what its key holds instead.
    fn blame(&mut self, refusal: Refusal, db: u32, key: &Bytes) -> Refused {
        if refusal != Refusal::WrongType {
            return refusal.into();
        }
        let record = self.keys().load(db, key).record;
        Refused { refusal, found: record.as_ref().map_or(ValueType::String, slot::type_of) }
    }

    pub fn holds(&mut self, guard: &Guard) -> bool {
        self.test(guard) == Ok(true)
    }

    fn test(&mut self, Guard { db, key, kind }: &Guard) -> Result<bool, Refusal> {
        let kind = kind.as_ref().expect("apply has checked that it is known");
        let mut keys = self.keys();
        if let guard::Kind::Listed(listed) = kind {
            return Ok(digest::is_still_listed(&mut keys, *db, key, listed));
        }
        let slot = keys.load_to_show(*db, key);
        let record = slot.record.as_ref();
        Ok(match kind {
            guard::Kind::Value(condition) => slot.allows(condition)?,
            guard::Kind::Revision(revision) => record.map_or(0, |it| it.revision) == *revision,
            guard::Kind::Token(token) => record.is_some_and(|record| record.token == *token),
            guard::Kind::UnchangedSince(revision) => keys.changed_at(&slot) <= *revision,
            guard::Kind::QueueVersion(version) => keys.queues().queue(*db, key).version == *version,
            guard::Kind::StoreVersion(version) => {
                databases::store_version(&self.pending.meta) == *version
            }
            guard::Kind::Listed(_) => unreachable!("it has no one key"),
        })
    }

    /// From level 2, several operations are held to the data limit together.
    fn operate_all(&mut self, ops: &[Op], txn: &Txn) -> Result<Vec<Reply>, Refused> {
        if self.pending.meta.level < LEVEL_2 || (ops.len() <= 1 && !txn.is_admitted) {
            return self.operate_each(ops, txn.all_or_nothing);
        }
        self.keys().defer_growth();
        let replies = self.operate_each(ops, txn.all_or_nothing);
        if txn.is_admitted || replies.is_err() {
            self.pending.budget.growth = Default::default();
            return replies;
        }
        self.keys().judge_growth()?;
        replies
    }

    fn operate_each(&mut self, ops: &[Op], all_or_nothing: bool) -> Result<Vec<Reply>, Refused> {
        // An operation that is at fault fails alone, as in Redis. One that only meets a limit is not at
        // fault, and to go on without it would apply half of what the caller meant.
        let needs_room_for_all = ops.len() > 1 && self.pending.meta.level >= LEVEL_2;
        let (mut replies, mut reply_bytes) = (Vec::with_capacity(ops.len()), 0);
        for op in ops {
            self.pending.budget.check()?;
            let reply = self.operate(op);
            let refusal = reply.refusal();
            let lacks_room = matches!(refusal, Refusal::TooMuchData | Refusal::TooManyMembers);
            if (all_or_nothing && refusal != Refusal::None) || (needs_room_for_all && lacks_room) {
                return Err(match op.kind {
                    Some(Kind::Collection(_)) => refusal.into(),
                    _ => self.blame(refusal, op.db, &op.key),
                });
            }
            reply_bytes += reply.encoded_len();
            if reply_bytes > REPLY_BYTES_MAX {
                return Err(Refusal::ReplyTooLarge.into());
            }
            replies.push(reply);
        }
        Ok(replies)
    }

    pub fn operate(&mut self, op: &Op) -> Reply {
        let reply = self.paying(|it| it.dispatch(op));
        reply.unwrap_or_else(|refusal| Reply { refusal: refusal.into(), ..done(false) })
    }

    /// Runs `step`, and from level 2 charges the budget for the records that it passed on its way.
    fn paying<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        self.pending.changes.passed_records.set(0);
        let result = step(self);
        let Pending { meta, changes, budget, .. } = &mut *self.pending;
        if meta.level >= LEVEL_2 {
            budget.spent += changes.passed_records.get() * PASSED_RECORD_WORK_BYTES;
        }
        result
    }

    fn dispatch(&mut self, op: &Op) -> Result<Reply, Refusal> {
        let Pending { origin, user, .. } = *self.pending;
        Ok(match op.kind.as_ref().expect("apply has checked that it is known") {
            Kind::Get(get) => strings::get(&mut self.keys(), op, get)?,
            Kind::Set(set) => strings::set(&mut self.keys(), op, set)?,
            Kind::SetMany(many) => {
                self.atomically(|it| strings::set_many(&mut it.keys(), op.db, many))?
            }
            Kind::Incr(by) => strings::incr(&mut self.keys(), op, *by)?,
            Kind::Append(tail) => strings::append(&mut self.keys(), op, tail)?,
            Kind::SetRange(range) => strings::set_range(&mut self.keys(), op, range)?,
            Kind::BitFields(it) => bits::fields(&mut self.keys(), op, &it.fields)?,
            Kind::CountBits(range) => bits::count(&mut self.keys(), op, range)?,

            Kind::Del(when) => keys::del(&mut self.keys(), op, when)?,
            Kind::Expire(expire) => keys::expire(&mut self.keys(), op, expire)?,
            Kind::Rename(rename) => {
                self.atomically(|it| keys::rename(&mut it.keys(), op, rename))?
            }
            Kind::Copy(to) => keys::copy(&mut self.keys(), op, to)?,
            Kind::RandomKey(seed) => random::key(&mut self.keys(), op, *seed)?,
            Kind::MoveTo(db) => self.atomically(|it| keys::move_to(&mut it.keys(), op, *db))?,
            Kind::Count(_) => keys::count(&mut self.keys(), op.db),
            Kind::Flush(_) => {
                self.keys().flush(op.db);
                done(true)
            }
            Kind::Time(_) => number(self.keys().now().unix_ms),
            Kind::Scan(scan) => Reply { page: Some(self.scan(op, scan)?.into()), ..done(true) },

            Kind::Collection(collection) => collections::operate(&mut self.keys(), op, collection)?,
            Kind::Publish(payload) => {
                let message = crate::Message { channel: op.key.clone(), payload: payload.clone() };
                self.pending.report.messages.push(message);
                done(true)
            }

            Kind::Acquire(acquire) => locks::acquire(&mut self.keys(), op, acquire, origin)?,
            Kind::Cancel(cancel) => locks::cancel(&mut self.keys(), op, cancel)?,
            Kind::KeepWaiting(_) => {
                self.keys().queues().renew_lease(origin);
                done(true)
            }

            Kind::GetScript(get) => {
                let body = self.scripts().get(&op.key).map(|script| script.body);
                let shown =
                    body.map(|body| if get.without_value { Default::default() } else { body });
                let item = shown.map(|value| Item { value, ..Item::default() });
                Reply { done: item.is_some(), item, ..Reply::default() }
            }
            Kind::LoadScript(script) => {
                let mut scripts = self.scripts();
                let is_new = scripts.get(&op.key).is_none_or(|old| script.pinned && !old.pinned);
                if is_new {
                    scripts.insert(&op.key, script.body.clone(), script.pinned);
                }
                done(is_new)
            }
            Kind::FlushScripts(_) => {
                self.scripts().clear(&op.key);
                done(true)
            }
            Kind::SaveCursor(_) => {
                self.cursors().save(op.db, &op.key);
                done(true)
            }

            Kind::OpenSession(nonce) => token(self.sessions().open(*nonce, user)),
            Kind::SetLimit(bytes) => {
                self.keys().set_data_limit(*bytes);
                done(true)
            }
            Kind::NoteNodeId(id) => {
                self.pending.meta.last_node_id = self.pending.meta.last_node_id.max(*id);
                done(true)
            }
            Kind::NextNodeId(_) => {
                self.pending.meta.last_node_id += 1;
                token(self.pending.meta.last_node_id)
            }
            Kind::Checkpoint(name) => {
                self.pending.report.checkpoints.push(*name);
                done(true)
            }
            Kind::ChangeUser(change) => self.change_user(change)?,
        })
    }

    fn change_user(&mut self, change: &UserChange) -> Result<Reply, Refusal> {
        let action = change.action.as_ref().expect("apply has checked that it is known");
        let id = self.users().change(action)?;
        if let Action::Remove(_) = action {
            self.scripts().clear(&scripts_of(id));
        }
        // The first user's id is random, and no caller is shown it.
        let meta = &mut self.pending.meta;
        if meta.delete_salt == 0 {
            (meta.delete_salt, meta.salted_revision) = (id, meta.revision);
        }
        Ok(done(true))
    }

    fn scan(&mut self, op: &Op, scan: &Scan) -> Result<Page, Refusal> {
        let after = match scan.cursor {
            None => scan.after.clone(),
            Some(0) => None,
            Some(cursor) => {
                // A cursor is a hash of a key. To take another user's would confirm a guess at that key.
                let is_own = |place: &Bytes| scan::ranges(op, scan).any(|it| place.starts_with(it));
                let is_anyones = self.pending.user == 0;
                let place = self.cursors().place(cursor).filter(|it| is_anyones || is_own(it));
                Some(place.ok_or(Refusal::UnknownCursor)?)
            }
        };
        let mut page = scan::page(&mut self.keys(), op, scan, after);
        if let (Some(_), Some(after)) = (scan.cursor, &page.next_after) {
            page.next_cursor = self.cursors().save(op.db, after);
        }
        Ok(page)
    }

    /// Runs `step`, and takes back all that it did if it is refused.
    fn atomically<T, E>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let (meta, report) = (self.pending.meta.clone(), self.pending.report.mark());
        let savepoint = self.pending.changes.savepoint();
        let result = step(self);
        if result.is_ok() {
            self.pending.changes.keep(savepoint);
        } else {
            self.pending.changes.roll_back(savepoint);
            self.pending.meta = meta;
            self.pending.report.roll_back(report);
        }
        result
    }

    pub fn keys(&mut self) -> Keyspace<'_> {
        let Pending { meta, changes, report, budget, counts, capacities, .. } = self.pending;
        Keyspace::new(
            changes.over(self.view),
            meta,
            report,
            budget,
            *counts,
            capacities.inline_entries,
        )
    }

    pub fn sessions(&mut self) -> SessionTable<'_> {
        SessionTable::new(self.pending.changes.over(self.view), &mut self.pending.meta)
    }

    pub fn users(&mut self) -> UserTable<'_> {
        UserTable::new(self.pending.changes.over(self.view), &mut self.pending.meta)
    }

    fn scripts(&mut self) -> Cache<'_> {
        let Pending { meta, changes, counts, capacities, .. } = self.pending;
        Cache::of_scripts(changes.over(self.view), meta, *counts, capacities.scripts)
    }

    fn cursors(&mut self) -> Cursors<'_> {
        let Pending { meta, changes, counts, capacities, .. } = self.pending;
        Cursors::new(changes.over(self.view), meta, *counts, capacities.cursors)
    }
}
