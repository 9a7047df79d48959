//! What stands in for a node's threads and for sled.
//!
//! A thread is a task that takes a job's steps, each at one instant and after a pause of its own. The pause
//! before a step of the log's writer is the time that a sync takes.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use nxkv_store::{
    Disk, Job, JobSpec, Limits, Next, PageKey, PageStore, Platform, Spawner, Thread, Threads,
};
use parking_lot::Mutex;
use send_wrapper::SendWrapper;
use tokio::{
    runtime::Handle,
    sync::Notify,
    task::yield_now,
    time::{sleep, timeout},
};

use super::Machine;
use crate::paths::RarePath;

const STALL_POLL: Duration = Duration::from_millis(10);

pub fn platform(
    machine: &Arc<Machine>,
    runtime: Handle,
    limits: Limits,
    sync_ms_max: u64,
) -> Platform {
    Platform {
        disk: Disk(machine.disk.clone()),
        threads: Threads(Arc::new(Tasks { machine: machine.clone(), runtime, sync_ms_max })),
        open_pages: |_, _| Ok(Box::new(MemoryPages::default())),
        limits,
    }
}

#[derive(Clone)]
struct Tasks {
    machine: Arc<Machine>,
    runtime: Handle,
    sync_ms_max: u64,
}

/// A job, which is `None` once it has finished.
struct Stepped {
    job: Mutex<Option<SendWrapper<Job>>>,
    woken: Notify,
}

struct TaskThread(Arc<Stepped>);

impl Stepped {
    /// `None` if it is called from the job's own step.
    fn step(&self) -> Option<Next> {
        let mut job = self.job.try_lock()?;
        let next = job.as_mut().map_or(Next::Never, |step| (**step)());
        if matches!(next, Next::Never) {
            *job = None;
        }
        Some(next)
    }
}

impl Tasks {
    async fn pause(&self, name: &str) {
        let pause_ms = match name {
            "nxkv-log" => rand::random_range(0..=self.sync_ms_max),
            _ if rand::random_ratio(1, 4) => rand::random_range(1..20),
            _ => 0,
        };
        if pause_ms > 0 {
            sleep(Duration::from_millis(pause_ms)).await
        } else {
            yield_now().await
        }
        while name == "nxkv-log" && self.machine.controls().stalls > 0 {
            sleep(STALL_POLL).await;
        }
    }
}

impl Spawner for Tasks {
    fn start(&self, JobSpec { name, make, .. }: JobSpec) -> io::Result<Box<dyn Thread>> {
        let job = Mutex::new(Some(SendWrapper::new(make())));
        let (this, stepped) = (self.clone(), Arc::new(Stepped { job, woken: Notify::new() }));
        let thread = TaskThread(stepped.clone());
        self.runtime.spawn(async move {
            loop {
                this.pause(&name).await;
                match stepped.step().expect("a task does not run inside another") {
                    Next::Now => {}
                    Next::WhenWoken => stepped.woken.notified().await,
                    Next::After(time) => drop(timeout(time, stepped.woken.notified()).await),
                    Next::Never => return,
                }
            }
        });
        Ok(Box::new(thread))
    }

    fn offload(&self, call: Box<dyn FnOnce() + Send>) {
        let this = self.clone();
        self.runtime.spawn(async move {
            this.pause("").await;
            call();
        });
    }
}

impl Thread for TaskThread {
    fn wake(&self) {
        self.0.woken.notify_one();
    }

    fn is_finished(&self) -> bool {
        self.0.job.try_lock().is_some_and(|job| job.is_none())
    }

    fn join(self: Box<Self>) {
        while self.0.step().is_some_and(|next| !matches!(next, Next::Never)) {}
    }
}

impl Drop for TaskThread {
    fn drop(&mut self) {
        self.wake();
    }
}

#[derive(Default)]
struct MemoryPages(Mutex<BTreeMap<PageKey, Bytes>>);

impl PageStore for MemoryPages {
    fn insert(&self, key: PageKey, page: &[u8]) -> io::Result<()> {
        RarePath::PageWritten.take();
        self.0.lock().insert(key, Bytes::copy_from_slice(page));
        Ok(())
    }

    fn get(&self, key: PageKey) -> io::Result<Option<Bytes>> {
        RarePath::PageRead.take();
        Ok(self.0.lock().get(&key).cloned())
    }

    fn remove(&self, key: PageKey) -> io::Result<()> {
        RarePath::PageRemoved.take();
        self.0.lock().remove(&key);
        Ok(())
    }
}
