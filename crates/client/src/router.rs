//! Chooses the node that calls go to.
//!
//! Every node of a cluster serves every call, so among them the choice affects speed and never safety.
//! All endpoints are asked at once what they are, which is why a dead or frozen one costs next to
//! nothing. A change of choice leaves calls in flight alone: they hold on to their connection.

use std::{
    ptr,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Error, ErrorKind, Outcome, Result,
    connection::{Connection, Target},
    proto::{NodeStatus, node_status::Role},
};

/// How long to wait for the leader's answer, once a node that can serve has given its own.
const READY_GRACE: Duration = Duration::from_millis(50);
/// How long to wait for a better answer than that of a node that cannot serve yet.
const UNREADY_GRACE: Duration = Duration::from_millis(300);
/// The pause between searches for the leader doubles while they fail, as it may be no endpoint.
const SEEK_PAUSE_MIN: Duration = Duration::from_millis(250);
const SEEK_PAUSE_MAX: Duration = Duration::from_secs(8);

pub struct Router {
    targets: Vec<Arc<Target>>,
    state: Mutex<State>,
}

struct State {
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
    member: bool,
    trusted: bool,
    leader: bool,
}

impl Rank {
    const BEST: Self = Self { ready: true, member: true, trusted: true, leader: true };

    fn of(status: &NodeStatus, trusted: bool) -> Self {
        let (member, leader) = (status.role() != Role::Waiting, status.role() == Role::Leader);
        Self { ready: status.ready, member, trusted, leader }
    }
}

impl Router {
    pub fn new(targets: Vec<Target>) -> Self {
        let state = State {
            choice: Arc::default(),
            suspect: None,
            seeker: None,
            seek_pause: SEEK_PAUSE_MIN,
        };
        Self { targets: targets.into_iter().map(Arc::new).collect(), state: Mutex::new(state) }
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
                Ok(survey(self.targets.clone(), suspect, Arc::downgrade(self)).await?.1)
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
    pub fn seek_leader(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if self.targets.len() == 1 || state.seeker.as_ref().is_some_and(|task| !task.is_finished())
        {
            return;
        }
        let (targets, router) = (self.targets.clone(), Arc::downgrade(self));
        state.seeker = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let best = survey(targets, None, router.clone()).await.ok();
            let leader = best.filter(|(rank, _)| *rank == Rank::BEST).map(|(_, leader)| leader);
            if let Some(pause) = router.upgrade().map(|router| router.sought(leader)) {
                tokio::time::sleep(pause).await;
            }
        })));
    }

    /// Takes a search's result, and returns the pause before the next.
    fn sought(&self, leader: Option<Arc<Connection>>) -> Duration {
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

/// Greets every target, and returns the best that answers in good time.
async fn survey(
    targets: Vec<Arc<Target>>,
    suspect: Option<Arc<Target>>,
    router: Weak<Router>,
) -> Result<(Rank, Arc<Connection>)> {
    let mut greetings = FuturesUnordered::new();
    for target in targets {
        greetings.push(Connection::open(target, router.clone()));
    }
    let mut best: Option<(Rank, Arc<Connection>, Instant)> = None;
    let mut errors = Vec::new();
    loop {
        let greeting = match &best {
            Some((Rank::BEST, ..)) => None,
            Some((.., until)) => timeout_at(*until, greetings.next()).await.unwrap_or(None),
            None => greetings.next().await,
        };
        match greeting {
            Some(Ok((connection, status))) => {
                let suspected =
                    suspect.as_ref().is_some_and(|it| Arc::ptr_eq(it, &connection.target));
                let rank = Rank::of(&status, !suspected);
                if best.as_ref().is_none_or(|(best, ..)| rank > *best) {
                    let grace =
                        if rank.ready && rank.trusted { READY_GRACE } else { UNREADY_GRACE };
                    best = Some((rank, connection, Instant::now() + grace));
                }
            }
            Some(Err(error)) => errors.push(error),
            None => break,
        }
    }
    best.map(|(rank, connection, _)| (rank, connection)).ok_or_else(|| unreachable(errors))
}

/// A refusal, such as of the token, says more than any number of nodes that are down.
fn unreachable(errors: Vec<Error>) -> Error {
    if let Some(refusal) = errors.iter().find(|error| error.kind() != ErrorKind::Unavailable) {
        return refusal.clone();
    }
    let mut messages: Vec<_> = errors.iter().map(Error::message).collect();
    messages.sort_unstable();
    Error::unavailable(Outcome::NotApplied, messages.join("; "))
}
