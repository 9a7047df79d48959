//! A client that makes the nodes seal their write buffers, and so move runs to sled and merge them, and
//! that checks keys of its own on their way through.
//!
//! The other workloads are too small for that. This one copies a hash until the copies fill a buffer, and
//! they expire at once: that takes little log, leaves the snapshots small, and sends watchers no values.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use redis::{Pipeline, Value, pipe};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::connection::Line;
use crate::history::Outcome;

const REST: Duration = Duration::from_millis(100);
/// Together they are more than a write buffer holds.
const COPIES: usize = 33;
const COPY_BYTES: usize = 64 << 10;
/// One key is written in each turn, so each stays for this many, and through several moves.
const KEPT_KEYS: usize = 48;

pub struct Ballast {
    line: Line,
    rng: SmallRng,
    /// The keys whose one write was answered, and that nobody has tried to delete.
    kept: VecDeque<u64>,
    /// The last key whose delete was answered.
    deleted: Option<u64>,
    good_reads: GoodReads,
}

/// How many reads have found a kept key with its value.
#[derive(Clone, Default)]
pub struct GoodReads(Arc<AtomicUsize>);

impl GoodReads {
    pub fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

fn name(key: u64) -> String {
    format!("kept:{key}")
}

/// Some fill a part of a block, some lie outside it, and some take more than a page.
fn value(key: u64) -> Vec<u8> {
    let bytes = [20_000, 10, 300, 10, 3_000, 10, 300, 10][key as usize % 8];
    (key..key + bytes).map(|it| (it % 251) as u8).collect()
}

impl Ballast {
    pub fn new(line: Line, seed: u64, good_reads: GoodReads) -> Self {
        Self {
            line,
            rng: SmallRng::seed_from_u64(seed),
            kept: VecDeque::new(),
            deleted: None,
            good_reads,
        }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        for key in (0..).take_while(|_| !stop.is_cancelled()) {
            self.turn(key).await;
            sleep(REST).await;
        }
    }

    /// Gives `None` as soon as a step fails.
    async fn turn(&mut self, new: u64) -> Option<()> {
        self.ask(pipe().hset(name(new), "field", value(new))).await?;
        self.kept.push_back(new);
        self.fill_a_buffer().await?;

        for _ in 0..4 {
            let key = self.kept[self.rng.random_range(0..self.kept.len())];
            self.expect(key, Value::BulkString(value(key))).await?;
            self.good_reads.0.fetch_add(1, Ordering::Relaxed);
        }
        if let Some(key) = self.deleted {
            self.expect(key, Value::Nil).await?;
        }
        while self.kept.len() > KEPT_KEYS {
            let oldest = self.kept.pop_front()?;
            self.ask(pipe().del(name(oldest))).await?;
            self.deleted = Some(oldest);
        }
        Some(())
    }

    async fn fill_a_buffer(&mut self) -> Option<()> {
        let names: Vec<_> = (0..COPIES).map(|copy| format!("ballast:{copy}")).collect();
        let mut fill = pipe();
        fill.cmd("MULTI").hset(&names[0], "field", vec![0_u8; COPY_BYTES]);
        fill.pexpire(&names[0], 1);
        for name in &names[1..] {
            fill.cmd("COPY").arg((&names[0], name, "REPLACE"));
        }
        self.ask(fill.cmd("EXEC")).await.map(drop)
    }

    async fn expect(&mut self, key: u64, value: Value) -> Option<()> {
        let found = self.ask(pipe().hget(name(key), "field")).await?;
        assert!(found == value, "{} holds {found:?}, and not {value:?}", name(key));
        Some(())
    }

    async fn ask(&mut self, commands: &Pipeline) -> Option<Value> {
        self.line.connect().await?;
        match self.line.exchange(commands).await {
            Err(Outcome::Nonsense(what)) => panic!("no fault explains this to the ballast: {what}"),
            reply => reply.ok(),
        }
    }
}
