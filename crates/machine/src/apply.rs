//! One log entry, from start to end.

use bytes::Bytes;
use nxkv_proto::state::Meta;
use prost::{Message, encoding::message};

use crate::{
    Answer, CheckedTxn, Key, Report, View, Writes,
    command::{
        Batch, Clock, Entry, Leader, Op, Outcome, Outcomes, Refusal, RequestId, Txn, op,
        outcome::Kind,
    },
    executor::{Executor, Pending, refused},
    keyspace::sweep,
    level::{self, LEVEL_2, LEVEL_MAX},
    limits::{
        BATCH_RECORD_BYTES, BATCH_REPLY_BYTES, BATCH_SWEEP_RECORDS, Capacities, OP_SWEEP_RECORDS,
        SWEEP_RECORDS, TICK_GARBAGE_RECORDS,
    },
    read::summary_of,
    storage::layout::{META, USERS},
    tables::{
        reservations::{Globs, Reservations},
        sessions::Seen,
    },
};

/// What an entry holds that this release cannot apply. The node must stop.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    #[error("it has feature level {0}, and this nxkv knows up to {LEVEL_MAX}; upgrade it")]
    Level(u32),
    #[error("it holds an operation or guard that this nxkv does not know; upgrade it")]
    Operation,
}

/// What an entry comes to. The store makes the writes visible together, and then tells the node the rest.
#[derive(Debug)]
pub struct Applied {
    pub writes: Writes,
    pub report: Report,
}

/// Encodes a [`Batch`] of transactions that their senders keep.
pub fn encode_batch<'a>(
    origin: u64,
    id: RequestId,
    txns: impl Iterator<Item = &'a CheckedTxn> + Clone,
) -> Bytes {
    const TXNS_TAG: u32 = 3;
    let mut batch = Batch { origin, id: Some(id), txns: Vec::new() }.encode_to_vec();
    batch.reserve(txns.clone().map(|txn| message::encoded_len(TXNS_TAG, &**txn)).sum());
    txns.for_each(|txn| message::encode(TXNS_TAG, &**txn, &mut batch));
    batch.into()
}

/// Encodes an [`Entry`] round a batch that is encoded already; without one, a tick.
pub fn encode_entry(level: u32, clock: Clock, leader: Leader, batch: Option<&Bytes>) -> Bytes {
    const BATCH_TAG: u32 = 4;
    let Leader { term, node } = leader;
    let mut entry = Entry { level, clock: Some(clock), term, node, batch: None }.encode_to_vec();
    if let Some(batch) = batch {
        prost::encoding::bytes::encode(BATCH_TAG, batch, &mut entry);
    }
    entry.into()
}

/// Computes what an entry does to the state in `view`, which it leaves as it is.
pub fn apply(view: &dyn View, entry: &Entry, capacities: Capacities) -> Result<Applied, Unknown> {
    if entry.level > LEVEL_MAX {
        return Err(Unknown::Level(entry.level));
    }
    if !entry.batch.iter().flat_map(|batch| &batch.txns).all(is_known) {
        return Err(Unknown::Operation);
    }
    let (leader, clock) = (Leader { term: entry.term, node: entry.node }, entry.clock);
    let mut pending =
        Pending { capacities, leader, ..Pending::new(view, clock.unwrap_or_default()) };
    let revision_before = pending.meta.revision;
    let executor = &mut pending.over(view);

    let level_before = level::of(&executor.pending.meta);
    if entry.level > level_before {
        executor.pending.meta.level = entry.level;
    }
    if level_before < LEVEL_2 && entry.level >= LEVEL_2 {
        sweep::count_expiring(&mut executor.keys());
        sweep::index_all_holders(&mut executor.keys());
        let limit = executor.pending.meta.data_bytes_max;
        executor.keys().set_data_limit(limit);
    }
    executor.keys().lower_excess();
    if std::mem::replace(&mut executor.pending.meta.term, entry.term) != entry.term {
        executor.keys().queues().renew_all_leases();
    }
    let batch_share = entry.batch.as_ref().map(|batch| sweep_share(batch, &executor.pending.meta));
    let share = batch_share.unwrap_or(SWEEP_RECORDS);
    sweep::pass_time(&mut executor.keys(), share);
    reservations(executor).drop_ended();
    executor.users().drop_ended_tokens();
    executor.pending.report.answer = entry.batch.as_ref().map(|batch| answer(executor, batch));
    executor.sessions().evict_excess(capacities.sessions);
    sweep::keep_up(&mut executor.keys(), share);
    sweep::collect_members(&mut executor.keys(), batch_share.unwrap_or(TICK_GARBAGE_RECORDS));
    let first_written = executor.pending.changes.writes.range(Key::from_slice(&[USERS])..).next();
    if first_written.is_some_and(|(stored, _)| stored[0] == USERS) {
        executor.pending.report.users = Some(executor.users().all());
    }

    let Pending { meta, changes, mut report, .. } = pending;
    assert_eq!(
        revision_before + report.events.len() as u64,
        meta.revision,
        "each revision has one event"
    );
    let mut writes = changes.writes;
    writes.insert(Key::from_slice(&[META]), Some(meta.encode_to_vec().into()));
    report.summary = summary_of(&meta);
    Ok(Applied { writes, report })
}

