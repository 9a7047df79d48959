//! Making a Redis reply from the state machine's replies.

use std::fmt;

use nxkv_machine::command::{Item, Outcome, Refusal, Reply, ValueType, outcome};

use super::errors::{invalid_expire_time, refusal, refusal_about};
use crate::protocol::Value;

/// A function from the replies to some operations, one each, to the reply for the client.
///
/// It may be called more than once, since a command that runs among scripts may have to run again.
pub struct ReplyBuilder {
    /// If set, a refusal of any operation is this command's error, and `build` is not called.
    command: Option<&'static str>,
    /// The type that the command is for, which decides how a refusal is worded.
    pub(super) subject: ValueType,
    /// A function or closure that captures nothing has no size, and boxing it allocates nothing.
    build: Box<BuildFn>,
}

type BuildFn = dyn Fn(&[Reply]) -> Value + Send + Sync;

impl ReplyBuilder {
    pub(super) fn new(
        command: &'static str,
        build: impl Fn(&[Reply]) -> Value + Send + Sync + 'static,
    ) -> Self {
        Self { command: Some(command), subject: ValueType::String, build: Box::new(build) }
    }

    /// For a command to which a key of another type is no error.
    pub(super) fn allowing_wrong_type(
        build: impl Fn(&[Reply]) -> Value + Send + Sync + 'static,
    ) -> Self {
        let build = move |replies: &[Reply]| {
            let mut refusals = replies.iter().map(Reply::refusal);
            let refused = refusals.find(|it| !matches!(it, Refusal::None | Refusal::WrongType));
            refused.map_or_else(|| build(replies), refusal)
        };
        Self { command: None, subject: ValueType::String, build: Box::new(build) }
    }

    /// Gives `value` whatever the replies are.
    pub(crate) fn constant(value: Value) -> Self {
        Self { command: None, subject: ValueType::String, build: Box::new(move |_| value.clone()) }
    }

    /// Gives an array, as EXEC does. Each element is built from the next so many replies.
    pub(crate) fn array(elements: Vec<(usize, ReplyBuilder)>) -> Self {
        let build = move |mut replies: &[Reply]| {
            let values = elements.iter().map(|(count, element)| {
                element.build(replies.split_off(..*count).expect("each operation has a reply"))
            });
            let array = Value::Array(values.collect());
            assert!(replies.is_empty(), "each reply belongs to a command");
            array
        };
        Self { command: None, subject: ValueType::String, build: Box::new(build) }
    }

    /// The reply to a transaction of this builder's operations.
    pub fn for_outcome(&self, outcome: &Outcome) -> Value {
        match outcome.kind() {
            outcome::Kind::Done => self.build(&outcome.replies),
            outcome::Kind::GuardFailed => Value::NullArray,
            outcome::Kind::Refused | outcome::Kind::Deferred => refusal(outcome.refusal()),
        }
    }

    pub(crate) fn build(&self, replies: &[Reply]) -> Value {
        let Some(command) = self.command else { return (self.build)(replies) };
        match replies.iter().map(Reply::refusal).find(|refusal| *refusal != Refusal::None) {
            Some(Refusal::TtlTooLong) => invalid_expire_time(command),
            Some(refused) => refusal_about(self.subject, refused),
            None => (self.build)(replies),
        }
    }
}

impl fmt::Debug for ReplyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ReplyBuilder").field("command", &self.command).finish_non_exhaustive()
    }
}

pub(super) fn ok(_: &Reply) -> Value {
    Value::OK
}

/// 1 if the operation took effect, and otherwise 0.
pub(super) fn done(reply: &Reply) -> Value {
    Value::Integer(reply.done.into())
}

/// The operation's number: a count, a length or a counter's new value.
pub(super) fn counted(reply: &Reply) -> Value {
    Value::Integer(reply.number)
}

/// For a command on strings whose operation inspects a key of any type.
pub(super) fn of_string(reply: &Reply, absent: Value, build: impl Fn(&Item) -> Value) -> Value {
    match &reply.item {
        None => absent,
        Some(item) if item.r#type() == ValueType::String => build(item),
        Some(_) => refusal(Refusal::WrongType),
    }
}
