//! Making local reads linearizable.
//!
//! One task runs ReadIndex rounds: it asks the leader how far the log is committed, and waits until
//! this node has applied that far. A round serves every read that arrived before it began. Nothing
//! here rests on a lease or on the rate of any clock.
//!
//! ```text
//! round 7 |--ask the leader--|--apply--|
//! round 8                              |--ask the leader--|--apply--|
//! reads         A     B                                             A and B are served
//! ```
//!
//! Round 7 cannot serve A: a write may have been acknowledged after the leader answered and
//! before A came.
//!
//! A script that will write needs no round on the leader. If that leader then commits its effects, it
//! still led when the script ran, which is all that a round would have shown.
//!
//! The rounds are also how a node knows that it is in touch with a quorum.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::Result;
use nxkv_machine::{
    command::{Clock, Leader},
    level::LEVEL_2,
};
use nxkv_proto::peer::{Empty, ReadPoint};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::{info, warn};

use super::{Consensus, KnownLeader, LeaderDuties, replica::Replica};
use crate::{
    error::Error,
    limits::{BACKOFF_MIN, CONTACT_INTERVAL_MAX, READ_BACKOFF_MAX, WAIT},
    peer::{Lane, RequestStream},
    stalls::Stalls,
};

/// This node's ReadIndex rounds.
pub struct ReadRounds {
    consensus: Arc<Consensus>,
    leadership: Arc<LeaderDuties>,
    replica: Replica,
    stalls: Stalls,
    wanted: Notify,
    /// The number of the last round to begin.
    begun: AtomicU64,
    /// How far the leader last said that the log is committed.
    committed: AtomicU64,
    /// The last round to succeed. Whoever waits for a round holds a receiver.
    last: watch::Sender<Option<ReadRound>>,
    contact: watch::Sender<Contact>,
}

/// How this node stands with a quorum. From `InTouch` on, each is worse than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contact {
    /// It has only just started, or is in no cluster.
    #[default]
    Unknown,
    InTouch,
    /// A round is taking long, as during an election.
    Doubtful,
    /// None has succeeded for longer than an election takes.
    Overdue,
    /// Nor for as long as a request waits.
    CutOff,
}

#[derive(Clone, Copy)]
struct ReadRound {
    number: u64,
    began: Instant,
    clock: Clock,
}

impl ReadRounds {
    pub fn new(
        consensus: Arc<Consensus>,
        leadership: Arc<LeaderDuties>,
        replica: Replica,
        stalls: Stalls,
    ) -> Self {
        Self {
            consensus,
            leadership,
            replica,
            stalls,
            wanted: Notify::new(),
            begun: AtomicU64::new(0),
            committed: AtomicU64::new(0),
            last: Default::default(),
            contact: Default::default(),
        }
    }

    /// Returns, with the leader's clock, once this node has applied every write that was acknowledged
    /// before the call.
    pub async fn barrier(&self, deadline: Instant) -> Result<Clock, Error> {
        self.consensus.member()?;
        let mut rounds = self.last.subscribe();
        let begun = self.begun.load(SeqCst);
        self.wanted.notify_one();
        let later = rounds.wait_for(|round| round.is_some_and(|round| round.number > begun));
        let round = timeout_at(deadline, later).await.ok().and_then(|round| *round.ok()?);
        round.map(|round| round.clock).ok_or_else(|| self.why_unserved())
    }

    /// As [`Self::barrier`], but a leader asks no quorum, and names itself instead. What is read then
    /// holds only once that same leader has committed something made of it, or has been confirmed.
    pub async fn unconfirmed_barrier(
        &self,
        deadline: Instant,
    ) -> Result<(Clock, Option<Leader>), Error> {
        let may_skip =
            self.consensus.is_leader() && self.replica.progress().summary.level >= LEVEL_2;
        let caught_up = async {
            let (point, leader) = self.leadership.unconfirmed_point().await?;
            self.replica.subscribe().wait_for(|at| at.index >= point.index).await.ok()?;
            Some((point.clock?, Some(leader)))
        };
        if may_skip && let Ok(Some(unconfirmed)) = timeout_at(deadline, caught_up).await {
            return Ok(unconfirmed);
        }
        Ok((self.barrier(deadline).await?, None))
    }

    /// Whether a leader that [`Self::unconfirmed_barrier`] has named did lead then. Had another committed
    /// anything by that time, this barrier would see it applied.
    pub async fn confirm(&self, leader: Leader, deadline: Instant) -> Result<bool, Error> {
        self.barrier(deadline).await?;
        Ok(self.leadership.has_applied_last_from(leader))
    }

    /// Whether this node is known to have been up to date with a quorum at some time in the last `period`.
    pub fn was_in_touch_within(&self, period: Duration) -> bool {
        self.last.borrow().is_some_and(|round| round.began.elapsed() < period)
    }

    /// Tells of each change in this node's contact with a quorum.
    pub fn contact(&self) -> watch::Receiver<Contact> {
        self.contact.subscribe()
    }

