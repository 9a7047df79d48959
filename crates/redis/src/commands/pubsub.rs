//! Pub/sub. A message goes through the log to every node, but each node knows only its own subscribers,
//! and all counts are of those. Subscribing changes the session, so it is done there.

use nxkv_machine::{Denied, Glob, command::op::Kind, limits::REPLY_BYTES_MAX, op};

use super::{
    Invocation, Parsed, ParsedCommand,
    help::help,
    invocation::reply,
    spec::{
        SessionCommand::Subscription,
        SubscriptionVerb::{Subscribe, Unsubscribe},
        TopicKind::{Channel, Pattern},
        *,
    },
};
use crate::protocol::{Value, excerpt};

pub(super) const COMMANDS: &[CommandSpec] = &[
    in_session("subscribe", -2, 0, NONE, Subscription(Subscribe, Channel)),
    in_session("psubscribe", -2, 0, NONE, Subscription(Subscribe, Pattern)),
    in_session("unsubscribe", -1, 0, NONE, Subscription(Unsubscribe, Channel)),
    in_session("punsubscribe", -1, 0, NONE, Subscription(Unsubscribe, Pattern)),
    command("publish", 3, WRITE, NONE, publish),
    group("pubsub", -2),
    command("pubsub|channels", -2, HEAVY, NONE, channels),
    command("pubsub|numsub", -2, 0, NONE, numsub),
    command("pubsub|numpat", 2, 0, NONE, numpat),
    command("pubsub|help", 2, 0, NONE, help),
];

/// The receivers are counted now, since a script needs the reply before its message is committed.
fn publish(call: &mut Invocation) -> Parsed {
    let receivers = call.host.receivers(&call.args[1]) as i64;
    let publish = op::new(0, call.key(), Kind::Publish(call.args[2].clone()));
    call.one(publish, move |_| Value::Integer(receivers))
}

fn channels(call: &mut Invocation) -> Parsed {
    let glob = match &call.args[2..] {
        [] => Glob::new(b"*"),
        [pattern] => Glob::new(pattern),
        _ => {
            return Err(Value::err(format!(
                "unknown subcommand or wrong number of arguments for '{}'. Try PUBSUB HELP.",
                excerpt(&call.args[1])
            )));
        }
    };
    let (glob, mut names) = (glob.map_err(Value::err)?, call.host.channels());
    names.retain(|name| call.principal().rights.channels.covers(name) && glob.matches(name));
    names.sort_unstable();
    let names = Value::Array(names.into_iter().map(Value::Bulk).collect());
    if names.size_bytes() > REPLY_BYTES_MAX {
        return Err(Value::err("the reply would be over the limit of 16 MiB"));
    }
    reply(names)
}

/// A flat array in RESP3 too, as in Redis.
fn numsub(call: &mut Invocation) -> Parsed {
    if let Err(denied) = call.args[2..].iter().try_for_each(|it| call.principal().check_channel(it))
    {
        return Ok(ParsedCommand::Forbidden(denied));
    }
    let counted = call.args[2..].iter().flat_map(|channel| {
        [Value::Bulk(channel.clone()), Value::Integer(call.host.subscribers_of(channel) as i64)]
    });
    reply(Value::Array(counted.collect()))
}

fn numpat(call: &mut Invocation) -> Parsed {
    if !call.principal().sees_totals() {
        return Ok(ParsedCommand::Forbidden(Denied::Metrics));
    }
    reply(Value::Integer(call.host.server_info().patterns as i64))
}
