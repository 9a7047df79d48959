//! What one connection has subscribed to, and the frames in which it is told so.

use std::collections::BTreeSet;

use bytes::Bytes;
use nxkv_machine::{Denied, Glob, Message, Principal, limits::KEY_BYTES_MAX};

use crate::{
    commands::{
        no_permission,
        spec::{SubscriptionVerb, TopicKind},
    },
    protocol::Value,
};

/// A SUBSCRIBE, an UNSUBSCRIBE, or their like for patterns.
#[derive(Clone, Debug)]
pub struct SubscriptionChange {
    pub subscribes: bool,
    pub kind: TopicKind,
    pub names: Vec<Bytes>,
}

/// The channels and patterns that the client has been told that it is subscribed to.
#[derive(Default)]
pub(crate) struct Subscriptions {
    channels: BTreeSet<Bytes>,
    patterns: BTreeSet<Bytes>,
}

impl Subscriptions {
    pub fn is_empty(&self) -> bool {
        self.channels.is_empty() && self.patterns.is_empty()
    }

    /// How many channels, and how many patterns.
    pub fn counts(&self) -> (usize, usize) {
        (self.channels.len(), self.patterns.len())
    }

    pub fn len(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    /// The subscriptions that cover a channel: `None` for its own name, and each pattern that matches.
    pub fn ways_to_hear(&self, channel: &[u8]) -> impl Iterator<Item = Option<&Bytes>> {
        let matches = |pattern: &&Bytes| Glob::new(pattern).is_ok_and(|glob| glob.matches(channel));
        let by_name = self.channels.contains(channel).then_some(None);
        by_name.into_iter().chain(self.patterns.iter().filter(matches).map(Some))
    }

    /// Reads a command's arguments. To unsubscribe from no name is to unsubscribe from all.
    pub fn plan(
        &mut self,
        verb: SubscriptionVerb,
        kind: TopicKind,
        names: &[Bytes],
        principal: &Principal,
    ) -> Result<SubscriptionChange, Value> {
        let subscribes = verb == SubscriptionVerb::Subscribe;
        if subscribes && names.iter().any(|name| name.len() > KEY_BYTES_MAX) {
            return Err(Value::err("a channel or pattern is limited to 4 KiB"));
        }
        if subscribes && !principal.rights.channels.is_all() {
            names.iter().try_for_each(|name| check_topic(principal, kind, name))?;
        }
        let names = match names {
            [] => self.names(kind).iter().cloned().collect(),
            // They are copied, as they outlive the buffer that they came in.
            _ => names.iter().map(|name| Bytes::copy_from_slice(name)).collect(),
        };
        Ok(SubscriptionChange { subscribes, kind, names })
    }

    /// Notes a change that has been made, and gives its reply: a frame for each name.
    pub fn confirm(&mut self, change: SubscriptionChange) -> Value {
        let SubscriptionChange { subscribes, kind, names } = change;
        let word = match (subscribes, kind) {
            (true, TopicKind::Channel) => "subscribe",
            (true, TopicKind::Pattern) => "psubscribe",
            (false, TopicKind::Channel) => "unsubscribe",
            (false, TopicKind::Pattern) => "punsubscribe",
        };
        let frame = |name, all: &Self| {
            Value::Push(vec![Value::bulk(word), name, Value::Integer(all.len() as i64)])
        };
        if names.is_empty() {
            return frame(Value::Null, self);
        }
        let frames = names.into_iter().map(|name| {
            match subscribes {
                true => self.names(kind).insert(name.clone()),
                false => self.names(kind).remove(&name),
            };
            frame(Value::Bulk(name), self)
        });
        Value::Frames(frames.collect())
    }

    fn names(&mut self, kind: TopicKind) -> &mut BTreeSet<Bytes> {
        match kind {
            TopicKind::Channel => &mut self.channels,
            TopicKind::Pattern => &mut self.patterns,
        }
    }
}

/// A pattern is allowed if all that it could match is: if its part before any wildcard is.
fn check_topic(principal: &Principal, kind: TopicKind, name: &Bytes) -> Result<(), Value> {
    let start = match kind {
        TopicKind::Channel => name.clone(),
        TopicKind::Pattern => Glob::prefix_of(name).map_err(Value::err)?,
    };
    principal.check_channel(&start).map_err(|_| no_permission(Denied::Channel(name.clone())))
}

/// A message as a subscriber gets it, by a pattern or by the channel's own name.
pub fn message_frame(message: &Message, pattern: Option<&Bytes>) -> Value {
    let word = Bytes::from(if pattern.is_some() { "pmessage" } else { "message" });
    let parts = [Some(&word), pattern, Some(&message.channel), Some(&message.payload)];
    Value::Push(parts.into_iter().flatten().cloned().map(Value::Bulk).collect())
}
