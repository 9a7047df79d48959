//! Each element that is pushed ends in one place, and elements leave a queue in the order they came.
//!
//! A pop whose outcome is unknown may have taken an element with it, so each excuses one that is
//! missing from its queue. A move of unknown outcome excuses none: the element is in one list or the other.

use std::collections::{BTreeMap, HashMap};

use super::{Verdict, fail};
use crate::history::collections::{Action, Call, History, Remains, Take};

#[derive(Default)]
struct Queue<'a> {
    /// Those that may have been applied, by element.
    pushes: BTreeMap<i64, &'a Call>,
    pops: Vec<&'a Call>,
    moves: Vec<&'a Call>,
}

pub fn check(history: &History) -> Verdict {
    let mut queues: BTreeMap<_, _> =
        history.remains.keys().map(|&queue| (queue, Queue::default())).collect();
    for call in history.calls.iter().filter(|call| call.may_have_applied()) {
        match call.action {
            Action::Push { queue, element } => {
                queues.entry(queue).or_default().pushes.insert(element, call);
            }
            Action::Take { queue, way: Take::Blmove } => {
                queues.entry(queue).or_default().moves.push(call)
            }
            Action::Take { queue, .. } => queues.entry(queue).or_default().pops.push(call),
            _ => {}
        }
    }
    let nothing = Remains::default();
    queues.iter().try_for_each(|(number, queue)| {
        let remains = history.remains.get(number).unwrap_or(&nothing);
        queue.check_places(remains)?;
        queue.check_moves(remains)?;
        queue.check_order(remains)
    })
}

impl Queue<'_> {
    /// The calls that pushed or took an element.
    fn calls_of(&self, element: i64) -> Vec<&Call> {
        let takes = self.pops.iter().chain(&self.moves).filter(|it| it.value() == Some(element));
        self.pushes.get(&element).into_iter().chain(takes).copied().collect()
    }

    fn check_places(&self, remains: &Remains) -> Verdict {
        let popped = self.pops.iter().filter_map(|pop| pop.value());
        let mut missing = self.pushes.clone();
        for element in popped.chain(remains.waiting.iter().chain(&remains.moved).copied()) {
            if missing.remove(&element).is_none() {
                let how =
                    if self.pushes.contains_key(&element) { "doubled" } else { "never pushed" };
                return fail(format!("element {element} was {how}"), &self.calls_of(element));
            }
        }
        let lost: Vec<_> = missing.into_values().filter(|push| push.is_answered()).collect();
        let excuses = self.pops.iter().filter(|pop| pop.is_in_doubt()).count();
        if lost.len() > excuses {
            return fail(
                format!("elements were lost, and only {excuses} pops are in doubt"),
                &lost,
            );
        }
        Ok(())
    }

    fn check_moves(&self, remains: &Remains) -> Verdict {
        let mut unclaimed = remains.moved.clone();
        for element in self.moves.iter().filter_map(|call| call.value()) {
            let Some(at) = unclaimed.iter().position(|&moved| moved == element) else {
                let what = format!("element {element} was moved twice, or did not arrive");
                return fail(what, &self.calls_of(element));
            };
            unclaimed.swap_remove(at);
        }
        if unclaimed.len() > self.moves.iter().filter(|call| call.is_in_doubt()).count() {
            return fail(format!("of the elements {unclaimed:?}, some were moved for nobody"), &[]);
        }
        Ok(())
    }

    fn check_order(&self, remains: &Remains) -> Verdict {
        let takes = || self.pops.iter().chain(&self.moves).filter(|take| take.is_answered());
        // Until when each element was certainly in the queue.
        let taken = takes().filter_map(|take| Some((take.value()?, take.call_us)));
        let waiting = remains.waiting.iter().map(|&element| (element, i64::MAX));
        let stayed_us: HashMap<_, _> = taken.chain(waiting).collect();

        for &take in takes() {
            // What was pushed before this moment is ahead of what the call found.
            let (before_us, what) = match take.value().map(|element| self.pushes[&element]) {
                Some(push) if take.return_us < push.call_us => {
                    return fail("an element was taken before it was pushed", &[take, push]);
                }
                Some(push) => (push.call_us, "an element overtook another"),
                None => (take.call_us, "a queue was found empty that held an element"),
            };
            let skipped = self.pushes.iter().find(|(element, push)| {
                push.is_answered()
                    && push.return_us < before_us
                    && stayed_us.get(element).is_some_and(|&until_us| take.return_us < until_us)
            });
            if let Some((&element, _)) = skipped {
                return fail(what, &[self.calls_of(element), vec![take]].concat());
            }
        }
        Ok(())
    }
}
