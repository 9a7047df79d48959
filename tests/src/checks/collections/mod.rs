//! The checks of queues, the hash lock and subscribers.

pub mod hash_lock;
pub mod queues;
pub mod subscribers;

use super::{Verdict, Violation};
use crate::history::{
    Outcome,
    collections::{Call, History},
};

pub fn check(history: &History) -> Verdict {
    if let Some(odd) = history.calls.iter().find(|it| matches!(it.outcome, Outcome::Nonsense(_))) {
        return fail("no fault excuses this", &[odd]);
    }
    queues::check(history)?;
    hash_lock::check(history)?;
    subscribers::check(history)?;
    // A workload that does nothing breaks no other check.
    match history.work().into_iter().find(|&(_, count)| count == 0) {
        Some((work, _)) => fail(format!("there were no {work}"), &[]),
        None => Ok(()),
    }
}

fn fail(what: impl Into<String>, calls: &[&Call]) -> Verdict {
    let what = calls.iter().fold(what.into(), |text, call| format!("{text}\n  {call}"));
    Err(Violation { key: None, what })
}
