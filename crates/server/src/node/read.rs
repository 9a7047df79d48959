//! Making local reads linearizable.
//!
//! One task runs ReadIndex rounds: it asks the leader how far the log is committed, and waits until
//! this node has applied that far. A round serves every read that arrived before it began. Nothing
//! here rests on a lease or on the rate of any clock.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use anyhow::Result;
use nxkv_machine::{
    CheckedTxn,
    command::{Clock, Item},
};
use nxkv_proto::peer::{Empty, ReadPoint};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, watch},
    task::spawn_blocking,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Leader, Node};
use crate::{
    error::{Error, Reason},
    limits::{CHUNK_BYTES, LISTING_BYTES_MAX, RETRY},
    peer::{Conversation, Lane},
};

#[derive(Default)]
pub struct Rounds {
    wanted: Notify,
    begun: AtomicU64,
    committed: AtomicU64,
    /// Whoever waits for a round holds a receiver.
    last: watch::Sender<Option<Round>>,
}

impl Rounds {
    /// How far the leader last said that the log is committed.
    pub fn committed_index(&self) -> u64 {
        self.committed.load(SeqCst)
    }
}

#[derive(Clone, Copy)]
struct Round {
    number: u64,
    began: Instant,
    clock: Clock,
}

/// Keys as they were at one revision.
pub struct Listing {
    pub revision: u64,
    pub items: Vec<Item>,
    /// Keep this for as long as the items.
    pub room: OwnedSemaphorePermit,
}

impl Node {
    /// Returns, with the leader's clock, once this node has applied every write that was acknowledged
    /// before the call.
    pub async fn barrier(&self, deadline: Instant) -> Result<Clock, Error> {
        self.member()?;
        let mut rounds = self.reads.last.subscribe();
        let begun = self.reads.begun.load(SeqCst);
        self.reads.wanted.notify_one();
        let later = rounds.wait_for(|round| round.is_some_and(|round| round.number > begun));
        let round = timeout_at(deadline, later).await.ok().and_then(|round| *round.ok()?);
        round.map(|round| round.clock).ok_or_else(|| self.why_unserved())
    }

    /// The last moment at which this node is known to have been up to date with a quorum.
    pub(super) fn last_in_touch(&self) -> Option<Instant> {
        self.reads.last.borrow().map(|round| round.began)
    }

    /// Runs a round now and then, so that an idle node too knows when it is cut off.
    pub(super) async fn keep_in_touch(self) -> Result<()> {
        self.member.wait().await;
        loop {
            if self.barrier(Self::deadline()).await.is_ok() {
                sleep((self.election_timeout() / 3).min(RETRY * 50)).await;
            }
        }
    }

    pub(super) async fn run_read_rounds(self) -> Result<()> {
        let mut leaders = self.leader.subscribe();
        let mut link = None;
        let mut pause = RETRY;
        loop {
            self.reads.wanted.notified().await;
            while self.reads.last.receiver_count() > 0 {
                let (number, began) = (self.reads.begun.fetch_add(1, SeqCst) + 1, Instant::now());
                let leader = leaders.borrow_and_update().clone();
                let asked = timeout(self.election_timeout() * 2, self.ask(leader, &mut link));
                let point = tokio::select! {
                    biased;
                    _ = leaders.changed() => None,
                    point = asked => point.ok().flatten(),
                };
                if let Some(ReadPoint { index, clock: Some(clock) }) = point {
                    self.reads.committed.store(index, SeqCst);
                    self.applied.progress.subscribe().wait_for(|at| at.index >= index).await?;
                    self.reads.last.send_replace(Some(Round { number, began, clock }));
                    pause = RETRY;
                    break;
                }
                pause = match timeout(pause, leaders.changed()).await {
                    Ok(_) => RETRY,
                    Err(_) => (pause * 2).min(RETRY * 4),
                };
            }
        }
    }

    /// Keeps the link only if the answer came, so that a late one can never pass for the next.
    async fn ask(
        &self,
        leader: Option<Leader>,
        link: &mut Option<(Leader, Conversation<Empty, ReadPoint>)>,
    ) -> Option<ReadPoint> {
        let leader = leader?;
        if self.is_me(leader.id) {
            return self.read_point().await;
        }
        let mut conversation = match link.take().filter(|(linked, _)| *linked == leader) {
            Some((_, conversation)) => conversation,
            None => {
                let mut peer = self.call(leader.id, &leader.address, Lane::Control).ok()?;
                Conversation::open(|questions| peer.read_index(questions)).await.ok()?
            }
        };
        let point = conversation.ask(Empty {}).await.ok()?;
        *link = Some((leader, conversation));
        Some(point)
    }

    /// Reads `key`, or with `as_prefix` every key that starts with it, without stopping writes.
    pub async fn list(
        &self,
        db: u32,
        key: &[u8],
        as_prefix: bool,
        with_values: bool,
        deadline: Instant,
    ) -> Result<Listing, Error> {
        let busy = || Error::not_applied(Reason::Overloaded, "too many listings are under way");
        let _turn = timeout_at(deadline, self.listings.acquire()).await.map_err(|_| busy())?;
        // Only a time in the log may decide that a key has expired.
        self.transact(CheckedTxn::tick(), deadline).await?;
        let (listing, records) = {
            let view = self.view();
            let listing = nxkv_machine::Listing::new(&view, db, key, as_prefix);
            let records = view.freeze(&listing.from, Some(&listing.to));
            (listing, records)
        };
        let room = self.listed_bytes.clone();
        let read = spawn_blocking(move || {
            let (mut items, mut bytes) = (Vec::new(), 0);
            for record in records {
                let (stored, record) =
                    record.map_err(|error| Error::unavailable(error.to_string()))?;
                let Some(item) = listing.item(&stored, record, with_values) else { continue };
                bytes += size_of::<Item>() + item.key.len() + item.value.len();
                if bytes > LISTING_BYTES_MAX {
                    return Err(Error::invalid(
                        "the keys are over the limit of 64 MiB; scan them instead",
                    ));
                }
                items.push(item);
            }
            // Small ones are not counted, so that readers who are stuck keep out only large ones.
            let counted = if bytes > CHUNK_BYTES { bytes as u32 } else { 0 };
            let room = room.try_acquire_many_owned(counted).map_err(|_| busy())?;
            Ok(Listing { revision: listing.revision, items, room })
        });
        read.await.map_err(|_| Error::stopping())?
    }
}
