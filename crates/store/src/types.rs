//! The types that openraft is instantiated with.

use std::fmt;

use bytes::Bytes;
use openraft::type_config::alias;

openraft::declare_raft_types!(
    /// nxkv's choice of openraft's types. Replies go through [`StoreListener`](crate::StoreListener), not `R`.
    pub Types: D = Command, R = ()
);

pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Entry = alias::EntryOf<Types>;
pub type Membership = alias::MembershipOf<Types>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
/// A point in the log, and the membership in force there.
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// An encoded `nxkv.command.Entry`. It prints as its length, which keeps values out of logs.
#[derive(Clone, PartialEq, Eq)]
pub struct Command(pub Bytes);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
