//! What operators ask of a cluster. Any node takes these, and passes on what only the leader can do.
//!
//! `grpc` calls these, one file for each group of commands. `level`, and the promotion of learners in
//! `membership`, run on the leader unasked. `restore` runs with no node, on a directory.

pub mod backup;
pub mod clients;
mod greeting;
pub mod init;
pub mod inspect;
pub mod level;
pub mod membership;
pub mod restore;
pub mod users;

use nxkv_machine::{
    CheckedTxn,
    command::{Outcome, op::Kind},
    op,
};
use nxkv_store::Membership;

use crate::{error::Error, node::Node};

/// Commits an operation that names no key, as the node itself: no caller's rights are checked.
async fn run_global(node: &Node, kind: Kind) -> Result<Outcome, Error> {
    node.control().submitter.transact(CheckedTxn::of(op::global(kind))?, Node::deadline()).await
}

fn is_voter(membership: &Membership, id: u64) -> bool {
    membership.voter_ids().any(|voter| voter == id)
}