    /// Completes when this node is next found to be cut off, or to be so still.
    pub async fn cut_off(&self) -> Error {
        let mut contact = self.contact();
        while contact.changed().await.is_ok() && *contact.borrow() != Contact::CutOff {}
        self.why_unserved()
    }

    /// Runs a round now and then, so that an idle node too knows when it is cut off.
    pub async fn keep_in_touch(self: Arc<Self>) -> Result<()> {
        self.consensus.await_member().await;
        let election_timeout = self.consensus.election_timeout();
        loop {
            if !self.reach_quorum(election_timeout * 3).await {
                if self.contact.send_replace(Contact::CutOff) != Contact::CutOff {
                    warn!("this node is cut off: {}", self.why_unserved().message);
                }
                continue;
            }
            if *self.contact.borrow() != Contact::InTouch
                && self.contact.send_replace(Contact::InTouch) == Contact::CutOff
            {
                info!("this node is in touch with a quorum again");
            }
            sleep((election_timeout / 3).min(CONTACT_INTERVAL_MAX)).await;
        }
    }

    /// Each wait begins only when the last has failed, so a node that was merely paused has the rest.
    async fn reach_quorum(&self, election: Duration) -> bool {
        let answers_within = async |wait| self.barrier(Instant::now() + wait).await.is_ok();
        if answers_within(CONTACT_INTERVAL_MAX).await {
            return true;
        }
        if *self.contact.borrow() == Contact::InTouch {
            self.contact.send_replace(Contact::Doubtful);
        }
        if answers_within(election).await {
            return true;
        }
        if *self.contact.borrow() < Contact::Overdue {
            self.contact.send_replace(Contact::Overdue);
        }
        answers_within(WAIT.saturating_sub(election)).await
    }

    pub async fn run(self: Arc<Self>) -> Result<()> {
        let mut leaders = self.consensus.leaders();
        let mut link = None;
        let mut pause = BACKOFF_MIN;
        loop {
            self.wanted.notified().await;
            while self.last.receiver_count() > 0 {
                let (number, began) = (self.begun.fetch_add(1, SeqCst) + 1, Instant::now());
                let leader = leaders.borrow_and_update().clone();
                let asked =
                    timeout(self.consensus.election_timeout() * 2, self.ask(leader, &mut link));
                let point = tokio::select! {
                    biased;
                    _ = leaders.changed() => None,
                    point = asked => point.ok().flatten(),
                };
                if let Some(ReadPoint { index, clock: Some(clock) }) = point {
                    self.committed.store(index, SeqCst);
                    self.replica.subscribe().wait_for(|at| at.index >= index).await?;
                    self.last.send_replace(Some(ReadRound { number, began, clock }));
                    pause = BACKOFF_MIN;
                    break;
                }
                pause = match timeout(pause, leaders.changed()).await {
                    Ok(_) => BACKOFF_MIN,
                    Err(_) => (pause * 2).min(READ_BACKOFF_MAX),
                };
            }
        }
    }

    /// Keeps the link only if the answer came, so that a late one can never pass for the next.
    async fn ask(
        &self,
        leader: Option<KnownLeader>,
        link: &mut Option<(KnownLeader, RequestStream<Empty, ReadPoint>)>,
    ) -> Option<ReadPoint> {
        let leader = leader?;
        if self.consensus.is_me(leader.id) {
            return self.leadership.read_point().await;
        }
        let mut stream = match link.take().filter(|(linked, _)| *linked == leader) {
            Some((_, stream)) => stream,
            None => {
                let mut peer =
                    self.consensus.call(leader.id, &leader.address, Lane::Control).ok()?;
                RequestStream::open(|questions| peer.read_index(questions)).await.ok()?
            }
        };
        let point = stream.ask(Empty {}).await.ok()?;
        *link = Some((leader, stream));
        Some(point)
    }

    /// Why a request ran out of time.
    pub fn why_unserved(&self) -> Error {
        let (applied, committed) = (self.replica.progress().index, self.committed.load(SeqCst));
        Error::unavailable(match self.consensus.leader() {
            _ if self.consensus.is_empty() => "this node has heard from no cluster yet".into(),
            _ if self.stalls.arrival().elapsed() > self.consensus.election_timeout() => {
                "this node was paused or overloaded, and reached no quorum in time".into()
            }
            None => "no quorum: there is no leader".into(),
            Some(_) if applied < committed => {
                format!("this node is behind: it has applied {applied} of {committed} log entries")
            }
            Some(_) if self.was_in_touch_within(self.consensus.election_timeout()) => {
                "the request ran out of time, though a quorum answered a moment ago: the cluster is \
                 overloaded, or its leader has only just failed"
                    .into()
            }
            Some(leader) if self.consensus.is_me(leader.id) => {
                "no quorum: too few members answer this one".into()
            }
            Some(leader) => {
                format!("no quorum in reach: the last leader, node {}, does not answer", leader.id)
            }
        })
    }
}
