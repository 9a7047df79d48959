//! What a script engine is given to run.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use nxkv_machine::{DatabaseSet, Principal, command::Guard, limits::REPLY_BYTES_MAX};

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
pub struct ScriptJob {
    body: JobBody,
    principal: Arc<Principal>,
    /// What its last run flushed. The engine has only a shared reference.
    flushed: AtomicU16,
}

#[derive(Debug)]
enum JobBody {
    Command(ParsedCommand),
    Exec { guards: Vec<Guard>, commands: Vec<ParsedCommand> },
}

impl ScriptJob {
    pub(crate) fn command(command: ParsedCommand, principal: &Arc<Principal>) -> ScriptJob {
        ScriptJob {
            body: JobBody::Command(command),
            principal: principal.clone(),
            flushed: 0.into(),
        }
    }

    pub(crate) fn exec(
        guards: Vec<Guard>,
        commands: Vec<ParsedCommand>,
        principal: Arc<Principal>,
    ) -> ScriptJob {
        ScriptJob { body: JobBody::Exec { guards, commands }, principal, flushed: 0.into() }
    }

    /// Whose it is.
    pub fn principal(&self) -> &Arc<Principal> {
        &self.principal
    }

    /// The databases that its last run flushed.
    pub fn flushed(&self) -> DatabaseSet {
        DatabaseSet(self.flushed.load(Relaxed))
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
        match &self.body {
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
        let reply = self.run_body(context, lua);
        let flushed = context.flushed.take();
        self.flushed.store(if reply.is_ok() { flushed.0 } else { 0 }, Relaxed);
        reply
    }

    fn run_body(&self, context: &Rc<ScriptContext>, lua: &mut Interpreter) -> Result<Value, Limit> {
        let (guards, commands) = match &self.body {
            JobBody::Command(command) => return context.run_command(command, lua),
            JobBody::Exec { guards, commands } => (guards, commands),
        };
        for guard in guards {
            if !context.speculate(|speculation, view| speculation.holds(view, guard))? {
                return Ok(Value::NullArray);
            }
        }
        let mut reply_bytes = 0;
        let replies = commands.iter().map(|command| {
            let reply = context.run_command(command, lua)?;
            reply_bytes += reply.size_bytes();
            if reply_bytes > REPLY_BYTES_MAX { Err(Limit::Reply) } else { Ok(reply) }
        });
        replies.collect::<Result<_, _>>().map(Value::Array)
    }
}
