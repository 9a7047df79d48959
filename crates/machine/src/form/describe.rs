//! What each operation is: the one place that says so.
//!
//! Everything that treats operations differently without running them asks [`describe`]: whether one
//! may enter the log, whether it can skip the log, what it counts against a transaction's limit, and
//! which keys a script's reservation must keep it from. The match has no wildcard, so a new operation
//! does not compile until it is described.

use bytes::Bytes;

use super::{describe_collection::describe_collection, user::check_change};
use crate::{
    Invalid,
    command::{BitFields, Condition, Expiry, Op, expiry, op::Kind, set_many::Pair},
    level::{LEVEL_1, LEVEL_2},
    limits::*,
};

/// What is known of an operation before it runs.
#[derive(Debug)]
pub struct OpInfo<'a> {
    /// The lowest feature level that has it.
    pub level: u32,
    pub access: Access,
    pub keys: Keys<'a>,
    /// How much of a transaction's limit on operations it uses.
    pub cost: usize,
    /// Whether it may go through many more members or keys than it names.
    pub is_open_ended: bool,
    /// Whether its arguments, other than its keys, are within their bounds.
    arguments: Result<(), Invalid>,
}

/// What an operation may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing, so it can be answered without the log.
    Read,
    /// Its keys.
    Write,
    /// No key, but something else: the script cache, a cursor, a session, a setting, a channel, a user.
    Bookkeeping,
}

/// The keys that an operation looks at. They are in its own database, unless another is given.
#[derive(Clone, Copy, Debug)]
pub enum Keys<'a> {
    None,
    One(&'a [u8]),
    Two(&'a [u8], &'a [u8]),
    /// One key, and then a database and a key in that.
    Across(&'a [u8], u32, &'a [u8]),
    Pairs(&'a [Pair]),
    Many(&'a [u8], &'a [Bytes]),
    /// Some of those that start with this.
    Prefix(&'a [u8]),
    /// All of them.
    Database,
}

impl<'a> Keys<'a> {
    /// Those that it names one by one, each with its database. `db` is the operation's.
    pub fn named(self, db: u32) -> impl Iterator<Item = (u32, &'a [u8])> {
        let (few, pairs, more): (_, &[Pair], &[Bytes]) = match self {
            Keys::One(key) => ([Some((db, key)), None], &[], &[]),
            Keys::Two(key, other) => ([Some((db, key)), Some((db, other))], &[], &[]),
            Keys::Across(key, other_db, other) => {
                ([Some((db, key)), Some((other_db, other))], &[], &[])
            }
            Keys::Pairs(pairs) => ([None, None], pairs, &[]),
            Keys::Many(key, more) => ([Some((db, key)), None], &[], more),
            Keys::None | Keys::Prefix(_) | Keys::Database => ([None, None], &[], &[]),
        };
        let many = pairs.iter().map(|pair| &pair.key).chain(more);
        few.into_iter().flatten().chain(many.map(move |key| (db, &key[..])))
    }
}

pub fn describe(op: &Op) -> OpInfo<'_> {
    let key = Keys::One(&op.key);
    let Some(kind) = &op.kind else { return read(Keys::None).taking(Err(Invalid::Empty)) };
    let info = match kind {
        Kind::Get(_) => read(key),
        Kind::Set(set) => write(key).taking(assignment(&set.value, &set.when, set.expiry)),
        Kind::SetMany(many) => {
            let mut values = many.pairs.iter().map(|pair| &pair.value);
            let arguments = values.try_for_each(|value| assignment(value, &many.when, many.expiry));
            write(Keys::Pairs(&many.pairs)).taking(arguments).costing(many.pairs.len())
        }
        Kind::Incr(_) => write(key),
        Kind::Append(tail) => write(key).taking(value(tail)),
        Kind::SetRange(range) => write(key).taking(value(&range.value)),
        Kind::BitFields(BitFields { fields }) => {
            let only_reads = fields.iter().all(|field| field.change.is_none());
            let fit = fields.iter().all(|it| (1..64 + u32::from(it.signed)).contains(&it.bits));
            OpInfo::new(if only_reads { Access::Read } else { Access::Write }, key)
                .taking(ensure(fit, Invalid::BitField))
                .costing(1 + fields.len() / MEMBERS_PER_OP)
        }
        Kind::CountBits(_) => read(key),

        Kind::Del(when) => write(key).taking(value(&when.value)),
        Kind::Expire(expire) => write(key).taking(lifetime(expire.expiry)),
        Kind::Rename(rename) => write(Keys::Two(&op.key, &rename.to)),
        Kind::Copy(to) => write(Keys::Across(&op.key, to.db, &to.key)).open_ended(true),
        Kind::RandomKey(_) => read(Keys::Prefix(&op.key)).costing(RANDOM_KEY_COST),
        Kind::MoveTo(db) => write(Keys::Across(&op.key, *db, &op.key)),
        Kind::Count(_) => read(Keys::Database),
        Kind::Flush(_) => write(Keys::Database),
        Kind::Time(_) => read(Keys::None),
        Kind::Scan(scan) => {
            let limit = scan.limit as usize;
            let access = if scan.cursor.is_some() { Access::Bookkeeping } else { Access::Read };
            // Half the keys that it may look at, so that a transaction has room for one full page
            // but cannot hold up a node with many.
            OpInfo::new(access, Keys::Prefix(&op.key))
                .taking(name(scan.after.as_deref().unwrap_or_default()))
                .taking(ensure((1..=TXN_OPS_MAX).contains(&limit), Invalid::ScanLimit(scan.limit)))
                .costing(limit.min(TXN_OPS_MAX) / 2 + 1)
                .open_ended(limit > BRIEF_ENTRIES_MAX)
        }

        Kind::Collection(collection) => describe_collection(&op.key, collection),
        Kind::Publish(message) => bookkeeping().taking(value(message)),

        Kind::Acquire(acquire) => {
            let owner = acquire.owner.len();
            write(key)
                .taking(ensure((1..=OWNER_BYTES_MAX).contains(&owner), Invalid::Owner(owner)))
                .taking(ensure(acquire.ttl_ms > 0, Invalid::ZeroTtl))
                .taking(ensure(acquire.ttl_ms <= TTL_MS_MAX, Invalid::Ttl(acquire.ttl_ms)))
        }
        Kind::Cancel(_) => write(key),
        Kind::KeepWaiting(_) => bookkeeping(),

        Kind::GetScript(_) => read(Keys::None),
        Kind::LoadScript(script) => bookkeeping().taking(value(&script.body)),
        Kind::FlushScripts(_) => bookkeeping(),
        Kind::SaveCursor(_) => bookkeeping(),

        Kind::OpenSession(_)
        | Kind::SetLimit(_)
        | Kind::NextNodeId(_)
        | Kind::NoteNodeId(_)
        | Kind::Checkpoint(_) => bookkeeping(),
        Kind::ChangeUser(change) => bookkeeping().taking(check_change(change)),
    };
    OpInfo { level: first_level(kind), ..info }
}

/// The feature level that brought an operation. The list of a level that is released never changes.
fn first_level(kind: &Kind) -> u32 {
    match kind {
        Kind::Get(_)
        | Kind::Set(_)
        | Kind::SetMany(_)
        | Kind::Incr(_)
        | Kind::Append(_)
        | Kind::Del(_)
        | Kind::Expire(_)
        | Kind::Rename(_)
        | Kind::Count(_)
        | Kind::Flush(_)
        | Kind::Time(_)
        | Kind::Scan(_)
        | Kind::Acquire(_)
        | Kind::Cancel(_)
        | Kind::KeepWaiting(_)
        | Kind::GetScript(_)
        | Kind::LoadScript(_)
        | Kind::FlushScripts(_)
        | Kind::OpenSession(_)
        | Kind::SetLimit(_)
        | Kind::NextNodeId(_)
        | Kind::NoteNodeId(_)
        | Kind::Checkpoint(_) => LEVEL_1,
        Kind::SetRange(_)
        | Kind::BitFields(_)
        | Kind::CountBits(_)
        | Kind::Copy(_)
        | Kind::RandomKey(_)
        | Kind::MoveTo(_)
        | Kind::Collection(_)
        | Kind::Publish(_)
        | Kind::SaveCursor(_)
        | Kind::ChangeUser(_) => LEVEL_2,
    }
}

fn read(keys: Keys) -> OpInfo {
    OpInfo::new(Access::Read, keys)
}

fn write(keys: Keys) -> OpInfo {
    OpInfo::new(Access::Write, keys)
}

fn bookkeeping() -> OpInfo<'static> {
    OpInfo::new(Access::Bookkeeping, Keys::None)
}

