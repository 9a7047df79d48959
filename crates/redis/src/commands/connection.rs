//! Commands on the connection's own settings. None needs a quorum.

use bytes::Bytes;
use nxkv_machine::limits::DATABASES;

use super::{Call, Parsed, integer, is, reply, syntax_error};
use crate::{
    Protocol, REDIS_VERSION, Value, limits::CLIENT_NAME_BYTES_MAX, number, table::wrong_arity,
    value::excerpt,
};

pub fn hello(call: &mut Call) -> Parsed {
    let protocol = match call.args.get(1).map(|version| number::integer(version)) {
        None => call.settings.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Value::error("NOPROTO unsupported protocol version")),
        Some(None) => return Err(Value::err("Protocol version is not an integer or out of range")),
    };
    let (mut credentials, mut name) = (None, None);
    let mut options = call.args.get(2..).unwrap_or_default();
    while let Some(word) = options.first() {
        options = match options {
            [_, user, token, rest @ ..] if is(word, "auth") => {
                credentials = Some((user, token));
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
    if let Some((user, token)) = credentials {
        authenticate(call, user, token)?;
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
        ("proto", Value::Integer(if protocol == Protocol::Resp3 { 3 } else { 2 })),
        ("id", Value::Integer(call.settings.id as i64)),
        ("mode", Value::bulk("standalone")),
        ("role", Value::bulk("master")),
        ("modules", Value::Array(Vec::new())),
    ]))
}

pub fn auth(call: &mut Call) -> Parsed {
    match &call.args[1..] {
        [_] if !call.host.requires_token() => Err(Value::err(
            "AUTH <password> called without any password configured for the default user. Are you \
             sure your configuration is correct?",
        )),
        [token] => authenticate(call, b"default", token),
        [user, token] => authenticate(call, user, token),
        _ => Err(syntax_error()),
    }?;
    reply(Value::OK)
}

fn authenticate(call: &mut Call, user: &[u8], token: &[u8]) -> Result<(), Value> {
    if user != b"default" || (call.host.requires_token() && !call.host.accepts_token(token)) {
        return Err(Value::error("WRONGPASS invalid username-password pair or user is disabled."));
    }
    call.settings.authenticated = true;
    Ok(())
}

pub fn ping(call: &mut Call) -> Parsed {
    match call.args.len() {
        1 => reply(Value::status("PONG")),
        2 => echo(call),
        _ => Err(wrong_arity(call.name)),
    }
}

pub fn echo(call: &mut Call) -> Parsed {
    reply(Value::Bulk(call.args[1].clone()))
}

pub fn select(call: &mut Call) -> Parsed {
    let db = i32::try_from(integer(&call.args[1])?).map_err(|_| {
        Value::err("value is out of range, value must between -2147483648 and 2147483647")
    })?;
    let db = u32::try_from(db).ok().filter(|db| *db < DATABASES);
    call.settings.db = db.ok_or_else(|| Value::err("DB index is out of range"))?;
    reply(Value::OK)
}

pub fn id(call: &mut Call) -> Parsed {
    reply(Value::Integer(call.settings.id as i64))
}

pub fn getname(call: &mut Call) -> Parsed {
    let name = &call.settings.name;
    reply(if name.is_empty() { Value::Null } else { Value::Bulk(name.clone()) })
}

pub fn setname(call: &mut Call) -> Parsed {
    call.settings.name = label(&call.args[2], "Client names")?;
    reply(Value::OK)
}

/// No command shows a client's library, so it is checked and not kept.
pub fn setinfo(call: &mut Call) -> Parsed {
    let what = excerpt(&call.args[2]);
    if !is(&call.args[2], "lib-name") && !is(&call.args[2], "lib-ver") {
        return Err(Value::err(format!("Unrecognized option '{what}'")));
    }
    label(&call.args[3], &what)?;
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
