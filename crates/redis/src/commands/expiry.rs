//! Commands that set and tell when a key goes.

use nxkv_machine::{
    command::{Expire, Item, Reply, op::Kind},
    op,
};

use super::{Call, Parsed, done, integer, is, options::Unit};
use crate::{Value, step::invalid_expire_time, value::excerpt};

pub fn expire(call: &mut Call) -> Parsed {
    change(call, Unit::Seconds)
}

pub fn pexpire(call: &mut Call) -> Parsed {
    change(call, Unit::Milliseconds)
}

pub fn expireat(call: &mut Call) -> Parsed {
    change(call, Unit::UnixSeconds)
}

pub fn pexpireat(call: &mut Call) -> Parsed {
    change(call, Unit::UnixMilliseconds)
}

fn change(call: &Call, unit: Unit) -> Parsed {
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

pub fn persist(call: &mut Call) -> Parsed {
    call.one(op::expire(call.db(), call.key(), op::never()), done)
}

pub fn ttl(call: &mut Call) -> Parsed {
    inspect(call, |reply| deadline(reply, |_, ttl_ms| seconds(ttl_ms)))
}

pub fn pttl(call: &mut Call) -> Parsed {
    inspect(call, |reply| deadline(reply, |_, ttl_ms| ttl_ms))
}

pub fn expiretime(call: &mut Call) -> Parsed {
    inspect(call, |reply| deadline(reply, |item, _| seconds(item.expires_unix_ms as u64)))
}

pub fn pexpiretime(call: &mut Call) -> Parsed {
    inspect(call, |reply| deadline(reply, |item, _| item.expires_unix_ms as u64))
}

fn inspect(call: &Call, read: fn(&Reply) -> Value) -> Parsed {
    call.one(op::inspect(call.db(), call.key()), read)
}

/// -2 for an absent key, and -1 for one that does not expire.
fn deadline(reply: &Reply, tell: fn(&Item, u64) -> u64) -> Value {
    let told = |item: &Item| item.ttl_ms.map_or(-1, |ttl_ms| tell(item, ttl_ms) as i64);
    Value::Integer(reply.item.as_ref().map_or(-2, told))
}

fn seconds(ms: u64) -> u64 {
    (ms + 500) / 1000
}
