//! Passing published messages on to this node's subscribers.
//!
//! A PUBLISH is an entry of the log, so every node meets the same messages in the same order:
//!
//! ```text
//! apply --> backlog --fan-out task--> table: a queue for each subscriber --> its connection
//! ```
//!
//! Applying only appends to the backlog, so no number of subscribers or patterns holds it up. Where a
//! message could go missing, the subscribers are disconnected instead: when a queue or the backlog is
//! full, when a snapshot skips entries, and when the node is cut off. An election loses nothing.

mod backlog;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use nxkv_machine::Message;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::yield_now,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

pub use self::table::{Delivery, SubscriberTable, Topic};
use self::{
    backlog::{Backlog, News},
    table::Signals,
};
use super::read::ReadRounds;
use crate::{
    budget::MemoryBudget, error::Error, limits::FAN_OUT_SLICE, metrics::Metrics, turns::Turns,
};

/// The backlog, shared between the task that applies the log and the one that fans out.
#[derive(Default)]
pub struct SharedBacklog {
    backlog: Mutex<Backlog>,
    posted: Notify,
}

impl SharedBacklog {
    pub fn post(&self, messages: Vec<Message>) {
        for Message { channel, payload } in messages {
            // They are copied, as they would otherwise keep their whole log entry in memory.
            let [channel, payload] = [channel, payload].map(|it| Bytes::copy_from_slice(&it));
            self.push(News::Message(Message { channel, payload }));
        }
    }

    pub fn post_gap(&self, reason: &'static str) {
        self.push(News::Gap(reason));
    }

    fn push(&self, news: News) {
        self.backlog.lock().push(news);
        self.posted.notify_one();
    }

    fn pop(&self) -> Option<(u64, News)> {
        self.backlog.lock().pop()
    }
}

/// This node's side of pub/sub.
pub struct PubSub {
    backlog: Arc<SharedBacklog>,
    table: Mutex<SubscriberTable>,
    /// The number of the last news that has reached the table.
    fanned_out: watch::Sender<u64>,
    reads: Arc<ReadRounds>,
    turns: Turns,
}

/// One connection's subscriptions. Dropping it ends them.
pub struct Subscriber {
    pubsub: Arc<PubSub>,
    id: u64,
    signals: Arc<Signals>,
}

impl PubSub {
    pub fn new(
        backlog: Arc<SharedBacklog>,
        reads: Arc<ReadRounds>,
        budget: MemoryBudget,
        turns: Turns,
    ) -> Self {
        let table = Mutex::new(SubscriberTable::new(budget));
        Self { backlog, table, fanned_out: Default::default(), reads, turns }
    }

    /// A subscriber with no subscriptions yet. Call [`Self::barrier`] first, or it may be disconnected
    /// for a gap from before its time.
    pub fn subscriber(self: &Arc<Self>) -> Subscriber {
        let signals = Arc::new(Signals::default());
        Subscriber { pubsub: self.clone(), id: self.table.lock().add(signals.clone()), signals }
    }

    /// Returns once every message that was acknowledged before the call is in its subscribers' queues.
    /// A change of subscriptions that follows this is linearizable.
    pub async fn barrier(&self, deadline: Instant) -> Result<(), Error> {
        self.reads.barrier(deadline).await?;
        self.catch_up().await;
        Ok(())
    }

    /// The same for the messages that this node has applied, which needs no quorum.
    pub async fn catch_up(&self) {
        let posted = self.backlog.backlog.lock().posted();
        let mut fanned_out = self.fanned_out.subscribe();
        fanned_out.wait_for(|number| *number >= posted).await.expect("`self` has the sender");
    }

    pub fn inspect<T>(&self, read: impl FnOnce(&SubscriberTable) -> T) -> T {
        read(&self.table.lock())
    }

    pub async fn fan_out(self: Arc<Self>, metrics: Arc<Metrics>) -> Result<()> {
        loop {
            self.backlog.posted.notified().await;
            let mut yielded = Instant::now();
            while let Some((number, news)) = self.backlog.pop() {
                let (count, reason) = match news {
                    News::Message(message) => {
                        (self.table.lock().publish(&message), "no room for their unread messages")
                    }
                    News::Gap(reason) => (self.table.lock().disconnect_all(), reason),
                };
                if count > 0 {
                    metrics.subscribers_disconnected.inc_by(count as u64);
                    tracing::warn!(count, "disconnected subscribers: {reason}");
                }
                self.fanned_out.send_replace(number);
                if yielded.elapsed() >= FAN_OUT_SLICE {
                    yield_now().await;
                    yielded = Instant::now();
                }
            }
        }
    }

    /// A node that is cut off must not pass for a quiet one.
    pub async fn disconnect_when_cut_off(self: Arc<Self>) -> Result<()> {
        loop {
            self.reads.cut_off().await;
            self.backlog.post_gap("this node is out of touch with a quorum");
        }
    }
}

impl Subscriber {
    /// Subscribes to all of `topics`, or to none.
    pub fn subscribe(&self, topics: &[Topic]) -> Result<(), Error> {
        self.pubsub.table.lock().subscribe(self.id, topics)
    }

    pub fn unsubscribe(&self, topics: &[Topic]) {
        self.pubsub.table.lock().unsubscribe(self.id, topics);
    }

    /// How many messages wait.
    pub fn queued(&self) -> usize {
        self.pubsub.table.lock().queued(self.id)
    }

    /// Takes the oldest messages, until they pass `bytes`. `None` if it has been disconnected.
    pub fn take(&self, bytes: usize) -> Option<Vec<Delivery>> {
        self.pubsub.table.lock().take(self.id, bytes)
    }

    /// Returns once a message waits or it has been disconnected, and it has had its turn among the others.
    pub async fn ready(&self) {
        while self.queued() == 0 && !self.disconnected().is_cancelled() {
            self.disconnected().run_until_cancelled(self.signals.queued.notified()).await;
        }
        let bytes = self.pubsub.table.lock().queued_bytes(self.id);
        self.pubsub.turns.take(bytes).await;
    }

    /// Cancelled when it has missed a message, or may have. Its connection must then close.
    pub fn disconnected(&self) -> &CancellationToken {
        &self.signals.disconnected
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.pubsub.table.lock().remove(self.id);
    }
}
