//! The lines in a node's log that say who asked for a flush, a backup, or a change to users or members.
//!
//! The node that takes the request writes them, as only it knows the caller's address.

use std::{fmt::Display, net::SocketAddr, sync::Arc};

use nxkv_machine::{DatabaseSet, Principal};
use tracing::info;

use crate::error::{Effect, Error};

/// Who has sent a request, and from where.
#[derive(Clone)]
pub struct Caller {
    pub principal: Arc<Principal>,
    pub address: SocketAddr,
}

impl Caller {
    /// Runs a change. It is logged before it begins too, since it may go on after its caller has gone.
    pub async fn audited<T>(
        &self,
        change: impl Display,
        run: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.log(format_args!("asked to {change}"));
        let result = run.await;
        match &result {
            Ok(_) => self.log(format_args!("done: {change}")),
            Err(error) if error.effect() == Effect::Unknown => {
                self.log(format_args!("outcome unknown: {change}: {:?}", error.message));
            }
            Err(error) => self.log(format_args!("not applied: {change}: {:?}", error.message)),
        }
        result
    }

    /// Call before a flush is sent, since nobody may be left to read its outcome.
    pub fn asks_to_flush(&self, databases: DatabaseSet) {
        if !databases.is_empty() {
            self.log(format_args!("asked to flush database {databases}"));
        }
    }

    pub fn flushed(&self, databases: DatabaseSet) {
        if !databases.is_empty() {
            self.log(format_args!("done: flush database {databases}"));
        }
    }

    /// For a request that failed.
    pub fn may_have_flushed(&self, databases: DatabaseSet, error: &Error) {
        if !databases.is_empty() && error.effect() == Effect::Unknown {
            self.log(format_args!("outcome unknown: flush database {databases}"));
        }
    }

    pub fn log(&self, what: impl Display) {
        info!(user = %self.principal.name, from = %self.address, "{what}");
    }
}
