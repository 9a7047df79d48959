//! Counting the work of transactions, so that none holds a node up for long.
//!
//! Work is counted in bytes of records, and never in time, so every replica refuses the same transaction
//! at the same step. Outside the log the same counts tell a node early that a request is long.

use bytes::Bytes;

use super::growth::Growth;
use crate::{
    command::Refusal,
    limits::{BRIEF_ENTRIES_MAX, BRIEF_RECORD_BYTES_MAX, ENTRY_WORK_BYTES, TXN_RECORD_BYTES_MAX},
};

/// The work that has been done, even if it was taken back.
#[derive(Default)]
pub struct Budget {
    /// The bytes of the records that were loaded from the view or stored.
    pub spent: usize,
    spent_before_txn: usize,
    /// The keys' records that were stored, and the flushes, weighed as the sweep will weigh them.
    pub(super) records_written: usize,
    /// The same for the entries of large collections.
    pub(super) entries_written: usize,
    /// What counts and random keys have swept.
    pub(super) swept_for_reads: usize,
    /// The members and scanned keys that the transaction has gone through.
    pub entries: usize,
    pub give_up: GiveUp,
    /// The transaction's other budget: the data limit.
    pub growth: Growth,
}

/// When to break off a transaction that is within its limits.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum GiveUp {
    /// As in the log.
    #[default]
    Never,
    /// Once it has gone through more than [`BRIEF_ENTRIES_MAX`] members or keys.
    IfLong,
    /// Also once it and those before it have spent more than [`BRIEF_RECORD_BYTES_MAX`].
    IfLongTogether,
}

impl Budget {
    pub fn begin_txn(&mut self) {
        (self.spent_before_txn, self.entries) = (self.spent, 0);
    }

    pub fn has_given_up(&self) -> bool {
        let is_long = self.entries > BRIEF_ENTRIES_MAX;
        match self.give_up {
            GiveUp::Never => false,
            GiveUp::IfLong => is_long,
            GiveUp::IfLongTogether => is_long || self.spent > BRIEF_RECORD_BYTES_MAX,
        }
    }

    /// Call before each step of a transaction that may load or store a record.
    pub fn check(&self) -> Result<(), Refusal> {
        let is_spent = self.spent - self.spent_before_txn > TXN_RECORD_BYTES_MAX;
        if is_spent || self.has_given_up() { Err(Refusal::TooMuchData) } else { Ok(()) }
    }

    /// Counts one entry of a collection that was read or drawn.
    pub fn spend_on_entry(&mut self, name: &[u8], value: Option<&Bytes>) -> Result<(), Refusal> {
        self.entries += 1;
        self.spent += ENTRY_WORK_BYTES + name.len() + value.map_or(0, Bytes::len);
        self.check().map_err(|_| Refusal::TooManyMembers)
    }
}
