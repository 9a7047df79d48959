//! Tokens never repeat or fall, across all keys: one that is asked for after another was received is
//! higher.

use super::{Verdict, Violation};
use crate::history::{History, Operation};

pub fn check(history: &History) -> Verdict {
    let mut grants: Vec<_> = history.operations.iter().filter(|op| op.token().is_some()).collect();
    grants.sort_by_key(|op| op.token());
    if let Some(pair) = grants.windows(2).find(|pair| pair[0].token() == pair[1].token()) {
        return Err(Violation::of("a token was given twice", pair));
    }
    // Of those with lower tokens, the one that was sent last.
    let mut latest: Option<&Operation> = None;
    for op in grants {
        match latest {
            Some(lower) if op.return_us < lower.call_us => {
                return Err(Violation::of("a token fell", &[op, lower]));
            }
            Some(lower) if lower.call_us >= op.call_us => {}
            _ => latest = Some(op),
        }
    }
    Ok(())
}
