//! What happens once an entry is applied: waiters, callers and watchers are told.

use std::{sync::OnceLock, time::Duration};

use nxkv_machine::{Change, Report, Summary, summary};
use nxkv_store::{Observer, State};
use tokio::sync::watch;

use super::{
    clock::ClusterClock,
    digests::Digests,
    history::History,
    waiters::Calls,
    write::{Inbox, Notice},
};
use crate::metrics::Metrics;

pub struct Applied {
    pub origin: u64,
    pub metrics: Metrics,
    /// Moves last, so whoever sees an index here finds all else in step with it.
    pub progress: watch::Sender<Progress>,
    pub clock: ClusterClock,
    pub inbox: Inbox,
    pub calls: Calls,
    pub history: History,
    pub digests: Digests,
    state: OnceLock<State>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub index: u64,
    pub summary: Summary,
}

impl Applied {
    pub fn new() -> Self {
        Self {
            origin: rand::random(),
            metrics: Metrics::new(),
            progress: Default::default(),
            clock: ClusterClock::default(),
            inbox: Inbox::default(),
            calls: Calls::default(),
            history: History::default(),
            digests: Digests::default(),
            state: OnceLock::new(),
        }
    }

    pub fn start_from(&self, state: State) {
        let index = state.read().applied_index();
        self.state.get_or_init(|| state);
        self.installed(index);
    }

    pub fn now(&self) -> Progress {
        *self.progress.borrow()
    }

    fn state(&self) -> &State {
        self.state.get().expect("nothing is applied before the store is open")
    }
}

impl Observer for Applied {
    fn applied(&self, index: u64, leader: (u64, u64), report: Option<Report>) {
        self.clock.applied(leader, report.as_ref().map(|report| report.summary.now_ms));
        let Some(Report { answer, events, wakes, checkpoints, summary }) = report else {
            return self.progress.send_modify(|progress| progress.index = index);
        };

        // Before the replies. A call that had its grant from a reply would be gone by now, and its wake
        // would pass for that of a call that nobody waits on, whose lock is released.
        self.calls.wake(wakes.into_iter().filter(|wake| wake.origin == self.origin));
        if let Some(answer) = answer {
            let count = answer.outcomes.as_ref().map_or(0, Vec::len);
            self.metrics.transactions_applied.inc_by(count as u64);
            if answer.origin == self.origin {
                self.inbox.post(Notice::Answer(answer));
            }
        }
        let expired = events.iter().filter(|event| event.change == Change::Expire);
        self.metrics.expired_keys.inc_by(expired.count() as u64);
        self.history.record(events);
        for name in checkpoints {
            self.digests.start(name, index, self.state().freeze(&[], None));
        }
        self.progress.send_replace(Progress { index, summary });
    }

    /// The entries that the snapshot covers were never seen here, so all who wait must ask again.
    fn installed(&self, index: u64) {
        let summary = summary(&self.state().read());
        self.clock.restart(summary.now_ms);
        self.inbox.post(Notice::Skipped);
        self.calls.wake_all();
        self.history.skip_to(summary.revision);
        self.progress.send_replace(Progress { index, summary });
    }

    fn synced(&self, took: Duration, bytes: usize) {
        self.metrics.fsync_seconds.observe(took.as_secs_f64());
        self.metrics.fsync_bytes.observe(bytes as f64);
    }
}
