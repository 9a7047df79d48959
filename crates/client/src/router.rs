//! Chooses the node that calls go to.
//!
//! Every node of a cluster serves every call, so among them the choice affects speed and never safety.
//! Which cluster to use is up to `affinity`. All endpoints are asked at once what they are, which is
//! why a dead or frozen one costs little. A change of choice leaves calls in flight alone: they
//! hold on to their connection.

use std::{
    ptr,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{Stream, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Error, ErrorKind, Outcome, Result,
    affinity::Affinity,
    connection::{Connection, ConnectionObserver},
    limits::{FIRST_CHOICE_GRACE, READY_GRACE, SEEK_PAUSE_MAX, SEEK_PAUSE_MIN, UNREADY_GRACE},
    proto::{NodeStatus, node_status::Role},
    target::Target,
};

/// A client's endpoints, and its connection to the best of them.
pub struct Router {
    targets: Vec<Arc<Target>>,
    affinity: Arc<Affinity>,
    state: Mutex<RouterState>,
}

/// The present choice, and the search for a better one.
struct RouterState {
    /// Filled by the first caller that needs it, for all who wait meanwhile.
    choice: Arc<OnceCell<Result<Arc<Connection>>>>,
    /// The node that failed last. It may go on calling itself the leader for a while.
    suspect: Option<Arc<Target>>,
    /// The search for the leader, and the pause after it.
    seeker: Option<AbortOnDropHandle<()>>,
    seek_pause: Duration,
}

/// How good a choice a node is. Earlier fields count for more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    ready: bool,
    /// It is in a cluster.
    member: bool,
    /// It is not the node that failed last.
    trusted: bool,
    leader: bool,
}

impl Rank {
    const BEST: Self = Self { ready: true, member: true, trusted: true, leader: true };

    fn of(status: &NodeStatus, trusted: bool) -> Self {
        let (member, leader) = (status.role() != Role::Waiting, status.role() == Role::Leader);
        Self { ready: status.ready, member, trusted, leader }
    }

    /// How long to wait for a better node, once one of this rank has answered.
    fn grace(self) -> Duration {
        if self.ready && self.trusted { READY_GRACE } else { UNREADY_GRACE }
    }
}

impl Router {
    pub fn new(targets: Vec<Target>) -> Self {
        let state = RouterState {
            choice: Arc::default(),
            suspect: None,
            seeker: None,
            seek_pause: SEEK_PAUSE_MIN,
        };
        let targets = targets.into_iter().map(Arc::new).collect();
        Self { targets, affinity: Arc::default(), state: Mutex::new(state) }
    }

    /// Fails if a connection leads to a cluster other than the client's.
    pub fn check(&self, connection: &Connection) -> Result<()> {
        self.affinity.check(&connection.target.address, connection.cluster_id)
    }

    /// Completes once [`Self::check`] fails.
    pub async fn left(&self, connection: &Connection) -> Error {
        self.affinity.left(&connection.target.address, connection.cluster_id).await
    }

    pub fn targets(&self) -> &[Arc<Target>] {
        &self.targets
    }

    pub fn addresses(&self) -> String {
        self.targets.iter().map(|target| &*target.address).collect::<Vec<_>>().join(", ")
    }

    /// The connection to use now.
    pub async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>> {
        let choice = self.state.lock().choice.clone();
        let choose = || {
            let suspect = self.state.lock().suspect.clone();
            Box::pin(async {
                let (targets, router) = (self.targets.clone(), Arc::downgrade(self));
                Ok(survey(targets, suspect, &self.affinity, router).await?.1)
            })
        };
        let chosen = choice.get_or_init(choose).await.clone();
        if chosen.is_err() {
            let mut state = self.state.lock();
            if Arc::ptr_eq(&state.choice, &choice) {
                state.choice = Arc::default();
            }
        }
        chosen
    }

    /// Has the next call choose again, unless that has happened since `failed` was chosen.
    pub fn abandon(&self, failed: &Connection) {
        let mut state = self.state.lock();
        if matches!(state.choice.get(), Some(Ok(chosen)) if ptr::eq(&**chosen, failed)) {
            state.choice = Arc::default();
            state.suspect = Some(failed.target.clone());
            state.seeker = None;
            state.seek_pause = SEEK_PAUSE_MIN;
        }
    }

