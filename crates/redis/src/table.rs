//! The one table of commands. Connections, MULTI, scripts, COMMAND and the manual all go by it.

use std::sync::LazyLock;

use bytes::Bytes;

use crate::{
    Host, Value,
    commands::{Call, Settings, connection, expiry, help, keys, locks, scripting, server, strings},
    limits::COSTLY_WEIGHT,
    step::Step,
    value::excerpt,
};

pub(crate) const READ: u8 = 1;
pub(crate) const WRITE: u8 = 2;
pub(crate) const NO_SCRIPT: u8 = 4;
/// Allowed before AUTH.
pub(crate) const NO_AUTH: u8 = 8;
/// It counts as [`COSTLY_WEIGHT`] commands.
const COSTLY: u8 = 16;

/// Which arguments are keys: the first, the last (from the end if negative), and the stride.
pub(crate) type Keys = (i8, i8, i8);
const NONE: Keys = (0, 0, 0);
const ONE: Keys = (1, 1, 1);
const TWO: Keys = (1, 2, 1);
const ALL: Keys = (1, -1, 1);
const PAIRS: Keys = (1, -1, 2);
/// An argument gives their number.
pub(crate) const COUNTED: Keys = (0, 0, -1);

pub(crate) struct Command {
    /// In lower case. A subcommand is `group|name`.
    pub name: &'static str,
    /// The number of words, the name included. If negative, the least number.
    pub arity: i8,
    flags: u8,
    pub keys: Keys,
    run: Run,
}

enum Run {
    Step(Handler),
    Control(Control),
    /// The next word names a subcommand.
    Group,
}

type Handler = fn(&mut Call) -> Result<Step, Value>;

/// The commands that act on the session itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Control {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Reset,
    Quit,
}

const fn step(name: &'static str, arity: i8, flags: u8, keys: Keys, handler: Handler) -> Command {
    Command { name, arity, flags, keys, run: Run::Step(handler) }
}

const fn control(name: &'static str, arity: i8, flags: u8, keys: Keys, what: Control) -> Command {
    Command { name, arity, flags: flags | NO_SCRIPT, keys, run: Run::Control(what) }
}

const fn group(name: &'static str, arity: i8) -> Command {
    Command { name, arity, flags: 0, keys: NONE, run: Run::Group }
}

