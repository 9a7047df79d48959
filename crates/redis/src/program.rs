//! Work that must see the state before it knows what to write: a script, an EXEC that holds one, or
//! INCRBYFLOAT.
//!
//! A program runs over a [`Stage`], and may run again if the state has moved by the time its
//! effects reach the log. So running it changes nothing else.

use std::rc::Rc;

use bytes::Bytes;
use nxkv_machine::{command::Guard, limits::REPLY_BYTES_MAX};

use crate::{
    Value,
    lua::{Interpreter, Limit},
    stage::Stage,
    step::Step,
};

#[derive(Debug)]
pub struct Program(Body);

#[derive(Debug)]
enum Body {
    Command(Step),
    Exec { guards: Vec<Guard>, steps: Vec<Step> },
}

impl Program {
    pub(crate) fn command(step: Step) -> Program {
        Program(Body::Command(step))
    }

    pub(crate) fn exec(guards: Vec<Guard>, steps: Vec<Step>) -> Program {
        Program(Body::Exec { guards, steps })
    }

    /// The first key that it declares, with its database. Programs that share it are likely to conflict.
    pub fn first_key(&self) -> Option<(u32, &Bytes)> {
        fn of(step: &Step) -> Option<(u32, &Bytes)> {
            match step {
                Step::Ops(ops, _) => ops.first().map(|op| (op.db, &op.key)),
                Step::Eval(eval) => eval.args[..eval.key_count].first().map(|key| (eval.db, key)),
                Step::IncrByFloat { db, key, .. } => Some((*db, key)),
                _ => None,
            }
        }
        match &self.0 {
            Body::Command(step) => of(step),
            Body::Exec { steps, .. } => steps.iter().find_map(of),
        }
    }

    /// After a [`Limit`] the stage holds part of the program's effects, and must be thrown away.
    pub(crate) fn run(&self, stage: &Rc<Stage>, lua: &mut Interpreter) -> Result<Value, Limit> {
        let (guards, steps) = match &self.0 {
            Body::Command(step) => return stage.perform(step, lua),
            Body::Exec { guards, steps } => (guards, steps),
        };
        for guard in guards {
            if !stage.speculate(|speculation, view| speculation.holds(view, guard))? {
                return Ok(Value::NullArray);
            }
        }
        let mut reply_bytes = 0;
        let replies = steps.iter().map(|step| {
            let reply = stage.perform(step, lua)?;
            reply_bytes += reply.size_bytes();
            if reply_bytes > REPLY_BYTES_MAX { Err(Limit::Reply) } else { Ok(reply) }
        });
        replies.collect::<Result<_, _>>().map(Value::Array)
    }
}
