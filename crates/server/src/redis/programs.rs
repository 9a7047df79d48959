//! Seeing scripts, and other programs, through a Lua thread and then the log.
//!
//! A round is a barrier, a run over a speculation, and a commit of its effects if what it read still
//! holds. Two rounds on one key would spoil each other, so jobs line up by their first key, and each
//! line has one round in flight, which takes all who were waiting. Lines do not wait for each other's
//! commits: one that is held up by another node's reservation holds up no other.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    hash::{BuildHasher, RandomState},
    io,
    sync::Arc,
    thread,
    time::Duration,
};

use nxkv_machine::{
    CheckedTxn, Conclusion,
    command::{Clock, outcome},
};
use nxkv_redis::{Engine, Lane, Program, Round, Value};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::Local;
use crate::{
    error::{Effect, Error, Reason},
    limits::{LAST_CHANCE, REDIS_BATCH_COMMANDS, SCRIPT_WAIT, WAIT},
    node::Node,
};

/// Time spent behind other scripts is not the quorum's fault, so each barrier may take this long.
const BARRIER_MIN: Duration = Duration::from_secs(1);
const TURNS_QUEUED_MAX: usize = 1024;

/// One lane's thread, and the jobs that wait for it.
pub struct Runner {
    node: Node,
    turns: mpsc::Sender<Turn>,
    /// By the hash of a key. A line is here for as long as a task is serving it.
    lines: Mutex<HashMap<u64, Vec<Job>>>,
    hasher: RandomState,
}

/// Programs of one connection, which must take effect in order.
struct Job {
    programs: Vec<Program>,
    arrival: Instant,
    losses: u32,
    caller: oneshot::Sender<Answer>,
}

pub struct Answer {
    /// All that were given.
    pub programs: Vec<Program>,
    pub verdict: Verdict,
}

/// What became of the first programs of a job. The others have had no effect.
pub enum Verdict {
    Replies(Vec<Value>),
    /// So many of them have failed.
    Failed(usize, Error),
    TooSlow,
}

/// A round's time on the Lua thread.
struct Turn {
    clock: Clock,
    jobs: VecDeque<Job>,
    done: oneshot::Sender<(VecDeque<Job>, Round)>,
}

impl Job {
    fn answer(self, verdict: Verdict) {
        // The connection may have gone.
        let _ = self.caller.send(Answer { programs: self.programs, verdict });
    }
}

impl Runner {
    pub(super) fn start(host: &Arc<Local>, lane: Lane) -> Arc<Self> {
        let (turns, waiting) = mpsc::channel(TURNS_QUEUED_MAX);
        let (node, host) = (host.node.clone(), host.clone());
        let name = format!("lua-{lane:?}").to_lowercase();
        let thread = thread::Builder::new().name(name).stack_size(Engine::STACK_BYTES);
        thread
            .spawn(move || take_turns(Engine::new(host, lane), waiting))
            .expect("a thread starts");
        Arc::new(Self { node, turns, lines: Mutex::default(), hasher: RandomState::new() })
    }

    pub async fn died(&self) {
        self.turns.closed().await;
    }

    /// Runs at least the first of `programs`. It fails only if the Lua thread has died.
    pub async fn run(
        self: &Arc<Self>,
        programs: Vec<Program>,
        arrival: Instant,
    ) -> io::Result<Answer> {
        let line = self.hasher.hash_one(programs.iter().find_map(Program::first_key));
        let (caller, answer) = oneshot::channel();
        let job = Job { programs, arrival, losses: 0, caller };
        match self.lines.lock().entry(line) {
            Entry::Occupied(mut waiting) => waiting.get_mut().push(job),
            Entry::Vacant(vacant) => {
                vacant.insert(Vec::new());
                // It ends once its jobs are answered.
                tokio::spawn(self.clone().serve_line(line, job));
            }
        }
        answer.await.map_err(io::Error::other)
    }

    async fn serve_line(self: Arc<Self>, line: u64, first: Job) {
        let mut jobs = VecDeque::from([first]);
        while self.admit(line, &mut jobs) {
            jobs = self.round(jobs).await;
        }
    }

