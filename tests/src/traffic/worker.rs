//! One client: what it asks for in each workload.

use std::{sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    connection::{Line, Protocol},
    journal::Journal,
};
use crate::{
    eventually,
    history::{ACCOUNTS, Key, Operation, Outcome, Reply, Request, Way, Workload},
};

/// Keeps a worker from spinning on a node that is down or refusing.
pub const REST_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub struct Worker {
    id: u32,
    line: Line,
    journal: Arc<Journal>,
    rng: SmallRng,
}

impl Worker {
    pub(super) fn new(id: u32, line: Line, journal: Arc<Journal>, seed: u64) -> Self {
        Self { id, line, journal, rng: SmallRng::seed_from_u64(seed) }
    }

    pub async fn run(mut self, reads_only: bool, rest: Duration, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let workload = *Workload::ALL.choose(&mut self.rng).expect("there are workloads");
            let key = self.journal.current_key(workload);
            if reads_only || self.rng.random_ratio(1, 8) {
                let back = u32::from(self.rng.random_ratio(1, 4));
                self.read(Key { number: key.number.saturating_sub(back), ..key }).await;
            } else {
                self.write(key).await;
            }
            sleep(rest.mul_f64(self.rng.random())).await;
        }
    }

    /// Reads every key that was used, and waits for the locks among them to expire.
    pub async fn audit(mut self) {
        for workload in Workload::ALL {
            for number in 0..=self.journal.current_key(workload).number {
                let key = Key { workload, number };
                let expires = matches!(workload, Workload::Lease | Workload::Fair);
                eventually(&format!("a last read of {key}"), async || {
                    let reply = self.read(key).await;
                    reply.is_some_and(|reply| !expires || reply == Reply::Value(None))
                })
                .await;
            }
        }
    }

    async fn read(&mut self, key: Key) -> Option<Reply> {
        let request = if key.workload == Workload::Bank { Request::Balances } else { Request::Get };
        self.ask(key, request).await.map(|(reply, _)| reply)
    }

    /// Gives `None` as soon as a step fails or leaves nothing more to do.
    async fn write(&mut self, key: Key) -> Option<()> {
        let value = self.journal.new_value();
        let request = match key.workload {
            Workload::Race => self.race(key, value).await?,
            Workload::Chain => Request::GetSet(value),
            Workload::Counter => {
                let ways: &[Way] = match self.line.protocol {
                    Protocol::Redis => &[Way::Command, Way::Script, Way::Guarded],
                    _ => &[Way::Command, Way::Guarded],
                };
                Request::Incr(*ways.choose(&mut self.rng)?)
            }
            Workload::Bank => {
                let from = self.rng.random_range(0..ACCOUNTS);
                let to = (from + self.rng.random_range(1..ACCOUNTS)) % ACCOUNTS;
                Request::Transfer { from, to, amount: self.rng.random_range(1..1_000_000) }
            }
            Workload::Lease => self.hold_lease(key, value).await?,
            Workload::Fair => self.hold_fair_lock(key, value).await?,
        };
        self.ask(key, request).await.map(drop)
    }

    async fn race(&mut self, key: Key, value: i64) -> Option<Request> {
        let choice = self.rng.random_range(0..10);
        Some(match choice {
            0..4 => Request::SetNx { value, ttl_ms: None },
            4..6 => Request::Del,
            6 => Request::Set(value),
            7 => Request::GetSet(value),
            _ => match self.read(key).await? {
                Reply::Value(Some(old)) if choice == 8 => Request::DelIfEqual(old),
                Reply::Value(Some(old)) => Request::SetIfEqual { old, value, ttl_ms: None },
                _ => Request::SetNx { value, ttl_ms: None },
            },
        })
    }

    /// Takes the lease and perhaps renews it. Then it leaves it to expire, or gives the release.
    async fn hold_lease(&mut self, key: Key, value: i64) -> Option<Request> {
        let ttl_ms = Some(self.rng.random_range(50..600));
        let (Reply::Yes, _) = self.ask(key, Request::SetNx { value, ttl_ms }).await? else {
            return None;
        };
        while self.rng.random_ratio(1, 3) {
            sleep(Duration::from_millis(self.rng.random_range(0..150))).await;
            self.ask(key, Request::SetIfEqual { old: value, value, ttl_ms }).await?;
        }
        self.rng.random_ratio(2, 3).then_some(Request::DelIfEqual(value))
    }

    /// Takes the lock and writes under it, now and then after dozing past its TTL. Gives the release.
    async fn hold_fair_lock(&mut self, key: Key, owner: i64) -> Option<Request> {
        // The Rust client picks owners and renews by itself, which a history cannot follow.
        if self.line.protocol == Protocol::Client {
            return None;
        }
        let ttl_ms = self.rng.random_range(50..400);
        let wait_ms = *[0, 0, 0, 10, 50, 500].choose(&mut self.rng)?;
        let token = self.ask(key, Request::Acquire { owner, ttl_ms, wait_ms }).await?.1?;
        if self.rng.random_ratio(1, 30) {
            sleep(Duration::from_millis(ttl_ms + 50)).await;
        }
        self.ask(key, Request::Fenced { token }).await?;
        Some(Request::Release { owner })
    }

    /// Gives the reply and its token, if the request was answered.
    pub async fn ask(&mut self, key: Key, request: Request) -> Option<(Reply, Option<u64>)> {
        if let Some(via) = self.line.connect().await {
            let call_us = self.journal.now_us();
            let outcome = self.line.perform(key, request).await;
            // Rounded up, so that the recorded interval holds the real one.
            let return_us = self.journal.now_us() + 1;
            let answer = match outcome {
                Outcome::Answered { reply, token } => Some((reply, token)),
                _ => None,
            };
            let worker = self.id;
            self.journal.record(Operation {
                worker,
                via,
                key,
                request,
                outcome,
                call_us,
                return_us,
            });
            if answer.is_some() {
                return answer;
            }
        }
        sleep(REST_AFTER_FAILURE).await;
        None
    }
}
