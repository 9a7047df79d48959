//! Commands that set and tell when a key goes.

use nxkv_machine::{
    command::{Expire, Item, Reply, op::Kind},
    op,
};

use super::{
    Invocation, Parsed,
    args::{integer, is},
    errors::invalid_expire_time,
    options::TimeUnit,
    reply::done,
    spec::*,
};
use crate::protocol::{Value, excerpt};

pub(super) const COMMANDS: &[CommandSpec] = &[
    command("expire", -3, WRITE, ONE, expire),
    command("pexpire", -3, WRITE, ONE, pexpire),
    command("expireat", -3, WRITE, ONE, expireat),
    command("pexpireat", -3, WRITE, ONE, pexpireat),
    command("persist", 2, WRITE, ONE, persist),
    command("ttl", 2, READ, ONE, ttl),
    command("pttl", 2, READ, ONE, pttl),
    command("expiretime", 2, READ, ONE, expiretime),
    command("pexpiretime", 2, READ, ONE, pexpiretime),
];

fn expire(call: &mut Invocation) -> Parsed {
    change(call, TimeUnit::Seconds)
}

fn pexpire(call: &mut Invocation) -> Parsed {
    change(call, TimeUnit::Milliseconds)
}

fn expireat(call: &mut Invocation) -> Parsed {
    change(call, TimeUnit::UnixSeconds)
}

fn pexpireat(call: &mut Invocation) -> Parsed {
    change(call, TimeUnit::UnixMilliseconds)
}

fn change(call: &Invocation, unit: TimeUnit) -> Parsed {
    let mut expire = Expire::default();
    for word in &call.args[3..] {
        match word {
            _ if is(word, "nx") => expire.if_none = true,
            _ if is(word, "xx") => expire.if_some = true,
            _ if is(word, "gt") => expire.if_later = true,
            _ if is(word, "lt") => expire.if_sooner = true,
            _ => return Err(Value::err(format!("Unsupported option {}", excerpt(word)))),
        }
    }
    if expire.if_none && (expire.if_some || expire.if_later || expire.if_sooner) {
        return Err(Value::err("NX and XX, GT or LT options at the same time are not compatible"));
    }
    if expire.if_later && expire.if_sooner {
        return Err(Value::err("GT and LT options at the same time are not compatible"));
    }
    let ms = unit.to_ms(integer(&call.args[2])?).ok_or_else(|| invalid_expire_time(call.name))?;
    expire.expiry = Some(unit.expiry(ms));
    call.one(call.op(Kind::Expire(expire)), done)
}

fn persist(call: &mut Invocation) -> Parsed {
    call.one(op::expire(call.db(), call.key(), op::never()), done)
}

fn ttl(call: &mut Invocation) -> Parsed {
    inspect(call, |reply| deadline(reply, |_, ttl_ms| seconds(ttl_ms)))
}

fn pttl(call: &mut Invocation) -> Parsed {
    inspect(call, |reply| deadline(reply, |_, ttl_ms| ttl_ms))
}

fn expiretime(call: &mut Invocation) -> Parsed {
    inspect(call, |reply| deadline(reply, |item, _| seconds(item.expires_unix_ms as u64)))
}

fn pexpiretime(call: &mut Invocation) -> Parsed {
    inspect(call, |reply| deadline(reply, |item, _| item.expires_unix_ms as u64))
}

fn inspect(call: &Invocation, build: impl Fn(&Reply) -> Value + Send + Sync + 'static) -> Parsed {
    call.one(op::inspect(call.db(), call.key()), build)
}

/// -2 for an absent key, and -1 for one that does not expire.
fn deadline(reply: &Reply, tell: fn(&Item, u64) -> u64) -> Value {
    let told = |item: &Item| item.ttl_ms.map_or(-1, |ttl_ms| tell(item, ttl_ms) as i64);
    Value::Integer(reply.item.as_ref().map_or(-2, told))
}

fn seconds(ms: u64) -> u64 {
    (ms + 500) / 1000
}
