//! A row of the command table, and the words that rows are written in.

use bytes::Bytes;
use nxkv_machine::Denied;

use super::{
    invocation::{Invocation, Parsed, Settings},
    parsed::ParsedCommand,
};
use crate::{
    Host,
    limits::{COSTLY_WEIGHT, HEAVY_WEIGHT},
    protocol::Value,
};

/// COMMAND calls it `readonly`.
pub(crate) const READ: u8 = 1;
/// A read-only script may not call it.
pub(crate) const WRITE: u8 = 2;
pub(crate) const NO_SCRIPT: u8 = 4;
/// Allowed before AUTH.
pub(crate) const NO_AUTH: u8 = 8;
/// It counts as [`COSTLY_WEIGHT`] commands.
pub(super) const COSTLY: u8 = 16;
/// It counts as [`HEAVY_WEIGHT`] commands.
pub(super) const HEAVY: u8 = 32;
pub(crate) const NO_MULTI: u8 = 64;

/// Which arguments are keys: the first, the last (from the end if negative), and the stride.
pub(crate) type KeyPositions = (i8, i8, i8);
pub(super) const NONE: KeyPositions = (0, 0, 0);
pub(super) const ONE: KeyPositions = (1, 1, 1);
pub(super) const TWO: KeyPositions = (1, 2, 1);
pub(super) const ALL: KeyPositions = (1, -1, 1);
pub(super) const PAIRS: KeyPositions = (1, -1, 2);
/// An argument gives their number.
pub(crate) const COUNTED: KeyPositions = (0, 0, -1);

/// One row of the command table.
pub(crate) struct CommandSpec {
    /// In lower case. A subcommand is `group|name`.
    pub name: &'static str,
    /// The number of words, the name included. If negative, the least number.
    pub arity: i8,
    flags: u8,
    pub keys: KeyPositions,
    behavior: Behavior,
}

/// Who carries a command out.
enum Behavior {
    Handler(Handler),
    Session(SessionCommand),
    /// The next word names a subcommand.
    Group,
}

type Handler = fn(&mut Invocation) -> Parsed;

/// The commands that act on the session itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SessionCommand {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Reset,
    Quit,
    Subscription(SubscriptionVerb, TopicKind),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SubscriptionVerb {
    Subscribe,
    Unsubscribe,
}

/// What the names in a subscription are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicKind {
    Channel,
    Pattern,
}

pub(super) const fn command(
    name: &'static str,
    arity: i8,
    flags: u8,
    keys: KeyPositions,
    handler: Handler,
) -> CommandSpec {
    CommandSpec { name, arity, flags, keys, behavior: Behavior::Handler(handler) }
}

/// A row for a command that has no handler, since the session carries it out.
pub(super) const fn in_session(
    name: &'static str,
    arity: i8,
    flags: u8,
    keys: KeyPositions,
    what: SessionCommand,
) -> CommandSpec {
    CommandSpec { name, arity, flags: flags | NO_SCRIPT, keys, behavior: Behavior::Session(what) }
}

/// A row for a command such as CLIENT, whose subcommands have rows of their own.
pub(super) const fn group(name: &'static str, arity: i8) -> CommandSpec {
    CommandSpec { name, arity, flags: 0, keys: NONE, behavior: Behavior::Group }
}

impl CommandSpec {
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn weight(&self) -> usize {
        match self.flags & (COSTLY | HEAVY) {
            0 => 1,
            COSTLY => COSTLY_WEIGHT,
            _ => HEAVY_WEIGHT,
        }
    }

    /// The first key of a request, where no option has to be read to find it.
    pub fn first_key<'a>(&self, args: &'a [Bytes]) -> Option<&'a Bytes> {
        match self.keys {
            COUNTED if self.name.starts_with("eval") => {
                args.get(3).filter(|_| matches!(args[2].first(), Some(b'1'..=b'9')))
            }
            (first @ 1.., _, _) => args.get(first as usize),
            _ => None,
        }
    }

    pub fn session_command(&self) -> Option<SessionCommand> {
        if let Behavior::Session(command) = self.behavior { Some(command) } else { None }
    }

    /// Whether it may change who the connection is.
    pub fn logs_in(&self) -> bool {
        self.has(NO_AUTH) && self.session_command().is_none()
    }

    pub fn is_group(&self) -> bool {
        matches!(self.behavior, Behavior::Group)
    }

    /// Whether a request may have so many words.
    pub fn takes(&self, words: usize) -> bool {
        let least = usize::from(self.arity.unsigned_abs());
        if self.arity < 0 { words >= least } else { words == least }
    }

    /// Reads the arguments. Bad ones make a command that replies with the error.
    ///
    /// Every command comes this way, whether alone, in a MULTI or in a script. So this is where what it
    /// would do is held against the caller's rights.
    pub fn parse(
        &self,
        args: &[Bytes],
        settings: &mut Settings,
        host: &dyn Host,
    ) -> Result<ParsedCommand, Denied> {
        let command = match self.behavior {
            Behavior::Handler(handler) => {
                handler(&mut Invocation { name: self.name, args, settings, host })
                    .unwrap_or_else(ParsedCommand::Reply)
            }
            // It was queued in a MULTI, and EXEC forgets the watched keys anyway.
            Behavior::Session(SessionCommand::Unwatch) => ParsedCommand::Reply(Value::OK),
            Behavior::Session(_) | Behavior::Group => unreachable!("{} has no handler", self.name),
        };
        command.check_rights(&settings.principal).map(|()| command)
    }
}
