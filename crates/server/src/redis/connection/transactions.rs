//! Neighbouring transactions of a batch, which go to the node together and can share a commit.

use std::{io, mem};

use nxkv_machine::{CheckedTxn, DatabaseSet, PermittedTxn, command::outcome};
use nxkv_redis::{Dispatch, PlannedTxn, ReplyBuilder, ReplySlot, Value};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};

use super::RedisConnection;
use crate::{
    budget,
    error::Reason,
    limits::WAIT,
    node::Order,
    redis::replies::{ReplyKind, reply_bytes_max, reply_kind},
};

/// Where a reply comes from, in a run of transactions.
enum ReplySource {
    /// It is known already, as MULTI's is, and only has to keep its place.
    Known(Value),
    /// With the databases that its transaction flushes.
    Outcome(ReplyBuilder, DatabaseSet),
}

impl ReplySource {
    fn outcome_of(txn: &CheckedTxn, builder: ReplyBuilder) -> Self {
        Self::Outcome(builder, DatabaseSet::default().with_flushes_of(&txn.ops))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> RedisConnection<S> {
    /// Runs a transaction and those that follow it.
    pub(super) async fn transactions(
        &mut self,
        slot: ReplySlot,
        first: PlannedTxn,
    ) -> io::Result<()> {
        let scarce = self.node.budget().is_short().then(|| reply_kind(&first.txn));
        let may_join = |txn: &CheckedTxn| {
            scarce.is_none_or(|kind| kind != ReplyKind::WriteWithValues && kind == reply_kind(txn))
        };
        let mut replies = vec![(slot, ReplySource::outcome_of(&first.txn, first.reply))];
        let mut txns = vec![first.txn];
        loop {
            match self.batch.pop_front() {
                Some((slot, Dispatch::Txn(planned))) if may_join(&planned.txn) => {
                    replies.push((slot, ReplySource::outcome_of(&planned.txn, planned.reply)));
                    txns.push(planned.txn);
                }
                Some((slot, Dispatch::Reply(value))) => {
                    replies.push((slot, ReplySource::Known(value)))
                }
                Some(other) => break self.batch.push_front(other),
                None => break,
            }
        }
        if scarce.is_some() && !self.make_room(&txns).await? {
            for (slot, source) in replies {
                match source {
                    ReplySource::Known(value) => self.reply(slot, value, None),
                    ReplySource::Outcome(..) => self.fail(slot, &budget::over_budget()),
                }
            }
            return Ok(());
        }
        for (_, source) in &replies {
            if let ReplySource::Outcome(_, flushes) = source {
                self.login.caller.asks_to_flush(*flushes);
            }
        }
        let node = self.node.clone();
        let mut outcomes = node.execute(txns, Order::AsGiven, self.arrival() + WAIT);
        let mut has_waited = false;
        for (slot, source) in replies {
            match source {
                ReplySource::Known(value) => self.reply(slot, value, None),
                ReplySource::Outcome(builder, flushes) => {
                    if outcomes.is_between_rounds() && mem::replace(&mut has_waited, true) {
                        self.flush().await?;
                        outcomes.deadline = self.arrival() + WAIT;
                    }
                    match outcomes.next().await.expect("one result for each transaction").1 {
                        Ok(outcome) => {
                            if outcome.kind() == outcome::Kind::Done {
                                self.login.caller.flushed(flushes);
                            }
                            self.reply(slot, builder.for_outcome(&outcome), Some(&outcome))
                        }
                        Err(error) => {
                            self.login.caller.may_have_flushed(flushes, &error);
                            if error.reason == Reason::Overloaded
                                && Instant::now() >= outcomes.deadline
                            {
                                self.begin_outage();
                            }
                            self.fail(slot, &error);
                        }
                    }
                }
            }
            self.flush_if_full().await?;
        }
        if scarce.is_some() { self.flush().await } else { Ok(()) }
    }

    /// Sends the earlier replies, and sets memory aside for those of `txns`. False if there is none.
    async fn make_room(&mut self, txns: &[PermittedTxn]) -> io::Result<bool> {
        self.flush().await?;
        let bytes = txns.iter().map(|txn| reply_bytes_max(txn)).sum();
        if bytes == 0 || self.socket.has_free_room(bytes) {
            return Ok(true);
        }
        Ok(self
            .node
            .budget()
            .set_aside_if_short(bytes)
            .map(|room| self.socket.add_room(room))
            .is_some())
    }
}
