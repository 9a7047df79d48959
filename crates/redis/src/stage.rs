//! Where the programs of one round run: one speculation, and a budget for each program.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use nxkv_machine::{
    Speculation, View, check_op,
    command::{Clock, Get, LoadScript, Op, Refusal, Reply, op::Kind},
    limits::{REPLY_BYTES_MAX, TXN_BYTES_MAX, TXN_OPS_MAX},
    op,
};

use crate::{
    Host, Value,
    commands::{Settings, scripting::no_script, strings::float},
    limits::SCRIPT_RECORD_BYTES_MAX,
    lua::{Interpreter, Limit},
    number::LongDouble,
    refusal,
    script::Script,
    step::{Eval, Reader, Shape, Source, Step},
    table::{self, Unknown},
};

pub(crate) struct Stage {
    host: Arc<dyn Host>,
    pub speculation: RefCell<Speculation>,
    /// When the present program's time is up.
    pub deadline: Cell<Instant>,
    /// Whether other programs have run before the present one.
    pub shared: Cell<bool>,
}

impl Stage {
    pub fn new(host: Arc<dyn Host>, clock: Clock) -> Stage {
        Stage {
            speculation: RefCell::new(host.view(|view| Speculation::new(view, clock))),
            host,
            deadline: Cell::new(Instant::now()),
            shared: Cell::new(false),
        }
    }

    pub fn perform(self: &Rc<Self>, step: &Step, lua: &mut Interpreter) -> Result<Value, Limit> {
        match step {
            Step::Eval(eval) => self.eval(eval, lua),
            Step::LoadScript(body) => {
                let script = Script::new(body.clone());
                Ok(self.load(&script, true, lua)?.unwrap_or(Value::Bulk(script.sha)))
            }
            other => self.command(other),
        }
    }

    /// Performs a step that needs no Lua.
    fn command(&self, step: &Step) -> Result<Value, Limit> {
        match step {
            Step::Reply(value) => Ok(value.clone()),
            Step::Ops(ops, reader) => self.ops(ops, reader),
            Step::IncrByFloat { db, key, by } => self.incr_by_float(*db, key, *by),
            _ => unreachable!("the table keeps these steps out of scripts"),
        }
    }

    fn ops(&self, ops: &[Op], reader: &Reader) -> Result<Value, Limit> {
        // Tokens are handed out at the commit, so that of a key written here is not known yet.
        match reader.shape {
            Shape::Token if !self.speculation.borrow().wrote(ops[0].db, &ops[0].key) => {}
            Shape::Token if self.shared.get() => return Err(Limit::Company),
            Shape::Token | Shape::Grant => {
                return Ok(Value::err(
                    "a key's token is not known until the script that writes it has committed; \
                     use MULTI without a script",
                ));
            }
            _ => {}
        }
        let run = |op| match &reader.shape {
            Shape::Keys(glob) | Shape::Page(Some(glob)) => {
                self.speculate(|speculation, view| speculation.run_matching(view, op, glob))
            }
            _ => self.op(op),
        };
        let replies = ops.iter().map(run).collect::<Result<Vec<_>, _>>()?;
        let reply = reader.read(&replies);
        if reply.size_bytes() > REPLY_BYTES_MAX { Err(Limit::Reply) } else { Ok(reply) }
    }

    fn incr_by_float(&self, db: u32, key: &Bytes, by: LongDouble) -> Result<Value, Limit> {
        let get = op::get(db, key.clone());
        if let Err(invalid) = check_op(&get) {
            return Ok(Value::err(invalid));
        }
        let old = match self.op(&get)?.item.map_or(Ok(LongDouble::ZERO), |item| float(&item.value))
        {
            Ok(old) => old,
            Err(error) => return Ok(error),
        };
        let Some(sum) = old.sum(by).map(Bytes::from) else {
            return Ok(Value::err("increment would produce NaN or Infinity"));
        };
        let set = op::set(db, key.clone(), sum.clone(), op::always(), op::keep_ttl());
        Ok(match self.op(&set)?.refusal() {
            Refusal::None => Value::Bulk(sum),
            refused => refusal(refused),
        })
    }

    fn eval(self: &Rc<Self>, eval: &Eval, lua: &mut Interpreter) -> Result<Value, Limit> {
        let script = match &eval.source {
            Source::Body(body) => Script::new(body.clone()),
            Source::Sha(sha) => {
                let find = op::new(0, sha.clone(), Kind::GetScript(Get { without_value: false }));
                let Some(item) = self.op(&find)?.item else { return Ok(no_script()) };
                Script { sha: sha.clone(), body: item.value }
            }
        };
        let error = match eval.source {
            Source::Body(_) => self.load(&script, false, lua)?,
            Source::Sha(_) => lua.compile(&script, self.deadline.get())?,
        };
        if let Some(error) = error {
            return Ok(error);
        }
        let read_only = eval.read_only || script.is_read_only() == Ok(true);
        // A script's SELECT lasts until it ends.
        let (stage, mut settings) = (self.clone(), Settings { db: eval.db, ..Settings::default() });
        let commands = Box::new(move |args: &[Bytes]| stage.call(args, &mut settings, read_only));
        lua.run(&script.sha, eval.args.split_at(eval.key_count), commands, self.deadline.get())
    }

    /// Compiles a script and makes it known to every node, or gives the error reply.
    fn load(
        &self,
        script: &Script,
        pinned: bool,
        lua: &mut Interpreter,
    ) -> Result<Option<Value>, Limit> {
        let load = Kind::LoadScript(LoadScript { body: script.body.clone(), pinned });
        let load = op::new(0, script.sha.clone(), load);
        let error = match check_op(&load).map_err(Value::err).and_then(|()| script.is_read_only()) {
            Ok(_) => lua.compile(script, self.deadline.get())?,
            Err(error) => Some(error),
        };
        if error.is_none() {
            self.op(&load)?;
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
            Err(Unknown::Arity(_)) => "Wrong number of args calling Redis command from script",
            Err(_) => "Unknown Redis command called from script",
            Ok(command) if command.has(table::NO_SCRIPT) => {
                "This Redis command is not allowed from script"
            }
            Ok(command) if read_only && command.has(table::WRITE) => {
                "Write commands are not allowed from read-only scripts."
            }
            Ok(command) => {
                let step = command.step(args, settings, &*self.host);
                return step
                    .check()
                    .map_or_else(|bad| Ok(Value::err(bad)), |()| self.command(&step));
            }
        };
        Ok(Value::err(refused))
    }

    fn op(&self, op: &Op) -> Result<Reply, Limit> {
        let reply = self.speculate(|speculation, view| speculation.run(view, op))?;
        if reply.refusal() == Refusal::Full { Err(Limit::Full) } else { Ok(reply) }
    }

    /// The view is held for one operation at a time, so that no script holds up the log.
    pub fn speculate<T>(
        &self,
        act: impl FnOnce(&mut Speculation, &dyn View) -> T,
    ) -> Result<T, Limit> {
        let mut speculation = self.speculation.borrow_mut();
        let result = self.host.view(|view| act(&mut speculation, view));
        let (ops, bytes) = speculation.size();
        if ops > TXN_OPS_MAX || bytes > TXN_BYTES_MAX {
            Err(Limit::Effects)
        } else if speculation.record_bytes() > SCRIPT_RECORD_BYTES_MAX {
            Err(Limit::Reads)
        } else if Instant::now() >= self.deadline.get() {
            Err(Limit::Time)
        } else {
            Ok(result)
        }
    }
}
