//! The one place where an applied entry is announced to the rest of the node.
//!
//! The store calls in after each entry, in log order, with the state machine's [`Report`]. Each field of
//! the report has its listener:
//!
//! ```text
//! users        ->  access     a token has begun or ended
//! wakes        ->  locks      a call that waits here was granted its lock
//! messages     ->  pubsub     something was published
//! answer       ->  write      a batch from this process has its outcomes
//! events       ->  watches    keys changed
//!              ->  pops       a key may hold elements
//! checkpoints  ->  digests    an operator compares the replicas
//! summary      ->  progress   reads that waited for this index may go on
//! ```
//!
//! To announce something new, add a field to `Report`, which does not compile until it is handled here,
//! and its listener to [`Announcer`]. Tell the listener in `installed` too: a snapshot skips entries.
//! Listeners run on the task that applies the log, so they only take note and wake others.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use nxkv_machine::{Change, Report, command::Leader, summary, users};
use nxkv_store::{State, StoreListener};
use tokio::sync::watch;

use super::{
    clock::ClusterClock,
    digests::Digests,
    locks::Waiters,
    pops::SharedLines,
    pubsub::SharedBacklog,
    replica::{AppliedState, Replica},
    watches::SharedHistory,
    write::{Inbox, Notice},
};
use crate::{access::PortAccess, env::Env, metrics::Metrics};

/// The store's listener, and all who listen through it.
pub struct Announcer {
    /// This process's random name. Answers and wakes for other processes are ignored.
    pub origin: u64,
    pub metrics: Arc<Metrics>,
    pub clock: Arc<ClusterClock>,
    pub inbox: Arc<Inbox>,
    pub waiters: Arc<Waiters>,
    pub history: Arc<SharedHistory>,
    pub digests: Arc<Digests>,
    pub lines: Arc<SharedLines>,
    pub backlog: Arc<SharedBacklog>,
    access: PortAccess,
    env: Env,
    /// Moves last, so whoever sees an index here finds all else in step with it.
    progress: watch::Sender<AppliedState>,
    state: OnceLock<State>,
}

impl Announcer {
    pub fn new(env: Env, access: PortAccess) -> Self {
        Self {
            origin: env.random(),
            metrics: Arc::new(Metrics::new()),
            clock: Arc::default(),
            inbox: Arc::default(),
            waiters: Arc::default(),
            history: Arc::default(),
            digests: Arc::default(),
            lines: Arc::default(),
            backlog: Arc::default(),
            access,
            env,
            progress: Default::default(),
            state: OnceLock::new(),
        }
    }

    /// Announces the state that the store has opened.
    pub fn start_from(&self, state: State) -> Replica {
        let index = state.read().applied_index();
        assert!(self.state.set(state.clone()).is_ok(), "the store is opened once");
        self.installed(index);
        Replica::new(state, self.progress.subscribe())
    }

    fn state(&self) -> &State {
        self.state.get().expect("nothing is applied before the store is open")
    }
}

impl StoreListener for Announcer {
    fn applied(&self, index: u64, (term, node): (u64, u64), report: Option<Report>) {
        self.env.witness(self.state(), report.as_ref().map(|report| (term, report)));
        self.clock.applied(
            Leader { term, node },
            report.as_ref().map(|report| report.summary.now_ms),
            self.env.steady(),
        );
        let Some(Report { answer, events, wakes, messages, checkpoints, users, summary }) = report
        else {
            return self.progress.send_modify(|progress| progress.index = index);
        };

        // First, so that a caller whose token has ended hears nothing of this entry or a later one.
        if let Some(users) = users {
            self.access.set_users(users);
        }
        // Wakes come before the answer. One entry can grant a call its lock and answer it too. Were the
        // call answered first, it could end and leave the table; its wake would then look like a grant
        // that nobody waits for, and the lock would be released under its holder.
        self.waiters.wake(wakes.into_iter().filter(|wake| wake.origin == self.origin));
        // So do messages: what a publisher has been told is sent, its node's subscribers can catch up with.
        self.metrics.messages_published.inc_by(messages.len() as u64);
        self.backlog.post(messages);
        if let Some(answer) = answer {
            let count = answer.outcomes.as_ref().map_or(0, Vec::len);
            self.metrics.transactions_applied.inc_by(count as u64);
            if answer.origin == self.origin {
                self.inbox.post(Notice::Answer(answer));
            }
        }
        let expired = events.iter().filter(|event| event.change == Change::Expire);
        self.metrics.expired_keys.inc_by(expired.count() as u64);
        self.lines.wake(&events);
        self.history.record(events, self.env.kept().history_bytes);
        for name in checkpoints {
            self.digests.start(self.env.threads(), name, index, self.state().freeze(&[], None));
        }
        self.progress.send_replace(AppliedState { index, summary });
    }

    /// The entries that the snapshot covers were never seen here, so all who wait must ask again.
    fn installed(&self, index: u64) {
        self.env.witness(self.state(), None);
        let summary = summary(&self.state().read());
        let users = users(&self.state().read());
        self.access.set_users(users);
        self.clock.restart(summary.now_ms, self.env.steady());
        self.inbox.post(Notice::Skipped);
        self.waiters.wake_all();
        self.lines.wake_all();
        self.backlog.post_gap("this node caught up by a snapshot");
        self.history.skip_to(summary.revision);
        self.progress.send_replace(AppliedState { index, summary });
    }

    fn synced(&self, took: Duration, bytes: usize) {
        self.metrics.fsync_seconds.observe(took.as_secs_f64());
        self.metrics.fsync_bytes.observe(bytes as f64);
    }
}
