//! Runs jobs in rounds: back to back on one speculation, so that they share a commit and cannot
//! conflict with each other.
//!
//! There are two lanes, each with an engine and a thread. Every job starts in the quick one, whose
//! budget is small, and starts again in the slow one if that is not enough. So a runaway script holds up
//! the lock scripts behind it for a twentieth of a second, and not for its whole second.

use std::{
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use nxkv_machine::{
    Conclusion, Speculation,
    command::{Clock, Refusal},
    limits::RESERVE_MS_MAX,
};

use super::{
    context::ScriptContext,
    job::ScriptJob,
    lua::{Interpreter, Limit},
};
use crate::{
    Host,
    commands::{ErrorCode, refusal},
    limits,
    protocol::Value,
};

/// Which budget an engine gives each job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptLane {
    /// A small one. Every job starts here.
    Quick,
    /// The whole of the documented limits, and a round to itself.
    Slow,
}

impl ScriptLane {
    /// How long a job may run in it.
    pub fn time_max(self) -> Duration {
        match self {
            Self::Quick => limits::QUICK_TIME_MAX,
            Self::Slow => limits::SCRIPT_TIME_MAX,
        }
    }
}

/// What became of a list of jobs.
#[derive(Debug)]
pub enum RoundResult {
    /// The first of them, or more, have run. The conclusion says whether their replies stand.
    Ran(Vec<Value>, Conclusion),
    /// The first of them belongs in the slow lane. None has run.
    TooSlow,
}

/// Runs rounds of jobs.
///
/// It computes for long stretches and recurses deeply, so it needs a thread of its own with a stack of
/// [`ScriptEngine::STACK_BYTES`].
pub struct ScriptEngine {
    host: Arc<dyn Host>,
    lane: ScriptLane,
    time_max: Duration,
    lua: Interpreter,
}

impl ScriptEngine {
    pub const STACK_BYTES: usize = limits::LUA_STACK_BYTES;

    pub fn new(host: Arc<dyn Host>, lane: ScriptLane) -> ScriptEngine {
        let memory_bytes = match lane {
            ScriptLane::Quick => limits::QUICK_MEMORY_BYTES_MAX,
            ScriptLane::Slow => limits::SCRIPT_MEMORY_BYTES_MAX,
        };
        ScriptEngine { host, lane, time_max: lane.time_max(), lua: Interpreter::new(memory_bytes) }
    }

    /// Gives each job this long in place of its lane's time.
    pub fn with_time_max(self, time_max: Duration) -> ScriptEngine {
        ScriptEngine { time_max, ..self }
    }

    /// Runs the first of `jobs`, and as many more as fit in a round.
    ///
    /// The host's state must hold all that was committed when the leader read `clock`. `losses` is how
    /// often the first job's guards have failed before. If ever, and they fail again, the commit reserves
    /// its keys against other writers, so that the next round can win.
    pub fn run(&mut self, clock: Clock, mut jobs: &[&ScriptJob], losses: u32) -> RoundResult {
        assert!(!jobs.is_empty(), "a round has a job");
        // A round is one user's, under any of its tokens. Another's jobs would run under its rights.
        let principal = jobs[0].principal();
        let is_own = |job: &&&ScriptJob| {
            Arc::ptr_eq(job.principal(), principal) || job.principal().runs_scripts_as(principal)
        };
        jobs = &jobs[..jobs.iter().take_while(is_own).count()];
        loop {
            let started = Instant::now();
            let context = Rc::new(ScriptContext::new(self.host.clone(), principal.clone(), clock));
            let ran = self.run_jobs(&context, jobs, started);
            let context = Rc::into_inner(context).expect("no script is running");
            let mut speculation = context.speculation.into_inner();
            // Only a caller who may write every key may hold back every writer.
            let reserves = losses > 0
                && (principal.writes_every_key() || !speculation.would_reserve_everything());
            let reserve_ms = reserves.then(|| reservation_ms(losses, started.elapsed()));
            let (index, limit) = match ran {
                Ok(replies) => {
                    return RoundResult::Ran(replies, self.conclude(speculation, reserve_ms));
                }
                Err(stopped) => stopped,
            };
            match (index, limit, self.lane) {
                // Say that of A, B and C, B is stopped half way. Its writes lie among A's in the one
                // speculation and cannot be taken out, so A runs again alone. B then leads the next round.
                (1.., ..) => jobs = &jobs[..index],
                (0, Limit::Time | Limit::Memory, ScriptLane::Quick) => return RoundResult::TooSlow,
                (0, Limit::Torn, _) => {
                    // Its guards cannot hold, so nobody gets this reply.
                    let unseen = ErrorCode::TryAgain.reply(format!("script {limit}"));
                    return RoundResult::Ran(vec![unseen], speculation.abandon(reserve_ms));
                }
                (0, Limit::Full, _) => {
                    return RoundResult::Ran(vec![refusal(Refusal::Full)], Conclusion::Valid);
                }
                (0, ..) => {
                    let error = Value::err(format!("script {limit}, and had no effect"));
                    return RoundResult::Ran(vec![error], Conclusion::Valid);
                }
            }
        }
    }

    /// Runs jobs until the round is full, or tells which of them hit which limit.
    fn run_jobs(
        &mut self,
        context: &Rc<ScriptContext>,
        jobs: &[&ScriptJob],
        started: Instant,
    ) -> Result<Vec<Value>, (usize, Limit)> {
        let (mut replies, mut reply_bytes, mut now) = (Vec::new(), 0, started);
        for (index, job) in jobs.iter().enumerate() {
            context.deadline.set(now + self.time_max);
            context.follows_others.set(index > 0);
            let reply = context.run_job(|| job.run(context, &mut self.lua));
            let reply = reply.map_err(|limit| (index, limit))?;
            reply_bytes += reply.size_bytes();
            replies.push(reply);

            now = Instant::now();
            let (ops, effect_bytes) = context.speculation.borrow_mut().size();
            if self.lane == ScriptLane::Slow
                || now - started > limits::ROUND_TIME
                || ops > limits::ROUND_OPS
                || effect_bytes > limits::ROUND_EFFECT_BYTES
                || reply_bytes > limits::ROUND_REPLY_BYTES
            {
                break;
            }
        }
        Ok(replies)
    }

    fn conclude(&self, speculation: Speculation, reserve_ms: Option<u32>) -> Conclusion {
        match reserve_ms {
            Some(reserve_ms) => Conclusion::Commit(speculation.finish_reserving(reserve_ms)),
            None => self.host.view(|view| speculation.finish(view)),
        }
    }
}

/// How long a losing round reserves its keys: until it has passed a barrier, run again and committed.
/// Only the run has been measured, so the margin for the rest doubles with each loss.
fn reservation_ms(losses: u32, run_time: Duration) -> u32 {
    let margin = limits::RESERVE_MARGIN * (1 << losses.min(limits::RESERVE_DOUBLINGS_MAX));
    (margin + 2 * run_time).as_millis().min(RESERVE_MS_MAX.into()) as u32
}
