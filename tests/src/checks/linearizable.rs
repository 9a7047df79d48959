//! Each key's operations must have one order that agrees with real time and with the model.
//!
//! Writes that were not applied are left out, so one that did take effect cannot be explained. Nor
//! can a write that took effect twice, an early expiry, or an expired key that came back.

use std::time::Duration;

use porcupine_rs::{CheckResult, LinearizationInfo, Model};

use super::{Verdict, Violation, by_key, model::State};
use crate::history::{History, Key, Operation, Workload};

/// For the search of one key.
pub const TIME_MAX: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct KeyModel;

impl Model for KeyModel {
    type State = State;
    type Op = Operation;
    type Metadata = ();

    fn init() -> State {
        State::default()
    }

    fn step(state: &State, op: &Operation) -> (bool, State) {
        state.after(op).map_or((false, *state), |next| (true, next))
    }

    fn describe_operation(op: &Operation) -> String {
        format!("{:?} -> {:?} by {:?}", op.request, op.outcome, op.via)
    }
}

pub fn check(history: &History, time_max: Option<Duration>) -> Verdict {
    for (key, operations) in by_key(history) {
        if key.workload == Workload::Fair {
            continue;
        }
        let result = match time_max {
            Some(time) => porcupine_rs::check_operations_timeout(&timed(&operations), time),
            None if porcupine_rs::check_operations(&timed(&operations)) => CheckResult::Ok,
            None => CheckResult::Illegal,
        };
        let what = match result {
            CheckResult::Ok => continue,
            CheckResult::Illegal => format!("{key} is not linearizable"),
            CheckResult::Unknown => format!("the check of {key} timed out"),
        };
        return Err(Violation { key: Some(key), what });
    }
    Ok(())
}

/// The longest orders that could be found for one key, to be drawn.
pub fn explain(history: &History, key: Key) -> LinearizationInfo<KeyModel> {
    let operations = by_key(history).remove(&key).unwrap_or_default();
    porcupine_rs::check_operations_info_timeout(&timed(&operations), Duration::from_secs(10)).1
}

fn timed(operations: &[&Operation]) -> Vec<porcupine_rs::Operation<KeyModel>> {
    let end_us = operations.iter().map(|op| op.return_us).max().unwrap_or(0) + 1;
    let possible = operations.iter().filter(|op| op.reply().is_some() || op.is_in_doubt());
    possible
        .map(|&op| porcupine_rs::Operation {
            client_id: Some(op.worker),
            call_time: op.call_us,
            return_time: if op.is_in_doubt() { end_us } else { op.return_us },
            op: op.clone(),
            metadata: None,
        })
        .collect()
}