/// How many records an entry sweeps before it runs this batch.
fn sweep_share(batch: &Batch, meta: &Meta) -> usize {
    if meta.level < LEVEL_2 {
        return SWEEP_RECORDS;
    }
    let keys = |op: &Op| match &op.kind {
        Some(op::Kind::SetMany(many)) => many.pairs.len(),
        _ => 1,
    };
    let ops = batch.txns.iter().flat_map(|txn| txn.ops.iter().chain(&txn.otherwise));
    (BATCH_SWEEP_RECORDS + OP_SWEEP_RECORDS * ops.map(keys).sum::<usize>()).min(SWEEP_RECORDS)
}

/// Protobuf decodes a kind that it does not know as none at all.
fn is_known(txn: &Txn) -> bool {
    let is_known = |op: &Op| match &op.kind {
        Some(op::Kind::Collection(collection)) => collection.action.is_some(),
        Some(op::Kind::ChangeUser(change)) => change.action.is_some(),
        other => other.is_some(),
    };
    txn.ops.iter().chain(&txn.otherwise).all(is_known)
        && txn.guards.iter().all(|guard| guard.kind.is_some())
}

fn answer(executor: &mut Executor, batch: &Batch) -> Answer {
    executor.pending.origin = batch.origin;
    let id = batch.id.unwrap_or_default();
    let outcomes = match id.session {
        0 => Ok(run_all(executor, &batch.txns)),
        _ => deduplicate(executor, id, 0, |executor| run_all(executor, &batch.txns)),
    };
    Answer { origin: batch.origin, sequence: id.sequence, outcomes }
}

/// Runs `request` unless it has run under this id before, and returns its first outcomes.
fn deduplicate(
    executor: &mut Executor,
    id: RequestId,
    user: u64,
    request: impl FnOnce(&mut Executor) -> Vec<Outcome>,
) -> Result<Vec<Outcome>, Refusal> {
    match executor.sessions().look_up(id, user)? {
        Seen::Before(first) => Ok(first.outcomes),
        Seen::Never(session) => {
            let outcomes = Outcomes { outcomes: request(executor) };
            executor.sessions().keep(id, session, &outcomes);
            Ok(outcomes.outcomes)
        }
    }
}

/// Runs a batch's transactions, but defers those that are reserved against, or that it has no room for.
fn run_all(executor: &mut Executor, txns: &[Txn]) -> Vec<Outcome> {
    let (mut reply_bytes, mut is_deferred, mut globs) = (0, false, Globs::default());
    let run_or_defer = |txn: &Txn| {
        let is_spent =
            reply_bytes > BATCH_REPLY_BYTES || executor.pending.budget.spent > BATCH_RECORD_BYTES;
        let follows_deferred = is_deferred && txn.follows;
        is_deferred = follows_deferred
            || is_spent
            || reservations(executor).holds_back_until_ms(txn, &mut globs).is_some();
        if is_deferred {
            return Outcome { kind: Kind::Deferred.into(), ..Outcome::default() };
        }
        let outcome = run(executor, txn);
        reply_bytes += outcome.encoded_len();
        outcome
    };
    txns.iter().map(run_or_defer).collect()
}

fn run(executor: &mut Executor, txn: &Txn) -> Outcome {
    if txn.only_under.is_some_and(|leader| leader != executor.pending.leader) {
        let (kind, revision) = (Kind::GuardFailed.into(), executor.pending.meta.revision);
        return Outcome { kind, revision, ..Outcome::default() };
    }
    let outcome = match txn.id {
        None => executor.transact(txn),
        // This is not kept as the id's outcome, so the request may come again with a newer token.
        Some(_) if executor.has_token_ended(txn) => refused(Refusal::TokenEnded),
        Some(id) => match deduplicate(executor, id, txn.user, |it| vec![it.transact(txn)]) {
            Ok(mut first) => first.pop().unwrap_or_default(),
            Err(refusal) => refused(refusal),
        },
    };
    if txn.reserve_ms > 0 && outcome.kind() == Kind::GuardFailed {
        reservations(executor).reserve(txn);
    } else if txn.reserve_ms > 0 {
        reservations(executor).release(txn);
    }
    outcome
}

fn reservations<'a>(executor: &'a mut Executor) -> Reservations<'a> {
    Reservations::new(&mut executor.pending.meta, executor.pending.origin)
}