impl<'a> OpInfo<'a> {
    pub(super) fn new(access: Access, keys: Keys<'a>) -> Self {
        Self { level: LEVEL_1, access, keys, cost: 1, is_open_ended: false, arguments: Ok(()) }
    }

    pub(super) fn costing(self, cost: usize) -> Self {
        Self { cost, ..self }
    }

    pub(super) fn open_ended(self, is_open_ended: bool) -> Self {
        Self { is_open_ended, ..self }
    }

    pub(super) fn taking(self, argument: Result<(), Invalid>) -> Self {
        Self { arguments: self.arguments.and(argument), ..self }
    }

    /// Whether `op`, which this describes, is within every bound.
    pub(crate) fn check(&self, op: &Op) -> Result<(), Invalid> {
        key(op.db, &op.key)?;
        self.keys.named(op.db).try_for_each(|(db, name)| key(db, name))?;
        self.arguments.clone()
    }
}

fn assignment(new: &[u8], when: &Option<Condition>, expiry: Option<Expiry>) -> Result<(), Invalid> {
    value(new)?;
    when.iter().try_for_each(|when| value(&when.value))?;
    lifetime(expiry)
}

fn lifetime(expiry: Option<Expiry>) -> Result<(), Invalid> {
    let kind = expiry.and_then(|expiry| expiry.kind);
    ensure(kind != Some(expiry::Kind::AfterMs(0)), Invalid::ZeroTtl)
}

pub(crate) fn key(db: u32, key: &[u8]) -> Result<(), Invalid> {
    ensure(db < DATABASES, Invalid::Database(db))?;
    name(key)
}

fn name(key: &[u8]) -> Result<(), Invalid> {
    ensure(key.len() <= KEY_BYTES_MAX, Invalid::Key(key.len()))
}

pub(crate) fn value(value: &[u8]) -> Result<(), Invalid> {
    ensure(value.len() <= VALUE_BYTES_MAX, Invalid::Value(value.len()))
}

pub(crate) fn ensure(holds: bool, otherwise: Invalid) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(otherwise) }
}
