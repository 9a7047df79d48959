//! The Sentinel port's commands: where the master is, and news of a new one.
//!
//! ```text
//! SENTINEL GET-MASTER-ADDR-BY-NAME mymaster    ["10.0.0.1", "7501"]
//! SUBSCRIBE +switch-master                     ... "mymaster 10.0.0.1 7501 10.0.0.2 7501"
//! ```
//!
//! The port has no keys and no PUBLISH, so a client can neither flood nor redirect the others. AUTH, HELLO
//! and the other commands on a connection's settings go to a [`RedisSession`], and so mean what they do on
//! the Redis port.

mod query;

use std::sync::Arc;

use bytes::Bytes;
use nxkv_machine::{Message, Principal};

pub use self::query::{ClientAddress, OtherSentinel, SentinelQuery, Topology};
use crate::{
    Dispatch, Host, RedisSession, Request, RespVersion, Value,
    commands::{
        is, no_auth,
        spec::{CommandSpec, NO_AUTH, SessionCommand, SubscriptionVerb, TopicKind},
        table::{self, LookupError},
    },
    limits::SENTINEL_SUBSCRIPTIONS_MAX,
    message_frame,
    session::reply_to_subscriber,
    subscriptions::Subscriptions,
};

/// The commands that the port shares with the Redis port, subcommands included.
const SHARED: [&str; 10] = [
    "auth",
    "client",
    "hello",
    "ping",
    "psubscribe",
    "punsubscribe",
    "quit",
    "reset",
    "subscribe",
    "unsubscribe",
];

/// The port may be open to all, so it tells nothing of connections.
const NOT_SHARED: [&str; 3] = ["client|info", "client|kill", "client|list"];

/// The way to the reply to a request on the Sentinel port.
pub enum SentinelDispatch {
    Reply(Value),
    /// Find out who the master is, and have the query answer.
    Query(SentinelQuery),
}

/// One connection to the Sentinel port.
pub struct SentinelSession {
    connection: RedisSession,
    subscriptions: Subscriptions,
}

impl SentinelSession {
    pub fn new(host: Arc<dyn Host>, id: u64) -> Self {
        Self { connection: RedisSession::new(host, id), subscriptions: Subscriptions::default() }
    }

    /// Its settings, and who it has logged in as.
    pub fn connection(&self) -> &RedisSession {
        &self.connection
    }

    pub fn protocol(&self) -> RespVersion {
        self.connection.protocol()
    }

    /// Whether the client has sent QUIT.
    pub fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    pub fn accept(&mut self, request: Request) -> SentinelDispatch {
        let Request::Command(args) = request else {
            return SentinelDispatch::Reply(Value::err("request is too large"));
        };
        let reply = if SHARED.iter().any(|name| is(&args[0], name)) {
            match table::find(&args) {
                Ok(spec) if NOT_SHARED.contains(&spec.name) => {
                    Value::err(format!("the Sentinel port has no '{}' command", spec.name))
                }
                Ok(spec) => self.shared(spec, args),
                Err(unknown) => unknown.error(&args),
            }
        } else {
            match SentinelQuery::parse(&args) {
                None => LookupError::Command.error(&args),
                Some(_) if !self.connection.is_authenticated() => no_auth(),
                Some(_) if self.is_resp2_subscriber() => {
                    Value::err("only subscriptions, PING, QUIT and RESET are allowed here")
                }
                Some(Ok(query)) => return SentinelDispatch::Query(query),
                Some(Err(error)) => error,
            }
        };
        SentinelDispatch::Reply(reply)
    }

    /// The messages that tell this connection of a new master. node-redis hears only `+sdown`.
    pub fn switch_messages(&self, name: &str, old: &ClientAddress, new: &ClientAddress) -> Value {
        let [old, new] = [old, new].map(|it| format!("{} {}", it.host, it.port));
        let events = [
            ("+sdown", format!("master {name} {old}")),
            ("+switch-master", format!("{name} {old} {new}")),
        ];
        let frames = events.into_iter().flat_map(|(channel, text)| {
            let message = Message { channel: channel.into(), payload: text.into() };
            let ways = self.subscriptions.ways_to_hear(channel.as_bytes());
            ways.map(move |pattern| message_frame(&message, pattern))
        });
        Value::Frames(frames.collect())
    }

    /// See [`reply_to_subscriber`].
    fn is_resp2_subscriber(&self) -> bool {
        !self.subscriptions.is_empty() && self.protocol() == RespVersion::Resp2
    }

    fn shared(&mut self, spec: &CommandSpec, args: Vec<Bytes>) -> Value {
        if !self.connection.is_authenticated() && !spec.has(NO_AUTH) {
            return no_auth();
        }
        if self.is_resp2_subscriber()
            && let Some(reply) = reply_to_subscriber(spec, &args)
        {
            return reply;
        }
        match spec.session_command() {
            Some(SessionCommand::Subscription(verb, kind)) => {
                return self.subscription(verb, kind, &args[1..]);
            }
            Some(SessionCommand::Reset) => self.subscriptions = Subscriptions::default(),
            _ => {}
        }
        let (slot, dispatch) = self.connection.accept(Request::Command(args));
        let result = match dispatch {
            Dispatch::Reply(reply) | Dispatch::Reset(reply) => reply,
            Dispatch::LogIn(_) => Value::OK,
            _ => unreachable!("{} is answered at once", spec.name),
        };
        match self.connection.settle(slot, result, None).0 {
            Value::Map(fields) if spec.name == "hello" => as_sentinel(fields),
            reply => reply,
        }
    }

    fn subscription(&mut self, verb: SubscriptionVerb, kind: TopicKind, names: &[Bytes]) -> Value {
        let total = self.subscriptions.len() + names.len();
        if verb == SubscriptionVerb::Subscribe && total > SENTINEL_SUBSCRIPTIONS_MAX {
            return Value::err(format!(
                "the Sentinel port allows {SENTINEL_SUBSCRIPTIONS_MAX} subscriptions a connection"
            ));
        }
        // This port's channels are no user's, so anybody who is let in may hear them.
        match self.subscriptions.plan(verb, kind, names, &Principal::anonymous()) {
            Ok(change) => self.subscriptions.confirm(change),
            Err(error) => error,
        }
    }
}

/// A sentinel's HELLO has its own mode, and no role.
fn as_sentinel(fields: Vec<(Value, Value)>) -> Value {
    let kept = fields.into_iter().filter(|(name, _)| *name != Value::bulk("role"));
    let renamed = kept.map(|(name, value)| match name == Value::bulk("mode") {
        true => (name, Value::bulk("sentinel")),
        false => (name, value),
    });
    Value::Map(renamed.collect())
}
