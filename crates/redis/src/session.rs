//! One connection's state: its settings, its open MULTI, its watched keys and its subscriptions.
//!
//! Requests may be accepted ahead of their replies, which is what lets a pipeline share a commit. The
//! exception is a request whose result changes the session, as only then is the next one's meaning known:
//!
//! ```text
//! accept(SET a 1)    accept(WATCH k)    has_pending_change(): accept no more for now
//! settle(OK)         settle(OK, with the outcome)    k is watched from that outcome's revision
//! accept(MULTI) ...
//! ```

use std::{mem, sync::Arc};

use bytes::Bytes;
use nxkv_machine::{Principal, command::Outcome, op};

use crate::{
    Host, SessionState,
    commands::{
        ParsedCommand, ReplyBuilder, Settings, no_auth, no_permission,
        spec::{CommandSpec, NO_AUTH, NO_MULTI, SessionCommand, SubscriptionVerb, TopicKind},
        table::{self, LookupError},
    },
    dispatch::{Dispatch, permit},
    protocol::{Request, RespVersion, Value},
    subscriptions::{SubscriptionChange, Subscriptions},
    transactions::{MultiQueue, WatchedKeys, discarded},
};

/// An accepted request's place among the replies. It is handed back to [`RedisSession::settle`].
#[derive(Debug)]
pub struct ReplySlot {
    /// The command's name in the table, or `unknown`.
    pub command: &'static str,
    /// Its first key, should it prove slow.
    pub key: Option<Bytes>,
    /// What it costs to run, counted in simple commands.
    pub weight: usize,
    /// The version in force when it was accepted. A HELLO behind it may have changed the session's since.
    protocol: RespVersion,
    /// The session's pending change waits for this reply.
    is_awaited: bool,
}

/// What one connection has set up with the commands so far.
pub struct RedisSession {
    host: Arc<dyn Host>,
    settings: Settings,
    queue: Option<MultiQueue>,
    watched: WatchedKeys,
    subscriptions: Subscriptions,
    pending: Option<PendingChange>,
    closed: bool,
}

/// A change to the session that depends on the last command's reply.
enum PendingChange {
    /// The keys to watch, from the revision at which they were read.
    Watch(Vec<Bytes>),
    /// The settings that an EXEC leaves if it runs, as after a queued SELECT, and the watched keys to put
    /// back if it fails.
    Exec(Settings, WatchedKeys),
    Subscriptions(SubscriptionChange),
    /// An AUTH or HELLO, which runs once all before it have been answered.
    LogIn(&'static CommandSpec, Vec<Bytes>),
    /// A RESET, which does the same. So all requests that are unanswered together have one principal.
    Reset,
}

impl RedisSession {
    /// `id` is what CLIENT ID reports.
    pub fn new(host: Arc<dyn Host>, id: u64) -> RedisSession {
        RedisSession {
            settings: Settings::new(id, &*host),
            host,
            queue: None,
            watched: WatchedKeys::default(),
            subscriptions: Subscriptions::default(),
            pending: None,
            closed: false,
        }
    }

    /// The version that the connection speaks now.
    pub fn protocol(&self) -> RespVersion {
        self.settings.protocol
    }

    pub fn is_authenticated(&self) -> bool {
        self.settings.authenticated
    }

    /// Who the requests are from that have been accepted, and not yet settled.
    pub fn principal(&self) -> &Arc<Principal> {
        &self.settings.principal
    }

    pub fn is_subscribed(&self) -> bool {
        !self.subscriptions.is_empty()
    }

    /// Brings `state` up to date, and tells whether the connection has a new principal or name.
    pub fn describe(&self, state: &mut SessionState) -> bool {
        (state.channels, state.patterns) = self.subscriptions.counts();
        state.queued = self.queue.as_ref().map(MultiQueue::queued);
        self.settings.describe(state)
    }

    /// Whether the client has sent QUIT.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether the last request's reply must pass through [`Self::settle`] before another is accepted.
    pub fn has_pending_change(&self) -> bool {
        self.pending.is_some()
    }

    /// The memory that queued commands and watched keys take.
    pub fn held_bytes(&self) -> usize {
        self.queue.as_ref().map_or(0, MultiQueue::held_bytes) + self.watched.held_bytes()
    }