pub(crate) static COMMANDS: &[Command] = &[
    step("get", 2, READ, ONE, strings::get),
    step("mget", -2, READ, ALL, strings::mget),
    step("getrange", 4, READ, ONE, strings::getrange),
    step("strlen", 2, READ, ONE, strings::strlen),
    step("set", -3, WRITE, ONE, strings::set),
    step("setnx", 3, WRITE, ONE, strings::setnx),
    step("setex", 4, WRITE, ONE, strings::setex),
    step("psetex", 4, WRITE, ONE, strings::psetex),
    step("getset", 3, WRITE, ONE, strings::getset),
    step("getdel", 2, WRITE, ONE, strings::getdel),
    step("getex", -2, WRITE, ONE, strings::getex),
    step("mset", -3, WRITE, PAIRS, strings::mset),
    step("msetnx", -3, WRITE, PAIRS, strings::msetnx),
    step("msetex", -4, WRITE, COUNTED, strings::msetex),
    step("append", 3, WRITE, ONE, strings::append),
    step("incr", 2, WRITE, ONE, strings::incr),
    step("decr", 2, WRITE, ONE, strings::decr),
    step("incrby", 3, WRITE, ONE, strings::incrby),
    step("decrby", 3, WRITE, ONE, strings::decrby),
    step("incrbyfloat", 3, WRITE, ONE, strings::incrbyfloat),
    // Keys.
    step("del", -2, WRITE, ALL, keys::del),
    step("unlink", -2, WRITE, ALL, keys::del),
    step("delex", -2, WRITE, ONE, keys::delex),
    step("delifeq", 3, WRITE, ONE, keys::delifeq),
    step("exists", -2, READ, ALL, keys::exists),
    step("type", 2, READ, ONE, keys::kind),
    step("rename", 3, WRITE, TWO, keys::rename),
    step("renamenx", 3, WRITE, TWO, keys::renamenx),
    step("scan", -2, READ | COSTLY, NONE, keys::scan),
    step("keys", 2, READ | COSTLY, NONE, keys::keys),
    step("dbsize", 1, READ, NONE, keys::dbsize),
    step("flushdb", -1, WRITE, NONE, keys::flushdb),
    step("flushall", -1, WRITE, NONE, keys::flushall),
    // Expiry.
    step("expire", -3, WRITE, ONE, expiry::expire),
    step("pexpire", -3, WRITE, ONE, expiry::pexpire),
    step("expireat", -3, WRITE, ONE, expiry::expireat),
    step("pexpireat", -3, WRITE, ONE, expiry::pexpireat),
    step("persist", 2, WRITE, ONE, expiry::persist),
    step("ttl", 2, READ, ONE, expiry::ttl),
    step("pttl", 2, READ, ONE, expiry::pttl),
    step("expiretime", 2, READ, ONE, expiry::expiretime),
    step("pexpiretime", 2, READ, ONE, expiry::pexpiretime),
    // Locks.
    step("nx.lock", -4, WRITE | NO_SCRIPT, ONE, locks::lock),
    step("nx.token", 2, READ, ONE, locks::token),
    // Transactions.
    control("multi", 1, 0, NONE, Control::Multi),
    control("exec", 1, 0, NONE, Control::Exec),
    control("discard", 1, 0, NONE, Control::Discard),
    control("watch", -2, 0, ALL, Control::Watch),
    control("unwatch", 1, 0, NONE, Control::Unwatch),
    // Scripts.
    step("eval", -3, NO_SCRIPT, COUNTED, scripting::eval),
    step("evalsha", -3, NO_SCRIPT, COUNTED, scripting::evalsha),
    step("eval_ro", -3, READ | NO_SCRIPT, COUNTED, scripting::eval),
    step("evalsha_ro", -3, READ | NO_SCRIPT, COUNTED, scripting::evalsha),
    group("script", -2),
    step("script|load", 3, NO_SCRIPT, NONE, scripting::load),
    step("script|exists", -3, NO_SCRIPT, NONE, scripting::exists),
    step("script|flush", -2, NO_SCRIPT, NONE, scripting::flush),
    step("script|help", 2, 0, NONE, help::help),
    group("function", -2),
    step("function|flush", -2, NO_SCRIPT, NONE, scripting::flush_functions),
    step("function|help", 2, 0, NONE, help::help),
    // The connection.
    step("hello", -1, NO_AUTH | NO_SCRIPT, NONE, connection::hello),
    step("auth", -2, NO_AUTH | NO_SCRIPT, NONE, connection::auth),
    step("ping", -1, 0, NONE, connection::ping),
    step("echo", 2, 0, NONE, connection::echo),
    step("select", 2, 0, NONE, connection::select),
    control("reset", 1, NO_AUTH, NONE, Control::Reset),
    control("quit", -1, NO_AUTH, NONE, Control::Quit),
    group("client", -2),
    step("client|id", 2, NO_SCRIPT, NONE, connection::id),
    step("client|getname", 2, NO_SCRIPT, NONE, connection::getname),
    step("client|setname", 3, NO_SCRIPT, NONE, connection::setname),
    step("client|setinfo", 4, NO_SCRIPT, NONE, connection::setinfo),
    step("client|help", 2, 0, NONE, help::help),
    // The server.
    step("info", -1, COSTLY, NONE, server::info),
    step("time", 1, 0, NONE, server::time),
    step("wait", 3, 0, NONE, server::wait),
    step("cluster", -2, 0, NONE, server::cluster),
    group("config", -2),
    step("config|get", -3, NO_SCRIPT | COSTLY, NONE, server::config_get),
    step("config|help", 2, 0, NONE, help::help),
    group("command", -1),
    step("command|info", -2, COSTLY, NONE, server::command_info),
    step("command|docs", -2, COSTLY, NONE, server::command_docs),
    step("command|list", 2, COSTLY, NONE, server::command_list),
    step("command|count", 2, 0, NONE, server::command_count),
    step("command|help", 2, 0, NONE, help::help),
];

