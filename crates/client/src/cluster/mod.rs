//! The calls that run a cluster.
//!
//! They carry no request id. One that would mean something else the second time is repeated only
//! while it has certainly had no effect.

mod stall;
mod users;

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tonic::Streaming;

use self::stall::{RecordsRead, stalled, unless_stalled};
use crate::{
    Client, Error, Outcome, Result,
    connection::Connection,
    limits::DURATION_MAX,
    proto::{
        AddProgress, AddRequest, BackupChunk, BackupRequest, CheckRequest, CheckResponse,
        DescribeRequest, InitRequest, InitResponse, MoveRequest, NodeStatus, RemoveRequest,
        SetLimitRequest, StatusRequest, StatusResponse, TransferRequest,
    },
    retry::{Attempt, Effect, Retry},
};

/// Membership, users, health and backup. Where tokens are in use, all but [`describe`](Self::describe),
/// [`status`](Self::status) and a [`backup`](Self::backup) by a user with that right need the admin token.
#[derive(Clone, Debug)]
pub struct Cluster(Client);

/// The messages of a long call. The client's timeout does not limit its length.
pub struct Progress<T> {
    connection: Arc<Connection>,
    messages: Streaming<T>,
    /// Of a failure part of the way through.
    outcome: Outcome,
    /// How long to wait for each message.
    patience: Duration,
}

/// Calls a unary method of the Cluster or the Users service.
macro_rules! call {
    ($cluster:expr, $effect:ident, $service:ident.$method:ident, $request:expr) => {
        $cluster.run(Effect::$effect, |attempt| {
            let request = attempt.timed($request);
            async move { attempt.reply(attempt.$service().$method(request).await) }
        })
    };
}
use call;

impl Client {
    /// The calls that run the cluster.
    pub fn cluster(&self) -> Cluster {
        Cluster(self.clone())
    }
}

impl Cluster {
    /// Describes the node that the client is using: the leader, if that is one of its endpoints.
    pub async fn describe(&self) -> Result<NodeStatus> {
        call!(self, Read, cluster.describe, DescribeRequest {}).await
    }

    /// Describes every member. It needs no quorum.
    pub async fn status(&self) -> Result<StatusResponse> {
        call!(self, Read, cluster.status, StatusRequest {}).await
    }

    /// Founds a cluster of the nodes in the `--join` list, and returns once it takes writes.
    pub async fn init(&self) -> Result<InitResponse> {
        call!(self, Once, cluster.init, InitRequest {}).await
    }

    /// Adds the empty node with this peer address. It has a vote once a message says `voter`. The
    /// change goes on if the stream breaks, and calling again follows it.
    pub async fn add(&self, peer_address: &str) -> Result<Progress<AddProgress>> {
        self.run(Effect::Idempotent, |attempt| async move {
            let request = attempt.request(AddRequest { peer_address: peer_address.to_owned() });
            let messages = attempt.reply(attempt.cluster().add(request).await)?;
            let (outcome, patience) = (Outcome::Unknown, DURATION_MAX);
            Ok(Progress { connection: attempt.connection, messages, outcome, patience })
        })
        .await
    }

    /// Removes a member, unless those that remain would have no quorum.
    pub async fn remove(&self, id: u64) -> Result<()> {
        call!(self, Once, cluster.remove, RemoveRequest { id }).await.map(drop)
    }

    /// Makes a voter the leader, by default the one that is furthest along, and returns its id.
    pub async fn transfer(&self, id: Option<u64>) -> Result<u64> {
        Ok(call!(self, Once, cluster.transfer, TransferRequest { id: id.unwrap_or(0) })
            .await?
            .leader_id)
    }

    /// Records that a member has a new peer address.
    pub async fn move_node(&self, id: u64, peer_address: &str) -> Result<()> {
        let request = MoveRequest { id, peer_address: peer_address.to_owned() };
        call!(self, Idempotent, cluster.r#move, request.clone()).await.map(drop)
    }

    /// Has every member take a digest of its state at one log index. It may outlast the client's
    /// timeout, and fails once a member has made no progress for that long.
    pub async fn check(&self) -> Result<CheckResponse> {
        let patience = self.0.timeout;
        self.run_long(|attempt| async move {
            let check = async {
                attempt.reply(attempt.cluster().check(attempt.request(CheckRequest {})).await)
            };
            let poll = || async {
                let status = attempt.cluster().status(attempt.request(StatusRequest {})).await;
                let members = status.into_iter().flat_map(|status| status.into_inner().members);
                members.filter_map(|it| Some((it.id, it.status?.digest_records?))).collect()
            };
            unless_stalled(&attempt.target.address, patience, check, poll).await
        })
        .await
    }

    /// Sets how much data the store may hold.
    pub async fn set_limit(&self, data_bytes_max: u64) -> Result<()> {
        call!(self, Idempotent, cluster.set_limit, SetLimitRequest { data_bytes_max })
            .await
            .map(drop)
    }

    /// Streams a backup file. It is whole once the chunks add up to their `total_bytes`. It may
    /// outlast the client's timeout, and fails once the node has made no progress for that long.
    pub async fn backup(&self) -> Result<Progress<BackupChunk>> {
        let patience = self.0.timeout;
        self.run_long(|attempt| async move {
            let backup = async {
                attempt.reply(attempt.cluster().backup(attempt.request(BackupRequest {})).await)
            };
            let poll = || async {
                let status = attempt.cluster().describe(attempt.request(DescribeRequest {})).await;
                let status = status.iter().map(|status| status.get_ref());
                status.map(|it| (it.id, it.snapshot_records)).collect::<RecordsRead>()
            };
            let messages = unless_stalled(&attempt.target.address, patience, backup, poll).await?;
            let outcome = Outcome::NotApplied;
            Ok(Progress { connection: attempt.connection, messages, outcome, patience })
        })
        .await
    }

    /// For a call that reads the whole state.
    async fn run_long<T, F>(&self, send: impl FnMut(Attempt) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        Retry::new(&self.0, Effect::Read).without_attempt_timeout().run(send).await
    }

    /// These calls can be slow on a healthy node, so one attempt may take the whole timeout.
    async fn run<T, F>(&self, effect: Effect, send: impl FnMut(Attempt) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        Retry::new(&self.0, effect).patient().run(send).await
    }
}

impl<T> Progress<T> {
    /// The next message, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<T>> {
        let address = &self.connection.target.address;
        let message = match timeout(self.patience, self.messages.message()).await {
            Ok(message) => message.map_err(|status| Error::from_status(address, &status)),
            Err(_) => Err(stalled(address, self.patience)),
        };
        message.map_err(|error| error.with_outcome(self.outcome))
    }
}
