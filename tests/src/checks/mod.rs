//! Decides whether a history keeps nxkv's promises. Nothing here uses nxkv's own code, and each check
//! is shown, in `tests/faults/checkers.rs` and `collection_checkers.rs`, to reject histories that break it.

pub mod collections;
pub mod linearizable;
pub mod locks;
pub mod model;
pub mod tokens;
pub mod watches;

use std::{collections::BTreeMap, fmt, time::Duration};

use crate::history::{AT_A_LIMIT, History, Key, Operation, Outcome};

#[derive(Debug)]
pub struct Violation {
    /// The key to look at, if there is one.
    pub key: Option<Key>,
    pub what: String,
}

pub type Verdict = Result<(), Violation>;

/// The promises were kept, and not by doing little.
pub fn check(history: &History) -> Verdict {
    promises(history, Some(linearizable::TIME_MAX))?;
    history.collections.iter().try_for_each(collections::check_work)?;
    mostly_answered(history)
}

/// `search_time_max` is for each key.
pub fn promises(history: &History, search_time_max: Option<Duration>) -> Verdict {
    sensible(history)?;
    tokens::check(history)?;
    locks::check(history)?;
    watches::check(history)?;
    history.collections.iter().try_for_each(|it| collections::check(it, history.may_be_full))?;
    linearizable::check(history, search_time_max)
}

fn sensible(history: &History) -> Verdict {
    let is_odd = |op: &&Operation| match &op.outcome {
        Outcome::Nonsense(_) => true,
        Outcome::NotApplied(why) | Outcome::Unknown(why) => {
            why.starts_with(AT_A_LIMIT) && !history.may_be_full && !history.may_evict
        }
        Outcome::Full => !history.may_be_full || op.request.needs_no_room(),
        Outcome::Answered { .. } => false,
    };
    let odd = history.operations.iter().find(is_odd);
    odd.map_or(Ok(()), |op| Err(Violation::of("no fault excuses this", &[op])))
}

/// A cluster that refuses everything breaks no other check.
fn mostly_answered(history: &History) -> Verdict {
    let all = history.operations.len();
    let answered = history.operations.iter().filter(|op| op.reply().is_some()).count();
    if answered > all / 2 {
        return Ok(());
    }
    Err(Violation { key: None, what: format!("only {answered} of {all} operations were answered") })
}

fn by_key(history: &History) -> BTreeMap<Key, Vec<&Operation>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    history.operations.iter().for_each(|op| keys.entry(op.key).or_default().push(op));
    keys
}

impl Violation {
    pub fn of(what: &str, operations: &[&Operation]) -> Self {
        let what = operations.iter().fold(format!("{what}:"), |text, op| format!("{text}\n  {op}"));
        Self { key: operations.last().map(|op| op.key), what }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)
    }
}
