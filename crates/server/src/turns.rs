//! Letting bulk work onto the runtime a little at a time.
//!
//! tokio runs tasks in the order in which they were woken. A SETNX passes through a dozen tasks, and a
//! heartbeat through several, so behind 2,000 watchers they would wait for all 2,000 at each. Whoever is
//! about to move many bytes, or is one of a crowd, therefore takes a turn first. One task gives out
//! about [`TURN_BYTES`] of turns, and then lets all that is ready run, and the sockets be polled.
//!
//! Turns of like cost are given in order. Each size has a line of its own, so one small message does not
//! wait for a crowd's megabytes. Nobody holds anything, so a caller that stalls delays no other.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::yield_now,
};

use crate::limits::{TURN_BYTES, TURN_BYTES_MIN};

/// The least bytes of a turn in each line.
const LINE_BYTES: [usize; 3] = [0, TURN_BYTES / 8, TURN_BYTES];

/// A handle on the node's lines. They are bounded by its connections and calls.
#[derive(Clone, Default)]
pub struct Turns(Arc<Shared>);

#[derive(Default)]
struct Shared {
    lines: Mutex<Lines>,
    joined: Notify,
}

#[derive(Default)]
struct Lines {
    waiting: [VecDeque<(usize, oneshot::Sender<()>)>; LINE_BYTES.len()],
    /// What has gone ahead without waiting since the last round.
    spent_bytes: usize,
}

impl Turns {
    /// Waits until work on `bytes` may be done. The place in line is taken at the call.
    pub fn take(&self, bytes: usize) -> impl Future<Output = ()> + use<> {
        let (bytes, Shared { lines, joined }) = (bytes.max(TURN_BYTES_MIN), &*self.0);
        let mut lines = lines.lock();
        let is_free = lines.is_empty() && lines.spent_bytes + bytes <= TURN_BYTES;
        let given = if is_free {
            lines.spent_bytes += bytes;
            None
        } else {
            let (give, given) = oneshot::channel();
            let line = LINE_BYTES.partition_point(|&least| least <= bytes) - 1;
            lines.waiting[line].push_back((bytes, give));
            joined.notify_one();
            Some(given)
        };
        async {
            if let Some(given) = given {
                // If the lines are gone, the node is stopping.
                let _ = given.await;
            }
        }
    }

    /// Runs for ever.
    pub async fn give_out(self) -> anyhow::Result<()> {
        let Shared { lines, joined } = &*self.0;
        loop {
            joined.notified().await;
            while !lines.lock().is_empty() {
                yield_now().await;
                lines.lock().give_round();
            }
        }
    }
}

impl Lines {
    fn is_empty(&self) -> bool {
        self.waiting.iter().all(VecDeque::is_empty)
    }

    fn give_round(&mut self) {
        self.spent_bytes = 0;
        for line in &mut self.waiting {
            let mut given_bytes = 0;
            while given_bytes < TURN_BYTES
                && let Some((bytes, give)) = line.pop_front()
            {
                given_bytes += give.send(()).map_or(0, |()| bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::JoinSet;

    use super::*;
    use crate::limits::MIB;

    /// Starts a task for each cost, and returns the order in which they get their turns.
    fn crowd(turns: &Turns, costs: &[usize]) -> (JoinSet<()>, Arc<Mutex<Vec<usize>>>) {
        let served = Arc::new(Mutex::new(Vec::new()));
        let tasks = costs.iter().enumerate().map(|(number, &bytes)| {
            let (turn, served) = (turns.take(bytes), served.clone());
            async move {
                turn.await;
                served.lock().push(number);
            }
        });
        (tasks.collect(), served)
    }

    #[tokio::test]
    async fn a_chain_of_tasks_does_not_wait_for_a_crowd() {
        let turns = Turns::default();
        tokio::spawn(turns.clone().give_out());
        let (tasks, served) = crowd(&turns, &[MIB; 1_000]);
        for _ in 0..12 {
            tokio::spawn(async {}).await.unwrap();
        }
        assert!(served.lock().len() < 50, "{} went first", served.lock().len());
        tasks.join_all().await;
        assert!(served.lock().iter().copied().eq(0..1_000));
    }

    #[tokio::test]
    async fn a_small_turn_passes_large_ones_and_one_that_is_not_used_stops_nobody() {
        let turns = Turns::default();
        tokio::spawn(turns.clone().give_out());
        let _never_polled = turns.take(MIB);
        let (tasks, served) = crowd(&turns, &[&[MIB; 100][..], &[1]].concat());
        tasks.join_all().await;
        assert_eq!(served.lock()[0], 100);
    }
}
