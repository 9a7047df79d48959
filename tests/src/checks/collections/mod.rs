//! The checks of queues, the hash lock and subscribers.

pub mod hash_lock;
pub mod queues;
pub mod subscribers;

use super::{Verdict, Violation};
use crate::history::{
    Outcome,
    collections::{Action, Call, History},
};

pub fn check(history: &History, may_be_full: bool) -> Verdict {
    let is_odd = |call: &&Call| match call.outcome {
        Outcome::Nonsense(_) => true,
        Outcome::Full => {
            let adds = matches!(call.action, Action::Push { .. } | Action::Lock { .. });
            // One way to publish also counts in a hash.
            !may_be_full || !(adds || matches!(call.action, Action::Publish { .. }))
        }
        _ => false,
    };
    if let Some(odd) = history.calls.iter().find(is_odd) {
        return fail("no fault excuses this", &[odd]);
    }
    queues::check(history)?;
    hash_lock::check(history)?;
    subscribers::check(history)
}

/// A workload that does nothing breaks no other check.
pub fn check_work(history: &History) -> Verdict {
    match history.work().into_iter().find(|&(_, count)| count == 0) {
        Some((work, _)) => fail(format!("there were no {work}"), &[]),
        None => Ok(()),
    }
}

fn fail(what: impl Into<String>, calls: &[&Call]) -> Verdict {
    let what = calls.iter().fold(what.into(), |text, call| format!("{text}\n  {call}"));
    Err(Violation { key: None, what })
}
