//! Commands on this node's other connections: CLIENT LIST, INFO and KILL, and SLOWLOG.
//!
//! A handler runs when its command is read, which in a MULTI is before EXEC knows whether it will run.
//! So those that change something are not allowed there.

use std::net::SocketAddr;

use bytes::Bytes;
use nxkv_machine::limits::REPLY_BYTES_MAX;

use super::{
    Invocation, Parsed,
    args::{at_least, integer, is},
    errors::{syntax_error, wrong_arity},
    help::help,
    invocation::reply,
    spec::*,
};
use crate::{
    ClientInfo, SlowCommand,
    clients::Reach,
    protocol::{Value, excerpt},
};

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("client|list", -2, NO_SCRIPT | HEAVY, NONE, list),
    command("client|info", 2, NO_SCRIPT, NONE, info),
    command("client|kill", -3, NO_SCRIPT | NO_MULTI | HEAVY, NONE, kill),
    group("slowlog", -2),
    command("slowlog|get", -2, NO_SCRIPT | COSTLY, NONE, slowlog_get),
    command("slowlog|len", 2, NO_SCRIPT | COSTLY, NONE, slowlog_len),
    command("slowlog|reset", 2, NO_SCRIPT | NO_MULTI | COSTLY, NONE, slowlog_reset),
    command("slowlog|help", 2, 0, NONE, help),
];

/// Which connections a command means. What is `None` does not matter.
#[derive(Default)]
struct Filter {
    /// Sorted, for a binary search.
    ids: Option<Vec<u64>>,
    kind: Option<&'static str>,
    address: Option<Bytes>,
    local_address: Option<Bytes>,
    user: Option<Bytes>,
    age_s_min: Option<u64>,
    spared_id: Option<u64>,
}

impl Filter {
    fn admits(&self, client: &ClientInfo) -> bool {
        let is_at = |wanted: &Option<Bytes>, address: SocketAddr| {
            wanted.as_ref().is_none_or(|it| is(it, &address.to_string()))
        };
        let kind = if is_subscriber(client) { "pubsub" } else { "normal" };
        self.ids.as_ref().is_none_or(|ids| ids.binary_search(&client.id).is_ok())
            && self.kind.is_none_or(|it| it == kind)
            && is_at(&self.address, client.address)
            && is_at(&self.local_address, client.local_address)
            && self.user.as_ref().is_none_or(|it| is(it, &client.session.principal.name))
            && self.age_s_min.is_none_or(|it| client.age.as_secs() >= it)
            && self.spared_id != Some(client.id)
    }
}

fn is_subscriber(client: &ClientInfo) -> bool {
    client.session.channels + client.session.patterns > 0
}

fn kind(word: &[u8]) -> Result<&'static str, Value> {
    let known = ["normal", "pubsub", "master", "replica", "slave"];
    let unknown = || Value::err(format!("Unknown client type '{}'", excerpt(word)));
    known.into_iter().find(|kind| is(word, kind)).ok_or_else(unknown)
}

/// The connections that pass `filter`, among those over which the caller has at least this reach.
fn find(call: &Invocation, least: Reach, filter: &Filter) -> Vec<ClientInfo> {
    let mut clients = call.host.clients(None);
    clients.retain(|it| {
        Reach::of(call.principal(), &it.session.principal) >= least && filter.admits(it)
    });
    clients
}

fn list(call: &mut Invocation) -> Parsed {
    let filter = match &call.args[2..] {
        [] => Filter::default(),
        [word, name] if is(word, "type") => Filter { kind: Some(kind(name)?), ..Filter::default() },
        [word, ids @ ..] if is(word, "id") && !ids.is_empty() => {
            let ids = ids.iter().map(|id| at_least(1, id, "Invalid client ID"));
            let mut ids = ids.collect::<Result<Vec<_>, _>>()?;
            ids.sort_unstable();
            Filter { ids: Some(ids), ..Filter::default() }
        }
        _ => return Err(syntax_error()),
    };
    lines(call, find(call, Reach::Presence, &filter))
}

fn info(call: &mut Invocation) -> Parsed {
    lines(call, call.host.clients(Some(call.settings.id)))
}

fn lines(call: &Invocation, clients: Vec<ClientInfo>) -> Parsed {
    let mut text = String::new();
    for mut client in clients {
        // The host knows a connection as of its last reply, and this one may be in a pipeline.
        if client.id == call.settings.id {
            call.settings.describe(&mut client.session);
            (client.command, client.idle) = (call.name, Default::default());
        }
        text += &line(&client, Reach::of(call.principal(), &client.session.principal));
        if text.len() > REPLY_BYTES_MAX {
            return Err(Value::err("the reply would be over the limit of 16 MiB; use TYPE or ID"));
        }
    }
    reply(Value::Verbatim(*b"txt", text.into()))
}

