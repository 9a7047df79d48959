//! One connection's state: its settings, its open MULTI and its watched keys.

use std::{mem, sync::Arc};

use bytes::Bytes;
use nxkv_machine::op;

use crate::{
    Action, Host, Protocol, Request, Value, Work,
    commands::Settings,
    multi::{self, Queue, Watched},
    table::{self, Command, Control, Unknown},
    work::Form,
};

pub struct Session {
    host: Arc<dyn Host>,
    settings: Settings,
    queue: Option<Queue>,
    watched: Watched,
    unsettled: Option<Unsettled>,
    closed: bool,
}

/// A change to the session that depends on the last command's reply.
enum Unsettled {
    Watch(Vec<Bytes>),
    /// An EXEC may not run. It has watched keys, or holds a command such as SELECT.
    Exec(Settings, Watched),
}

impl Session {
    /// `id` is what CLIENT ID reports.
    pub fn new(host: Arc<dyn Host>, id: u64) -> Session {
        Session {
            settings: Settings::new(id, &*host),
            host,
            queue: None,
            watched: Watched::default(),
            unsettled: None,
            closed: false,
        }
    }

    /// The protocol for the reply to the last request.
    pub fn protocol(&self) -> Protocol {
        self.settings.protocol
    }

    pub fn is_authenticated(&self) -> bool {
        self.settings.authenticated
    }

    /// Whether the client has sent QUIT.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether the last request's reply must pass through [`Self::settle`] before another is accepted.
    pub fn is_unsettled(&self) -> bool {
        self.unsettled.is_some()
    }

    /// The memory that queued commands and watched keys take.
    pub fn held_bytes(&self) -> usize {
        self.queue.as_ref().map_or(0, Queue::held_bytes) + self.watched.held_bytes()
    }

    /// Takes the next request. Its work must take effect after that of the requests before it.
    pub fn accept(&mut self, request: Request) -> Action {
        assert!(self.unsettled.is_none(), "the last reply has not been settled");
        if request == (Request::TooLarge { is_watch: true }) {
            self.watched.fail();
        }
        let Request::Command(args) = request else {
            let error = Value::err("request is over the limit of 4 MiB or 32,768 arguments");
            return Action { command: "unknown", weight: 1, work: self.refuse(error) };
        };
        let (command, work) = match table::find(&args) {
            Ok(command) => (Some(command), self.run(command, args)),
            Err(Unknown::Arity(command)) if command.control() == Some(Control::Exec) => {
                (self.queue, self.watched) = Default::default();
                (Some(command), multi::discarded("wrong number of arguments for 'exec' command"))
            }
            Err(unknown) => (None, self.refuse(unknown.error(&args))),
        };
        let ops = if let Work::Txn(txn, _) = &work { txn.ops.len() } else { 0 };
        let weight = command.map_or(1, Command::weight).max(ops);
        Action { command: command.map_or("unknown", |command| command.name), weight, work }
    }

    /// Takes the result of the last request's work, and gives the reply to send.
    pub fn settle(&mut self, result: Value) -> Value {
        match (self.unsettled.take(), result) {
            (Some(Unsettled::Watch(keys)), result) => {
                let added = match result {
                    Value::Integer(since) => {
                        self.watched.add(self.settings.db, &keys, since as u64)
                    }
                    error => Err(error),
                };
                added.inspect_err(|_| self.watched.fail()).err().unwrap_or(Value::OK)
            }
            (Some(Unsettled::Exec(settings, _)), ran @ Value::Array(_)) => {
                self.settings = settings;
                ran
            }
            // The client may send the transaction again, and its guards must then still stand.
            (Some(Unsettled::Exec(_, watched)), failed @ Value::Error(_)) => {
                self.watched = watched;
                failed
            }
            (_, result) => result,
        }
    }

    fn run(&mut self, command: &'static Command, args: Vec<Bytes>) -> Work {
        if !self.settings.authenticated && !command.has(table::NO_AUTH) {
            return self.refuse(Value::error("NOAUTH Authentication required."));
        }
        match (command.control(), &mut self.queue) {
            (None | Some(Control::Unwatch), Some(queue)) => match queue.push(command, args) {
                Ok(()) => Work::Reply(Value::status("QUEUED")),
                Err(error) => self.refuse(error),
            },
            (None, None) => Work::alone(command.step(&args, &mut self.settings, &*self.host)),
            (Some(control), _) => self.control(control, args),
        }
    }

    fn control(&mut self, control: Control, mut args: Vec<Bytes>) -> Work {
        let error = |text: &str| Work::Reply(Value::err(text));
        match (control, self.queue.is_some()) {
            (Control::Multi, true) => return error("MULTI calls can not be nested"),
            (Control::Multi, false) => self.queue = Some(Queue::default()),
            (Control::Exec, _) => {
                return self
                    .queue
                    .take()
                    .map_or(error("EXEC without MULTI"), |queue| self.exec(queue));
            }
            (Control::Discard, false) => return error("DISCARD without MULTI"),
            (Control::Discard | Control::Unwatch, _) => {
                (self.queue, self.watched) = Default::default()
            }
            (Control::Watch, true) => return error("WATCH inside MULTI is not allowed"),
            (Control::Watch, false) => {
                let keys = args.split_off(1);
                // Reading the keys expires any that are overdue, which must not count as a change.
                let ops =
                    keys.iter().map(|key| op::inspect(self.settings.db, key.clone())).collect();
                self.unsettled = Some(Unsettled::Watch(keys));
                return Work::checked(op::txn(ops), Form::Revision);
            }
            (Control::Reset, _) => {
                *self = Session::new(self.host.clone(), self.settings.id);
                return Work::Reply(Value::status("RESET"));
            }
            (Control::Quit, _) => self.closed = true,
        }
        Work::Reply(Value::OK)
    }

    fn exec(&mut self, queue: Queue) -> Work {
        let mut settings = self.settings.clone();
        let watched = mem::take(&mut self.watched);
        let work = queue.exec(&watched, &mut settings, &*self.host);
        let has_stake = settings != self.settings || !watched.is_empty();
        if has_stake && !matches!(work, Work::Reply(_)) {
            self.unsettled = Some(Unsettled::Exec(settings, watched));
        }
        work
    }

    fn refuse(&mut self, error: Value) -> Work {
        self.queue.iter_mut().for_each(Queue::spoil);
        Work::Reply(error)
    }
}
