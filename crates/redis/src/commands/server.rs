//! Commands that describe the server. INFO has a file of its own.
//!
//! Every node presents itself as a standalone master, since every node takes every command. Only TIME
//! needs a quorum: some clients will not finish connecting until INFO has answered.

use nxkv_machine::{
    Glob,
    command::{Unit, op::Kind},
    limits::DATABASES,
    op, summary,
};

use super::{Invocation, Parsed, args::integer, help::help, invocation::reply, spec::*, table};
use crate::{
    limits::{
        COMMAND_NAMES_MAX, PATTERNS_MAX, REQUEST_BYTES_MAX, SLOW_COMMAND, SLOWLOG_ENTRIES_MAX,
    },
    protocol::{Value, number},
};

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("role", 1, NO_SCRIPT, NONE, role),
    command("time", 1, 0, NONE, time),
    command("wait", 3, 0, NONE, wait),
    command("cluster", -2, 0, NONE, cluster),
    group("config", -2),
    command("config|get", -3, NO_SCRIPT | COSTLY, NONE, config_get),
    command("config|help", 2, 0, NONE, help),
    group("command", -1),
    command("command|info", -2, COSTLY, NONE, command_info),
    command("command|docs", -2, COSTLY, NONE, command_docs),
    command("command|list", 2, COSTLY, NONE, command_list),
    command("command|count", 2, 0, NONE, command_count),
    command("command|help", 2, 0, NONE, help),
];

/// Sentinel clients ask this of the node that they were sent to.
fn role(call: &mut Invocation) -> Parsed {
    let offset = Value::Integer(call.host.view(summary).revision as i64);
    reply(Value::Array(vec![Value::bulk("master"), offset, Value::Array(Vec::new())]))
}

fn time(call: &mut Invocation) -> Parsed {
    call.one(op::global(Kind::Time(Unit {})), |reply| {
        let parts = [reply.number / 1000, reply.number % 1000 * 1000];
        Value::Array(parts.map(|part| Value::bulk(part.to_string())).into())
    })
}

/// Every acknowledged write is already on the disks of a majority, so there is nothing to wait for.
fn wait(call: &mut Invocation) -> Parsed {
    integer(&call.args[1])?;
    match number::integer(&call.args[2]) {
        None => Err(Value::err("timeout is not an integer or out of range")),
        Some(..0) => Err(Value::err("timeout is negative")),
        Some(_) => reply(Value::Integer(call.host.server_info().voters as i64 / 2)),
    }
}

fn cluster(_: &mut Invocation) -> Parsed {
    Err(Value::err("This instance has cluster support disabled"))
}

fn config_get(call: &mut Invocation) -> Parsed {
    if call.args[2..].len() > PATTERNS_MAX {
        return Err(Value::err(format!("CONFIG GET is limited to {PATTERNS_MAX} parameters")));
    }
    let globs = call.args[2..].iter().map(|pattern| Glob::new(&pattern.to_ascii_lowercase()));
    let globs = globs.collect::<Result<Vec<_>, _>>().map_err(Value::err)?;
    let parameters = [
        ("appendfsync", "always".to_owned()),
        ("appendonly", "yes".to_owned()),
        ("databases", DATABASES.to_string()),
        ("maxclients", call.host.server_info().connections_max.to_string()),
        ("maxmemory", call.host.view(summary).data_bytes_max.to_string()),
        ("maxmemory-policy", "noeviction".to_owned()),
        ("proto-max-bulk-len", REQUEST_BYTES_MAX.to_string()),
        ("save", String::new()),
        ("slowlog-log-slower-than", SLOW_COMMAND.as_micros().to_string()),
        ("slowlog-max-len", SLOWLOG_ENTRIES_MAX.to_string()),
        ("timeout", "0".to_owned()),
    ];
    let asked = |(name, _): &(&str, _)| globs.iter().any(|glob| glob.matches(name.as_bytes()));
    let shown = parameters.into_iter().filter(asked);
    reply(Value::fields(shown.map(|(name, value)| (name, Value::bulk(value)))))
}

fn top_level() -> impl Iterator<Item = &'static CommandSpec> {
    table::all().filter(|command| !command.name.contains('|'))
}

/// The commands named after the subcommand, or else all of them.
fn chosen(call: &Invocation) -> Result<Vec<Option<&'static CommandSpec>>, Value> {
    match call.args.get(2..).unwrap_or_default() {
        [] => Ok(top_level().map(Some).collect()),
        names if names.len() > COMMAND_NAMES_MAX => {
            Err(Value::err(format!("COMMAND is limited to {COMMAND_NAMES_MAX} names")))
        }
        names => Ok(names.iter().map(|name| table::named(name)).collect()),
    }
}

fn command_info(call: &mut Invocation) -> Parsed {
    let described = chosen(call)?.into_iter().map(|command| command.map_or(Value::Null, describe));
    reply(Value::Array(described.collect()))
}

fn describe(command: &CommandSpec) -> Value {
    let counted = command.keys == COUNTED;
    let (first, last, stride) = if counted { (0, 0, 0) } else { command.keys };
    let flags = [
        ("readonly", command.has(READ)),
        ("write", command.has(WRITE)),
        ("noscript", command.has(NO_SCRIPT)),
        ("no_auth", command.has(NO_AUTH)),
        ("movablekeys", counted),
    ];
    let flags = flags.into_iter().filter(|(_, set)| *set).map(|(name, _)| Value::status(name));
    let is_sub = |other: &&CommandSpec| other.name.split_once('|').unzip().0 == Some(command.name);
    Value::Array(vec![
        Value::bulk(command.name),
        Value::Integer(command.arity.into()),
        Value::Set(flags.collect()),
        Value::Integer(first.into()),
        Value::Integer(last.into()),
        Value::Integer(stride.into()),
        // ACL categories, tips and key specifications.
        Value::Set(Vec::new()),
        Value::Set(Vec::new()),
        Value::Set(Vec::new()),
        Value::Set(table::all().filter(is_sub).map(describe).collect()),
    ])
}

/// The names alone, which is enough for redis-cli to complete them.
fn command_docs(call: &mut Invocation) -> Parsed {
    let known = chosen(call)?.into_iter().flatten();
    reply(Value::fields(known.map(|command| (command.name, Value::Map(Vec::new())))))
}

fn command_list(_: &mut Invocation) -> Parsed {
    reply(Value::Array(table::all().map(|command| Value::bulk(command.name)).collect()))
}

fn command_count(_: &mut Invocation) -> Parsed {
    reply(Value::Integer(top_level().count() as i64))
}