/// Names hold neither spaces nor line ends, so none can pass for a field.
fn line(client: &ClientInfo, reach: Reach) -> String {
    let ClientInfo { id, address, local_address, commands, session, .. } = client;
    let flags =
        [('P', is_subscriber(client)), ('x', session.queued.is_some()), ('b', client.is_blocked)];
    let flags: String = flags.into_iter().filter(|it| it.1).map(|it| it.0).collect();
    let command = match client.command {
        _ if reach < Reach::Commands => String::new(),
        "" => " cmd=NULL".to_owned(),
        command => format!(" cmd={command}"),
    };
    let text = String::from_utf8_lossy;
    format!(
        "id={id} addr={address} laddr={local_address} name={} age={} idle={} flags={} db={} sub={} \
         psub={} multi={}{command} user={} resp={} lib-name={} lib-ver={} tot-cmds={commands}\n",
        text(&session.name),
        client.age.as_secs(),
        client.idle.as_secs(),
        if flags.is_empty() { "N" } else { &flags },
        session.db,
        session.channels,
        session.patterns,
        session.queued.map_or(-1, |count| count as i64),
        session.principal.name,
        if session.is_resp3 { 3 } else { 2 },
        text(&session.lib_name),
        text(&session.lib_version),
    )
}

fn kill(call: &mut Invocation) -> Parsed {
    let close = |filter| {
        let found = find(call, Reach::Control, &filter);
        found.iter().filter(|it| call.host.disconnect(it.id, it.id == call.settings.id)).count()
    };
    if let [address] = &call.args[2..] {
        return match close(Filter { address: Some(address.clone()), ..Filter::default() }) {
            0 => Err(Value::err("No such client")),
            _ => reply(Value::OK),
        };
    }
    let mut filter = Filter { spared_id: Some(call.settings.id), ..Filter::default() };
    for pair in call.args[2..].chunks(2) {
        let [word, value] = pair else { return Err(syntax_error()) };
        match &word.to_ascii_lowercase()[..] {
            b"id" => {
                filter.ids = Some(vec![at_least(1, value, "client-id should be greater than 0")?])
            }
            b"type" => filter.kind = Some(kind(value)?),
            b"addr" => filter.address = Some(value.clone()),
            b"laddr" => filter.local_address = Some(value.clone()),
            b"user" => filter.user = Some(value.clone()),
            b"maxage" => {
                filter.age_s_min = Some(at_least(1, value, "maxage should be greater than 0")?);
            }
            b"skipme" if is(value, "yes") => filter.spared_id = Some(call.settings.id),
            b"skipme" if is(value, "no") => filter.spared_id = None,
            _ => return Err(syntax_error()),
        }
    }
    reply(Value::Integer(close(filter) as i64))
}

/// Those that the caller may know of, newest first.
fn slow_commands(call: &Invocation) -> impl Iterator<Item = (Reach, SlowCommand)> {
    let all = call.host.slow_commands().into_iter();
    let all = all.map(|it| (Reach::of(call.principal(), &it.principal), it));
    all.filter(|(reach, _)| *reach >= Reach::Presence)
}

fn slowlog_get(call: &mut Invocation) -> Parsed {
    let count = match &call.args[2..] {
        [] => 10,
        [count] => match integer(count) {
            Ok(-1) => usize::MAX,
            Ok(count @ 0..) => count as usize,
            _ => return Err(Value::err("count should be greater than or equal to -1")),
        },
        _ => return Err(wrong_arity(call.name)),
    };
    let entries = slow_commands(call).take(count).map(|(reach, slow)| {
        let words = match reach >= Reach::Commands {
            true => {
                let name = slow.command.split('|').map(|word| Value::bulk(word.to_uppercase()));
                name.chain(slow.key.map(Value::Bulk)).collect()
            }
            false => vec![Value::bulk("(redacted)")],
        };
        Value::Array(vec![
            Value::Integer(slow.id as i64),
            Value::Integer(slow.unix_time.as_secs() as i64),
            Value::Integer(slow.took.as_micros() as i64),
            Value::Array(words),
            Value::bulk(slow.address.to_string()),
            Value::Bulk(slow.name),
        ])
    });
    reply(Value::Array(entries.collect()))
}

fn slowlog_len(call: &mut Invocation) -> Parsed {
    reply(Value::Integer(slow_commands(call).count() as i64))
}

fn slowlog_reset(call: &mut Invocation) -> Parsed {
    call.host.forget_slow(&|it| Reach::of(call.principal(), &it.principal) == Reach::Control);
    reply(Value::OK)
}
