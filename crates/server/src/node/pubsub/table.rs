//! Who subscribes to what, and the messages that each has yet to take. There is no I/O here.
//!
//! A subscriber gets every message for it or is *disconnected*: taken out of the table with its queue,
//! and told. Nothing else removes a message from a queue unread.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use nxkv_machine::{Glob, Message};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    budget::{MemoryBudget, MemoryPermit},
    error::{Error, Reason},
    limits::{
        MATCH_STEPS_MAX, MESSAGE_OVERHEAD_BYTES, NODE_PATTERNS_MAX, NODE_SUBSCRIPTION_BYTES_MAX,
        SUBSCRIBER_BYTES_FREE, SUBSCRIBER_PATTERNS_MAX, SUBSCRIBER_QUEUE_BYTES_MAX,
        SUBSCRIBER_SUBSCRIPTION_BYTES_MAX, SUBSCRIPTION_OVERHEAD_BYTES,
    },
};

/// What a subscription is to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Channel(Bytes),
    Pattern(Bytes),
}

/// How a subscriber is told to look at the table.
#[derive(Default)]
pub struct Signals {
    pub queued: Notify,
    pub disconnected: CancellationToken,
}

/// A message in a subscriber's queue.
pub struct Delivery {
    shared: Arc<SharedMessage>,
    /// `None` if it came by the channel's own name.
    pattern: Option<(Arc<Glob>, Match)>,
}

/// One copy of a message, for all its subscribers.
struct SharedMessage {
    message: Message,
    /// `None` if the budget had no room to spare. Each subscriber then counts it as its own.
    permit: Option<MemoryPermit>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Match {
    Certain,
    /// Only its prefix has been compared. The subscriber does the rest, in its own time.
    Possible,
}

struct SubscriberState {
    signals: Arc<Signals>,
    topics: HashSet<Topic>,
    topic_bytes: usize,
    patterns: usize,
    queue: VecDeque<Delivery>,
    queued_bytes: usize,
    /// The part of `queued_bytes` that no shared permit covers.
    own_bytes: usize,
    permit: MemoryPermit,
}

struct PatternState {
    glob: Arc<Glob>,
    subscribers: BTreeSet<u64>,
}

/// This node's subscribers.
pub struct SubscriberTable {
    budget: MemoryBudget,
    subscribers: HashMap<u64, SubscriberState>,
    channels: HashMap<Bytes, BTreeSet<u64>>,
    patterns: BTreeMap<Bytes, PatternState>,
    topic_bytes: usize,
    last_id: u64,
}

/// What a message counts against the bounds of the backlog and the queues.
pub fn size_bytes(message: &Message) -> usize {
    MESSAGE_OVERHEAD_BYTES + message.channel.len() + message.payload.len()
}

impl Topic {
    fn size_bytes(&self) -> usize {
        let (Topic::Channel(name) | Topic::Pattern(name)) = self;
        SUBSCRIPTION_OVERHEAD_BYTES + name.len()
    }

    fn is_pattern(&self) -> bool {
        matches!(self, Topic::Pattern(_))
    }
}

impl Delivery {
    /// The message and the pattern by which it came, unless that turns out not to match.
    pub fn open(&self) -> Option<(&Message, Option<&Bytes>)> {
        let message = &self.shared.message;
        match &self.pattern {
            Some((glob, Match::Possible)) if !glob.matches(&message.channel) => None,
            pattern => Some((message, pattern.as_ref().map(|(glob, _)| glob.source()))),
        }
    }

    fn size_bytes(&self) -> usize {
        let pattern_bytes = self.pattern.as_ref().map_or(0, |(glob, _)| glob.source().len());
        size_bytes(&self.shared.message) + pattern_bytes
    }

    fn own_bytes(&self) -> usize {
        if self.shared.permit.is_some() { MESSAGE_OVERHEAD_BYTES } else { self.size_bytes() }
    }
}

impl SubscriberState {
    /// False if there is no room for it.
    fn enqueue(&mut self, delivery: Delivery) -> bool {
        self.queued_bytes += delivery.size_bytes();
        self.own_bytes += delivery.own_bytes();
        self.queue.push_back(delivery);
        self.signals.queued.notify_one();
        self.queued_bytes <= SUBSCRIBER_QUEUE_BYTES_MAX && self.permit.hold_reply(self.own_bytes)
    }
}

impl SubscriberTable {
    pub fn new(budget: MemoryBudget) -> Self {
        Self {
            budget,
            subscribers: HashMap::new(),
            channels: HashMap::new(),
            patterns: BTreeMap::new(),
            topic_bytes: 0,
            last_id: 0,
        }
    }

