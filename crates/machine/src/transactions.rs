//! Transactions: guards, and then one list of operations or the other.

use bytes::Bytes;
use nxkv_proto::state::Meta;
use prost::Message;

use crate::{
    command::{
        Condition, Guard, Op, Outcome, Refusal, Reply, Txn, condition, guard::Kind, outcome,
    },
    draft::Draft,
    level::LEVEL_2,
    limits::REPLY_BYTES_MAX,
};

pub(crate) fn satisfies(value: Option<&Bytes>, condition: &Condition) -> bool {
    match condition.kind() {
        condition::Kind::Always => true,
        condition::Kind::Absent => value.is_none(),
        condition::Kind::Present => value.is_some(),
        condition::Kind::Equal => value == Some(&condition.value),
        condition::Kind::NotEqual => value != Some(&condition.value),
    }
}

/// Rises with every change to a key or a wait queue.
pub(crate) fn store_version(meta: &Meta) -> u64 {
    meta.revision + meta.queue_version
}

pub(crate) fn refused(refusal: Refusal) -> Outcome {
    Outcome { kind: outcome::Kind::Refused.into(), refusal: refusal.into(), ..Outcome::default() }
}

impl Draft<'_> {
    pub fn transact(&mut self, txn: &Txn) -> Outcome {
        self.work.record_bytes_before = self.work.record_bytes;
        self.try_transact(txn).unwrap_or_else(refused)
    }

    fn try_transact(&mut self, txn: &Txn) -> Result<Outcome, Refusal> {
        let (mut kind, mut ops) = (outcome::Kind::Done, &txn.ops);
        for guard in &txn.guards {
            self.afford()?;
            if !self.holds(guard) {
                (kind, ops) = (outcome::Kind::GuardFailed, &txn.otherwise);
                break;
            }
        }
        // One operation is atomic by itself, and its reply is within the limit.
        let replies = match ops.len() {
            0 | 1 => self.operate_all(ops, txn.all_or_nothing)?,
            _ => self.atomically(|draft| draft.operate_all(ops, txn.all_or_nothing))?,
        };
        let revision = self.work.meta.revision;
        Ok(Outcome { kind: kind.into(), replies, revision, ..Outcome::default() })
    }

    pub fn holds(&mut self, guard: &Guard) -> bool {
        if let Some(Kind::Listed(listed)) = &guard.kind {
            return self.is_still_listed(guard.db, &guard.key, listed);
        }
        let slot = self.load_to_show(guard.db, &guard.key);
        let record = slot.record.as_ref();
        match guard.kind.as_ref().expect("checked before it was proposed") {
            Kind::Value(condition) => satisfies(slot.value(), condition),
            Kind::Revision(revision) => record.map_or(0, |record| record.revision) == *revision,
            Kind::Token(token) => record.is_some_and(|record| record.token == *token),
            Kind::UnchangedSince(revision) => self.changed_at(&slot) <= *revision,
            Kind::QueueVersion(version) => self.queue(guard.db, &guard.key).version == *version,
            Kind::StoreVersion(version) => store_version(&self.work.meta) == *version,
            Kind::Listed(_) => unreachable!("it has no one key"),
        }
    }

    fn operate_all(&mut self, ops: &[Op], all_or_nothing: bool) -> Result<Vec<Reply>, Refusal> {
        let mut replies = Vec::with_capacity(ops.len());
        let mut reply_bytes = 0;
        for op in ops {
            self.afford()?;
            let reply = self.operate(op);
            // An operation that is at fault fails alone, as in Redis. One that only lacks room is not at
            // fault, and to go on without it would apply half of what the caller meant.
            let lacks_room = matches!(reply.refusal(), Refusal::Full | Refusal::TooMuchData);
            let fails_all =
                all_or_nothing || (lacks_room && ops.len() > 1 && self.has_level(LEVEL_2));
            if fails_all && reply.refusal() != Refusal::None {
                return Err(reply.refusal());
            }
            reply_bytes += reply.encoded_len();
            if reply_bytes > REPLY_BYTES_MAX {
                return Err(Refusal::ReplyTooLarge);
            }
            replies.push(reply);
        }
        Ok(replies)
    }
}
