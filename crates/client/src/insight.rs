//! The calls of the Insight service, which a node of 0.1.0 does not have.

use tonic::{Code, Response, Status};

use crate::{
    Client, Result, limits,
    proto::{ClientsRequest, ClientsResponse, LockDetails, LocksRequest, LocksResponse},
    retry::{Attempt, Effect, Retry},
    txn::bytes,
};

impl Client {
    /// The busiest callers of the whole cluster. It needs the metrics right, and no quorum. `None` if the
    /// node that this client is using runs 0.1.0.
    pub async fn busiest_clients(&self) -> Result<Option<ClientsResponse>> {
        // The node waits a while for a member that is silent.
        let mut retry = Retry::new(self, Effect::Read).patient();
        let reply = retry.run(|attempt| async move {
            let request = attempt.timed(ClientsRequest {});
            if_implemented(&attempt, attempt.connection.insight().clients(request).await)
        });
        reply.await
    }

    /// As [`list_locks`](Self::list_locks), with since when each lock is held and who waits. With
    /// `only_acquired` it passes over the keys that no lock call took or waits for.
    ///
    /// Until every node is upgraded from 0.1.0, it gives no times and passes over nothing.
    pub async fn inspect_locks(
        &self,
        prefix: impl AsRef<[u8]>,
        after: Option<&[u8]>,
        only_acquired: bool,
    ) -> Result<LocksResponse> {
        let prefix = bytes(prefix);
        limits::check_key(&prefix)?;
        let request = &LocksRequest { prefix, after: after.map(bytes), only_acquired, db: self.db };
        let mut retry = Retry::new(self, Effect::Read);
        let reply = retry.run(|attempt| async move {
            let request = attempt.timed(request.clone());
            if_implemented(&attempt, attempt.connection.insight().locks(request).await)
        });
        if let Some(page) = reply.await? {
            return Ok(page);
        }
        let page = self.list_locks(&request.prefix, after).await?;
        let bare = |lock| LockDetails { lock: Some(lock), ..LockDetails::default() };
        let locks = page.locks.into_iter().map(bare).collect();
        Ok(LocksResponse { locks, next_after: page.next_after, passed_over: 0 })
    }
}

/// `None` if the node does not have the method.
fn if_implemented<T>(attempt: &Attempt, reply: Result<Response<T>, Status>) -> Result<Option<T>> {
    match reply {
        Err(status) if status.code() == Code::Unimplemented => Ok(None),
        reply => attempt.reply(reply).map(Some),
    }
}
