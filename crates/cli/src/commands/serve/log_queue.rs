//! Carries log lines to an output that may stop taking them, such as a pipe that nobody reads.
//!
//! Whoever logs only adds to a queue, and one thread does the writing. A line that finds the queue
//! full, or that cannot be written, is dropped and counted.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use parking_lot::{Condvar, Mutex};

use crate::limits::{FULL_OUTPUT_PAUSE, LOG_FLUSH_WAIT, LOG_QUEUE_BYTES_MAX};

pub struct LogQueue {
    state: Mutex<QueueState>,
    filled: Condvar,
    emptied: Condvar,
    dropped: &'static AtomicU64,
}

#[derive(Default)]
struct QueueState {
    lines: VecDeque<Vec<u8>>,
    /// Of the queued lines, and the one being written.
    bytes: usize,
}

impl LogQueue {
    pub const fn new(dropped: &'static AtomicU64) -> Self {
        let state = Mutex::new(QueueState { lines: VecDeque::new(), bytes: 0 });
        Self { state, filled: Condvar::new(), emptied: Condvar::new(), dropped }
    }

    /// Never waits for the output.
    pub fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.bytes + line.len() > LOG_QUEUE_BYTES_MAX {
            self.dropped.fetch_add(1, Relaxed);
        } else {
            self.enqueue(&mut state, line);
        }
    }

    /// For the line that says why the process ends. It is never dropped for want of room, and
    /// replaces the lines that a slow reader has still not taken after [`LOG_FLUSH_WAIT`].
    pub fn push_last(&self, line: &[u8]) {
        self.flush();
        let mut state = self.state.lock();
        self.dropped.fetch_add(state.lines.len() as u64, Relaxed);
        state.bytes -= state.lines.drain(..).map(|line| line.len()).sum::<usize>();
        self.enqueue(&mut state, line);
        drop(state);
        self.flush();
    }

    /// Waits up to [`LOG_FLUSH_WAIT`] for all lines to be written.
    pub fn flush(&self) {
        self.emptied.wait_while_for(
            &mut self.state.lock(),
            |state| state.bytes > 0,
            LOG_FLUSH_WAIT,
        );
    }

    /// Writes lines for ever. Once it has caught up after a loss, it calls `on_loss` with the number
    /// of lines lost.
    pub fn write_to(&self, mut output: impl Write, on_loss: impl Fn(u64)) -> ! {
        let mut reported = 0;
        loop {
            let mut state = self.state.lock();
            self.filled.wait_while(&mut state, |state| state.lines.is_empty());
            let line = state.lines.pop_front().expect("the wait ends with a line");
            let is_last = state.lines.is_empty();
            drop(state);

            if write_whole(&mut output, &line).is_err() {
                self.dropped.fetch_add(1, Relaxed);
            } else if is_last
                && let dropped = self.dropped.load(Relaxed)
                && dropped > reported
            {
                on_loss(dropped - reported);
                reported = dropped;
            }

            let mut state = self.state.lock();
            state.bytes -= line.len();
            if state.bytes == 0 {
                self.emptied.notify_all();
            }
        }
    }

    fn enqueue(&self, state: &mut QueueState, line: &[u8]) {
        state.bytes += line.len();
        state.lines.push_back(line.to_vec());
        self.filled.notify_one();
    }
}

fn write_whole(output: &mut impl Write, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match output.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(FULL_OUTPUT_PAUSE),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn the_last_line_gets_past_a_full_queue() {
        static DROPPED: AtomicU64 = AtomicU64::new(0);
        static QUEUE: LogQueue = LogQueue::new(&DROPPED);
        (0..1030).for_each(|_| QUEUE.push(&[b'\n'; LOG_QUEUE_BYTES_MAX / 1024]));
        assert_eq!(DROPPED.load(Relaxed), 6);
        QUEUE.push_last(b"why\n");

        let (reader, writer) = io::pipe().unwrap();
        let on_loss = |lines| QUEUE.push(format!("lost {lines}\n").as_bytes());
        thread::spawn(move || QUEUE.write_to(writer, on_loss));
        let lines: Vec<_> = BufReader::new(reader).lines().take(2).map(Result::unwrap).collect();
        assert_eq!(lines, ["why", "lost 1030"]);
    }
}
