//! Collects the history, and says which key each workload is on.
//!
//! Checking a key takes time that is exponential in its writes of unknown outcome, since each may take
//! effect at any later moment. So a workload moves to a fresh key after a few of those, and after a
//! few hundred operations in any case. Old keys are still read.
//!
//! Queues move on too, two at a time, and at the first pop in doubt, since that excuses a lost element.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::history::{
    History, Key, Operation, Stream, Workload,
    collections::{self, Action, Call, Remains, Subscription, Take},
};

const OPERATIONS_PER_KEY: usize = 300;
const DOUBTS_PER_KEY: usize = 3;
const CALLS_PER_QUEUE_PAIR: usize = 1_000;

pub struct Journal {
    started: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    history: History,
    current: [Usage; Workload::ALL.len()],
    answered_writes: [usize; Workload::ALL.len()],
    last_value: i64,
    first_queue: u32,
    queue_calls: usize,
}

#[derive(Default)]
struct Usage {
    number: u32,
    operations: usize,
    doubts: usize,
}

impl State {
    fn collections(&mut self) -> &mut collections::History {
        self.history.collections.get_or_insert_default()
    }
}

impl Journal {
    pub fn new(started: Instant) -> Self {
        Self { started, state: Mutex::default() }
    }

    pub fn now_us(&self) -> i64 {
        self.started.elapsed().as_micros() as i64
    }

    pub fn current_key(&self, workload: Workload) -> Key {
        Key { workload, number: self.state.lock().current[workload as usize].number }
    }

    pub fn new_value(&self) -> i64 {
        let mut state = self.state.lock();
        state.last_value += 1;
        state.last_value
    }

    pub fn record(&self, operation: Operation) {
        let mut state = self.state.lock();
        let workload = operation.key.workload as usize;
        let answered_write = operation.reply().is_some() && !operation.request.is_read();
        state.answered_writes[workload] += usize::from(answered_write);

        let usage = &mut state.current[workload];
        if usage.number == operation.key.number {
            usage.operations += usize::from(operation.reply().is_some());
            usage.doubts += usize::from(operation.is_in_doubt());
            if usage.operations >= OPERATIONS_PER_KEY || usage.doubts >= DOUBTS_PER_KEY {
                *usage = Usage { number: usage.number + 1, ..Usage::default() };
            }
        }
        state.history.operations.push(operation);
    }

    pub fn record_stream(&self, stream: Stream) {
        self.state.lock().history.streams.push(stream);
    }

    /// This queue and the next are in use.
    pub fn first_current_queue(&self) -> u32 {
        self.state.lock().first_queue
    }

    pub fn record_call(&self, call: Call) {
        let mut state = self.state.lock();
        if let Action::Push { queue, .. } | Action::Take { queue, .. } = call.action
            && queue >= state.first_queue
        {
            state.queue_calls += 1;
            let is_pop = matches!(call.action, Action::Take { way: Take::Lpop | Take::Blpop, .. });
            if state.queue_calls >= CALLS_PER_QUEUE_PAIR || (is_pop && call.is_in_doubt()) {
                (state.first_queue, state.queue_calls) = (state.first_queue + 2, 0);
            }
        }
        state.collections().calls.push(call);
    }

    pub fn record_remains(&self, queue: u32, remains: Remains) {
        self.state.lock().collections().remains.insert(queue, remains);
    }

    pub fn record_subscription(&self, subscription: Subscription) {
        self.state.lock().collections().subscriptions.push(subscription);
    }

    pub fn collection_work(&self) -> [(&'static str, usize); 5] {
        self.state.lock().collections().work()
    }

    pub fn note(&self, what: String) {
        self.state.lock().history.notes.push((self.now_us(), what));
    }

    /// By workload.
    pub fn answered_writes(&self) -> [usize; Workload::ALL.len()] {
        self.state.lock().answered_writes
    }

    pub fn take(&self) -> History {
        std::mem::take(&mut self.state.lock().history)
    }
}
