//! One log entry, from start to end.

use bytes::Bytes;
use prost::{Message, encoding::message};

use crate::{
    CheckedTxn,
    command::{Batch, Clock, Entry, Outcome, RequestId, Txn, outcome::Kind},
    draft::{Draft, Work},
    layout::META,
    level::{LEVEL_1, LEVEL_MAX},
    limits::{BATCH_RECORD_BYTES, BATCH_REPLY_BYTES},
    report::{Answer, Report, Summary},
    transactions::refused,
    view::{Key, View, Writes},
};

/// What an entry holds that this release cannot apply. The node must stop.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    #[error("it has feature level {0}, and this nxkv knows up to {LEVEL_MAX}; upgrade it")]
    Level(u32),
    #[error("it holds an operation or guard that this nxkv does not know; upgrade it")]
    Operation,
}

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
pub fn encode_entry(level: u32, clock: Clock, term: u64, batch: Option<&Bytes>) -> Bytes {
    const BATCH_TAG: u32 = 4;
    let mut entry = Entry { level, clock: Some(clock), term, batch: None }.encode_to_vec();
    if let Some(batch) = batch {
        prost::encoding::bytes::encode(BATCH_TAG, batch, &mut entry);
    }
    entry.into()
}

pub fn apply(view: &dyn View, entry: &Entry) -> Result<Applied, Unknown> {
    if entry.level > LEVEL_MAX {
        return Err(Unknown::Level(entry.level));
    }
    if !entry.batch.iter().flat_map(|batch| &batch.txns).all(is_known) {
        return Err(Unknown::Operation);
    }
    let mut work = Work::new(view, entry.clock.unwrap_or_default());
    let mut draft = work.over(view);

    draft.rise_to(entry.level);
    draft.pass_time(entry.term);
    draft.work.report.answer = entry.batch.as_ref().map(|batch| draft.answer(batch));
    draft.evict_sessions();

    work.writes.insert(Key::from_slice(&[META]), Some(work.meta.encode_to_vec().into()));
    work.report.summary = Summary::of(&work.meta);
    Ok(Applied { writes: work.writes, report: work.report })
}

/// Protobuf decodes a kind that it does not know as none at all.
fn is_known(txn: &Txn) -> bool {
    txn.ops.iter().chain(&txn.otherwise).all(|op| op.kind.is_some())
        && txn.guards.iter().all(|guard| guard.kind.is_some())
}

impl Draft<'_> {
    fn rise_to(&mut self, level: u32) {
        if level > self.work.meta.level.max(LEVEL_1) {
            self.work.meta.level = level;
            self.index_all_holders();
        }
    }

    fn pass_time(&mut self, term: u64) {
        if std::mem::replace(&mut self.work.meta.term, term) != term {
            self.renew_all_hosts();
        }
        // Before the sweep, so that an expired lock does not pass to a dead waiter.
        self.drop_dead_waiters();
        self.expire_awaited();
        self.sweep();
        self.collect_garbage();
        self.end_reservations();
    }

    fn answer(&mut self, batch: &Batch) -> Answer {
        self.work.origin = batch.origin;
        let id = batch.id.unwrap_or_default();
        let outcomes = match id.session {
            0 => Ok(self.run_all(&batch.txns)),
            _ => self.once(id, |draft| draft.run_all(&batch.txns)),
        };
        Answer { origin: batch.origin, sequence: id.sequence, outcomes }
    }

    fn run_all(&mut self, txns: &[Txn]) -> Vec<Outcome> {
        let (mut reply_bytes, mut deferred) = (0, false);
        let run = |txn: &Txn| {
            let is_spent =
                reply_bytes > BATCH_REPLY_BYTES || self.work.record_bytes > BATCH_RECORD_BYTES;
            deferred = (deferred && txn.follows) || is_spent || self.must_wait(txn);
            if deferred {
                return Outcome { kind: Kind::Deferred.into(), ..Outcome::default() };
            }
            let outcome = self.run(txn);
            reply_bytes += outcome.encoded_len();
            outcome
        };
        txns.iter().map(run).collect()
    }

    fn run(&mut self, txn: &Txn) -> Outcome {
        let outcome = match txn.id {
            None => self.transact(txn),
            Some(id) => match self.once(id, |draft| vec![draft.transact(txn)]) {
                Ok(mut first) => first.pop().unwrap_or_default(),
                Err(refusal) => refused(refusal),
            },
        };
        if txn.reserve_ms > 0 {
            self.settle_reservation(txn, outcome.kind() == Kind::GuardFailed);
        }
        outcome
    }
}
