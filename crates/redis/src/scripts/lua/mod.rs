//! A Lua 5.1 interpreter in which a script can do no harm.
//!
//! A script reaches nothing but the commands that it is handed, leaves nothing behind for the next, and
//! is stopped when its budget runs out. `prelude.lua` builds the sandbox, and `meter` keeps the budget.

mod arguments;
mod bit;
mod convert;
mod errors;
mod json_decode;
mod json_encode;
mod library;
mod meter;
mod msgpack;
mod pattern;
mod strings;
mod structs;

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    rc::Rc,
    time::Instant,
};

use bytes::Bytes;
use mlua::{
    Error, Function, HookTriggers, Lua, LuaOptions, LuaString, StdLib, Table, Value as LuaValue,
    VmState,
};

pub(crate) use self::meter::Limit;
use self::meter::Meter;
use crate::{
    RespVersion, Value,
    limits::{COMPILED_BYTES_MAX, COMPILED_MAX, ERROR_BYTES_MAX, LUA_IDLE_BYTES_MAX},
    scripts::source::Script,
};

/// One instruction can compare or join many megabytes, so the clock is read often.
const INSTRUCTIONS_A_CHECK: u32 = 8;

/// Runs a command for `redis.call`.
pub(crate) type Commands = Box<dyn FnMut(&[Bytes]) -> Result<Value, Limit>>;

/// What the functions that a script calls know about the present run.
struct RunState {
    meter: Rc<Meter>,
    commands: RefCell<Option<Commands>>,
    protocol: Cell<RespVersion>,
    error_line: Cell<Option<usize>>,
}

/// A Lua state, and the scripts that have been compiled in it.
pub(crate) struct Interpreter {
    lua: Lua,
    run: Rc<RunState>,
    compile_chunk: Function,
    run_chunk: Function,
    compiled: HashSet<Bytes>,
    compiled_bytes: usize,
    memory_bytes: usize,
}

impl Interpreter {
    pub fn new(memory_bytes: usize) -> Interpreter {
        Self::build(memory_bytes).expect("the prelude is valid and no limit is set yet")
    }

    fn build(memory_bytes: usize) -> mlua::Result<Interpreter> {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::new())?;
        let meter = Rc::new(Meter::new());
        let run = Rc::new(RunState {
            meter: meter.clone(),
            commands: RefCell::new(None),
            protocol: Cell::default(),
            error_line: Cell::default(),
        });

        let host = lua.create_table()?;
        host.set("check", errors::function(&lua, &meter, |_, meter, ()| meter.check())?)?;
        host.set("recover", errors::function(&lua, &meter, errors::recover)?)?;
        let shared = run.clone();
        let locate = lua.create_function(move |lua, error: LuaValue| {
            shared.error_line.set(errors::script_line(lua));
            Ok(error)
        })?;
        host.set("locate", locate)?;
        strings::install(&lua, &meter, &lua.globals().get("string")?, &host)?;

        let cjson = lua.create_table()?;
        cjson.set("encode", errors::function(&lua, &meter, json_encode::encode)?)?;
        cjson.set("decode", errors::function(&lua, &meter, json_decode::decode)?)?;
        cjson.set("null", LuaValue::NULL)?;