    /// Moves to the leader in the background, unless that was tried a moment ago.
    fn seek_leader(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if self.targets.len() == 1 || state.seeker.as_ref().is_some_and(|task| !task.is_finished())
        {
            return;
        }
        let (targets, router) = (self.targets.clone(), Arc::downgrade(self));
        let affinity = self.affinity.clone();
        state.seeker = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let best = survey(targets, None, &affinity, router.clone()).await.ok();
            let leader = best.filter(|(rank, _)| *rank == Rank::BEST).map(|(_, leader)| leader);
            if let Some(pause) = router.upgrade().map(|router| router.finish_search(leader)) {
                tokio::time::sleep(pause).await;
            }
        })));
    }

    /// Takes a search's result, and returns the pause before the next.
    fn finish_search(&self, leader: Option<Arc<Connection>>) -> Duration {
        let mut state = self.state.lock();
        match leader {
            Some(leader) => {
                state.choice = Arc::new(OnceCell::from(Ok(leader)));
                state.seek_pause = SEEK_PAUSE_MIN;
            }
            None => state.seek_pause = SEEK_PAUSE_MAX.min(state.seek_pause * 2),
        }
        state.seek_pause
    }
}

impl ConnectionObserver for Router {
    fn follower_answered(self: Arc<Self>) {
        self.seek_leader();
    }

    fn failed(&self, connection: &Connection) {
        self.abandon(connection);
    }
}

/// Greets every target, and returns the best of the client's cluster that answers in good time.
async fn survey(
    targets: Vec<Arc<Target>>,
    suspect: Option<Arc<Target>>,
    affinity: &Affinity,
    router: Weak<Router>,
) -> Result<(Rank, Arc<Connection>)> {
    let mut greetings = FuturesUnordered::new();
    for target in targets {
        greetings.push(Connection::open(target, router.clone()));
    }
    let mut errors = Vec::new();
    let mut answers = Vec::new();
    if !affinity.is_settled() {
        // The first to answer may be of a cluster that a slower one's has replaced.
        let mut until = None;
        while let Some(greeting) = next_before(until, &mut greetings).await {
            match greeting {
                Ok(answer) => {
                    until.get_or_insert_with(|| Instant::now() + FIRST_CHOICE_GRACE);
                    answers.push(answer);
                }
                Err(error) => errors.push(error),
            }
        }
    }

    let rank = |(connection, status): &(Arc<Connection>, NodeStatus)| {
        let suspected = suspect.as_ref().is_some_and(|it| Arc::ptr_eq(it, &connection.target));
        Rank::of(status, !suspected)
    };
    let mut until = None;
    loop {
        let nodes: Vec<_> = answers.iter().map(|(it, node)| (&*it.target.address, node)).collect();
        affinity.learn(&nodes)?;
        answers.retain(|(connection, _)| {
            let usable = affinity.check(&connection.target.address, connection.cluster_id);
            usable.map_err(|error| errors.push(error)).is_ok()
        });
        let best = answers.iter().map(|answer| (rank(answer), answer.0.clone()));
        let best = best.rev().max_by_key(|(rank, _)| *rank);
        let rank = best.as_ref().map(|(rank, _)| *rank);
        // The wait for a better answer starts again with each better one.
        if rank != until.map(|(rank, _)| rank) {
            until = rank.map(|rank| (rank, Instant::now() + rank.grace()));
        }
        let greeting = match rank {
            Some(Rank::BEST) => None,
            _ => next_before(until.map(|(_, moment)| moment), &mut greetings).await,
        };
        match greeting {
            Some(Ok(answer)) => answers.push(answer),
            Some(Err(error)) => errors.push(error),
            None => return best.ok_or_else(|| no_node_error(errors)),
        }
    }
}

async fn next_before<S: Stream + Unpin>(until: Option<Instant>, stream: &mut S) -> Option<S::Item> {
    match until {
        Some(until) => timeout_at(until, stream.next()).await.unwrap_or(None),
        None => stream.next().await,
    }
}

/// A refusal, such as of the token, says more than any number of nodes that are down.
fn no_node_error(errors: Vec<Error>) -> Error {
    if let Some(refusal) = errors.iter().find(|error| error.kind() != ErrorKind::Unavailable) {
        return refusal.clone();
    }
    let mut messages: Vec<_> = errors.iter().map(Error::message).collect();
    messages.sort_unstable();
    Error::unavailable(Outcome::NotApplied, messages.join("; "))
}
