//! MULTI's queue, and the one atomic step that EXEC makes of it.

use bytes::Bytes;
use nxkv_machine::{
    CheckedTxn, Principal,
    command::{Guard, Txn},
    limits::{REPLY_BYTES_MAX, TXN_OPS_MAX},
};

use super::watch::WatchedKeys;
use crate::{
    Host,
    commands::{Operations, ParsedCommand, ReplyBuilder, Settings, spec::CommandSpec},
    dispatch::Dispatch,
    limits::{ARG_FRAMING_BYTES, HELD_OVERHEAD_BYTES, REQUEST_BYTES_MAX},
    protocol::Value,
    scripts::ScriptJob,
};

/// The commands since MULTI. Their arguments are read only at EXEC, as a queued SELECT bears on the rest.
#[derive(Default)]
pub(crate) struct MultiQueue {
    commands: Vec<(&'static CommandSpec, Vec<Bytes>)>,
    weight: usize,
    bytes: usize,
    args: usize,
    /// A command was refused, so EXEC must run none.
    is_aborted: bool,
}

impl MultiQueue {
    pub fn push(&mut self, command: &'static CommandSpec, args: Vec<Bytes>) -> Result<(), Value> {
        self.weight += command.weight();
        self.args += args.len();
        // An argument's framing is counted, so that empty ones are not free.
        self.bytes += args.iter().map(|arg| arg.len() + ARG_FRAMING_BYTES).sum::<usize>();
        if self.weight > TXN_OPS_MAX || self.bytes > REQUEST_BYTES_MAX {
            return Err(Value::err("transaction is over the limit of 10,000 operations or 4 MiB"));
        }
        if !self.is_aborted {
            self.commands.push((command, args));
        }
        Ok(())
    }

    pub fn abort(&mut self) {
        (self.is_aborted, self.commands) = (true, Vec::new());
    }

    pub fn held_bytes(&self) -> usize {
        let overhead = self.args * size_of::<Bytes>() + self.commands.len() * HELD_OVERHEAD_BYTES;
        if self.is_aborted { 0 } else { self.bytes + overhead }
    }

    pub fn queued(&self) -> usize {
        self.commands.len()
    }

    /// What EXEC amounts to. `settings` ends as the commands leave it, should they run.
    pub fn exec(self, watched: &WatchedKeys, settings: &mut Settings, host: &dyn Host) -> Dispatch {
        if self.is_aborted {
            let text = "EXECABORT Transaction discarded because of previous errors.";
            return Dispatch::Reply(Value::error(text));
        }
        if watched.has_failed() {
            return Dispatch::Reply(Value::NullArray);
        }
        let mut commands = Vec::with_capacity(self.commands.len());
        let (mut reply_bytes, principal) = (0, settings.principal.clone());
        for (spec, args) in &self.commands {
            let command = match spec.parse(args, settings, host) {
                Ok(command) => command.into_atomic(),
                Err(denied) => return discarded(format_args!("NOPERM {denied}")),
            };
            if settings.principal != principal {
                return discarded("a transaction cannot log in with another token");
            }
            if let ParsedCommand::Reply(value) = &command {
                reply_bytes += value.size_bytes();
            }
            if reply_bytes > REPLY_BYTES_MAX {
                return discarded("the reply would be over the limit of 16 MiB");
            }
            if let Err(invalid) = command.check() {
                return discarded(invalid);
            }
            commands.push(command);
        }
        match commands.iter().any(ParsedCommand::needs_engine) {
            true => Dispatch::Script(ScriptJob::exec(watched.guards(), commands, principal)),
            false => transaction(watched.guards(), commands, &principal),
        }
    }
}

fn transaction(
    guards: Vec<Guard>,
    commands: Vec<ParsedCommand>,
    principal: &Principal,
) -> Dispatch {
    let mut txn = Txn { guards, ..Txn::default() };
    let elements = commands.into_iter().map(|command| match command {
        ParsedCommand::Reply(value) => (0, ReplyBuilder::constant(value)),
        ParsedCommand::Ops(Operations { ops, reply, .. }) => {
            let count = ops.len();
            txn.ops.extend(ops);
            (count, reply)
        }
        _ => unreachable!("any other command is not atomic, or needs an engine"),
    });
    let reply = ReplyBuilder::array(elements.collect());
    match CheckedTxn::new(txn).map(|txn| principal.permit(txn)) {
        Ok(Ok(txn)) => Dispatch::txn(txn, reply),
        Ok(Err(denied)) => discarded(format_args!("NOPERM {denied}")),
        Err(invalid) => discarded(invalid),
    }
}

/// The reply to an EXEC that runs nothing.
pub(crate) fn discarded(reason: impl std::fmt::Display) -> Dispatch {
    Dispatch::Reply(Value::error(format!("EXECABORT Transaction discarded because of: {reason}")))
}
