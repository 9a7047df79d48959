//! This node's copy of the replicated state, for those who only read it.

use nxkv_machine::Summary;
use nxkv_store::{State, StateGuard, Steps};
use tokio::sync::watch;

use crate::metrics::Reading;

/// How far the log has been applied, and the state in figures at that point.
#[derive(Clone, Copy, Default)]
pub struct AppliedState {
    pub index: u64,
    pub summary: Summary,
}

/// The state, and news of its progress.
#[derive(Clone)]
pub struct Replica {
    state: State,
    progress: watch::Receiver<AppliedState>,
}

impl Replica {
    pub fn new(state: State, progress: watch::Receiver<AppliedState>) -> Self {
        Self { state, progress }
    }

    /// Applying waits while this is held.
    pub fn view(&self) -> StateGuard<'_> {
        self.state.read()
    }

    pub fn progress(&self) -> AppliedState {
        *self.progress.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<AppliedState> {
        self.progress.clone()
    }

    /// The changes that are not yet written to sled.
    pub fn buffered_bytes(&self) -> u64 {
        self.state.buffered_bytes()
    }

    /// The state's background steps so far.
    pub fn counters(&self) -> [Reading; 4] {
        let Steps { seals, moves, merges } = self.state.steps();
        [
            ("state_seals", "Write buffers packed into runs", seals),
            ("state_moves", "Moves of runs from memory to sled", moves),
            ("state_merges", "Merges and copies of runs in sled", merges),
            ("state_removed_pages", "Pages removed from sled", self.state.removed_pages()),
        ]
    }
}
