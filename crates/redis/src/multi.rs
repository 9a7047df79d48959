//! MULTI's queue and WATCH's keys, and the one atomic step that EXEC makes of them.

use std::collections::BTreeMap;

use bytes::Bytes;
use nxkv_machine::{
    CheckedTxn,
    command::{Guard, Txn, guard},
    limits::{REPLY_BYTES_MAX, TXN_OPS_MAX},
    op,
};

use crate::{
    Host, Program, Reading, Value, Work,
    commands::Settings,
    limits::REQUEST_BYTES_MAX,
    step::Step,
    table::Command,
    work::{Form, Part},
};

/// What a queued command or watched key takes beyond its bytes.
const OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Queue {
    commands: Vec<(&'static Command, Vec<Bytes>)>,
    weight: usize,
    bytes: usize,
    args: usize,
    /// A command was refused, so EXEC must run none.
    spoiled: bool,
}

impl Queue {
    pub fn push(&mut self, command: &'static Command, args: Vec<Bytes>) -> Result<(), Value> {
        self.weight += command.weight();
        self.args += args.len();
        // An argument's framing is counted, so that empty ones are not free.
        self.bytes += args.iter().map(|arg| arg.len() + 6).sum::<usize>();
        if self.weight > TXN_OPS_MAX || self.bytes > REQUEST_BYTES_MAX {
            return Err(Value::err("transaction is over the limit of 10,000 operations or 4 MiB"));
        }
        if !self.spoiled {
            self.commands.push((command, args));
        }
        Ok(())
    }

    pub fn spoil(&mut self) {
        (self.spoiled, self.commands) = (true, Vec::new());
    }

    pub fn held_bytes(&self) -> usize {
        let overhead = self.args * size_of::<Bytes>() + self.commands.len() * OVERHEAD_BYTES;
        if self.spoiled { 0 } else { self.bytes + overhead }
    }

    /// The work of EXEC. `settings` ends as the commands leave it, should they run.
    pub fn exec(self, watched: &Watched, settings: &mut Settings, host: &dyn Host) -> Work {
        if self.spoiled {
            let text = "EXECABORT Transaction discarded because of previous errors.";
            return Work::Reply(Value::error(text));
        }
        if watched.broken {
            return Work::Reply(Value::NullArray);
        }
        let mut steps = Vec::with_capacity(self.commands.len());
        let mut reply_bytes = 0;
        for (command, args) in &self.commands {
            let step = command.step(args, settings, host).at_once();
            if let Step::Reply(value) = &step {
                reply_bytes += value.size_bytes();
            }
            if reply_bytes > REPLY_BYTES_MAX {
                return discarded("the reply would be over the limit of 16 MiB");
            }
            if let Err(invalid) = step.check() {
                return discarded(invalid);
            }
            steps.push(step);
        }
        match steps.iter().any(Step::needs_engine) {
            true => Work::Program(Program::exec(watched.guards(), steps)),
            false => transaction(watched.guards(), steps),
        }
    }
}

fn transaction(guards: Vec<Guard>, steps: Vec<Step>) -> Work {
    let mut txn = Txn { guards, ..Txn::default() };
    let parts = steps.into_iter().map(|step| match step {
        Step::Reply(value) => Part::Known(value),
        Step::Ops(ops, reader) => {
            let part = Part::Read(ops.len(), reader);
            txn.ops.extend(ops);
            part
        }
        _ => unreachable!("the other steps wait or need an engine"),
    });
    let form = Form::Exec(parts.collect());
    match CheckedTxn::new(txn) {
        Ok(txn) => Work::Txn(txn, Reading(form)),
        Err(invalid) => discarded(invalid),
    }
}

pub(crate) fn discarded(reason: impl std::fmt::Display) -> Work {
    Work::Reply(Value::error(format!("EXECABORT Transaction discarded because of: {reason}")))
}

/// The watched keys, each with the store's revision when it was first watched.
#[derive(Default)]
pub(crate) struct Watched {
    since: BTreeMap<(u32, Bytes), u64>,
    bytes: usize,
    /// A WATCH failed. A client that pipelines has not heard so yet, and its EXEC must not run unguarded.
    broken: bool,
}

impl Watched {
    pub fn add(&mut self, db: u32, keys: &[Bytes], revision: u64) -> Result<(), Value> {
        for key in keys {
            self.since.entry((db, Bytes::copy_from_slice(key))).or_insert_with(|| {
                self.bytes += key.len() + OVERHEAD_BYTES;
                revision
            });
        }
        if self.since.len() > TXN_OPS_MAX || self.bytes > REQUEST_BYTES_MAX {
            return Err(Value::err("watched keys are over the limit of 10,000 keys or 4 MiB"));
        }
        Ok(())
    }

    pub fn fail(&mut self) {
        *self = Watched { broken: true, ..Watched::default() };
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.since.is_empty()
    }

    fn guards(&self) -> Vec<Guard> {
        let guard = |((db, key), &since): (&(u32, Bytes), &u64)| {
            op::guard(*db, key.clone(), guard::Kind::UnchangedSince(since))
        };
        self.since.iter().map(guard).collect()
    }
}
