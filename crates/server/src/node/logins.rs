//! Logging in on a node that may be behind.
//!
//! A token that `nxkv user add` has just printed must work on every node. So one that looks like a
//! user's, and is not known, is called wrong only after a barrier. Without a quorum it is neither right
//! nor wrong, and its caller is told to try again.

use std::sync::Arc;

use tokio::{sync::Semaphore, time::Instant};

use super::read::ReadRounds;
use crate::{
    access::PortAccess,
    error::{Error, Reason},
    limits::LOGINS_WAITING_MAX,
};

/// This node's tokens, and the callers who wait for it to hear of theirs.
pub struct Logins {
    pub access: PortAccess,
    reads: Arc<ReadRounds>,
    waiting: Semaphore,
}

impl Logins {
    pub fn new(access: PortAccess, reads: Arc<ReadRounds>) -> Self {
        Self { access, reads, waiting: Semaphore::new(LOGINS_WAITING_MAX) }
    }

    /// Returns once `access` would know this token, if it was right at the time of the call.
    pub async fn catch_up_for(&self, token: &[u8], deadline: Instant) -> Result<(), Error> {
        if !self.access.may_learn(token) {
            return Ok(());
        }
        let crowded = |_| Error::not_applied(Reason::Overloaded, "too many logins are waiting");
        let _place = self.waiting.try_acquire().map_err(crowded)?;
        self.reads.barrier(deadline).await.map(drop).map_err(|cause| {
            Error::unavailable(format!("this node cannot check the token: {cause}"))
        })
    }
}
