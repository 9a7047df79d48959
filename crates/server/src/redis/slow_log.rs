//! The latest slow commands of the Redis port, for SLOWLOG.

use std::collections::VecDeque;

use bytes::Bytes;
use nxkv_redis::{
    SlowCommand,
    limits::{SLOWLOG_ENTRIES_MAX, SLOWLOG_KEY_BYTES_MAX},
};
use parking_lot::Mutex;

/// A bounded list, from which the oldest drop out.
#[derive(Default)]
pub struct SlowLog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    next_id: u64,
    /// Newest first.
    commands: VecDeque<SlowCommand>,
}

impl SlowLog {
    /// Adds the command that `with_id` makes, with only the start of its key.
    pub fn push(&self, with_id: impl FnOnce(u64) -> SlowCommand) {
        let mut log = self.0.lock();
        let mut command = with_id(log.next_id);
        log.next_id += 1;
        if let Some(key) = &mut command.key {
            // A copy, so that the log does not keep the whole request.
            *key = Bytes::copy_from_slice(&key[..key.len().min(SLOWLOG_KEY_BYTES_MAX)]);
        }
        log.commands.truncate(SLOWLOG_ENTRIES_MAX - 1);
        log.commands.push_front(command);
    }

    /// Newest first.
    pub fn commands(&self) -> Vec<SlowCommand> {
        self.0.lock().commands.iter().cloned().collect()
    }

    pub fn forget(&self, which: &dyn Fn(&SlowCommand) -> bool) {
        self.0.lock().commands.retain(|it| !which(it));
    }
}