        let libraries = lua.create_table_from([
            ("bit", bit::table(&lua, &meter)?),
            ("cjson", cjson),
            ("cmsgpack", msgpack::table(&lua, &meter)?),
            ("redis", library::table(&lua, &run)?),
            ("struct", structs::table(&lua, &meter)?),
        ])?;
        let prelude = lua.load(include_str!("prelude.lua")).set_name("=sandbox");
        let (compile_chunk, run_chunk) = prelude.call((host, libraries))?;
        let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_A_CHECK);
        lua.set_global_hook(triggers, move |_, _| meter.check().map(|()| VmState::Continue))?;
        let (compiled, compiled_bytes) = (HashSet::new(), 0);
        Ok(Interpreter {
            lua,
            run,
            compile_chunk,
            run_chunk,
            compiled,
            compiled_bytes,
            memory_bytes,
        })
    }

    /// Gives the error reply for a script that does not compile.
    pub fn compile(&mut self, script: &Script, deadline: Instant) -> Result<Option<Value>, Limit> {
        if self.compiled.contains(&script.sha) {
            return Ok(None);
        }
        if self.compiled.len() >= COMPILED_MAX || self.compiled_bytes >= COMPILED_BYTES_MAX {
            *self = Interpreter::new(self.memory_bytes);
        }
        let problem = self.metered(deadline, |this| {
            let name = this.lua.create_string(&script.sha)?;
            let source = this.lua.create_string(script.source())?;
            let problem: Option<LuaString> = this.compile_chunk.call((name, source))?;
            Ok(problem.map_or(Value::Null, |problem| {
                let problem = problem.to_string_lossy();
                Value::error(format!("ERR Error compiling script (new function): {problem}"))
            }))
        })?;
        self.compiled_bytes += script.body.len();
        if problem != Value::Null {
            return Ok(Some(problem));
        }
        self.compiled.insert(Bytes::copy_from_slice(&script.sha));
        Ok(None)
    }

    /// Runs the script that was just compiled.
    pub fn run(
        &mut self,
        sha: &[u8],
        (keys, args): (&[Bytes], &[Bytes]),
        commands: Commands,
        deadline: Instant,
    ) -> Result<Value, Limit> {
        self.run.commands.replace(Some(commands));
        self.run.protocol.take();
        self.run.error_line.take();
        let reply = self.metered(deadline, |this| {
            let Interpreter { lua, run, .. } = this;
            let seed = RandomState::new().hash_one(()) as u32;
            let call = (lua.create_string(sha)?, this.list(keys)?, this.list(args)?, seed);
            match this.run_chunk.call(call)? {
                (false, LuaValue::String(text)) => {
                    Ok(failure(&text.as_bytes(), sha, run.error_line.get()))
                }
                (_, result) => convert::to_reply(&run.meter, result, run.protocol.get()),
            }
        });
        self.run.commands.take();
        if self.lua.used_memory() > LUA_IDLE_BYTES_MAX {
            *self = Interpreter::new(self.memory_bytes);
        }
        reply
    }

    fn list(&self, items: &[Bytes]) -> mlua::Result<Table> {
        let list = self.lua.create_table_with_capacity(items.len(), 0)?;
        for (index, item) in items.iter().enumerate() {
            self.run.meter.spend_on_value()?;
            list.raw_seti(index + 1, self.lua.create_string(item)?)?;
        }
        Ok(list)
    }

    fn metered(
        &mut self,
        deadline: Instant,
        work: impl FnOnce(&Self) -> mlua::Result<Value>,
    ) -> Result<Value, Limit> {
        self.run.meter.start(deadline, self.memory_bytes);
        let limited = self.lua.set_memory_limit(self.lua.used_memory() + self.memory_bytes);
        let result = limited.and_then(|_| work(self));
        let limit = match (self.run.meter.hit(), result) {
            (Some(again @ (Limit::NeedsOwnRound | Limit::Torn)), _) => return Err(again),
            (Some(limit), _) => limit,
            (None, Err(error)) if matches!(errors::cause(&error), Error::MemoryError(_)) => {
                Limit::Memory
            }
            (None, result) => {
                return Ok(result.unwrap_or_else(|error| Value::err(errors::message(&error))));
            }
        };
        *self = Interpreter::new(self.memory_bytes);
        Err(limit)
    }
}

fn failure(text: &[u8], sha: &[u8], line: Option<usize>) -> Value {
    let place = line.map_or(String::new(), |line| format!(", on @user_script:{line}"));
    let text = &text[..text.len().min(ERROR_BYTES_MAX)];
    Value::error([text, b" script: ", sha, place.as_bytes(), b"."].concat())
}
