//! Commands on the connection's own settings. None needs a quorum.

use bytes::Bytes;

use super::{
    Invocation, Parsed,
    args::{database, is},
    errors::{syntax_error, wrong_arity},
    help::help,
    invocation::reply,
    spec::*,
};
use crate::{
    REDIS_VERSION,
    limits::CLIENT_NAME_BYTES_MAX,
    protocol::{RespVersion, Value, excerpt, number},
};

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("hello", -1, NO_AUTH | NO_SCRIPT, NONE, hello),
    command("auth", -2, NO_AUTH | NO_SCRIPT, NONE, auth),
    command("ping", -1, 0, NONE, ping),
    command("echo", 2, 0, NONE, echo),
    command("select", 2, 0, NONE, select),
    in_session("reset", 1, NO_AUTH, NONE, SessionCommand::Reset),
    in_session("quit", -1, NO_AUTH, NONE, SessionCommand::Quit),
    group("client", -2),
    command("client|id", 2, NO_SCRIPT, NONE, id),
    command("client|getname", 2, NO_SCRIPT, NONE, getname),
    command("client|setname", 3, NO_SCRIPT, NONE, setname),
    command("client|setinfo", 4, NO_SCRIPT, NONE, setinfo),
    command("client|help", 2, 0, NONE, help),
];

fn hello(call: &mut Invocation) -> Parsed {
    let protocol = match call.args.get(1).map(|version| number::integer(version)) {
        None => call.settings.protocol,
        Some(Some(2)) => RespVersion::Resp2,
        Some(Some(3)) => RespVersion::Resp3,
        Some(Some(_)) => return Err(Value::error("NOPROTO unsupported protocol version")),
        Some(None) => return Err(Value::err("Protocol version is not an integer or out of range")),
    };
    let (mut credentials, mut name) = (None, None);
    let mut options = call.args.get(2..).unwrap_or_default();
    while let Some(word) = options.first() {
        options = match options {
            [_, user, access_token, rest @ ..] if is(word, "auth") => {
                credentials = Some((user, access_token));
                rest
            }
            [_, given, rest @ ..] if is(word, "setname") => {
                name = Some(label(given, "Client names")?);
                rest
            }
            _ => {
                return Err(Value::err(format!(
                    "Syntax error in HELLO option '{}'",
                    excerpt(word)
                )));
            }
        };
    }
    if let Some((user, access_token)) = credentials {
        authenticate(call, user, access_token)?;
    }
    if !call.settings.authenticated {
        return Err(Value::error(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }
    call.settings.protocol = protocol;
    if let Some(name) = name {
        call.settings.name = name;
    }
    reply(Value::fields([
        ("server", Value::bulk("redis")),
        ("version", Value::bulk(REDIS_VERSION)),
        ("proto", Value::Integer(if protocol == RespVersion::Resp3 { 3 } else { 2 })),
        ("id", Value::Integer(call.settings.id as i64)),
        ("mode", Value::bulk("standalone")),
        ("role", Value::bulk("master")),
        ("modules", Value::Array(Vec::new())),
    ]))
}

fn auth(call: &mut Invocation) -> Parsed {
    match &call.args[1..] {
        [_] if !call.host.requires_access_token() => Err(Value::err(
            "AUTH <password> called without any password configured for the default user. Are you \
             sure your configuration is correct?",
        )),
        [access_token] => authenticate(call, b"default", access_token),
        [user, access_token] => authenticate(call, user, access_token),
        _ => Err(syntax_error()),
    }?;
    reply(Value::OK)
}

fn authenticate(call: &mut Invocation, user: &[u8], access_token: &[u8]) -> Result<(), Value> {
    let (user, found) = (user.trim_ascii(), call.host.principal_of(access_token));
    let Some(principal) = found.filter(|it| is(user, "default") || is(user, &it.name)) else {
        return Err(Value::error("WRONGPASS invalid username-password pair or user is disabled."));
    };
    (call.settings.authenticated, call.settings.principal) = (true, principal);
    Ok(())
}

fn ping(call: &mut Invocation) -> Parsed {
    match call.args.len() {
        1 => reply(Value::status("PONG")),
        2 => echo(call),
        _ => Err(wrong_arity(call.name)),
    }
}

fn echo(call: &mut Invocation) -> Parsed {
    reply(Value::Bulk(call.args[1].clone()))
}

fn select(call: &mut Invocation) -> Parsed {
    call.settings.db = database(&call.args[1])?;
    reply(Value::OK)
}

fn id(call: &mut Invocation) -> Parsed {
    reply(Value::Integer(call.settings.id as i64))
}

fn getname(call: &mut Invocation) -> Parsed {
    let name = &call.settings.name;
    reply(if name.is_empty() { Value::Null } else { Value::Bulk(name.clone()) })
}

fn setname(call: &mut Invocation) -> Parsed {
    call.settings.name = label(&call.args[2], "Client names")?;
    reply(Value::OK)
}

fn setinfo(call: &mut Invocation) -> Parsed {
    let what = excerpt(&call.args[2]);
    let setting = match &call.args[2] {
        word if is(word, "lib-name") => &mut call.settings.lib_name,
        word if is(word, "lib-ver") => &mut call.settings.lib_version,
        _ => return Err(Value::err(format!("Unrecognized option '{what}'"))),
    };
    *setting = label(&call.args[3], &what)?;
    reply(Value::OK)
}

fn label(text: &[u8], what: &str) -> Result<Bytes, Value> {
    if text.len() > CLIENT_NAME_BYTES_MAX {
        return Err(Value::err(format!("{what} cannot be longer than the limit of 1 KiB.")));
    }
    if !text.iter().all(u8::is_ascii_graphic) {
        return Err(Value::err(format!(
            "{what} cannot contain spaces, newlines or special characters."
        )));
    }
    Ok(Bytes::copy_from_slice(text))
}
