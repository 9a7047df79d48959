//! Seeing script jobs through a Lua thread and then the log.
//!
//! A round is a read barrier, a run over a speculation, and a commit of its effects if what it read still
//! holds. Two rounds on one key would void each other, so submissions queue by user and first key. Each queue
//! has one round in flight, which takes all who were waiting:
//!
//! ```text
//! key a:  [A1]     barrier, run, commit   [A2 A3 A4]  barrier, run, commit
//! key b:      [B1 B2]  barrier,   run, commit ...
//! ```
//!
//! On the leader the barrier asks no quorum. The commit confirms it, or else a barrier after the run does.
//!
//! Queues share the thread, but do not wait for each other's commits: one that is held up by another
//! node's reservation holds up no other. `nxkv_redis`'s `scripts` module follows one script all the way.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    hash::{BuildHasher, RandomState},
    io,
    net::SocketAddr,
    sync::Arc,
};

use nxkv_machine::{
    CheckedTxn, Conclusion, DatabaseSet,
    command::{Clock, Refusal, outcome},
};
use nxkv_redis::{RoundResult, ScriptEngine, ScriptJob, ScriptLane, Value};
use nxkv_store::{Job, JobSpec, Next, Thread};
use parking_lot::Mutex;
use tokio::{
    sync::{
        mpsc::{self, error::TryRecvError},
        oneshot,
    },
    time::Instant,
};

use super::host::NodeHost;
use crate::{
    audit::Caller,
    budget::{self, MemoryPermit},
    error::{Effect, Error, Reason},
    limits::{
        LAST_CHANCE, REDIS_IO_BYTES, SCRIPT_BARRIER_MIN, SCRIPT_ROUND_JOBS_MAX,
        SCRIPT_ROUNDS_QUEUED_MAX, SCRIPT_WAIT, WAIT,
    },
    node::Node,
};

/// One lane's thread, and the submissions that wait for it.
pub struct ScriptScheduler {
    node: Node,
    lane: ScriptLane,
    rounds: mpsc::Sender<RoundRequest>,
    /// Dropped after `rounds`, so that it wakes to find them closed.
    thread: Box<dyn Thread>,
    /// By the hash of a key. A queue is here for as long as a task is serving it, and holds those who
    /// have come since its round began.
    queues: Mutex<HashMap<u64, Vec<Submission>>>,
    hasher: RandomState,
}

/// Script jobs of one connection, which must take effect in order.
struct Submission {
    jobs: Vec<ScriptJob>,
    from: SocketAddr,
    /// The flushes that the log has been told of, so that a round which runs again does not repeat them.
    logged: DatabaseSet,
    arrival: Instant,
    /// How many of its rounds have found their guards broken.
    losses: u32,
    room: Option<MemoryPermit>,
    caller: oneshot::Sender<Completion>,
}

/// What a connection gets back for its submission.
pub struct Completion {
    /// All that were given.
    pub jobs: Vec<ScriptJob>,
    pub results: JobResults,
    /// The memory for the replies, if they are large and their jobs have written.
    pub room: Option<MemoryPermit>,
}

/// What became of the first jobs of a submission. The others have had no effect.
pub enum JobResults {
    Replies(Vec<Value>),
    /// So many of them have failed.
    Failed(usize, Error),
    /// The first belongs in the slow lane.
    TooSlow,
}

/// Asks the Lua thread to run a round. The submissions come back with the result.
struct RoundRequest {
    clock: Clock,
    submissions: VecDeque<Submission>,
    /// If the thread comes to it no sooner than this, it is not run and has no result.
    last_start: Instant,
    done: oneshot::Sender<(VecDeque<Submission>, Option<RoundResult>)>,
}

impl Submission {
    /// Logs what its first `count` jobs are about to flush.
    fn log_flushes(&mut self, count: usize) {
        let flushes = self.jobs.iter().take(count).fold(0, |bits, job| bits | job.flushed().0);
        if flushes & !self.logged.0 != 0 {
            self.logged.0 |= flushes;
            let caller = Caller { principal: self.jobs[0].principal().clone(), address: self.from };
            caller.asks_to_flush(DatabaseSet(flushes));
        }
    }

    /// Fails all of its jobs.
    fn fail(self, error: Error) {
        let count = self.jobs.len();
        self.complete(JobResults::Failed(count, error));
    }

    fn complete(self, results: JobResults) {
        // The connection may have gone.
        let _ = self.caller.send(Completion { jobs: self.jobs, results, room: self.room });
    }
}

impl ScriptScheduler {
    pub(super) fn start(host: &Arc<NodeHost>, lane: ScriptLane) -> Arc<Self> {
        let (rounds, mut waiting) = mpsc::channel(SCRIPT_ROUNDS_QUEUED_MAX);
        let (node, host) = (host.node.clone(), host.clone());
        let name = format!("lua-{lane:?}").to_lowercase();
        let make = Box::new(move || {
            let mut engine = ScriptEngine::new(host, lane);
            Box::new(move || run_round(&mut engine, &mut waiting)) as Job
        });
        let job = JobSpec { name, stack_bytes: Some(ScriptEngine::STACK_BYTES), make };
        let thread = node.env().threads().0.start(job).expect("a thread starts");
        Arc::new(Self {
            node,
            lane,
            rounds,
            thread,
            queues: Mutex::default(),
            hasher: RandomState::new(),
        })
    }

