//! The `Cluster` service.

use futures::{StreamExt, TryStreamExt};
use nxkv_machine::{command::op::Kind, op};
use nxkv_proto::{
    peer::change_request::Change,
    v1::{cluster_server::Cluster, *},
};
use tonic::{Request, Response};

use super::{GrpcService, RpcResult, RpcStream, caller, txn};
use crate::{
    cluster::{backup, init, inspect, membership},
    error::Error,
};

#[tonic::async_trait]
impl Cluster for GrpcService {
    type AddStream = RpcStream<AddProgress>;
    type BackupStream = RpcStream<BackupChunk>;

    async fn describe(&self, request: Request<DescribeRequest>) -> RpcResult<NodeStatus> {
        let status = self.node.status();
        Ok(Response::new(match caller(&request).principal.sees_totals() {
            true => status,
            false => NodeStatus { keys: 0, data_bytes: 0, ..status },
        }))
    }

    async fn status(&self, _: Request<StatusRequest>) -> RpcResult<StatusResponse> {
        Ok(Response::new(inspect::status(&self.node).await))
    }

    async fn init(&self, request: Request<InitRequest>) -> RpcResult<InitResponse> {
        let init = init::init(&self.node);
        Ok(Response::new(caller(&request).audited("found a cluster", init).await?))
    }

    async fn add(&self, request: Request<AddRequest>) -> RpcResult<Self::AddStream> {
        let what = format!("add the node at {:?}", request.get_ref().peer_address);
        let add = membership::add(self.node.clone(), request.get_ref().clone());
        let progress = caller(&request).audited(what, add).await?;
        Ok(Response::new(progress.err_into().boxed()))
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> RpcResult<RemoveResponse> {
        let remove = membership::change(&self.node, Change::Remove(*request.get_ref()));
        caller(&request).audited(format!("remove node {}", request.get_ref().id), remove).await?;
        Ok(Response::new(RemoveResponse {}))
    }

    async fn transfer(&self, request: Request<TransferRequest>) -> RpcResult<TransferResponse> {
        let transfer = membership::change(&self.node, Change::Transfer(*request.get_ref()));
        let leader_id = caller(&request).audited("change the leader", transfer).await?;
        Ok(Response::new(TransferResponse { leader_id }))
    }

    async fn r#move(&self, request: Request<MoveRequest>) -> RpcResult<MoveResponse> {
        let MoveRequest { id, peer_address } = request.get_ref();
        let change = membership::change(&self.node, Change::Move(request.get_ref().clone()));
        caller(&request).audited(format!("move node {id} to {peer_address:?}"), change).await?;
        Ok(Response::new(MoveResponse {}))
    }

    async fn check(&self, _: Request<CheckRequest>) -> RpcResult<CheckResponse> {
        Ok(Response::new(inspect::check(&self.node).await?))
    }

    async fn set_limit(&self, request: Request<SetLimitRequest>) -> RpcResult<SetLimitResponse> {
        let limit = request.get_ref().data_bytes_max;
        if limit == 0 {
            return Err(Error::invalid("the data limit must not be 0").into());
        }
        let txn = txn::permit_one(op::global(Kind::SetLimit(limit)), &caller(&request).principal)?;
        let set = self.node.transact(txn, self.deadline(&request));
        caller(&request).audited(format!("set the data limit to {limit} bytes"), set).await?;
        Ok(Response::new(SetLimitResponse {}))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> RpcResult<Self::BackupStream> {
        caller(&request).log("asked for a backup");
        Ok(Response::new(backup::backup(&self.node).await?.err_into().boxed()))
    }
}
