//! Where the jobs of one round run: one speculation, and a budget for each job.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use nxkv_machine::{
    DatabaseSet, Principal, Speculation, View, check_op,
    command::{Clock, Get, LoadScript, Op, Refusal, Reply, op::Kind},
    describe,
    level::above_level,
    limits::{REPLY_BYTES_MAX, TXN_BYTES_MAX, TXN_OPS_MAX},
    op,
};

use super::{
    lua::{Interpreter, Limit},
    source::Script,
};
use crate::{
    Host,
    commands::{
        Eval, InScript, Operations, ParsedCommand, ScriptSource, Settings, float, no_permission,
        no_script, refusal, spec,
        table::{self, LookupError},
    },
    limits::SCRIPT_RECORD_BYTES_MAX,
    protocol::{Value, number::LongDouble},
};

/// What the jobs of one round share. Lua's callbacks hold it too, hence the cells.
pub(crate) struct ScriptContext {
    host: Arc<dyn Host>,
    principal: Arc<Principal>,
    pub speculation: RefCell<Speculation>,
    /// When the present job's time is up.
    pub deadline: Cell<Instant>,
    /// Whether other jobs have run before the present one.
    pub follows_others: Cell<bool>,
    /// What the present job has flushed.
    pub flushed: Cell<DatabaseSet>,
}

/// How a script is kept in the replicated state.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Retention {
    /// For SCRIPT LOAD, whose caller counts on EVALSHA finding it.
    Pinned,
    /// For EVAL, whose caller has the body at hand.
    Cached,
}

impl ScriptContext {
    pub fn new(host: Arc<dyn Host>, principal: Arc<Principal>, clock: Clock) -> ScriptContext {
        let speculation = host.view(|view| Speculation::new(view, clock));
        ScriptContext {
            speculation: RefCell::new(speculation.for_user(principal.user_id)),
            host,
            principal,
            flushed: Cell::default(),
            deadline: Cell::new(Instant::now()),
            follows_others: Cell::new(false),
        }
    }

    /// Runs one of a job's commands, which must be in its atomic form.
    pub fn run_command(
        self: &Rc<Self>,
        command: &ParsedCommand,
        lua: &mut Interpreter,
    ) -> Result<Value, Limit> {
        match command {
            ParsedCommand::Eval(eval) => self.eval(eval, lua),
            ParsedCommand::LoadScript(body) => {
                let script = Script::new(body.clone());
                Ok(self.load(&script, Retention::Pinned, lua)?.unwrap_or(Value::Bulk(script.sha)))
            }
            other => self.run_without_lua(other),
        }
    }

    fn run_without_lua(&self, command: &ParsedCommand) -> Result<Value, Limit> {
        match command {
            ParsedCommand::Reply(value) => Ok(value.clone()),
            ParsedCommand::Ops(operations) => self.run_ops(operations),
            ParsedCommand::IncrByFloat { db, key, by } => self.incr_by_float(*db, key, *by),
            _ => unreachable!("the table keeps these commands out of scripts"),
        }
    }

    /// Runs the operations of one command, and builds its reply.
    fn run_ops(&self, Operations { ops, reply, in_script }: &Operations) -> Result<Value, Limit> {
        let level = self.speculation.borrow().level();
        if let Some(needed) = ops.iter().map(|op| describe(op).level).find(|it| *it > level) {
            return Ok(Value::err(above_level(needed, level)));
        }
        let needs_commit = match in_script {
            InScript::Plain | InScript::Matching(_) => false,
            InScript::ReadsFencingToken => self.speculation.borrow().wrote(ops[0].db, &ops[0].key),
            InScript::GrantsFencingToken => true,
        };
        if needs_commit {
            // If it was an earlier job that wrote the key, the next round can tell.
            if matches!(in_script, InScript::ReadsFencingToken) && self.follows_others.get() {
                return Err(Limit::NeedsOwnRound);
            }
            return Ok(Value::err(
                "a key's token is not known until the script that writes it has committed; \
                 use MULTI without a script",
            ));
        }
        let run = |op| match in_script {
            InScript::Matching(glob) => {
                self.speculate(|speculation, view| speculation.run_matching(view, op, glob))
            }
            _ => self.run_op(op),
        };
        let replies = ops.iter().map(run).collect::<Result<Vec<_>, _>>()?;
        self.flushed.set(self.flushed.get().with_flushes_of(ops));
        let reply = reply.build(&replies);
        if reply.size_bytes() > REPLY_BYTES_MAX { Err(Limit::Reply) } else { Ok(reply) }
    }

    fn incr_by_float(&self, db: u32, key: &Bytes, by: LongDouble) -> Result<Value, Limit> {
        let get = op::get(db, key.clone());
        if let Err(invalid) = check_op(&get) {
            return Ok(Value::err(invalid));
        }
        let found = self.run_op(&get)?;
        if found.refusal() != Refusal::None {
            return Ok(refusal(found.refusal()));
        }
        let old = match found.item.map_or(Ok(LongDouble::ZERO), |item| float(&item.value)) {
            Ok(old) => old,
            Err(error) => return Ok(error),
        };
        let Some(sum) = old.sum(by).map(Bytes::from) else {
            return Ok(Value::err("increment would produce NaN or Infinity"));
        };
        let set = op::set(db, key.clone(), sum.clone(), op::always(), op::keep_ttl());
        Ok(match self.run_op(&set)?.refusal() {
            Refusal::None => Value::Bulk(sum),
            refused => refusal(refused),
        })
    }

