//! One client of the queues, the hash lock and the channel.

use std::{sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use redis::{Pipeline, Value};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    connection::Line,
    journal::Journal,
    redis::{nonsense, value},
    subscriber::CHANNEL,
    worker::REST_AFTER_FAILURE,
};
use crate::{
    eventually_some,
    history::{
        Outcome, Reply,
        collections::{Action, Call, Remains, Take},
    },
};

const LOCK_KEY: &str = "hash-lock";

/// These two send the commands that Redisson's RLock does.
const LOCK: &str = "
    if redis.call('EXISTS', KEYS[1]) == 0 or redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then
        redis.call('HINCRBY', KEYS[1], ARGV[1], 1)
        redis.call('PEXPIRE', KEYS[1], ARGV[2])
        return nil
    end
    return redis.call('PTTL', KEYS[1])";

const UNLOCK: &str = "
    if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return nil end
    if redis.call('HINCRBY', KEYS[1], ARGV[1], -1) > 0 then return 0 end
    redis.call('DEL', KEYS[1])
    redis.call('PUBLISH', 'unlocked', 0)
    return 1";

const TOKEN: &str = "
    if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return nil end
    return redis.call('NX.TOKEN', KEYS[1])";

/// Every node's scripts write one key, so some run again, and must still publish once.
const COUNT_AND_PUBLISH: &str = "
    redis.call('HINCRBY', KEYS[1], 'scripts', 1)
    return redis.call('PUBLISH', ARGV[1], ARGV[2])";

/// An element this long takes its list out of the key's own record.
const LONG_ELEMENT_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub enum Role {
    /// Pushes, publishes and locks.
    Producer,
    /// Takes elements, and is often blocked.
    Consumer,
}

pub struct Caller {
    line: Line,
    journal: Arc<Journal>,
    rng: SmallRng,
}

impl Caller {
    pub fn new(line: Line, journal: Arc<Journal>, seed: u64) -> Self {
        Self { line, journal, rng: SmallRng::seed_from_u64(seed) }
    }

    pub async fn run(mut self, role: Role, rest: Duration, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let queue = self.journal.first_current_queue() + self.rng.random_range(0..2);
            let new = self.journal.new_value();
            match (role, self.rng.random_range(0..6)) {
                (Role::Consumer, _) => self.take(queue).await,
                (_, 0..3) => self.ask(Action::Push { queue, element: new }).await.map(drop),
                (_, 3..5) => self.ask(Action::Publish { message: new }).await.map(drop),
                _ => self.hold_lock(new).await,
            };
            sleep(rest.mul_f64(self.rng.random())).await;
        }
    }

    /// Records what is left in every queue that was used.
    pub async fn audit(mut self) {
        for queue in 0..self.journal.first_current_queue() + 2 {
            let mut pipe = Pipeline::new();
            pipe.cmd("MULTI");
            for list in lists(queue) {
                pipe.cmd("LRANGE").arg((list, 0, -1));
            }
            pipe.cmd("EXEC");
            let reply = eventually_some("a last read of a queue", async || {
                self.line.connect().await?;
                self.line.exchange(&pipe).await.ok()
            });
            let (waiting, moved) = redis::from_redis_value(reply.await).expect("two lists");
            self.journal.record_remains(queue, Remains { waiting, moved });
        }
    }

    /// From odd queues elements are only moved, so that no lost reply can excuse a lost element.
    async fn take(&mut self, queue: u32) -> Option<()> {
        let ways = [Take::Lpop, Take::Blpop, Take::Blmove];
        let way = if queue % 2 == 1 { Take::Blmove } else { *ways.choose(&mut self.rng)? };
        self.ask(Action::Take { queue, way }).await.map(drop)
    }

    /// Gives `None` as soon as a step fails or leaves nothing more to do.
    async fn hold_lock(&mut self, owner: i64) -> Option<()> {
        let (ttl_ms, entries) = (self.rng.random_range(200..800), self.rng.random_range(1..=2));
        for _ in 0..entries {
            self.ask(Action::Lock { owner, ttl_ms }).await.filter(Call::is_nil)?;
            self.ask(Action::Token { owner }).await?;
        }
        if self.rng.random_ratio(1, 100) {
            sleep(Duration::from_millis(ttl_ms + 50)).await;
        }
        for _ in 0..entries {
            self.ask(Action::Unlock { owner }).await?;
        }
        Some(())
    }

    /// Gives the call if it was answered.
    async fn ask(&mut self, action: Action) -> Option<Call> {
        if let Some(via) = self.line.connect().await {
            let (pipe, call_us) = (self.commands(action), self.journal.now_us());
            let result = self.line.exchange(&pipe).await.and_then(|reply| given(&reply));
            let outcome = result.map_or_else(|failure| failure, |it| Reply::Value(it).into());
            // Rounded up, so that the recorded interval holds the real one.
            let call = Call { via, action, outcome, call_us, return_us: self.journal.now_us() + 1 };
            self.journal.record_call(call.clone());
            if call.is_answered() {
                return Some(call);
            }
        }
        sleep(REST_AFTER_FAILURE).await;
        None
    }

    fn commands(&mut self, action: Action) -> Pipeline {
        let mut pipe = Pipeline::new();
        match action {
            Action::Push { queue, element } => {
                let width = if self.rng.random_ratio(1, 50) { LONG_ELEMENT_BYTES } else { 0 };
                pipe.cmd("RPUSH").arg((&lists(queue)[0], format!("{element:0width$}")))
            }
            Action::Take { queue, way } => {
                let [waiting, moved] = lists(queue);
                let wait_s = if self.rng.random_ratio(1, 10) { 0.8 } else { 0.03 };
                match way {
                    Take::Lpop => pipe.cmd("LPOP").arg(waiting),
                    Take::Blpop => pipe.cmd("BLPOP").arg((waiting, wait_s)),
                    Take::Blmove => {
                        pipe.cmd("BLMOVE").arg((waiting, moved, "LEFT", "RIGHT", wait_s))
                    }
                }
            }
            Action::Lock { owner, ttl_ms } => {
                pipe.cmd("EVAL").arg((LOCK, 1, LOCK_KEY, owner, ttl_ms))
            }
            Action::Token { owner } => pipe.cmd("EVAL").arg((TOKEN, 1, LOCK_KEY, owner)),
            Action::Unlock { owner } => pipe.cmd("EVAL").arg((UNLOCK, 1, LOCK_KEY, owner)),
            Action::Publish { message } => match self.rng.random_range(0..3) {
                0 => pipe.cmd("PUBLISH").arg((CHANNEL, message)),
                1 => pipe.cmd("MULTI").cmd("PUBLISH").arg((CHANNEL, message)).cmd("EXEC"),
                _ => pipe.cmd("EVAL").arg((COUNT_AND_PUBLISH, 1, "published", CHANNEL, message)),
            },
        };
        pipe
    }
}

/// Where a queue's elements wait, and where they are moved to.
fn lists(queue: u32) -> [String; 2] {
    [format!("queue/{queue}"), format!("queue/{queue}/moved")]
}

/// The number in a reply. In that of a BLPOP or an EXEC it comes last.
fn given(reply: &Value) -> Result<Option<i64>, Outcome> {
    match reply {
        Value::Array(items) => value(items.last().ok_or_else(|| nonsense(reply))?),
        other => value(other),
    }
}
