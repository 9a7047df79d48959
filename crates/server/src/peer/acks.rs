//! What each follower has acknowledged to this leader, so that one which has lost it is noticed.
//!
//! Raft assumes that this never happens: told of it, openraft fails an assertion or stalls. So the
//! answer is kept from Raft, to which the follower is then unreachable.

use std::{collections::HashMap, time::Duration};

use nxkv_store::{Types, Vote};
use openraft::raft::{AppendError, AppendResult};
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::Status;

pub const LOST_ENTRIES: &str = "it has lost log entries that it had acknowledged, as happens when a \
                                data directory is replaced by an old copy";

/// The highest index that each follower has acknowledged, by its id.
#[derive(Default)]
pub struct Acks(Mutex<HashMap<u64, Ack>>);

struct Ack {
    /// The leader's. Under another, the follower's uncommitted entries may rightly have been replaced.
    vote: Vote,
    index: u64,
    /// When the follower last denied having an entry up to `index`.
    found_lost: Option<Instant>,
}

impl Acks {
    pub fn note(&self, id: u64, vote: Vote, index: u64) {
        let mut acks = self.0.lock();
        match acks.get_mut(&id).filter(|ack| ack.vote == vote) {
            Some(ack) => ack.index = ack.index.max(index),
            None => drop(acks.insert(id, Ack { vote, index, found_lost: None })),
        }
    }

    /// Passes on a follower's answer, unless it denies having an entry that it has acknowledged.
    pub fn check(
        &self,
        id: u64,
        vote: Vote,
        answer: AppendResult<Types>,
    ) -> Result<AppendResult<Types>, Status> {
        match &answer {
            Ok(Some(stored)) => self.note(id, vote, stored.index),
            Err(AppendError::Conflict { log_id, .. }) => {
                let mut acks = self.0.lock();
                let ack = acks.get_mut(&id).filter(|ack| ack.vote == vote);
                if let Some(ack) = ack.filter(|ack| log_id.index <= ack.index) {
                    ack.found_lost = Some(Instant::now());
                    return Err(Status::data_loss(LOST_ENTRIES));
                }
            }
            _ => {}
        }
        Ok(answer)
    }

    pub fn found_lost_within(&self, id: u64, period: Duration) -> bool {
        self.0
            .lock()
            .get(&id)
            .and_then(|ack| ack.found_lost)
            .is_some_and(|at| at.elapsed() < period)
    }
}
