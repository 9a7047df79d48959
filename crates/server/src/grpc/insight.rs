//! The `Insight` service.

use std::mem;

use nxkv_machine::{ListedLock, check_op};
use nxkv_proto::v1::{insight_server::Insight, *};
use prost::Message;
use tokio::{task::yield_now, time::Instant};
use tonic::Request;

use super::{GrpcService, RpcResult, caller, lock::held_lock, methods};
use crate::{
    cluster::clients,
    limits::{LOCK_PAGE_BYTES, LOCK_PAGE_LOCKS, LOCK_PAGE_TIME},
};

fn details(
    ListedLock { mut item, since_unix_ms, waiting, .. }: ListedLock,
    unix_ms: u64,
) -> LockDetails {
    let age_ms = |since: Option<u64>| since.map(|since| unix_ms.saturating_sub(since));
    let waiting = waiting.into_iter();
    let waiting = waiting
        .map(|it| lock_details::Waiter { owner: it.owner, waited_ms: age_ms(it.since_unix_ms) });
    LockDetails {
        lock: Some(held_lock(mem::take(&mut item.key), item)),
        since_unix_ms,
        held_ms: age_ms(since_unix_ms),
        waiting: waiting.collect(),
    }
}

#[tonic::async_trait]
impl Insight for GrpcService {
    async fn clients(&self, _: Request<ClientsRequest>) -> RpcResult<ClientsResponse> {
        self.unreserved_response(clients::busiest(&self.node).await)
    }

    async fn locks(&self, request: Request<LocksRequest>) -> RpcResult<LocksResponse> {
        let (deadline, by) = (self.deadline(&request), caller(&request).principal.clone());
        let mut request = request.into_inner();
        self.reply("locks", async {
            let (prefix, after) = (request.prefix.clone(), request.after.clone());
            check_op(&methods::scan(request.db, prefix, after, 0, false))?;
            let clock = self.node.barrier(deadline).await?;
            let unix_ms = clock.now_ms.saturating_add_signed(clock.wall_offset_ms);
            let until = deadline.min(Instant::now() + LOCK_PAGE_TIME);
            let mut page = LocksResponse::default();
            loop {
                let slice = self.node.lock_slice(&by, &request);
                page.locks.extend(slice.locks.into_iter().map(|lock| details(lock, unix_ms)));
                page.passed_over += slice.passed_over;
                request.after = slice.next_after;
                let is_full =
                    page.locks.len() >= LOCK_PAGE_LOCKS || page.encoded_len() >= LOCK_PAGE_BYTES;
                if request.after.is_none() || is_full || Instant::now() >= until {
                    return Ok(LocksResponse { next_after: request.after, ..page });
                }
                yield_now().await;
            }
        })
        .await
    }
}
