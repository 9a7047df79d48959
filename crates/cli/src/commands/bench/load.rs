//! Runs a load: prepares its keys, drives the callers, and removes what they left.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::future::join_all;
use hdrhistogram::Histogram;
use tokio::task::spawn_local;

use super::{
    Args, Load,
    caller::Caller,
    keys::{Batch, KeyNames, PREFIX},
    report::BenchReport,
};
use crate::{
    exit::{Exit, Failure},
    print, signals,
};

const DURATION: Duration = Duration::from_secs(10);
const LOCK_TTL: Duration = Duration::from_secs(30);
const READ_KEYS: u64 = 10_000;
const DELETE_BATCH: u64 = 500;
const DELETERS: usize = 4;
const LATENCY_US_MAX: u64 = 3_600_000_000;

/// One stage of a run. Its callers take the numbers from 0 to `count` in turn.
struct SharedLoad {
    work: Work,
    keys: KeyNames,
    ttl: Option<Duration>,
    batch: u64,
    count: u64,
    duration: Duration,
    started: Instant,
    issued: Cell<u64>,
    stopped: Cell<bool>,
    failure: Cell<Option<anyhow::Error>>,
    latencies_us: RefCell<Histogram<u64>>,
}

#[derive(Clone, Copy)]
enum Work {
    Load(Load),
    Delete,
}

pub async fn run<C: Caller>(args: &Args, mut callers: Vec<C>) -> Result<BenchReport> {
    let keys = KeyNames::random();
    let stage = |work, batch, count, duration| {
        anyhow::Ok(Rc::new(SharedLoad {
            work,
            keys,
            ttl: args.ttl,
            batch,
            count,
            duration,
            started: Instant::now(),
            issued: Cell::new(0),
            stopped: Cell::new(false),
            failure: Cell::new(None),
            latencies_us: RefCell::new(Histogram::new_with_bounds(1, LATENCY_US_MAX, 3)?),
        }))
    };

    let mut written = 0;
    let measured = async {
        if args.load == Load::Reads {
            written = READ_KEYS;
            let fill = stage(Work::Load(Load::Claims), args.pipeline, READ_KEYS, Duration::MAX)?;
            fill.drive("preparing", &mut callers).await?;
            ensure!(!fill.stopped.get(), Failure(Exit::NOT_APPLIED, "interrupted".to_owned()));
        }
        let duration = args.duration.unwrap_or(args.count.map_or(DURATION, |_| Duration::MAX));
        let count = args.count.unwrap_or(u64::MAX);
        let main = stage(Work::Load(args.load), args.pipeline, count, duration)?;
        let driven = main.drive("measuring", &mut callers).await;
        let elapsed = main.started.elapsed();
        if args.load == Load::Claims && args.ttl.is_none() {
            written = main.issued.get();
        }
        driven.map(|()| BenchReport { elapsed, latencies_us: main.latencies_us.borrow().clone() })
    };
    let report = measured.await;

    if written > 0 && !args.keep {
        callers.truncate(DELETERS);
        let delete = stage(Work::Delete, DELETE_BATCH, written, Duration::MAX)?;
        let cause = delete.drive("cleaning up", &mut callers).await.err();
        if delete.stopped.get() {
            let cause = cause.map_or("interrupted".to_owned(), |error| format!("{error:#}"));
            print::note(format_args!("keys may be left under {PREFIX} ({cause})"));
        }
    }
    report
}

impl SharedLoad {
    /// Runs until the stage is over, a caller fails, or a signal asks to stop.
    async fn drive<C: Caller>(self: &Rc<Self>, name: &str, callers: &mut Vec<C>) -> Result<()> {
        let mut interruption = pin!(signals::interruption()?);
        let bar = print::progress(&format!("{name} [{{bar:30}}] {{percent}}% {{msg}}"), 1000)?;
        let mut tasks =
            join_all(callers.drain(..).map(|caller| spawn_local(self.clone().call(caller))));
        let mut redraw = tokio::time::interval(Duration::from_millis(250));
        let ended = loop {
            tokio::select! {
                ended = &mut tasks => break ended,
                _ = &mut interruption, if !self.stopped.get() => self.stopped.set(true),
                _ = redraw.tick() => {
                    let (done, elapsed) = (self.latencies_us.borrow().len() as f64, self.started.elapsed());
                    let part = (done / self.count as f64).max(elapsed.div_duration_f64(self.duration));
                    bar.set_position((part * 1000.0) as u64);
                    bar.set_message(format!("{:.0}/s", done / elapsed.as_secs_f64()));
                }
            }
        };
        *callers = ended.into_iter().collect::<Result<_, _>>()?;
        self.failure.take().map_or(Ok(()), Err)
    }

    async fn call<C: Caller>(self: Rc<Self>, mut caller: C) -> C {
        let mut sent = Instant::now();
        while !self.stopped.get()
            && self.issued.get() < self.count
            && sent - self.started < self.duration
        {
            let first = self.issued.get();
            let batch = first..self.count.min(first + self.batch);
            self.issued.set(batch.end);
            let size = batch.end - first;
            if let Err(error) = self.step(&mut caller, batch).await {
                self.failure.set(self.failure.take().or(Some(error)));
                self.stopped.set(true);
                break;
            }
            let answered = Instant::now();
            let latency_us = (answered - sent).as_micros() as u64;
            self.latencies_us.borrow_mut().saturating_record_n(latency_us, size);
            sent = answered;
        }
        caller
    }

    async fn step(&self, caller: &mut impl Caller, batch: Batch) -> Result<()> {
        let (keys, lock_ttl) = (self.keys, self.ttl.unwrap_or(LOCK_TTL));
        let expect = |good: bool, wrong: &str| {
            ensure!(good, Failure(Exit::NO, format!("wrong reply: {wrong}")));
            Ok(())
        };
        match self.work {
            Work::Load(Load::Claims) => {
                expect(caller.claim(keys, batch, self.ttl).await?, "a fresh key was taken")
            }
            Work::Load(Load::Cycles | Load::ScriptCycles) => {
                let claimed = caller.claim(keys, batch.clone(), Some(lock_ttl)).await?;
                expect(claimed, "a fresh key was taken")?;
                expect(caller.release(keys, batch).await?, "a lock was gone before its release")
            }
            Work::Load(Load::Reads) => {
                let size = batch.end - batch.start;
                let first = batch.start % (READ_KEYS - size + 1);
                expect(caller.read(keys, first..first + size).await?, "a key had another value")
            }
            Work::Load(Load::Contended) => {
                let (key, owner) = (keys.key(0), keys.value(batch.start));
                expect(caller.lock(&key, &owner, lock_ttl).await?, "no turn came in a minute")?;
                expect(caller.unlock(&key, &owner).await?, "the lock was gone before its release")
            }
            Work::Delete => caller.delete(keys, batch).await,
        }
    }
}
