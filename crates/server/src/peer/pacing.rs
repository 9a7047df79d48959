//! Sending a follower fewer, larger messages while nobody is waiting for them.
//!
//! A message costs both ends far more than what is in it, and one with entries costs a sync too. Two
//! kinds hold up no commit, and so may wait a moment for the next to join them:
//!
//! - word of a commit, with no entries;
//! - entries for a follower that is behind the commit point. A majority got there without it.
//!
//! The followers that made the last commit are never behind it, so a majority is always sent its
//! entries at once. If one of those then stalls, the next commit is late by one such moment. To Raft it
//! is all no more than a slow network.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use nxkv_proto::peer::AppendRequest;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};

const COMMIT_DELAY: Duration = Duration::from_millis(1);
const ENTRIES_DELAY: Duration = Duration::from_millis(4);
/// A message of this size is worth sending as it is.
const AMPLE_BYTES: usize = 256 * 1024;
/// How long after a forwarded write the followers count as forwarding.
const FORWARDING: Duration = Duration::from_millis(100);

/// Whether the followers' own clients are waiting for them to apply the log.
#[derive(Default)]
pub struct Demand {
    forwarded: Mutex<Option<Instant>>,
    asked: Notify,
}

impl Demand {
    pub fn note_write(&self) {
        *self.forwarded.lock() = Some(Instant::now());
    }

    /// Sends what is being held back.
    pub fn note_read(&self) {
        self.asked.notify_waiters();
    }

    fn is_steady(&self) -> bool {
        self.forwarded.lock().is_some_and(|last| last.elapsed() < FORWARDING)
    }
}

/// Joins up the requests for one follower, which has stored the log up to the index in `matched`.
pub fn paced(
    requests: impl Stream<Item = AppendRequest> + Send + 'static,
    matched: watch::Receiver<u64>,
    demand: Arc<Demand>,
) -> impl Stream<Item = AppendRequest> + Send {
    let start = (requests.fuse().boxed(), matched, demand, None);
    stream::unfold(start, |(mut requests, mut matched, demand, left_over)| async move {
        let mut held = match left_over {
            Some(request) => request,
            None => requests.next().await?,
        };
        let (since, mut left_over) = (Instant::now(), None);
        while left_over.is_none() && !demand.is_steady() {
            let Some(delay) = delay(&held, *matched.borrow_and_update()) else { break };
            tokio::select! {
                biased;
                () = sleep_until(since + delay) => break,
                () = demand.asked.notified() => break,
                Ok(()) = matched.changed() => {}
                next = requests.next() => match next {
                    Some(next) => left_over = join(&mut held, next),
                    None => break,
                },
            }
        }
        Some((held, (requests, matched, demand, left_over)))
    })
}

/// How long a request may wait, if at all.
fn delay(request: &AppendRequest, matched: u64) -> Option<Duration> {
    if request.committed.is_some_and(|committed| matched < committed.index) {
        (request.encoded_len() < AMPLE_BYTES).then_some(ENTRIES_DELAY)
    } else {
        request.entries.is_empty().then_some(COMMIT_DELAY)
    }
}

/// Adds `next` to `held`, or gives it back if it does not go on from there.
fn join(held: &mut AppendRequest, mut next: AppendRequest) -> Option<AppendRequest> {
    let last = held.entries.last().map_or(held.previous, |entry| entry.id);
    if (next.vote, next.previous) != (held.vote, last) {
        return Some(next);
    }
    held.entries.append(&mut next.entries);
    held.committed = next.committed;
    None
}

#[cfg(test)]
mod tests {
    use std::{ops::RangeInclusive, pin::pin};

    use futures::channel::mpsc;
    use nxkv_proto::raft::{LogEntry, LogId, log_entry::Payload};
    use tokio::time::sleep;

    use super::*;

    fn request(entries: RangeInclusive<u64>, committed: u64) -> AppendRequest {
        let id = |index| Some(LogId { term: 1, node: 1, index });
        AppendRequest {
            vote: None,
            previous: id(entries.start() - 1),
            entries: entries.map(|index| LogEntry { id: id(index), payload: None }).collect(),
            committed: id(committed),
        }
    }

    fn notice(last: u64) -> AppendRequest {
        request(last + 1..=last, last)
    }

    /// The first message for a follower that has stored entry 5, and how long it was held.
    async fn first_sent(
        given: &[AppendRequest],
        after_1_ms: impl FnOnce(&watch::Sender<u64>, &Demand),
    ) -> (AppendRequest, Duration) {
        let ((sender, requests), demand) = (mpsc::unbounded(), Arc::<Demand>::default());
        given.iter().for_each(|request| sender.unbounded_send(request.clone()).unwrap());
        let (matched, started) = (watch::Sender::new(5), Instant::now());
        let mut sent = pin!(paced(requests, matched.subscribe(), demand.clone()));
        let first = async { (sent.next().await.unwrap(), started.elapsed()) };
        let meanwhile = async {
            sleep(Duration::from_millis(1)).await;
            after_1_ms(&matched, &demand);
        };
        tokio::join!(first, meanwhile).0
    }

    #[tokio::test(start_paused = true)]
    async fn entries_that_a_commit_may_need_go_at_once_and_take_word_of_the_last_along() {
        let sent = first_sent(&[notice(5), request(6..=6, 5), request(7..=7, 5)], |_, _| {}).await;
        assert_eq!(sent, (request(6..=6, 5), Duration::ZERO));
        assert_eq!(first_sent(&[notice(5)], |_, _| {}).await, (notice(5), COMMIT_DELAY));
    }

    #[tokio::test(start_paused = true)]
    async fn a_follower_that_is_behind_gets_its_entries_together() {
        let given = [request(7..=7, 6), notice(7), request(8..=9, 7)];
        assert_eq!(first_sent(&given, |_, _| {}).await, (request(7..=9, 7), ENTRIES_DELAY));
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_ends_when_the_follower_catches_up_or_one_reads() {
        let (given, ms) = ([request(7..=7, 6)], Duration::from_millis(1));
        assert_eq!(first_sent(&given, |matched, _| _ = matched.send_replace(6)).await.1, ms);
        assert_eq!(first_sent(&given, |_, demand| demand.note_read()).await.1, ms);
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_request_does_not_wait() {
        let mut large = request(7..=7, 6);
        large.entries[0].payload = Some(Payload::Command(vec![0; AMPLE_BYTES].into()));
        assert_eq!(first_sent(&[large], |_, _| {}).await.1, Duration::ZERO);
    }

    #[tokio::test]
    async fn requests_with_a_gap_or_for_followers_that_forward_stay_apart() {
        let (matched, demand) = (watch::Sender::new(5), Arc::<Demand>::default());
        let sent = async |given: &[AppendRequest]| {
            let given = stream::iter(given.to_vec());
            paced(given, matched.subscribe(), demand.clone()).collect::<Vec<_>>().await
        };
        let with_gap = [request(7..=7, 6), request(9..=9, 6)];
        assert_eq!(sent(&with_gap).await, with_gap);

        tokio::time::pause();
        demand.note_write();
        let in_order = [request(7..=7, 6), request(8..=8, 6)];
        assert_eq!(sent(&in_order).await, in_order);
    }
}
