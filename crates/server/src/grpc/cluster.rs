//! The `Cluster` service.

use futures::{StreamExt, TryStreamExt};
use nxkv_machine::{CheckedTxn, command::op::Kind, op};
use nxkv_proto::{
    peer::change_request::Change,
    v1::{cluster_server::Cluster, *},
};
use tonic::{Request, Response};

use super::{GrpcService, RpcResult, RpcStream};
use crate::{
    cluster::{backup, init, inspect, membership},
    error::Error,
};

#[tonic::async_trait]
impl Cluster for GrpcService {
    type AddStream = RpcStream<AddProgress>;
    type BackupStream = RpcStream<BackupChunk>;

    async fn describe(&self, _: Request<DescribeRequest>) -> RpcResult<NodeStatus> {
        Ok(Response::new(self.node.status()))
    }

    async fn status(&self, _: Request<StatusRequest>) -> RpcResult<StatusResponse> {
        Ok(Response::new(inspect::status(&self.node).await))
    }

    async fn init(&self, _: Request<InitRequest>) -> RpcResult<InitResponse> {
        Ok(Response::new(init::init(&self.node).await?))
    }

    async fn add(&self, request: Request<AddRequest>) -> RpcResult<Self::AddStream> {
        let progress = membership::add(self.node.clone(), request.into_inner()).await?;
        Ok(Response::new(progress.err_into().boxed()))
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> RpcResult<RemoveResponse> {
        membership::change(&self.node, Change::Remove(request.into_inner())).await?;
        Ok(Response::new(RemoveResponse {}))
    }

    async fn transfer(&self, request: Request<TransferRequest>) -> RpcResult<TransferResponse> {
        let leader_id =
            membership::change(&self.node, Change::Transfer(request.into_inner())).await?;
        Ok(Response::new(TransferResponse { leader_id }))
    }

    async fn r#move(&self, request: Request<MoveRequest>) -> RpcResult<MoveResponse> {
        membership::change(&self.node, Change::Move(request.into_inner())).await?;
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
        self.node
            .transact(
                CheckedTxn::of(op::global(Kind::SetLimit(limit))).map_err(Error::from)?,
                self.deadline(&request),
            )
            .await?;
        Ok(Response::new(SetLimitResponse {}))
    }

    async fn backup(&self, _: Request<BackupRequest>) -> RpcResult<Self::BackupStream> {
        Ok(Response::new(backup::backup(&self.node).await?.err_into().boxed()))
    }
}
