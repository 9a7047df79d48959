//! Telling the log how far slow work has come, so that a long start does not look like a hang.

use std::time::Instant;

use crate::limits::PROGRESS_PERIOD;

/// It says nothing of work that ends within the first period.
pub(crate) struct ProgressLog {
    task: &'static str,
    logged: Instant,
}

impl ProgressLog {
    pub fn new(task: &'static str) -> Self {
        Self { task, logged: Instant::now() }
    }

    pub fn report(&mut self, done: u64, total: u64) {
        if self.logged.elapsed() >= PROGRESS_PERIOD {
            self.logged = Instant::now();
            tracing::info!("{}: {}%", self.task, done * 100 / total.max(1));
        }
    }
}

/// The committed entries that Raft applies again at a start, before the node opens its ports.
pub(crate) struct Replaying {
    applied: u64,
    committed: u64,
    progress: ProgressLog,
}

impl Replaying {
    /// `None` if the state lacks no entry.
    pub fn begin(applied: u64, committed: u64) -> Option<Self> {
        (applied < committed).then(|| {
            tracing::info!(entries = committed - applied, "replaying the log");
            Self { applied, committed, progress: ProgressLog::new("replaying the log") }
        })
    }

    /// `None` once the last entry is applied.
    pub fn advance(mut self, index: u64) -> Option<Self> {
        if index >= self.committed {
            tracing::info!("replayed the log");
            return None;
        }
        self.progress.report(index.saturating_sub(self.applied), self.committed - self.applied);
        Some(self)
    }
}