    fn eval(self: &Rc<Self>, eval: &Eval, lua: &mut Interpreter) -> Result<Value, Limit> {
        let script = match &eval.source {
            ScriptSource::Body(body) => Script::new(body.clone()),
            ScriptSource::Sha(sha) => {
                let name = self.principal.script_name(sha.clone());
                let find = op::new(0, name, Kind::GetScript(Get { without_value: false }));
                let Some(item) = self.run_op(&find)?.item else { return Ok(no_script()) };
                Script { sha: sha.clone(), body: item.value }
            }
        };
        let error = match eval.source {
            ScriptSource::Body(_) => self.load(&script, Retention::Cached, lua)?,
            ScriptSource::Sha(_) => lua.compile(&script, self.deadline.get())?,
        };
        if let Some(error) = error {
            return Ok(error);
        }
        let read_only = eval.read_only || script.is_read_only() == Ok(true);
        // A script's SELECT lasts until it ends.
        let (context, principal) = (self.clone(), self.principal.clone());
        let mut settings = Settings::of_script(eval.db, principal);
        let commands = Box::new(move |args: &[Bytes]| context.call(args, &mut settings, read_only));
        lua.run(&script.sha, eval.args.split_at(eval.key_count), commands, self.deadline.get())
    }

    /// Compiles a script and makes it known to every node, or gives the error reply.
    fn load(
        &self,
        script: &Script,
        retention: Retention,
        lua: &mut Interpreter,
    ) -> Result<Option<Value>, Limit> {
        let pinned = retention == Retention::Pinned;
        let load = Kind::LoadScript(LoadScript { body: script.body.clone(), pinned });
        let load = op::new(0, self.principal.script_name(script.sha.clone()), load);
        let error = match check_op(&load).map_err(Value::err).and_then(|()| script.is_read_only()) {
            Ok(_) => lua.compile(script, self.deadline.get())?,
            Err(error) => Some(error),
        };
        if error.is_none() {
            self.run_op(&load)?;
        }
        Ok(error)
    }

    /// `redis.call`.
    fn call(
        &self,
        args: &[Bytes],
        settings: &mut Settings,
        read_only: bool,
    ) -> Result<Value, Limit> {
        let refused = match table::find(args) {
            Err(LookupError::Arity(_)) => "Wrong number of args calling Redis command from script",
            Err(_) => "Unknown Redis command called from script",
            Ok(command) if command.has(spec::NO_SCRIPT) => {
                "This Redis command is not allowed from script"
            }
            Ok(command) if read_only && command.has(spec::WRITE) => {
                "Write commands are not allowed from read-only scripts."
            }
            Ok(command) => {
                let command = match command.parse(args, settings, &*self.host) {
                    Ok(command) => command.into_atomic(),
                    Err(denied) => return Ok(no_permission(denied)),
                };
                return command
                    .check()
                    .map_or_else(|bad| Ok(Value::err(bad)), |()| self.run_without_lua(&command));
            }
        };
        Ok(Value::err(refused))
    }

    fn run_op(&self, op: &Op) -> Result<Reply, Limit> {
        let reply = self.speculate(|speculation, view| speculation.run(view, op))?;
        match reply.refusal() {
            Refusal::Full => Err(Limit::Full),
            Refusal::TooManyMembers => Err(Limit::Members),
            _ => Ok(reply),
        }
    }

    /// Runs one job, and holds all that it wrote to the data limit together.
    pub fn run_job(&self, job: impl FnOnce() -> Result<Value, Limit>) -> Result<Value, Limit> {
        self.speculation.borrow_mut().begin_script();
        let reply = job()?;
        let admitted = self.host.view(|view| self.speculation.borrow_mut().end_script(view));
        admitted.map(|()| reply).map_err(|_| Limit::Full)
    }

    /// The view is held for one operation at a time, so that no script holds up the log.
    pub fn speculate<T>(
        &self,
        act: impl FnOnce(&mut Speculation, &dyn View) -> T,
    ) -> Result<T, Limit> {
        let mut speculation = self.speculation.borrow_mut();
        let result = self.host.view(|view| {
            if speculation.is_torn(view) {
                Err(Limit::Torn)
            } else {
                Ok(act(&mut speculation, view))
            }
        })?;
        let (ops, bytes) = speculation.size();
        if ops > TXN_OPS_MAX || bytes > TXN_BYTES_MAX {
            Err(Limit::Effects)
        } else if speculation.reply_bytes() > REPLY_BYTES_MAX {
            Err(Limit::Reply)
        } else if speculation.record_bytes() > SCRIPT_RECORD_BYTES_MAX {
            Err(Limit::Reads)
        } else if Instant::now() >= self.deadline.get() {
            Err(Limit::Time)
        } else {
            Ok(result)
        }
    }
}