    /// Adds a subscriber with no subscriptions, and returns its id.
    pub fn add(&mut self, signals: Arc<Signals>) -> u64 {
        self.last_id += 1;
        let subscriber = SubscriberState {
            signals,
            topics: HashSet::new(),
            topic_bytes: 0,
            patterns: 0,
            queue: VecDeque::new(),
            queued_bytes: 0,
            own_bytes: 0,
            permit: self.budget.permit(SUBSCRIBER_BYTES_FREE),
        };
        self.subscribers.insert(self.last_id, subscriber);
        self.last_id
    }

    pub fn remove(&mut self, id: u64) -> Option<Arc<Signals>> {
        let subscriber = self.subscribers.remove(&id)?;
        subscriber.topics.iter().for_each(|topic| self.unlist(id, topic));
        Some(subscriber.signals)
    }

    /// Subscribes to all of `topics`, or to none.
    pub fn subscribe(&mut self, id: u64, topics: &[Topic]) -> Result<(), Error> {
        let mut added = Vec::new();
        let result = topics.iter().try_for_each(|topic| {
            if self.subscribe_one(id, topic)? {
                added.push(topic.clone());
            }
            Ok(())
        });
        result.inspect_err(|_| self.unsubscribe(id, &added))
    }

    /// Tells whether the subscription is new.
    fn subscribe_one(&mut self, id: u64, topic: &Topic) -> Result<bool, Error> {
        let subscriber = self.subscribers.get_mut(&id);
        let subscriber =
            subscriber.ok_or_else(|| Error::unavailable("the subscriber has missed a message"))?;
        if subscriber.topics.contains(topic) {
            return Ok(false);
        }
        let (bytes, patterns) = (topic.size_bytes(), usize::from(topic.is_pattern()));
        if subscriber.topic_bytes + bytes > SUBSCRIBER_SUBSCRIPTION_BYTES_MAX
            || subscriber.patterns + patterns > SUBSCRIBER_PATTERNS_MAX
        {
            return Err(Error::refused(
                "a connection's subscriptions are limited to 8 MiB and 1,024 patterns",
            ));
        }
        let is_new_pattern =
            matches!(topic, Topic::Pattern(source) if !self.patterns.contains_key(source));
        if self.topic_bytes + bytes > NODE_SUBSCRIPTION_BYTES_MAX
            || self.patterns.len() + usize::from(is_new_pattern) > NODE_PATTERNS_MAX
        {
            let full = "this node's subscriptions are at their limit of 32 MiB or 4,096 patterns";
            return Err(Error::not_applied(Reason::Overloaded, full));
        }
        let listed = match topic {
            Topic::Channel(name) => self.channels.entry(name.clone()).or_default(),
            Topic::Pattern(source) => {
                if is_new_pattern {
                    let (glob, subscribers) = (Arc::new(Glob::new(source)?), BTreeSet::new());
                    self.patterns.insert(source.clone(), PatternState { glob, subscribers });
                }
                &mut self.patterns.get_mut(source).expect("it is listed by now").subscribers
            }
        };
        listed.insert(id);
        subscriber.topics.insert(topic.clone());
        subscriber.topic_bytes += bytes;
        subscriber.patterns += patterns;
        self.topic_bytes += bytes;
        Ok(true)
    }

    /// What is queued already stays queued.
    pub fn unsubscribe(&mut self, id: u64, topics: &[Topic]) {
        for topic in topics {
            if let Some(subscriber) = self.subscribers.get_mut(&id)
                && subscriber.topics.remove(topic)
            {
                subscriber.topic_bytes -= topic.size_bytes();
                subscriber.patterns -= usize::from(topic.is_pattern());
                self.unlist(id, topic);
            }
        }
    }

    fn unlist(&mut self, id: u64, topic: &Topic) {
        self.topic_bytes -= topic.size_bytes();
        let was_last = |listed: &mut BTreeSet<u64>| listed.remove(&id) && listed.is_empty();
        match topic {
            Topic::Channel(name) => {
                if self.channels.get_mut(name).is_some_and(was_last) {
                    self.channels.remove(name);
                }
            }
            Topic::Pattern(source) => {
                if self.patterns.get_mut(source).is_some_and(|it| was_last(&mut it.subscribers)) {
                    self.patterns.remove(source);
                }
            }
        }
    }

