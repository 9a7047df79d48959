//! Telling a call that is slow from one that is stuck.
//!
//! A backup or a check reads the whole state, so no fixed time limit suits it. Nodes count the
//! records that they have read, and the client watches those counts while it waits for its answer.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use tokio::time::{sleep, timeout};

use crate::{Error, Outcome, Result, limits::STALL_POLL_INTERVAL_MAX};

/// How many records each node that is at work has read, by its id.
pub type RecordsRead = BTreeMap<u64, u64>;

/// Awaits `call` for as long as some node is at work, and none stands still for `patience`.
pub async fn unless_stalled<T, F>(
    address: &str,
    patience: Duration,
    call: impl Future<Output = Result<T>>,
    mut poll: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = RecordsRead>,
{
    let watch = async {
        let mut last = RecordsRead::new();
        loop {
            let mut stuck = None;
            let advance = async {
                loop {
                    sleep(STALL_POLL_INTERVAL_MAX.min(patience / 8)).await;
                    let now = poll().await;
                    stuck = now.keys().copied().find(|id| last.get(id) == now.get(id));
                    if stuck.is_none() && !now.is_empty() {
                        return now;
                    }
                }
            };
            match timeout(patience, advance).await {
                Ok(now) => last = now,
                Err(_) => {
                    let who = stuck.map_or(address.to_owned(), |id| format!("node {id}"));
                    return Err::<Infallible, _>(stalled(&who, patience));
                }
            }
        }
    };
    tokio::select! {
        biased;
        result = call => result,
        Err(error) = watch => Err(error),
    }
}

pub fn stalled(who: &str, patience: Duration) -> Error {
    Error::unavailable(Outcome::NotApplied, format!("{who} made no progress for {patience:?}"))
}