    /// Takes the next request. It must take effect after the requests before it.
    pub fn accept(&mut self, request: Request) -> (ReplySlot, Dispatch) {
        assert!(self.pending.is_none(), "the last reply has not been settled");
        let (spec, key, dispatch) = self.route(request);
        let ops = if let Dispatch::Txn(planned) = &dispatch { planned.txn.ops.len() } else { 0 };
        let slot = ReplySlot {
            command: spec.map_or("unknown", |spec| spec.name),
            key,
            weight: spec.map_or(1, CommandSpec::weight).max(ops),
            protocol: self.settings.protocol,
            is_awaited: self.pending.is_some(),
        };
        (slot, dispatch)
    }

    /// Takes the result of a request, with its transaction's outcome if it had one. Gives the reply to
    /// send, and the version to send it in.
    pub fn settle(
        &mut self,
        slot: ReplySlot,
        result: Value,
        outcome: Option<&Outcome>,
    ) -> (Value, RespVersion) {
        if !slot.is_awaited {
            return (result, slot.protocol);
        }
        let reply = match self.pending.take().expect("a change is pending until its reply comes") {
            PendingChange::Watch(keys) => self.settle_watch(&keys, result, outcome),
            PendingChange::Subscriptions(_) | PendingChange::LogIn(..)
                if matches!(result, Value::Error(_)) =>
            {
                result
            }
            PendingChange::LogIn(spec, args) => self.log_in(spec, &args),
            PendingChange::Reset => {
                *self = RedisSession::new(self.host.clone(), self.settings.id);
                result
            }
            PendingChange::Subscriptions(change) => self.subscriptions.confirm(change),
            PendingChange::Exec(settings, watched) => {
                match result {
                    Value::Array(_) => self.settings = settings,
                    // The client may send the transaction again, and its guards must then still stand.
                    Value::Error(_) => self.watched = watched,
                    _ => {}
                }
                result
            }
        };
        (reply, self.settings.protocol)
    }

    /// What a connection watches or subscribes to was allowed to one user, and is not for the next.
    fn log_in(&mut self, spec: &CommandSpec, args: &[Bytes]) -> Value {
        let mut settings = self.settings.clone();
        let Ok(ParsedCommand::Reply(reply)) = spec.parse(args, &mut settings, &*self.host) else {
            unreachable!("a login touches no key")
        };
        if settings.principal.user_id != self.principal().user_id {
            if self.is_subscribed() {
                return Value::err("a connection cannot change its user while it is subscribed");
            }
            if !self.watched.is_empty() {
                self.watched.fail();
            }
        }
        self.settings = settings;
        reply
    }

    fn settle_watch(&mut self, keys: &[Bytes], result: Value, outcome: Option<&Outcome>) -> Value {
        let added = match result {
            Value::Error(_) => Err(result),
            _ => {
                let revision = outcome.expect("a WATCH that succeeded has an outcome").revision;
                self.watched.add(self.settings.db, keys, revision)
            }
        };
        let Err(error) = added else { return Value::OK };
        self.watched.fail();
        error
    }

    fn route(
        &mut self,
        request: Request,
    ) -> (Option<&'static CommandSpec>, Option<Bytes>, Dispatch) {
        let args = match request {
            Request::Command(args) => args,
            Request::TooLarge { is_watch } => {
                if is_watch {
                    self.watched.fail();
                }
                let error = Value::err("request is over the limit of 4 MiB or 32,768 arguments");
                return (None, None, self.refuse(error));
            }
        };
        match table::find(&args) {
            Ok(spec) => (Some(spec), spec.first_key(&args).cloned(), self.run(spec, args)),
            Err(LookupError::Arity(spec))
                if spec.session_command() == Some(SessionCommand::Exec) =>
            {
                (self.queue, self.watched) = Default::default();
                (Some(spec), None, discarded("wrong number of arguments for 'exec' command"))
            }
            Err(unknown) => (None, None, self.refuse(unknown.error(&args))),
        }
    }

    fn run(&mut self, spec: &'static CommandSpec, args: Vec<Bytes>) -> Dispatch {
        if !self.settings.authenticated && !spec.has(NO_AUTH) {
            return self.refuse(no_auth());
        }
        if self.is_subscribed()
            && self.settings.protocol == RespVersion::Resp2
            && let Some(reply) = reply_to_subscriber(spec, &args)
        {
            return Dispatch::Reply(reply);
        }
        match (spec.session_command(), &mut self.queue) {
            (None, Some(_)) if spec.has(NO_MULTI) => self.refuse(not_in_multi()),
            (None | Some(SessionCommand::Unwatch), Some(queue)) => match queue.push(spec, args) {
                Ok(()) => Dispatch::Reply(Value::status("QUEUED")),
                Err(error) => self.refuse(error),
            },
            (None, None) if spec.logs_in() => {
                self.pending = Some(PendingChange::LogIn(spec, args.clone()));
                Dispatch::LogIn(args)
            }
            (None, None) => match spec.parse(&args, &mut self.settings, &*self.host) {
                Ok(command) => Dispatch::command(command, self.principal()),
                Err(denied) => Dispatch::Reply(no_permission(denied)),
            },
            (Some(command), _) => self.run_own(command, args),
        }
    }