    /// Queues a message for its subscribers. Returns how many had no room, and were disconnected.
    pub fn publish(&mut self, message: &Message) -> usize {
        let by_name = self.channels.get(&message.channel).map(|listed| (listed, None));
        let by_pattern = matching(&self.patterns, &message.channel)
            .map(|(it, matched)| (&it.subscribers, Some((it.glob.clone(), matched))));
        let (mut shared, mut overflowed) = (None, BTreeSet::new());
        for (listed, pattern) in by_name.into_iter().chain(by_pattern) {
            let shared = shared.get_or_insert_with(|| share(message, &self.budget));
            for id in listed {
                let subscriber = self.subscribers.get_mut(id).expect("only subscribers are listed");
                let delivery = Delivery { shared: shared.clone(), pattern: pattern.clone() };
                if !overflowed.contains(id) && !subscriber.enqueue(delivery) {
                    overflowed.insert(*id);
                }
            }
        }
        self.disconnect(overflowed)
    }

    /// Messages have been lost, or may have. Returns how many subscribers there were.
    pub fn disconnect_all(&mut self) -> usize {
        self.disconnect(self.subscribers.keys().copied().collect())
    }

    fn disconnect(&mut self, ids: BTreeSet<u64>) -> usize {
        let removed = ids.iter().filter_map(|id| self.remove(*id));
        removed.for_each(|signals| signals.disconnected.cancel());
        ids.len()
    }

    /// How many messages wait for a subscriber.
    pub fn queued(&self, id: u64) -> usize {
        self.subscribers.get(&id).map_or(0, |subscriber| subscriber.queue.len())
    }

    pub fn queued_bytes(&self, id: u64) -> usize {
        self.subscribers.get(&id).map_or(0, |subscriber| subscriber.queued_bytes)
    }

    /// Takes the oldest messages, until they pass `bytes`. `None` if it has been disconnected.
    pub fn take(&mut self, id: u64, bytes: usize) -> Option<Vec<Delivery>> {
        let subscriber = self.subscribers.get_mut(&id)?;
        let (mut taken, before) = (Vec::new(), subscriber.queued_bytes);
        while before - subscriber.queued_bytes < bytes
            && let Some(delivery) = subscriber.queue.pop_front()
        {
            subscriber.queued_bytes -= delivery.size_bytes();
            subscriber.own_bytes -= delivery.own_bytes();
            taken.push(delivery);
        }
        if subscriber.queue.is_empty() {
            subscriber.queue = VecDeque::new();
        }
        assert!(subscriber.permit.try_hold(subscriber.own_bytes), "the permit only shrinks");
        Some(taken)
    }

    /// How many subscriptions a message on `channel` would be queued for.
    pub fn receivers(&self, channel: &[u8]) -> usize {
        let by_pattern = matching(&self.patterns, channel).map(|(it, _)| it.subscribers.len());
        self.subscribers_of(channel) + by_pattern.sum::<usize>()
    }

    /// How many subscribe to `channel` by its name.
    pub fn subscribers_of(&self, channel: &[u8]) -> usize {
        self.channels.get(channel).map_or(0, BTreeSet::len)
    }

    pub fn channels(&self) -> impl ExactSizeIterator<Item = &Bytes> {
        self.channels.keys()
    }

    pub fn patterns(&self) -> usize {
        self.patterns.len()
    }

    pub fn subscribers(&self) -> usize {
        self.subscribers.len()
    }
}

fn share(message: &Message, budget: &MemoryBudget) -> Arc<SharedMessage> {
    let mut permit = budget.permit(0);
    let permit = permit.hold_spare(size_bytes(message)).then_some(permit);
    Arc::new(SharedMessage { message: message.clone(), permit })
}

/// The patterns that may match `channel`, found with a bounded amount of work, so that one
/// subscriber's costly patterns delay no other's messages.
fn matching<'a>(
    patterns: &'a BTreeMap<Bytes, PatternState>,
    channel: &'a [u8],
) -> impl Iterator<Item = (&'a PatternState, Match)> {
    let mut steps_left = MATCH_STEPS_MAX;
    patterns.values().filter_map(move |pattern| {
        let rest = channel.strip_prefix(&pattern.glob.prefix()[..])?;
        // A step is one byte against 64 places of the pattern.
        let steps = match &pattern.glob.source()[pattern.glob.prefix().len()..] {
            b"" | b"*" => 0,
            wild => rest.len() * wild.len().div_ceil(64),
        };
        let Some(left) = steps_left.checked_sub(steps) else {
            return Some((pattern, Match::Possible));
        };
        steps_left = left;
        pattern.glob.matches(channel).then_some((pattern, Match::Certain))
    })
}
