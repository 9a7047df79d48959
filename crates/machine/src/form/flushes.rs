//! Which databases a request flushes, for the node's log.

use std::fmt;

use crate::{
    command::{Op, op::Kind},
    limits::DATABASES,
};

const _: () = assert!(DATABASES <= u16::BITS);

/// Some databases, one bit each. It is shown as `0,3`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DatabaseSet(pub u16);

impl DatabaseSet {
    /// These, and those that checked operations flush.
    pub fn with_flushes_of(self, ops: &[Op]) -> Self {
        let flushes = ops.iter().filter(|op| matches!(op.kind, Some(Kind::Flush(_))));
        Self(flushes.fold(self.0, |bits, op| bits | 1 << op.db))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for DatabaseSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let members = (0..DATABASES).filter(|db| self.0 >> db & 1 == 1);
        f.write_str(&members.map(|db| db.to_string()).collect::<Vec<_>>().join(","))
    }
}
