//! The requests that run alone, as each may wait for something other than a commit.

use std::io;

use bytes::Bytes;
use nxkv_redis::{LockRequest, PlannedPop, PopWait, ReplySlot, SubscriptionChange, Value};
use tokio::io::{AsyncRead, AsyncWrite};

use super::RedisConnection;
use crate::{
    budget,
    error::Error,
    limits::{POP_KEY_OVERHEAD_BYTES, WAIT},
    node::{BlockingPop, LockClaim, LockResult},
    redis::clients::Blocked,
    redis::replies::reply_bytes_max,
};

impl<S: AsyncRead + AsyncWrite + Unpin> RedisConnection<S> {
    pub(super) async fn log_in(&mut self, slot: ReplySlot, words: &[Bytes]) {
        let unknown = words.iter().find(|word| self.node.access().may_learn(word));
        let caught_up = match (unknown, &self.outage) {
            (None, _) => Ok(()),
            (Some(_), Some(outage)) => Err(outage.clone()),
            (Some(token), None) => self.node.catch_up_for(token, self.arrival() + WAIT).await,
        };
        match caught_up {
            Ok(()) => self.reply(slot, Value::OK, None),
            Err(error) => self.fail(slot, &error),
        }
        self.login.follow(&self.session, self.node.access());
    }

    pub(super) async fn lock(&mut self, slot: ReplySlot, lock: LockRequest) -> io::Result<()> {
        let LockRequest { db, key, owner, ttl_ms, wait } = lock;
        self.flush().await?;
        let deadline = self.arrival() + WAIT;
        if !wait.is_zero() {
            self.client.block(Blocked::ForLock, slot.command, &self.session);
        }
        let claim = LockClaim { db, key, owner, ttl_ms };
        // A client that has closed its sending side may have gone, or may be waiting for this reply.
        let gone = async {
            self.feed.deliver_until_gone(&mut self.socket).await;
            self.outage = Some(Error::unavailable("the client hung up during a wait for a lock"));
        };
        let attempt =
            self.node.acquire(self.session.principal(), claim, wait, deadline, gone).await;
        match attempt {
            Ok(LockResult::Granted { token }) => {
                self.reply(slot, Value::Integer(token as i64), None)
            }
            Ok(LockResult::Busy { .. }) => self.reply(slot, Value::Null, None),
            Err(error) => self.fail(slot, &error),
        }
        // The lock's TTL is running, so its holder must not wait for the rest of the batch to hear of it.
        self.flush().await
    }

    pub(super) async fn pop(&mut self, slot: ReplySlot, pop: PlannedPop) -> io::Result<()> {
        let PlannedPop { wait: PopWait { db, keys, of, timeout }, txn, reply } = pop;
        self.flush().await?;
        // Each key is in the request, and names a line.
        let bytes = keys.iter().map(|key| 2 * key.len() + POP_KEY_OVERHEAD_BYTES).sum();
        if !self.socket.try_hold_more(bytes) {
            self.fail(slot, &budget::over_budget());
            return Ok(());
        }
        self.client.block(Blocked::ForElement, slot.command, &self.session);
        let gone = async {
            self.feed.deliver_until_gone(&mut self.socket).await;
            self.outage =
                Some(Error::unavailable("the client hung up during a wait for an element"));
        };
        let pop =
            BlockingPop { db, keys, of, reply_bytes_max: reply_bytes_max(&txn), txn, timeout };
        match self.node.pop(pop, gone).await {
            Ok(Some((outcome, room))) => {
                self.socket.add_room(room);
                self.reply(slot, reply.for_outcome(&outcome), None);
            }
            Ok(None) => self.reply(slot, Value::NullArray, None),
            Err(error) => self.fail(slot, &error),
        }
        self.socket.other_bytes -= bytes;
        // The element is nowhere else now, so it must not wait for the rest of the batch.
        self.flush().await
    }

    pub(super) async fn subscriptions(
        &mut self,
        slot: ReplySlot,
        change: SubscriptionChange,
    ) -> io::Result<()> {
        match self.feed.change(change, &self.node, &mut self.socket).await? {
            Ok(()) => self.reply(slot, Value::OK, None),
            Err(error) => self.fail(slot, &error),
        }
        if !self.session.is_subscribed() {
            self.feed.clear(&mut self.socket);
        }
        Ok(())
    }
}