    fn run_own(&mut self, command: SessionCommand, mut args: Vec<Bytes>) -> Dispatch {
        let error = |text: &str| Dispatch::Reply(Value::err(text));
        let in_multi = self.queue.is_some();
        match (command, in_multi) {
            (SessionCommand::Multi, true) => return error("MULTI calls can not be nested"),
            (SessionCommand::Multi, false) => self.queue = Some(MultiQueue::default()),
            (SessionCommand::Exec, _) => {
                return self
                    .queue
                    .take()
                    .map_or(error("EXEC without MULTI"), |queue| self.exec(queue));
            }
            (SessionCommand::Discard, false) => return error("DISCARD without MULTI"),
            (SessionCommand::Discard | SessionCommand::Unwatch, _) => {
                (self.queue, self.watched) = Default::default()
            }
            (SessionCommand::Watch, true) => return error("WATCH inside MULTI is not allowed"),
            (SessionCommand::Watch, false) => {
                let keys = args.split_off(1);
                // Reading the keys expires any that are overdue, which must not count as a change.
                let ops =
                    keys.iter().map(|key| op::inspect(self.settings.db, key.clone())).collect();
                self.pending = Some(PendingChange::Watch(keys));
                return permit(op::txn(ops), self.principal())
                    .map_or_else(Dispatch::Reply, |txn| {
                        Dispatch::txn(txn, ReplyBuilder::constant(Value::OK))
                    });
            }
            (SessionCommand::Reset, _) => {
                self.pending = Some(PendingChange::Reset);
                return Dispatch::Reset(Value::status("RESET"));
            }
            (SessionCommand::Subscription(..), true) => return self.refuse(not_in_multi()),
            (SessionCommand::Subscription(verb, kind), false) => {
                return self.subscription(verb, kind, &args[1..]);
            }
            (SessionCommand::Quit, _) => self.closed = true,
        }
        Dispatch::Reply(Value::OK)
    }

    fn subscription(
        &mut self,
        verb: SubscriptionVerb,
        kind: TopicKind,
        names: &[Bytes],
    ) -> Dispatch {
        match self.subscriptions.plan(verb, kind, names, &self.settings.principal) {
            Ok(change) if change.subscribes || self.is_subscribed() => {
                self.pending = Some(PendingChange::Subscriptions(change.clone()));
                Dispatch::Subscriptions(change)
            }
            Ok(nothing) => Dispatch::Reply(self.subscriptions.confirm(nothing)),
            Err(error) => Dispatch::Reply(error),
        }
    }

    fn exec(&mut self, queue: MultiQueue) -> Dispatch {
        let mut settings = self.settings.clone();
        let watched = mem::take(&mut self.watched);
        let dispatch = queue.exec(&watched, &mut settings, &*self.host);
        let changes_session = settings != self.settings || !watched.is_empty();
        if changes_session && !matches!(dispatch, Dispatch::Reply(_)) {
            self.pending = Some(PendingChange::Exec(settings, watched));
        }
        dispatch
    }

    /// Replies with an error that also aborts the open MULTI, if there is one: its EXEC will run nothing.
    fn refuse(&mut self, error: Value) -> Dispatch {
        self.queue.iter_mut().for_each(MultiQueue::abort);
        Dispatch::Reply(error)
    }
}

fn not_in_multi() -> Value {
    Value::err("Command not allowed inside a transaction")
}

/// In RESP2 a reply could pass for a message, so a subscriber may send few commands. `None` for those
/// that run as usual.
pub(crate) fn reply_to_subscriber(spec: &CommandSpec, args: &[Bytes]) -> Option<Value> {
    use SessionCommand::{Quit, Reset, Subscription};
    match (spec.session_command(), spec.name) {
        (Some(Subscription(..) | Reset | Quit), _) => None,
        (_, "ping") if args.len() > 2 => None,
        (_, "ping") => {
            let echo = args.get(1).cloned().unwrap_or_default();
            Some(Value::Array(vec![Value::bulk("pong"), Value::Bulk(echo)]))
        }
        (_, name) => Some(Value::err(format!(
            "Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
             are allowed in this context"
        ))),
    }
}
