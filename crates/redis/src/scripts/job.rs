//! What a script engine is given to run.

use std::rc::Rc;

use bytes::Bytes;
use nxkv_machine::{command::Guard, limits::REPLY_BYTES_MAX};

use super::{
    context::ScriptContext,
    lua::{Interpreter, Limit},
};
use crate::{commands::ParsedCommand, protocol::Value};

/// A request that must see the state before it knows what to write: a script, an EXEC that holds one, or
/// INCRBYFLOAT. A plain command among those in a pipeline may become one too.
///
/// It runs again if the state has moved by the time its effects reach the log, so running it changes
/// nothing but its context.
#[derive(Debug)]
pub struct ScriptJob(JobBody);

#[derive(Debug)]
enum JobBody {
    Command(ParsedCommand),
    Exec { guards: Vec<Guard>, commands: Vec<ParsedCommand> },
}

impl ScriptJob {
    pub(crate) fn command(command: ParsedCommand) -> ScriptJob {
        ScriptJob(JobBody::Command(command))
    }

    pub(crate) fn exec(guards: Vec<Guard>, commands: Vec<ParsedCommand>) -> ScriptJob {
        ScriptJob(JobBody::Exec { guards, commands })
    }

    /// The first key that it declares, with its database. Jobs that share it are likely to conflict.
    pub fn first_key(&self) -> Option<(u32, &Bytes)> {
        fn of(command: &ParsedCommand) -> Option<(u32, &Bytes)> {
            match command {
                ParsedCommand::Ops(operations) => operations.ops.first().map(|op| (op.db, &op.key)),
                ParsedCommand::Eval(eval) => {
                    eval.args[..eval.key_count].first().map(|key| (eval.db, key))
                }
                ParsedCommand::IncrByFloat { db, key, .. } => Some((*db, key)),
                _ => None,
            }
        }
        match &self.0 {
            JobBody::Command(command) => of(command),
            JobBody::Exec { commands, .. } => commands.iter().find_map(of),
        }
    }

    /// After a [`Limit`] the context holds part of the job's effects, and must be thrown away.
    pub(crate) fn run(
        &self,
        context: &Rc<ScriptContext>,
        lua: &mut Interpreter,
    ) -> Result<Value, Limit> {
        let (guards, commands) = match &self.0 {
            JobBody::Command(command) => return context.perform(command, lua),
            JobBody::Exec { guards, commands } => (guards, commands),
        };
        for guard in guards {
            if !context.speculate(|speculation, view| speculation.holds(view, guard))? {
                return Ok(Value::NullArray);
            }
        }
        let mut reply_bytes = 0;
        let replies = commands.iter().map(|command| {
            let reply = context.perform(command, lua)?;
            reply_bytes += reply.size_bytes();
            if reply_bytes > REPLY_BYTES_MAX { Err(Limit::Reply) } else { Ok(reply) }
        });
        replies.collect::<Result<_, _>>().map(Value::Array)
    }
}
