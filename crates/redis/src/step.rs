//! What one command asks for, once its arguments have been read.
//!
//! A step means the same wherever it stands: alone, in a MULTI, or in a script.

use bytes::Bytes;
use nxkv_machine::{
    Invalid, check_op,
    command::{Item, Op, Refusal, Reply},
    explain,
};

use crate::{Glob, Lock, Value, number::LongDouble};

#[derive(Debug)]
pub(crate) enum Step {
    /// The reply is known already.
    Reply(Value),
    Ops(Vec<Op>, Reader),
    /// NX.LOCK with WAIT. Where it cannot wait, it tries once.
    Wait(Lock),
    Eval(Eval),
    LoadScript(Bytes),
    IncrByFloat {
        db: u32,
        key: Bytes,
        by: LongDouble,
    },
}

impl Step {
    /// Whether only a program can run it.
    pub fn needs_engine(&self) -> bool {
        matches!(self, Step::Eval(_) | Step::LoadScript(_) | Step::IncrByFloat { .. })
    }

    /// The step for a place where nothing may wait.
    pub fn at_once(self) -> Step {
        match self {
            Step::Wait(lock) => lock.try_once(),
            other => other,
        }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        match self {
            Step::Ops(ops, _) => ops.iter().try_for_each(check_op),
            _ => Ok(()),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Eval {
    pub source: Source,
    pub db: u32,
    /// KEYS, and then ARGV.
    pub args: Vec<Bytes>,
    pub key_count: usize,
    pub read_only: bool,
}

#[derive(Debug)]
pub(crate) enum Source {
    Body(Bytes),
    Sha(Bytes),
}

/// Makes a command's reply from the replies to its operations.
#[derive(Debug)]
pub(crate) struct Reader {
    pub command: &'static str,
    pub shape: Shape,
}

#[derive(Debug)]
pub(crate) enum Shape {
    /// From the first reply.
    First(fn(&Reply) -> Value),
    All(fn(&[Reply]) -> Value),
    /// GETRANGE's bounds.
    Range(i64, i64),
    /// The first if the key is present, and otherwise the second. Redis finds fault with some
    /// arguments only once it has found the key.
    IfPresent(Box<[Value; 2]>),
    /// A page of SCAN. Without a pattern, no key is wanted.
    Page(Option<Box<Glob>>),
    /// KEYS, from a page that must be the only one.
    Keys(Box<Glob>),
    /// NX.TOKEN.
    Token,
    /// NX.LOCK.
    Grant,
}

impl Reader {
    pub fn read(&self, replies: &[Reply]) -> Value {
        match replies.iter().map(Reply::refusal).find(|refusal| *refusal != Refusal::None) {
            Some(Refusal::TtlTooLong) => invalid_expire_time(self.command),
            Some(refused) => refusal(refused),
            None => self.shape.read(replies),
        }
    }
}

impl Shape {
    fn read(&self, replies: &[Reply]) -> Value {
        let first = &replies[0];
        let item = first.item.as_ref();
        let keys = |glob: Option<&Glob>| {
            let keys = first.page.iter().flat_map(|page| &page.items).map(|item| &item.key);
            let wanted = keys.filter(|key| glob.is_some_and(|glob| glob.matches(key)));
            Value::Array(wanted.cloned().map(Value::Bulk).collect())
        };
        match self {
            Shape::First(read) => read(first),
            Shape::All(read) => read(replies),
            Shape::Range(from, to) => Value::Bulk(range(item, *from, *to)),
            Shape::IfPresent(values) => values[usize::from(item.is_none())].clone(),
            Shape::Page(glob) => {
                let cursor = first.page.as_ref().map_or(0, |page| page.next_cursor);
                Value::Array(vec![Value::bulk(cursor.to_string()), keys(glob.as_deref())])
            }
            Shape::Keys(_) if first.page.iter().any(|page| page.next_after.is_some()) => {
                Value::err(
                    "KEYS in a transaction or script is limited to 10,000 keys, 2 MiB of names and \
                 16 MiB of values; use SCAN",
                )
            }
            Shape::Keys(glob) => keys(Some(glob)),
            Shape::Token => item.map_or(Value::Null, |item| Value::Integer(item.token as i64)),
            Shape::Grant if first.done => Value::Integer(first.token as i64),
            Shape::Grant => Value::Null,
        }
    }
}

/// Both bounds are included, and negative ones count from the end.
fn range(item: Option<&Item>, from: i64, to: i64) -> Bytes {
    let Some(Item { value, .. }) = item.filter(|_| !(to < from && from < 0)) else {
        return Bytes::new();
    };
    let length = value.len() as i64;
    let offset = |bound: i64| if bound < 0 { (length + bound).max(0) } else { bound };
    let (from, end) = (offset(from), offset(to).min(length - 1) + 1);
    if from < end { value.slice(from as usize..end as usize) } else { Bytes::new() }
}

/// The error for something that the state machine refused.
pub fn refusal(refusal: Refusal) -> Value {
    match refusal {
        Refusal::Full => Value::error(format!("OOM {}", explain(refusal))),
        _ => Value::err(explain(refusal)),
    }
}

pub(crate) fn invalid_expire_time(command: &str) -> Value {
    Value::err(format!("invalid expire time in '{command}' command"))
}