    pub async fn died(&self) {
        self.rounds.closed().await;
    }

    /// Runs at least the first of `jobs`. It fails only if the Lua thread has died.
    pub async fn run(
        self: &Arc<Self>,
        jobs: Vec<ScriptJob>,
        from: SocketAddr,
        arrival: Instant,
    ) -> io::Result<Completion> {
        let first_key = jobs.iter().find_map(ScriptJob::first_key);
        let key_hash = self.hasher.hash_one((jobs[0].principal().user_id, first_key));
        let (caller, completion) = oneshot::channel();
        let logged = DatabaseSet::default();
        let submission = Submission { jobs, from, logged, arrival, losses: 0, room: None, caller };
        match self.queues.lock().entry(key_hash) {
            Entry::Occupied(mut waiting) => waiting.get_mut().push(submission),
            Entry::Vacant(vacant) => {
                vacant.insert(Vec::new());
                // It ends once its submissions are answered.
                tokio::spawn(self.clone().serve_queue(key_hash, submission));
            }
        }
        completion.await.map_err(io::Error::other)
    }

    async fn serve_queue(self: Arc<Self>, key_hash: u64, first: Submission) {
        let mut submissions = VecDeque::from([first]);
        while self.admit(key_hash, &mut submissions) {
            submissions = self.round(submissions).await;
        }
    }

    /// Adds the newcomers, or removes the queue if nobody is left. A submission joins before its round's
    /// barrier, or it might miss a write that was acknowledged before it came.
    fn admit(&self, key_hash: u64, submissions: &mut VecDeque<Submission>) -> bool {
        let mut queues = self.queues.lock();
        submissions
            .extend(queues.get_mut(&key_hash).into_iter().flat_map(|waiting| waiting.drain(..)));
        if submissions.is_empty() {
            queues.remove(&key_hash);
        }
        !submissions.is_empty()
    }

    /// The moment after which a job might not end in time to commit. If such jobs still ran, a lane that
    /// is overloaded would run nothing else, as the first in line would always be nearly out of time.
    fn last_start(&self, arrival: Instant) -> Instant {
        arrival + SCRIPT_WAIT - LAST_CHANCE - self.lane.time_max()
    }

    /// Returns the submissions that are still unanswered, oldest first.
    async fn round(&self, mut submissions: VecDeque<Submission>) -> VecDeque<Submission> {
        // The commit's deadline is that of the oldest submission, so one with no time left would fail all.
        let has_time =
            |submission: &Submission| Instant::now() < self.last_start(submission.arrival);
        let late: VecDeque<_>;
        (submissions, late) = submissions.into_iter().partition(has_time);
        for submission in late {
            let why = match submission.losses {
                0 => "other scripts kept this one waiting until too little of its 5 s was left",
                _ => "the script's keys keep changing",
            };
            submission.fail(Error::not_applied(Reason::Overloaded, why));
        }
        let Some(arrival) = submissions.iter().map(|submission| submission.arrival).min() else {
            return submissions;
        };

        let barrier_deadline = || (arrival + WAIT).max(Instant::now() + SCRIPT_BARRIER_MIN);
        let deadline = barrier_deadline();
        let (clock, unconfirmed) = match self.node.unconfirmed_barrier(deadline).await {
            Ok(passed) => passed,
            Err(error) => return self.fail_due(submissions, deadline, &error),
        };

        let ((done, ran), last_start) = (oneshot::channel(), self.last_start(arrival));
        // If the thread has died, the submissions are dropped and their connections close.
        let _ = self.rounds.send(RoundRequest { clock, submissions, last_start, done }).await;
        self.thread.wake();
        let Ok((mut submissions, round)) = ran.await else { return VecDeque::new() };
        let Some(round) = round else { return submissions };
        let RoundResult::Ran(replies, conclusion) = round else {
            submissions
                .pop_front()
                .expect("a round has a submission")
                .complete(JobResults::TooSlow);
            return submissions;
        };
        if matches!(conclusion, Conclusion::Commit(_))
            && let Err((place, count)) = self.make_room(&mut submissions, &replies)
        {
            // The round's effects cannot be taken apart, so the others run again.
            let refused = submissions.remove(place).expect("it is one of them");
            refused.complete(JobResults::Failed(count, budget::over_budget()));
            return submissions;
        }
        let committed = match conclusion {
            Conclusion::Valid if let Some(leader) = unconfirmed => {
                let deadline = barrier_deadline();
                match self.node.confirm(leader, deadline).await {
                    Ok(has_led) => Ok(has_led),
                    Err(error) => return self.fail_due(submissions, deadline, &error),
                }
            }
            Conclusion::Valid => Ok(true),
            Conclusion::Stale => Ok(false),
            Conclusion::Commit(_) if arrival + SCRIPT_WAIT <= Instant::now() + LAST_CHANCE => {
                return submissions;
            }
            Conclusion::Commit(txn) => {
                let txn = match unconfirmed {
                    Some(leader) => txn.only_under(leader),
                    None => txn,
                };
                self.commit(&mut submissions, replies.len(), txn, arrival + SCRIPT_WAIT).await
            }
        };
        if let Err(error) = &committed
            && (error.reason, error.effect()) == (Reason::Unauthenticated, Effect::NotApplied)
        {
            return self.without_ended_tokens(submissions);
        }
        settle(&mut submissions, replies, &committed);
        submissions
    }

