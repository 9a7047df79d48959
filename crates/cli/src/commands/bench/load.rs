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
    caller::READ_KEYS,
    keys::{KeyNames, PREFIX},
    report::BenchReport,
    worker::{Plan, Worker},
};
use crate::{
    exit::{Exit, Failure},
    print, signals,
};

const DURATION: Duration = Duration::from_secs(10);
const DELETE_BATCH: u64 = 500;
const DELETERS: usize = 4;
const LATENCY_US_MAX: u64 = 3_600_000_000;

/// One stage of a run. Its callers take the numbers from 0 to `count` in turn.
struct Stage {
    work: Work,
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
    Load(Plan),
    Delete(KeyNames),
}

pub async fn run<C: Worker>(args: &Args, mut callers: Vec<C>) -> Result<BenchReport> {
    let keys = KeyNames::random();
    let work = |load| Work::Load(Plan { load, keys, ttl: args.ttl });
    let stage = |work, batch, count, duration| {
        anyhow::Ok(Rc::new(Stage {
            work,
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
            let fill = stage(work(Load::Claims), args.pipeline, READ_KEYS, Duration::MAX)?;
            fill.drive("preparing", &mut callers).await?;
            ensure!(!fill.stopped.get(), Failure(Exit::NOT_APPLIED, "interrupted".to_owned()));
        }
        let duration = args.duration.unwrap_or(args.count.map_or(DURATION, |_| Duration::MAX));
        let count = args.count.unwrap_or(u64::MAX);
        let main = stage(work(args.load), args.pipeline, count, duration)?;
        let driven = main.drive("measuring", &mut callers).await;
        let elapsed = main.started.elapsed();
        match args.load {
            Load::Claims | Load::RateLimits if args.ttl.is_none() => written = main.issued.get(),
            // Only a failure leaves elements in the list.
            Load::Queue if driven.is_err() => written = 1,
            _ => {}
        }
        driven.map(|()| BenchReport { elapsed, latencies_us: main.latencies_us.borrow().clone() })
    };
    let report = measured.await;

    if written > 0 && !args.keep {
        callers.truncate(DELETERS);
        let delete = stage(Work::Delete(keys), DELETE_BATCH, written, Duration::MAX)?;
        let cause = delete.drive("cleaning up", &mut callers).await.err();
        if delete.stopped.get() {
            let cause = cause.map_or("interrupted".to_owned(), |error| format!("{error:#}"));
            print::note(format_args!("keys may be left under {PREFIX} ({cause})"));
        }
    }
    report
}

impl Stage {
    /// Runs until the stage is over, a caller fails, or a signal asks to stop.
    async fn drive<C: Worker>(self: &Rc<Self>, name: &str, callers: &mut Vec<C>) -> Result<()> {
        let mut interruption = pin!(signals::interruption()?);
        let bar = print::progress(&format!("{name} [{{bar:30}}] {{percent}}% {{msg}}"), 1000)?;
        let mut tasks =
            join_all(callers.drain(..).map(|caller| spawn_local(self.clone().run_caller(caller))));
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

    /// Has one caller send batch after batch until the stage ends, and gives it back.
    async fn run_caller<C: Worker>(self: Rc<Self>, mut caller: C) -> C {
        let mut sent = Instant::now();
        while !self.stopped.get()
            && self.issued.get() < self.count
            && sent - self.started < self.duration
        {
            let first = self.issued.get();
            let batch = first..self.count.min(first + self.batch);
            self.issued.set(batch.end);
            let size = batch.end - first;
            let done = match &self.work {
                Work::Load(plan) => caller.operate(plan, batch).await,
                Work::Delete(keys) => caller.clean_up(*keys, batch).await,
            };
            if let Err(error) = done {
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
}
