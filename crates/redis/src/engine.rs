//! Runs programs in rounds: back to back on one speculation, so that they share a commit and cannot
//! conflict with each other.
//!
//! There are two lanes, each with an engine and a thread. Every program starts in the quick one, whose
//! budget is small, and starts again in the slow one if that is not enough. So a runaway script holds up
//! the lock scripts behind it for a twentieth of a second, and not for its whole second.

use std::{
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use nxkv_machine::{
    Conclusion,
    command::{Clock, Refusal},
    limits::RESERVE_MS_MAX,
};

use crate::{
    Host, Program, Value, limits,
    lua::{Interpreter, Limit},
    refusal,
    stage::Stage,
};

/// A reservation must outlast the next run, barrier and commit, which on a busy cluster take longer
/// than anything measured here. So this margin doubles with each loss. Winning ends a reservation early.
const RESERVE_MARGIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Quick,
    Slow,
}

/// What became of a list of programs.
#[derive(Debug)]
pub enum Round {
    /// The first of them, or more, have run. The conclusion says whether their replies stand.
    Ran(Vec<Value>, Conclusion),
    /// The first of them belongs in the slow lane. None has run.
    TooSlow,
}

/// It computes for long stretches and recurses deeply, so it needs a thread of its own with a stack of
/// [`Engine::STACK_BYTES`].
pub struct Engine {
    host: Arc<dyn Host>,
    lane: Lane,
    time_max: Duration,
    lua: Interpreter,
}

impl Engine {
    pub const STACK_BYTES: usize = 32 << 20;

    pub fn new(host: Arc<dyn Host>, lane: Lane) -> Engine {
        let (time_max, memory_bytes) = match lane {
            Lane::Quick => (limits::QUICK_TIME_MAX, limits::QUICK_MEMORY_BYTES_MAX),
            Lane::Slow => (limits::SCRIPT_TIME_MAX, limits::SCRIPT_MEMORY_BYTES_MAX),
        };
        Engine { host, lane, time_max, lua: Interpreter::new(memory_bytes) }
    }

    /// The host's state must hold all that was committed when the leader read `clock`. After any
    /// `losses`, a commit that loses holds other writers off its keys, so that the next round can win.
    pub fn run(&mut self, clock: Clock, mut programs: &[&Program], losses: u32) -> Round {
        loop {
            let started = Instant::now();
            let stage = Rc::new(Stage::new(self.host.clone(), clock));
            let (index, limit) = match self.play(&stage, programs, started) {
                Ok(replies) => {
                    let stage = Rc::into_inner(stage).expect("no script is running");
                    let reserve_for = (losses > 0)
                        .then(|| RESERVE_MARGIN * (1 << losses.min(4)) + 2 * started.elapsed());
                    return Round::Ran(replies, self.conclude(stage, reserve_for));
                }
                Err(stopped) => stopped,
            };
            match (index, limit, self.lane) {
                // Its effects cannot be told from those of the others, who must go again without it.
                (1.., ..) => programs = &programs[..index],
                (0, Limit::Time | Limit::Memory, Lane::Quick) => return Round::TooSlow,
                (0, Limit::Full, _) => {
                    return Round::Ran(vec![refusal(Refusal::Full)], Conclusion::Settled);
                }
                (0, ..) => {
                    let error = Value::err(format!("script {limit}, and had no effect"));
                    return Round::Ran(vec![error], Conclusion::Settled);
                }
            }
        }
    }

    /// Runs programs until the round is full, or tells which of them hit which limit.
    fn play(
        &mut self,
        stage: &Rc<Stage>,
        programs: &[&Program],
        started: Instant,
    ) -> Result<Vec<Value>, (usize, Limit)> {
        let (mut replies, mut reply_bytes, mut now) = (Vec::new(), 0, started);
        for (index, program) in programs.iter().enumerate() {
            stage.deadline.set(now + self.time_max);
            stage.shared.set(index > 0);
            let reply = program.run(stage, &mut self.lua).map_err(|limit| (index, limit))?;
            reply_bytes += reply.size_bytes();
            replies.push(reply);

            now = Instant::now();
            let (ops, effect_bytes) = stage.speculation.borrow_mut().size();
            if self.lane == Lane::Slow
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

    fn conclude(&self, stage: Stage, reserve_for: Option<Duration>) -> Conclusion {
        let speculation = stage.speculation.into_inner();
        match reserve_for.map(|time| time.as_millis().min(RESERVE_MS_MAX.into()) as u32) {
            Some(reserve_ms) => Conclusion::Commit(speculation.finish_reserving(reserve_ms)),
            None => self.host.view(|view| speculation.finish(view)),
        }
    }
}