/// The names of all commands, in lower case. A subcommand is `group|name`.
pub fn command_names() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().filter(|command| !matches!(command.run, Run::Group)).map(|command| command.name)
}

impl Command {
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn weight(&self) -> usize {
        if self.has(COSTLY) { COSTLY_WEIGHT } else { 1 }
    }

    pub fn control(&self) -> Option<Control> {
        if let Run::Control(control) = self.run { Some(control) } else { None }
    }

    /// Reads the arguments. Bad ones make a step that replies with the error.
    pub fn step(&self, args: &[Bytes], settings: &mut Settings, host: &dyn Host) -> Step {
        // The only other command to get here is a queued UNWATCH, whose work EXEC does anyway.
        let Run::Step(handler) = self.run else { return Step::Reply(Value::OK) };
        handler(&mut Call { name: self.name, args, settings, host }).unwrap_or_else(Step::Reply)
    }

    fn accepting(&'static self, args: &[Bytes]) -> Result<&'static Command, Unknown> {
        let words = usize::from(self.arity.unsigned_abs());
        let fits = args.len() == words || (self.arity < 0 && args.len() > words);
        if fits { Ok(self) } else { Err(Unknown::Arity(self)) }
    }
}

/// Why a request names nothing that can run.
pub(crate) enum Unknown {
    Command,
    Subcommand(&'static Command),
    Arity(&'static Command),
}

impl Unknown {
    pub fn error(&self, args: &[Bytes]) -> Value {
        match self {
            Unknown::Arity(command) => wrong_arity(command.name),
            Unknown::Subcommand(group) => {
                let (word, group) = (excerpt(&args[1]), group.name.to_uppercase());
                Value::err(format!("unknown subcommand '{word}'. Try {group} HELP."))
            }
            Unknown::Command => {
                let mut shown = String::new();
                for arg in &args[1..] {
                    let Some(room @ 1..) = 128usize.checked_sub(shown.len()) else { break };
                    shown += &format!("'{}' ", excerpt(&arg[..arg.len().min(room)]));
                }
                let lead = if shown.is_empty() { "" } else { ", with args beginning with: " };
                Value::err(format!("unknown command '{}'{lead}{shown}", excerpt(&args[0])))
            }
        }
    }
}

pub(crate) fn wrong_arity(name: &str) -> Value {
    Value::err(format!("wrong number of arguments for '{name}' command"))
}

/// The command that a request names, if it has the right number of arguments.
pub(crate) fn find(args: &[Bytes]) -> Result<&'static Command, Unknown> {
    let command = named(&args[0]).filter(|_| !args[0].contains(&b'|'));
    let command = command.ok_or(Unknown::Command)?.accepting(args)?;
    if !matches!(command.run, Run::Group) {
        return Ok(command);
    }
    // Only COMMAND may stand alone.
    let Some(word) = args.get(1) else { return named(b"command|info").ok_or(Unknown::Command) };
    let name = [command.name.as_bytes(), b"|", word].concat();
    named(&name).ok_or(Unknown::Subcommand(command))?.accepting(args)
}

/// Looks up a name in any letter case.
pub(crate) fn named(name: &[u8]) -> Option<&'static Command> {
    static INDEX: LazyLock<Vec<(u128, &Command)>> = LazyLock::new(|| {
        let entry = |command: &'static Command| Some((packed(command.name.as_bytes())?, command));
        let index: Option<Vec<_>> = COMMANDS.iter().map(entry).collect();
        let mut index = index.expect("names are short");
        index.sort_by_key(|(name, _)| *name);
        index
    });
    let found = INDEX.binary_search_by_key(&packed(name)?, |(name, _)| *name);
    found.ok().map(|at| INDEX[at].1)
}

/// A short name as one number, which is quick to compare.
fn packed(name: &[u8]) -> Option<u128> {
    let mut bytes = [0; 16];
    bytes[..15].get_mut(..name.len())?.copy_from_slice(name);
    bytes.make_ascii_lowercase();
    bytes[15] = name.len() as u8;
    Some(u128::from_ne_bytes(bytes))
}
