//! One watch, from its start to the reason for its end.

use std::{sync::Arc, time::Duration};

use nxkv_machine::{Event, check_op, op};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{Filter, Node, read::Listing};
use crate::error::Error;

/// With no events, a watcher still hears this often how far it has come.
const PROGRESS: Duration = Duration::from_millis(400);

pub enum Start {
    Now,
    /// The present keys, and then what happens to them.
    WithState,
    /// The first revision to deliver.
    From(u64),
}

/// Events, and the revision up to which all have now been delivered.
pub type Update = (Vec<Event>, u64);

pub struct Watch {
    /// The revision before the first that it delivers.
    pub started_after: u64,
    node: Node,
    id: u64,
    wake: Arc<Notify>,
}

impl Node {
    /// Returns the watch, and the initial state if that was asked for.
    pub async fn watch(
        &self,
        filter: Filter,
        start: Start,
        deadline: Instant,
    ) -> Result<(Watch, Option<Listing>), Error> {
        check_op(&op::get(filter.db, filter.key.clone()))?;
        self.barrier(deadline).await?;
        let present = self.applied.now().summary.revision;
        let (from, state) = match start {
            Start::Now => (present + 1, None),
            Start::From(from) if from <= present + 1 => (from, None),
            Start::From(from) => {
                let message =
                    format!("revision {from} is in the future: the store is at {present}");
                return Err(Error::invalid(message));
            }
            Start::WithState => {
                let state =
                    self.list(filter.db, &filter.key, filter.prefix, true, deadline).await?;
                (state.revision + 1, Some(state))
            }
        };
        let (id, wake) = self.applied.history.add(filter, from)?;
        Ok((Watch { started_after: from - 1, node: self.clone(), id, wake }, state))
    }
}

impl Watch {
    pub async fn next(&self) -> Result<Update, Error> {
        let woken = self.node.stopping.run_until_cancelled(timeout(PROGRESS, self.wake.notified()));
        let _ = woken.await.ok_or_else(Error::stopping)?;
        // An election takes less than this. A node that is cut off must not pass for a quiet one.
        if !self.node.was_in_touch_within(self.node.election_timeout() * 3) {
            return Err(self.node.why_unserved());
        }
        self.node.applied.history.read(self.id)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.node.applied.history.remove(self.id);
    }
}
