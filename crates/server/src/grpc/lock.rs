//! The `Lock` service.

use std::{future::pending, time::Duration};

use bytes::Bytes;
use nxkv_machine::{
    Invalid, Principal,
    command::{self, Acquire, Item, Op, Refusal, Reply, RequestId, Txn, guard::Kind},
    limits::OWNER_BYTES_MAX,
    op,
};
use nxkv_proto::v1::{lock_server::Lock, *};
use tokio::time::Instant;
use tonic::Request;

use super::{GrpcService, RpcResult, caller, methods, txn};
use crate::{
    activity::Protocol,
    error::Error,
    limits::WAIT,
    metrics::Metrics,
    node::{LockClaim, LockResult, only_reply},
};

pub fn held_lock(key: Bytes, item: Item) -> HeldLock {
    HeldLock {
        key,
        r#type: methods::value_type(item.r#type()),
        owner: item.value,
        token: item.token,
        ttl_ms: item.ttl_ms,
        waiters: item.waiters,
    }
}

impl GrpcService {
    /// Runs `op` if its key is held by `owner`, under `token` unless that is 0.
    async fn as_holder(
        &self,
        by: &Principal,
        op: Op,
        owner: Bytes,
        token: u64,
        id: Option<RequestId>,
        deadline: Instant,
    ) -> Result<Reply, Error> {
        if !(1..=OWNER_BYTES_MAX).contains(&owner.len()) {
            return Err(Invalid::Owner(owner.len()).into());
        }
        let tests =
            [Some(Kind::Value(op::equal(owner))), (token != 0).then_some(Kind::Token(token))];
        let guards = tests.into_iter().flatten().map(|test| op::guard(op.db, op.key.clone(), test));
        let txn = Txn { id, guards: guards.collect(), all_or_nothing: true, ..op::txn(vec![op]) };
        match self.node.transact(txn::permit(txn, by)?, deadline).await? {
            // A holder whose lock has given way to a collection must hear that it is lost.
            outcome if outcome.refusal() == Refusal::WrongType => Ok(Reply::default()),
            outcome => only_reply(outcome),
        }
    }
}

#[tonic::async_trait]
impl Lock for GrpcService {
    async fn acquire(&self, request: Request<AcquireRequest>) -> RpcResult<AcquireResponse> {
        // A caller's deadline covers its time in line too, which is no reason to wait longer for a quorum.
        let deadline = match request.get_ref().wait_ms {
            0 => self.deadline(&request),
            _ => self.deadline(&request).min(self.arrival(&request) + WAIT),
        };
        let by = caller(&request).principal.clone();
        let AcquireRequest { key, owner, ttl_ms, wait_ms, db } = request.into_inner();
        let claim = LockClaim { db, key: key.clone(), owner, ttl_ms };
        let (started, wait) = (Instant::now(), Duration::from_millis(wait_ms));
        let result = self.node.acquire(&by, claim, wait, deadline, pending()).await;
        let count = if wait.is_zero() { Metrics::request } else { Metrics::waiting_request };
        count(self.node.metrics(), Protocol::Grpc, "acquire", started.elapsed());
        self.unreserved_response(match result? {
            LockResult::Granted { token } => {
                AcquireResponse { acquired: true, token, holder: None }
            }
            LockResult::Busy { holder } => AcquireResponse {
                acquired: false,
                token: 0,
                holder: holder.map(|it| held_lock(key, it)),
            },
        })
    }

    async fn renew(&self, request: Request<RenewRequest>) -> RpcResult<RenewResponse> {
        let (deadline, by) = (self.deadline(&request), caller(&request).principal.clone());
        let RenewRequest { key, owner, ttl_ms, token, db } = request.into_inner();
        self.reply("renew", async {
            // An acquire by the holder never shortens the TTL, so a renewal that comes late does no harm.
            let again = Acquire { owner: owner.clone(), ttl_ms, ..Acquire::default() };
            let renew = op::new(db, key, command::op::Kind::Acquire(again));
            let reply = self.as_holder(&by, renew, owner, token, None, deadline).await?;
            Ok(RenewResponse { held: reply.done, token: reply.token })
        })
        .await
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> RpcResult<ReleaseResponse> {
        let (deadline, by) = (self.deadline(&request), caller(&request).principal.clone());
        let ReleaseRequest { key, owner, token, db, id } = request.into_inner();
        self.reply("release", async {
            let (release, id) = (op::del(db, key, op::always()), txn::request_id(id));
            Ok(ReleaseResponse {
                released: self.as_holder(&by, release, owner, token, id, deadline).await?.done,
            })
        })
        .await
    }

    async fn list(&self, request: Request<ListRequest>) -> RpcResult<ListResponse> {
        let (deadline, by) = (self.deadline(&request), caller(&request).principal.clone());
        let ListRequest { prefix, after, limit, db } = request.into_inner();
        self.reply("list", async {
            let scan = txn::permit_one(methods::scan(db, prefix, after, limit, false), &by)?;
            let reply = only_reply(self.node.transact(scan, deadline).await?)?;
            let page = *reply.page.unwrap_or_default();
            let locks =
                page.items.into_iter().map(|item| held_lock(item.key.clone(), item)).collect();
            Ok(ListResponse { locks, next_after: page.next_after })
        })
        .await
    }
}
