//! Whether a call comes from a member.
//!
//! Only the calls that a leader serves are checked, since a leader knows every member. Raft's own are
//! not: a node that is behind must take entries from, and vote for, members that it has not heard of.

use nxkv_machine::level::LEVEL_1;
use openraft::async_runtime::WatchReceiver;
use tonic::{Request, Status};

use crate::{
    node::Node,
    peer::{CALLER_HEADER, number_in},
};

/// The id that a call gave. 0.1.0 gives none.
#[derive(Clone, Copy)]
pub struct CallerId(Option<u64>);

impl CallerId {
    pub fn of<T>(request: &Request<T>) -> Self {
        Self(number_in(request, CALLER_HEADER))
    }

    /// A stream can outlast its caller's membership, so ask again for each message.
    pub fn check(self, node: &Node) -> Result<(), Status> {
        let is_member = match self.0 {
            Some(id) => {
                let metrics = node.control().consensus.member()?.raft.server_metrics();
                metrics.borrow_watched().membership_config.get_node(&id).is_some()
            }
            // The level rises only once no member runs 0.1.0.
            None => node.status().level <= LEVEL_1,
        };
        match is_member {
            true => Ok(()),
            false => Err(Status::permission_denied("the caller is not a member of this cluster")),
        }
    }
}
