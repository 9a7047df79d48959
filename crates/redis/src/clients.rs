//! What CLIENT LIST and SLOWLOG tell of connections, and who may be told.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use nxkv_machine::Principal;

/// What a connection has set up, as of its last reply.
#[derive(Clone, Debug, Default)]
pub struct SessionState {
    pub principal: Arc<Principal>,
    pub name: Bytes,
    pub lib_name: Bytes,
    pub lib_version: Bytes,
    pub db: u32,
    pub is_resp3: bool,
    pub channels: usize,
    pub patterns: usize,
    /// The commands in its open MULTI.
    pub queued: Option<usize>,
}

/// One open connection.
#[derive(Clone, Debug)]
pub struct ClientInfo {
    pub id: u64,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub age: Duration,
    pub idle: Duration,
    /// It waits for a lock or an element.
    pub is_blocked: bool,
    /// Its latest, as the table names it. Empty before the first.
    pub command: &'static str,
    pub commands: u64,
    pub session: SessionState,
}

/// A command that was slow. Its values are not kept.
#[derive(Clone, Debug)]
pub struct SlowCommand {
    pub id: u64,
    pub unix_time: Duration,
    pub took: Duration,
    pub command: &'static str,
    /// The start of its first key.
    pub key: Option<Bytes>,
    pub address: SocketAddr,
    pub name: Bytes,
    pub principal: Arc<Principal>,
}

/// How much one caller may learn of, and do to, a connection. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Nothing,
    /// That it is there, whose it is and how busy.
    Presence,
    /// Also its commands and keys.
    Commands,
    /// It may be closed, and its slow commands forgotten.
    Control,
}

impl Reach {
    pub fn of(viewer: &Principal, other: &Principal) -> Self {
        let rights = &viewer.rights;
        if rights.admin || (viewer.user_id, &viewer.name) == (other.user_id, &other.name) {
            return Self::Control;
        }
        // The client token belongs to no user, and is shared by whoever runs the cluster.
        match (rights.metrics, viewer.user_id == 0) {
            (true, true) => Self::Commands,
            (true, false) => Self::Presence,
            (false, _) => Self::Nothing,
        }
    }
}
