//! The history of the workloads that only the Redis port serves: queues, a hash lock and a channel.
//!
//! No element, owner or message is used twice, so each names the call that made it.

use std::{collections::BTreeMap, fmt};

use super::{Outcome, Reply, Via};

#[derive(Clone, Debug, Default)]
pub struct History {
    pub calls: Vec<Call>,
    /// What each queue held when the traffic had ended.
    pub remains: BTreeMap<u32, Remains>,
    pub subscriptions: Vec<Subscription>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub via: Via,
    pub action: Action,
    /// If it was answered, with a [`Reply::Value`] that is described at its action.
    pub outcome: Outcome,
    pub call_us: i64,
    pub return_us: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Push {
        queue: u32,
        element: i64,
    },
    /// Gives the element, or nothing if the queue was empty.
    Take {
        queue: u32,
        way: Take,
    },
    /// Takes the lock, or enters it again. Gives nothing, or else the TTL of another's lock.
    Lock {
        owner: i64,
        ttl_ms: u64,
    },
    /// Gives the lock's fencing token, or nothing if the owner does not hold it.
    Token {
        owner: i64,
    },
    /// Leaves the lock once. Gives nothing if the owner does not hold it.
    Unlock {
        owner: i64,
    },
    Publish {
        message: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Take {
    Lpop,
    Blpop,
    /// To a list that nobody takes from.
    Blmove,
}

#[derive(Clone, Debug, Default)]
pub struct Remains {
    pub waiting: Vec<i64>,
    pub moved: Vec<i64>,
}

/// What one connection heard.
#[derive(Clone, Debug, Default)]
pub struct Subscription {
    pub node: usize,
    /// Just after the reply to its SUBSCRIBE.
    pub subscribed_us: i64,
    pub messages: Vec<i64>,
    /// It stayed connected, but heard none of the messages that went on being published.
    pub fell_silent: bool,
}

impl History {
    /// How much of each kind of work has succeeded.
    pub fn work(&self) -> [(&'static str, usize); 5] {
        let count = |is_counted: &dyn Fn(Action) -> bool| {
            self.calls
                .iter()
                .filter(|call| is_counted(call.action) && call.value().is_some())
                .count()
        };
        let taken = |by| count(&|action| matches!(action, Action::Take { way, .. } if way == by));
        [
            ("elements taken by LPOP", taken(Take::Lpop)),
            ("elements taken by BLPOP", taken(Take::Blpop)),
            ("elements taken by BLMOVE", taken(Take::Blmove)),
            ("tokens of the hash lock", count(&|action| matches!(action, Action::Token { .. }))),
            ("messages heard", self.subscriptions.iter().map(|it| it.messages.len()).sum()),
        ]
    }
}

impl Call {
    pub fn is_answered(&self) -> bool {
        matches!(self.outcome, Outcome::Answered { .. })
    }

    pub fn is_in_doubt(&self) -> bool {
        matches!(self.outcome, Outcome::Unknown(_))
    }

    pub fn may_have_applied(&self) -> bool {
        !self.outcome.is_not_applied()
    }

    /// What it gave, if it was answered and gave anything.
    pub fn value(&self) -> Option<i64> {
        match self.outcome {
            Outcome::Answered { reply: Reply::Value(value), .. } => value,
            _ => None,
        }
    }

    /// Whether it was answered, and gave nothing.
    pub fn is_nil(&self) -> bool {
        self.is_answered() && self.value().is_none()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { via, action, outcome, call_us, return_us } = self;
        write!(f, "{call_us}..{return_us} {via:?} {action:?} -> {outcome:?}")
    }
}
