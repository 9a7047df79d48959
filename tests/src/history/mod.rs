//! What clients asked and what they were told: all that the checks know of a run.
//!
//! Times are microseconds on the test's own monotonic clock. Values are integers, and no value is
//! written twice, except by counters and renewals. So a value that is read names its writer.

pub mod collections;

use std::fmt;

pub const ACCOUNTS: usize = 3;
/// Begins the message of a call that was retried, and then met a full store or an evicted session.
pub const AT_A_LIMIT: &str = "at a limit: ";

#[derive(Clone, Debug, Default)]
pub struct History {
    pub operations: Vec<Operation>,
    pub streams: Vec<Stream>,
    /// `None` if the run was not to use collections.
    pub collections: Option<collections::History>,
    /// Whether the test set a data limit that could be reached.
    pub may_be_full: bool,
    /// Whether there was room for so few sessions that a client could lose its own.
    pub may_evict: bool,
    /// What the test did to the cluster, and when.
    pub notes: Vec<(i64, String)>,
}

impl History {
    /// Those of the operations, and of the calls on collections.
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        let calls = self.collections.iter().flat_map(|it| &it.calls).map(|call| &call.outcome);
        self.operations.iter().map(|op| &op.outcome).chain(calls)
    }
}

/// A family of keys that are all used in one way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Workload {
    /// SETNX races, among SET, DEL and their conditional forms.
    Race,
    /// GETSET, so that each write is told the one before it.
    Chain,
    /// Increments by INCR, by script and by WATCH.
    Counter,
    /// Transfers between accounts, in one transaction.
    Bank,
    /// Locks made of a TTL, with renewal and release.
    Lease,
    /// Locks with a queue, whose holders write under their fencing token.
    Fair,
}

impl Workload {
    pub const ALL: [Self; 6] =
        [Self::Race, Self::Chain, Self::Counter, Self::Bank, Self::Lease, Self::Fair];

    pub fn prefix(self) -> String {
        format!("{self:?}/").to_lowercase()
    }
}

/// One key, or one bank's accounts. No operation touches two, so each is checked by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub workload: Workload,
    pub number: u32,
}

impl Key {
    pub fn account(self, account: usize) -> String {
        format!("{self}/{account}")
    }

    /// The key that a fair lock protects.
    pub fn resource(self) -> String {
        format!("{self}/resource")
    }
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub worker: u32,
    pub via: Via,
    pub key: Key,
    pub request: Request,
    pub outcome: Outcome,
    /// Just before the request was sent.
    pub call_us: i64,
    /// Just after the outcome was known.
    pub return_us: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// A gRPC call to the node with this number, never retried.
    Grpc(usize),
    /// The Redis port of the node with this number, never retried.
    Redis(usize),
    /// The Rust client, which picks nodes and retries by itself.
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Get,
    Set(i64),
    SetNx {
        value: i64,
        ttl_ms: Option<u64>,
    },
    GetSet(i64),
    /// A swap, or with `value` equal to `old` a renewal.
    SetIfEqual {
        old: i64,
        value: i64,
        ttl_ms: Option<u64>,
    },
    Del,
    DelIfEqual(i64),
    Incr(Way),
    Transfer {
        from: usize,
        to: usize,
        amount: i64,
    },
    Balances,
    Acquire {
        owner: i64,
        ttl_ms: u64,
        wait_ms: u64,
    },
    /// If the lock has this token, writes it to the resource and returns what was there.
    Fenced {
        token: u64,
    },
    Release {
        owner: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Command,
    /// GET and SET in a script.
    Script,
    /// GET, then SET unless the key has changed. It may say no without cause.
    Guarded,
}

impl Request {
    pub fn is_read(self) -> bool {
        matches!(self, Self::Get | Self::Balances)
    }

    /// Whether it is a read, a release or a renewal, which a full store must not refuse.
    pub fn needs_no_room(self) -> bool {
        let frees = matches!(self, Self::Del | Self::DelIfEqual(_) | Self::Release { .. });
        let renews = matches!(self, Self::SetIfEqual { old, value, .. } if old == value);
        self.is_read() || frees || renews
    }

    /// The value that this request, and no other, can give to its key.
    pub fn new_value(self) -> Option<i64> {
        match self {
            Self::Set(value) | Self::SetNx { value, .. } | Self::GetSet(value) => Some(value),
            Self::SetIfEqual { old, value, .. } if old != value => Some(value),
            Self::Acquire { owner, .. } => Some(owner),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The token is there if the protocol gives one and the request stored its new value.
    Answered {
        reply: Reply,
        token: Option<u64>,
    },
    NotApplied(String),
    Unknown(String),
    /// Not applied, because the store was at its data limit.
    Full,
    /// An error or a reply that no fault excuses.
    Nonsense(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Yes,
    No,
    /// No, because the key holds this.
    HeldBy(i64),
    /// What the key held, or for an increment what it holds now.
    Value(Option<i64>),
    Balances([i64; ACCOUNTS]),
}

impl From<bool> for Reply {
    fn from(done: bool) -> Self {
        if done { Self::Yes } else { Self::No }
    }
}

impl From<Reply> for Outcome {
    fn from(reply: Reply) -> Self {
        Self::Answered { reply, token: None }
    }
}

impl Outcome {
    pub fn is_not_applied(&self) -> bool {
        matches!(self, Self::NotApplied(_) | Self::Full)
    }
}

impl Operation {
    pub fn reply(&self) -> Option<Reply> {
        match self.outcome {
            Outcome::Answered { reply, .. } => Some(reply),
            _ => None,
        }
    }

    pub fn token(&self) -> Option<u64> {
        match self.outcome {
            Outcome::Answered { token, .. } => token,
            _ => None,
        }
    }

    /// Whether the caller was left in doubt about a write.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.outcome, Outcome::Unknown(_)) && !self.request.is_read()
    }
}

/// What one watcher saw, on any number of nodes, between two losses of history.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub prefix: String,
    /// It was promised every event after this revision...
    pub after: u64,
    /// ...up to and including this one.
    pub through: u64,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub revision: u64,
    pub key: String,
    /// The value and the token after a put of an integer.
    pub put: Option<(i64, u64)>,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.workload.prefix(), self.number)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { worker, via, key, request, outcome, call_us, return_us } = self;
        write!(f, "{call_us}..{return_us} {key} worker {worker} {via:?} {request:?} -> {outcome:?}")
    }
}