    /// Adds the newcomers, or closes the line if nobody is left. A job joins before its round's
    /// barrier, or it might miss a write that was acknowledged before it came.
    fn admit(&self, line: u64, jobs: &mut VecDeque<Job>) -> bool {
        let mut lines = self.lines.lock();
        jobs.extend(lines.get_mut(&line).into_iter().flat_map(|waiting| waiting.drain(..)));
        if jobs.is_empty() {
            lines.remove(&line);
        }
        !jobs.is_empty()
    }

    /// Returns the jobs that are still unanswered, oldest first.
    async fn round(&self, mut jobs: VecDeque<Job>) -> VecDeque<Job> {
        // Each job in the round bounds its commit, so one that has no time left would fail them all.
        let has_time = |job: &Job| job.arrival + SCRIPT_WAIT > Instant::now() + LAST_CHANCE;
        let late: VecDeque<_>;
        (jobs, late) = jobs.into_iter().partition(has_time);
        for job in late {
            let why = match job.losses {
                0 => "other scripts kept this one waiting past its limit of 5 s",
                _ => "the script's keys keep changing",
            };
            let count = job.programs.len();
            job.answer(Verdict::Failed(count, Error::not_applied(Reason::Overloaded, why)));
        }
        let Some(arrival) = jobs.iter().map(|job| job.arrival).min() else { return jobs };

        let deadline = (arrival + WAIT).max(Instant::now() + BARRIER_MIN);
        let clock = match self.node.barrier(deadline).await {
            Ok(clock) => clock,
            Err(error) => {
                let due: VecDeque<_>;
                (due, jobs) = jobs.into_iter().partition(|job| job.arrival + WAIT <= deadline);
                for job in due {
                    self.node.metrics().unavailable(Effect::NotApplied);
                    let count = job.programs.len();
                    job.answer(Verdict::Failed(count, error.clone()));
                }
                return jobs;
            }
        };

        let (done, played) = oneshot::channel();
        // If the thread has died, the jobs are dropped and their connections close.
        let _ = self.turns.send(Turn { clock, jobs, done }).await;
        let Ok((mut jobs, round)) = played.await else { return VecDeque::new() };
        let Round::Ran(replies, conclusion) = round else {
            jobs.pop_front().expect("a round has a job").answer(Verdict::TooSlow);
            return jobs;
        };
        let stands = match conclusion {
            Conclusion::Settled => Ok(true),
            Conclusion::Stale => Ok(false),
            Conclusion::Commit(txn) => self.commit(txn, arrival + SCRIPT_WAIT).await,
        };
        settle(&mut jobs, replies, &stands);
        jobs
    }

    /// Tells whether the effects were applied. A refusal, as by a store that has just filled, is a loss
    /// like any other: the next run meets it at the command that causes it.
    async fn commit(&self, txn: CheckedTxn, deadline: Instant) -> Result<bool, Error> {
        if deadline <= Instant::now() + LAST_CHANCE {
            return Ok(false);
        }
        let outcome = self.node.transact(txn, deadline.min(Node::deadline())).await?;
        Ok(outcome.kind() == outcome::Kind::Done)
    }
}

/// Answers the jobs that had programs in a round, but for those that lost and may try again.
fn settle(jobs: &mut VecDeque<Job>, replies: Vec<Value>, stands: &Result<bool, Error>) {
    let mut replies = replies.into_iter();
    let mut losers = Vec::new();
    while let Some(mut job) = jobs.pop_front_if(|_| replies.len() > 0) {
        let replies: Vec<_> = replies.by_ref().take(job.programs.len()).collect();
        match stands {
            Ok(true) => job.answer(Verdict::Replies(replies)),
            Err(error) => job.answer(Verdict::Failed(replies.len(), error.clone())),
            Ok(false) => {
                job.losses += 1;
                losers.push(job);
            }
        }
    }
    losers.into_iter().rev().for_each(|job| jobs.push_front(job));
}

fn take_turns(mut engine: Engine, mut turns: mpsc::Receiver<Turn>) {
    while let Some(Turn { clock, jobs, done }) = turns.blocking_recv() {
        let programs = jobs.iter().flat_map(|job| &job.programs).take(4 * REDIS_BATCH_COMMANDS);
        let round = engine.run(clock, &programs.collect::<Vec<_>>(), jobs[0].losses);
        let _ = done.send((jobs, round));
    }
}
