//! How much log the leader keeps for followers that are behind.
//!
//! A follower has a [`Hold`] on the entries that it still needs: those after its last answer, or
//! after the snapshot that it is receiving or installing. A purge stops short of every hold, except
//! those that would keep more log than `compaction` allows, its *bound*. Those followers lose their holds.
//!
//! Say the bound keeps the entries after 500, and two followers have stored up to 400 and 700. The
//! log is purged through 700. Raft would put that off for as long as it streams to the first, which is
//! for ever if that one stays slow. So its stream is ended, and Raft sends it a snapshot instead.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tonic::Status;
use tracing::warn;

/// A hold outlasts its call by this long, so that the follower's next call can take it over.
const HOLD_GRACE: Duration = Duration::from_secs(3);

/// The followers' holds on the log.
#[derive(Default)]
pub struct Retention {
    /// By the follower's id.
    needs: Mutex<HashMap<u64, Need>>,
    /// The last entry that has been given up.
    purged: watch::Sender<u64>,
}

struct Need {
    /// It needs the entries after this one.
    after: u64,
    /// Alive for as long as the call that stated this need.
    call: Weak<()>,
    /// When that call was last known to be under way.
    seen: Instant,
}

/// One call's claim on the log, for one follower.
pub struct Hold {
    retention: Arc<Retention>,
    follower: u64,
    call: Arc<()>,
}

impl Retention {
    /// It keeps nothing until [`Hold::keep_after`] is called.
    pub fn hold(self: &Arc<Self>, follower: u64) -> Hold {
        Hold { retention: self.clone(), follower, call: Arc::default() }
    }

    /// The last entry that the holds allow to be purged. A follower that still needs entry `bound` does not
    /// count.
    pub fn limit(&self, bound: u64) -> u64 {
        let (now, floor) = (Instant::now(), bound.max(*self.purged.borrow()));
        let mut needs = self.needs.lock();
        needs.retain(|_, need| {
            if need.call.strong_count() > 0 {
                need.seen = now;
            }
            now < need.seen + HOLD_GRACE
        });
        let within_bound = needs.values().map(|need| need.after).filter(|&after| after >= floor);
        within_bound.min().unwrap_or(u64::MAX)
    }

    /// Ends the streams that still need entry `through`, as Raft purges nothing under them.
    pub fn give_up(&self, through: u64) {
        self.purged.send_if_modified(|purged| {
            let advances = through > *purged;
            *purged = through.max(*purged);
            advances
        });
    }
}

impl Hold {
    /// Replaces whatever the follower held before.
    pub fn keep_after(&self, after: u64) {
        let need = Need { after, call: Arc::downgrade(&self.call), seen: Instant::now() };
        self.retention.needs.lock().insert(self.follower, need);
    }

    /// Passes on a follower's answers, and holds the log after the index that `stored` finds in each.
    /// The stream fails once the hold is lost.
    pub fn follow<T>(
        self,
        answers: impl Stream<Item = Result<T, Status>> + Unpin,
        stored: fn(&T) -> Option<u64>,
    ) -> impl Stream<Item = Result<T, Status>> {
        let purged = self.retention.purged.subscribe();
        // Before its first answer a follower holds nothing, so one that is absent keeps no log.
        let start = (self, answers, purged, u64::MAX);
        stream::try_unfold(start, move |(hold, mut answers, mut purged, mut after)| async move {
            let answer = tokio::select! {
                biased;
                _ = purged.wait_for(|&purged| purged > after) => return Err(hold.lost()),
                answer = answers.next() => answer.transpose()?,
            };
            if let Some(index) = answer.as_ref().and_then(stored) {
                after = index;
                hold.keep_after(after);
            }
            Ok(answer.map(|answer| (answer, (hold, answers, purged, after))))
        })
    }

    fn lost(&self) -> Status {
        warn!(
            "node {} is too far behind for the log that is kept, and needs a snapshot",
            self.follower
        );
        Status::out_of_range("the entries that it needs are being purged")
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_hold_lasts_as_long_as_its_call_and_a_little_longer() {
        let retention = Arc::<Retention>::default();
        let install = retention.hold(2);
        assert_eq!(retention.limit(0), u64::MAX);
        install.keep_after(400);
        sleep(Duration::from_secs(3_600)).await;
        assert_eq!(retention.limit(0), 400);

        drop(install);
        assert_eq!(retention.limit(0), 400);
        sleep(HOLD_GRACE).await;
        assert_eq!(retention.limit(0), u64::MAX);
    }

    #[tokio::test]
    async fn only_a_follower_past_the_bound_loses_its_hold_and_its_stream() {
        let retention = Arc::<Retention>::default();
        let follow = |follower, index| {
            let answers = stream::iter([Ok(index)]).chain(stream::pending());
            retention.hold(follower).follow(answers, |&index| Some(index))
        };
        let (mut slow, mut quick) = (pin!(follow(2, 400)), pin!(follow(3, 700)));
        slow.next().await.unwrap().unwrap();
        quick.next().await.unwrap().unwrap();
        assert_eq!((retention.limit(400), retention.limit(401)), (400, 700));

        retention.give_up(700);
        assert_eq!(retention.limit(0), 700);
        slow.next().await.unwrap().unwrap_err();
        assert!(quick.next().now_or_never().is_none());
    }
}
