//! The keys that a connection watches, and the guards that they become.

use std::collections::BTreeMap;

use bytes::Bytes;
use nxkv_machine::{
    command::{Guard, guard},
    limits::TXN_OPS_MAX,
    op,
};

use crate::{
    limits::{HELD_OVERHEAD_BYTES, REQUEST_BYTES_MAX},
    protocol::Value,
};

/// The watched keys, each with the store's revision when it was first watched.
#[derive(Default)]
pub(crate) struct WatchedKeys {
    since: BTreeMap<(u32, Bytes), u64>,
    bytes: usize,
    /// A WATCH failed. A client that pipelines has not heard so yet, and its EXEC must not run unguarded.
    failed: bool,
}

impl WatchedKeys {
    pub fn add(&mut self, db: u32, keys: &[Bytes], revision: u64) -> Result<(), Value> {
        for key in keys {
            self.since.entry((db, Bytes::copy_from_slice(key))).or_insert_with(|| {
                self.bytes += key.len() + HELD_OVERHEAD_BYTES;
                revision
            });
        }
        if self.since.len() > TXN_OPS_MAX || self.bytes > REQUEST_BYTES_MAX {
            return Err(Value::err("watched keys are over the limit of 10,000 keys or 4 MiB"));
        }
        Ok(())
    }

    /// Forgets the keys, and has the next EXEC reply as if one of them had changed.
    pub fn fail(&mut self) {
        *self = WatchedKeys { failed: true, ..WatchedKeys::default() };
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.since.is_empty()
    }

    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn guards(&self) -> Vec<Guard> {
        let guard = |((db, key), &since): (&(u32, Bytes), &u64)| {
            op::guard(*db, key.clone(), guard::Kind::UnchangedSince(since))
        };
        self.since.iter().map(guard).collect()
    }
}
