//! Work that is done apart from the runtime's threads.
//!
//! A thread's work is written as a [`Job`], which takes one step at a time and never waits. So a node
//! gives each job a thread, and a simulation can take the same steps on its only one.

use std::{
    io,
    panic::resume_unwind,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// When a job wants to take its next step. It must bear being called sooner.
pub enum Next {
    Now,
    WhenWoken,
    /// Or when it is woken, if that is sooner.
    After(Duration),
    Never,
}

/// Each call is one step.
pub type Job = Box<dyn FnMut() -> Next>;

/// A job as it is handed over. It is made where it will run, so it need not be `Send`.
pub struct JobSpec {
    pub name: String,
    /// `None` for the usual size.
    pub stack_bytes: Option<usize>,
    pub make: Box<dyn FnOnce() -> Job + Send>,
}

/// Where jobs and slow calls run.
pub trait Spawner: Send + Sync {
    fn start(&self, job: JobSpec) -> io::Result<Box<dyn Thread>>;

    /// Has a call that may block made soon. It needs a runtime.
    fn offload(&self, call: Box<dyn FnOnce() + Send>);
}

/// A job that has been started. Dropping this wakes it, and does not wait.
pub trait Thread: Send + Sync {
    /// The job takes a step that begins after this call.
    fn wake(&self);

    fn is_finished(&self) -> bool;

    /// Wakes the job, and blocks until it has finished, unless it is the job itself that calls.
    fn join(self: Box<Self>);
}

/// A shared [`Spawner`].
#[derive(Clone)]
pub struct Threads(pub Arc<dyn Spawner>);

impl Threads {
    pub fn os() -> Self {
        Self(Arc::new(OsSpawner))
    }

    /// Begins a call that may block, for async code to await. It runs in a pool that needs a runtime,
    /// and goes on even if the future is dropped.
    pub fn blocking<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        call: F,
    ) -> impl Future<Output = io::Result<T>> + Send + use<T, F> {
        let (result, told) = oneshot::channel();
        self.0.offload(Box::new(move || drop(result.send(call()))));
        async { told.await.map_err(|_| io::Error::other("a background call did not finish")) }
    }

    pub(crate) fn start<S: FnMut() -> Next + 'static>(
        &self,
        name: &str,
        make: impl FnOnce() -> S + Send + 'static,
    ) -> io::Result<Box<dyn Thread>> {
        let make = Box::new(|| Box::new(make()) as Job);
        self.0.start(JobSpec { name: name.to_owned(), stack_bytes: None, make })
    }

    /// Begins a job of one step, for another job. That has no runtime and cannot await
    /// [`Self::blocking`], so this has a thread of its own, which it can look at or join.
    pub(crate) fn once<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Once<T>> {
        let result = Arc::new(Mutex::new(None));
        let (mut work, slot) = (Some(work), result.clone());
        let step = move || {
            *slot.lock() = work.take().map(|work| work());
            Next::Never
        };
        Ok(Once { thread: self.start(name, || step)?, result })
    }
}

/// A job of one step, and its result.
pub(crate) struct Once<T> {
    thread: Box<dyn Thread>,
    result: Arc<Mutex<Option<T>>>,
}

impl<T> Once<T> {
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn join(self) -> T {
        self.thread.join();
        self.result.lock().take().expect("a job that has finished has left its result")
    }
}

struct OsSpawner;

/// Its handle is taken only by `join`.
struct OsThread(Option<JoinHandle<()>>);

impl Spawner for OsSpawner {
    fn start(&self, JobSpec { name, stack_bytes, make }: JobSpec) -> io::Result<Box<dyn Thread>> {
        let builder = thread::Builder::new().name(name);
        let builder = stack_bytes.into_iter().fold(builder, thread::Builder::stack_size);
        let handle = builder.spawn(|| {
            let mut step = make();
            loop {
                match step() {
                    Next::Now => {}
                    Next::WhenWoken => thread::park(),
                    Next::After(time) => thread::park_timeout(time),
                    Next::Never => return,
                }
            }
        })?;
        Ok(Box::new(OsThread(Some(handle))))
    }

    fn offload(&self, call: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(call);
    }
}

impl Thread for OsThread {
    fn wake(&self) {
        self.0.iter().for_each(|handle| handle.thread().unpark());
    }

    fn is_finished(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn join(mut self: Box<Self>) {
        self.wake();
        let other = self.0.take().filter(|handle| handle.thread().id() != thread::current().id());
        if let Some(Err(panic)) = other.map(JoinHandle::join)
            && !thread::panicking()
        {
            resume_unwind(panic);
        }
    }
}

impl Drop for OsThread {
    fn drop(&mut self) {
        self.wake();
    }
}
