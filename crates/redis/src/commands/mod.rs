//! Each command's arguments, read into a [`Step`].
//!
//! A handler touches no key. It reports faults in the order that Redis does, and with its words.

pub(crate) mod connection;
pub(crate) mod expiry;
pub(crate) mod help;
pub(crate) mod keys;
pub(crate) mod locks;
mod options;
pub(crate) mod scripting;
pub(crate) mod server;
pub(crate) mod strings;

use bytes::Bytes;
use nxkv_machine::{
    command::{Op, Reply, op::Kind},
    op,
};

use crate::{
    Host, Protocol, Value, number,
    step::{Reader, Shape, Step},
};

/// What a connection has chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    pub id: u64,
    pub db: u32,
    pub protocol: Protocol,
    pub name: Bytes,
    pub authenticated: bool,
}

impl Settings {
    pub fn new(id: u64, host: &dyn Host) -> Settings {
        Settings { id, authenticated: !host.requires_token(), ..Settings::default() }
    }
}

/// One use of a command. The table has checked the number of arguments.
pub(crate) struct Call<'a> {
    pub name: &'static str,
    /// The command's name comes first.
    pub args: &'a [Bytes],
    pub settings: &'a mut Settings,
    pub host: &'a dyn Host,
}

type Parsed = Result<Step, Value>;

impl Call<'_> {
    fn db(&self) -> u32 {
        self.settings.db
    }

    fn key(&self) -> Bytes {
        self.args[1].clone()
    }

    /// An operation on the first argument.
    fn op(&self, kind: Kind) -> Op {
        op::new(self.db(), self.key(), kind)
    }

    fn one(&self, op: Op, read: fn(&Reply) -> Value) -> Parsed {
        self.ops(vec![op], Shape::First(read))
    }

    /// The same operation on every argument.
    fn each(&self, make: fn(u32, Bytes) -> Op, read: fn(&[Reply]) -> Value) -> Parsed {
        let ops = self.args[1..].iter().map(|key| make(self.db(), key.clone()));
        self.ops(ops.collect(), Shape::All(read))
    }

    fn ops(&self, ops: Vec<Op>, shape: Shape) -> Parsed {
        Ok(Step::Ops(ops, Reader { command: self.name, shape }))
    }

    /// Replies `error` if the key is present, and otherwise `absent`.
    fn fail_if_present(&self, error: Value, absent: Value) -> Parsed {
        self.ops(
            vec![op::inspect(self.db(), self.key())],
            Shape::IfPresent(Box::new([error, absent])),
        )
    }
}

fn reply(value: Value) -> Parsed {
    Ok(Step::Reply(value))
}

fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

fn integer(word: &[u8]) -> Result<i64, Value> {
    number::integer(word).ok_or_else(|| Value::err("value is not an integer or out of range"))
}

fn syntax_error() -> Value {
    Value::err("syntax error")
}

/// Whether `words` is at most one SYNC or ASYNC. A flush is immediate either way.
fn is_flush_mode(words: &[Bytes]) -> bool {
    words.len() <= 1 && words.iter().all(|word| is(word, "sync") || is(word, "async"))
}

fn ok(_: &Reply) -> Value {
    Value::OK
}

fn done(reply: &Reply) -> Value {
    Value::Integer(reply.done.into())
}

fn counted(reply: &Reply) -> Value {
    Value::Integer(reply.number)
}