    /// After a barrier has failed, fails those whose wait limit ends by its deadline. The others run again.
    fn fail_due(
        &self,
        submissions: VecDeque<Submission>,
        deadline: Instant,
        error: &Error,
    ) -> VecDeque<Submission> {
        let (due, others): (VecDeque<_>, _) =
            submissions.into_iter().partition(|it| it.arrival + WAIT <= deadline);
        for submission in due {
            self.node.metrics().unavailable(Effect::NotApplied);
            submission.fail(error.clone());
        }
        others
    }

    /// Fails the submissions whose tokens have ended. Those that shared a round with them run again.
    fn without_ended_tokens(&self, submissions: VecDeque<Submission>) -> VecDeque<Submission> {
        let (ended, others): (VecDeque<_>, _) = submissions
            .into_iter()
            .partition(|it| self.node.access().ended(it.jobs[0].principal()).is_cancelled());
        for submission in ended {
            submission.fail(Refusal::TokenEnded.into());
        }
        others
    }

    /// Takes the memory for large replies before their effects are committed. The error is the place of
    /// a submission that there is none for, and how many of its jobs were in the round.
    fn make_room(
        &self,
        submissions: &mut VecDeque<Submission>,
        mut replies: &[Value],
    ) -> Result<(), (usize, usize)> {
        for (place, submission) in submissions.iter_mut().enumerate() {
            let own;
            (own, replies) = replies.split_at(submission.jobs.len().min(replies.len()));
            let bytes = own.iter().map(Value::size_bytes).sum();
            submission.room = None;
            if bytes > REDIS_IO_BYTES
                && !submission.room.insert(self.node.budget().permit(0)).try_hold(bytes)
            {
                return Err((place, own.len()));
            }
        }
        Ok(())
    }

    /// Tells whether the effects of the first `jobs` jobs were applied. A refusal, as by a store that has
    /// just filled, is a loss like any other: the next run meets it at the command that causes it.
    async fn commit(
        &self,
        submissions: &mut VecDeque<Submission>,
        mut jobs: usize,
        txn: CheckedTxn,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let mut txn = submissions[0].jobs[0].principal().permit_effects(txn)?;
        for submission in submissions {
            if jobs == 0 {
                break;
            }
            txn.add_sender(submission.jobs[0].principal());
            submission.log_flushes(jobs);
            jobs = jobs.saturating_sub(submission.jobs.len());
        }
        let outcome = self.node.transact(txn, deadline.min(Node::deadline())).await?;
        match outcome.refusal() {
            Refusal::TokenEnded => Err(Refusal::TokenEnded.into()),
            _ => Ok(outcome.kind() == outcome::Kind::Done),
        }
    }
}

/// Answers the submissions that had jobs in a round, but for those that lost and may try again.
fn settle(
    submissions: &mut VecDeque<Submission>,
    replies: Vec<Value>,
    committed: &Result<bool, Error>,
) {
    assert!(!replies.is_empty(), "a round runs at least one job");
    let mut replies = replies.into_iter();
    let mut losers = Vec::new();
    while let Some(mut submission) = submissions.pop_front_if(|_| replies.len() > 0) {
        let replies: Vec<_> = replies.by_ref().take(submission.jobs.len()).collect();
        match committed {
            Ok(true) => submission.complete(JobResults::Replies(replies)),
            Err(error) => submission.complete(JobResults::Failed(replies.len(), error.clone())),
            Ok(false) => {
                submission.losses += 1;
                losers.push(submission);
            }
        }
    }
    losers.into_iter().rev().for_each(|submission| submissions.push_front(submission));
}

fn run_round(engine: &mut ScriptEngine, rounds: &mut mpsc::Receiver<RoundRequest>) -> Next {
    let RoundRequest { clock, submissions, last_start, done } = match rounds.try_recv() {
        Ok(request) => request,
        Err(TryRecvError::Empty) => return Next::WhenWoken,
        Err(TryRecvError::Disconnected) => return Next::Never,
    };
    let jobs =
        submissions.iter().flat_map(|submission| &submission.jobs).take(SCRIPT_ROUND_JOBS_MAX);
    let round = (Instant::now() < last_start)
        .then(|| engine.run(clock, &jobs.collect::<Vec<_>>(), submissions[0].losses));
    let _ = done.send((submissions, round));
    Next::Now
}
