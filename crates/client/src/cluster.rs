//! The calls that run a cluster.
//!
//! They carry no request id. One that would mean something else the second time is repeated only
//! while it has certainly had no effect.

use std::sync::Arc;

use tokio::time::Instant;
use tonic::Streaming;

use crate::{
    Client, Error, Outcome, Result,
    connection::Connection,
    proto::{
        AddProgress, AddRequest, BackupChunk, BackupRequest, CheckRequest, CheckResponse,
        DescribeRequest, InitRequest, InitResponse, MoveRequest, NodeStatus, RemoveRequest,
        SetLimitRequest, StatusRequest, StatusResponse, TransferRequest,
    },
    retry::{Attempt, Effect, Retry},
};

/// Membership, health and backup. Where tokens are in use, all but [`describe`](Self::describe) and
/// [`status`](Self::status) need the admin token.
#[derive(Clone, Debug)]
pub struct Cluster(Client);

/// The messages of a long call. The client's timeout covers only its start.
pub struct Progress<T> {
    connection: Arc<Connection>,
    messages: Streaming<T>,
    /// Of a failure part of the way through.
    outcome: Outcome,
}

/// Calls a unary method of the Cluster service.
macro_rules! call {
    ($cluster:expr, $effect:ident, $method:ident, $request:expr) => {
        $cluster.run(Effect::$effect, |attempt| {
            let request = attempt.timed($request);
            async move { attempt.reply(attempt.cluster().$method(request).await) }
        })
    };
}

impl Client {
    /// The calls that run the cluster.
    pub fn cluster(&self) -> Cluster {
        Cluster(self.clone())
    }
}

impl Cluster {
    /// Describes the node that the client is using: the leader, if that is one of its endpoints.
    pub async fn describe(&self) -> Result<NodeStatus> {
        call!(self, Read, describe, DescribeRequest {}).await
    }

    /// Describes every member. It needs no quorum.
    pub async fn status(&self) -> Result<StatusResponse> {
        call!(self, Read, status, StatusRequest {}).await
    }

    /// Founds a cluster of the nodes in the `--join` list, and returns once it takes writes.
    pub async fn init(&self) -> Result<InitResponse> {
        call!(self, Once, init, InitRequest {}).await
    }

    /// Adds the empty node with this peer address. It has a vote once a message says `voter`. The
    /// change goes on if the stream breaks, and calling again follows it.
    pub async fn add(&self, peer_address: &str) -> Result<Progress<AddProgress>> {
        self.run(Effect::Idempotent, |attempt| async move {
            let request = attempt.request(AddRequest { peer_address: peer_address.to_owned() });
            let messages = attempt.reply(attempt.cluster().add(request).await)?;
            Ok(Progress { connection: attempt.connection, messages, outcome: Outcome::Unknown })
        })
        .await
    }

    /// Removes a member, unless those that remain would have no quorum.
    pub async fn remove(&self, id: u64) -> Result<()> {
        call!(self, Once, remove, RemoveRequest { id }).await.map(drop)
    }

    /// Makes a voter the leader, by default the one that is furthest along, and returns its id.
    pub async fn transfer(&self, id: Option<u64>) -> Result<u64> {
        Ok(call!(self, Once, transfer, TransferRequest { id: id.unwrap_or(0) }).await?.leader_id)
    }

    /// Records that a member has a new peer address.
    pub async fn move_node(&self, id: u64, peer_address: &str) -> Result<()> {
        let request = MoveRequest { id, peer_address: peer_address.to_owned() };
        call!(self, Idempotent, r#move, request.clone()).await.map(drop)
    }

    /// Has every member take a digest of its state at one log index.
    pub async fn check(&self) -> Result<CheckResponse> {
        call!(self, Read, check, CheckRequest {}).await
    }

    /// Sets how much data the store may hold.
    pub async fn set_limit(&self, data_bytes_max: u64) -> Result<()> {
        call!(self, Idempotent, set_limit, SetLimitRequest { data_bytes_max }).await.map(drop)
    }

    /// Streams a backup file. It is whole once the chunks add up to their `total_bytes`.
    pub async fn backup(&self) -> Result<Progress<BackupChunk>> {
        self.run(Effect::Read, |attempt| async move {
            let request = attempt.request(BackupRequest {});
            let messages = attempt.reply(attempt.cluster().backup(request).await)?;
            Ok(Progress { connection: attempt.connection, messages, outcome: Outcome::NotApplied })
        })
        .await
    }

    /// These calls can be slow on a healthy node, so one attempt may take the whole timeout.
    async fn run<T, F>(&self, effect: Effect, send: impl FnMut(Attempt) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let deadline = Instant::now() + self.0.timeout;
        Retry::until(&self.0, effect, deadline).patient_until(deadline).run(send).await
    }
}

impl<T> Progress<T> {
    /// The next message, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<T>> {
        self.messages.message().await.map_err(|status| {
            Error::from_status(&self.connection.target.address, &status).with_outcome(self.outcome)
        })
    }
}
