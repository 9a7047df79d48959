//! Holds a running script to its budget of time and memory.
//!
//! Lua's instruction hook and allocator cover Lua code. Functions written in Rust escape both, so they
//! count their steps here and build their output in a [`MeteredBuffer`].

use std::{cell::Cell, time::Instant};

/// Why a run was stopped. No `pcall` can catch it, and the run has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Limit {
    #[error("ran longer than the limit of 1 second")]
    Time,
    #[error("used more than the limit of 32 MiB of memory")]
    Memory,
    #[error("passed the limit of 10,000 operations or 4 MiB of writes")]
    Effects,
    #[error("returned more than the limit of 16 MiB")]
    Reply,
    #[error("read and rewrote more than the limit of 32 MiB")]
    Reads,
    #[error(
        "went through more than the limit of 200,000 members (HSCAN, SSCAN, ZSCAN and short ranges \
         go a part at a time)"
    )]
    Members,
    /// A large collection that it had begun to read has changed. It has lost, and runs again.
    #[error("was overtaken by another writer")]
    Torn,
    /// The store refused one of its writes. To keep the others would apply half of it.
    #[error("met the data limit")]
    Full,
    /// It asked for the fencing token of a key that an earlier job of its round may have written. That
    /// is known once they have committed, so it runs again in the next round.
    #[error("must run alone")]
    NeedsOwnRound,
}

/// Rust functions look at the clock once in this many steps.
const STEPS_A_CHECK: usize = 1024;

/// What is left of the running script's budget.
pub(super) struct Meter {
    deadline: Cell<Instant>,
    steps: Cell<usize>,
    buffer_bytes_left: Cell<usize>,
    hit: Cell<Option<Limit>>,
}

impl Meter {
    pub fn new() -> Meter {
        Meter {
            deadline: Cell::new(Instant::now()),
            steps: Cell::new(0),
            buffer_bytes_left: Cell::new(0),
            hit: Cell::new(None),
        }
    }

    pub fn start(&self, deadline: Instant, memory_bytes: usize) {
        self.deadline.set(deadline);
        self.buffer_bytes_left.set(memory_bytes);
        self.hit.set(None);
    }

    pub fn hit(&self) -> Option<Limit> {
        self.hit.get()
    }

    /// Ends the run: every later check fails too.
    pub fn stop(&self, limit: Limit) -> mlua::Error {
        self.hit.set(self.hit.get().or(Some(limit)));
        mlua::Error::external(limit)
    }

    pub fn check(&self) -> mlua::Result<()> {
        match self.hit.get() {
            Some(limit) => Err(self.stop(limit)),
            None if Instant::now() >= self.deadline.get() => Err(self.stop(Limit::Time)),
            None => Ok(()),
        }
    }

    /// Counts work of about `steps` bytes looked at.
    pub fn spend(&self, steps: usize) -> mlua::Result<()> {
        let total = self.steps.get() + steps;
        if total < STEPS_A_CHECK {
            self.steps.set(total);
            return Ok(());
        }
        self.steps.set(0);
        self.check()
    }

    /// Counts the making of one Lua value. Lua hashes only part of a string, so to make many that are alike
    /// can take quadratic time.
    pub fn spend_on_value(&self) -> mlua::Result<()> {
        self.spend(64)
    }

    pub fn buffer(&self) -> MeteredBuffer<'_> {
        MeteredBuffer { meter: self, bytes: Vec::new() }
    }
}

/// Bytes that count against the budget for as long as they live.
pub(super) struct MeteredBuffer<'a> {
    meter: &'a Meter,
    bytes: Vec<u8>,
}

impl MeteredBuffer<'_> {
    pub fn push(&mut self, bytes: &[u8]) -> mlua::Result<()> {
        let left = self.meter.buffer_bytes_left.get().checked_sub(bytes.len());
        self.meter.buffer_bytes_left.set(left.ok_or_else(|| self.meter.stop(Limit::Memory))?);
        self.bytes.extend_from_slice(bytes);
        self.meter.spend(1 + bytes.len())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for MeteredBuffer<'_> {
    fn drop(&mut self) {
        self.meter.buffer_bytes_left.update(|left| left + self.bytes.len());
    }
}
