//! The standard health service. A node is serving while it is in touch with a quorum.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::sleep;
use tonic::{Request, Response, Status};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus,
    health_server::Health,
};

use super::{GrpcService, RpcResult, RpcStream};

const SERVICES: [&str; 6] =
    ["", "nxkv.v1.Kv", "nxkv.v1.Lock", "nxkv.v1.Watch", "nxkv.v1.Cluster", "nxkv.v1.Users"];

impl GrpcService {
    async fn health(&self, service: &str) -> ServingStatus {
        match SERVICES.contains(&service) {
            true if self.node.probe().await.is_ok() => ServingStatus::Serving,
            true => ServingStatus::NotServing,
            false => ServingStatus::ServiceUnknown,
        }
    }
}

#[tonic::async_trait]
impl Health for GrpcService {
    type WatchStream = RpcStream<HealthCheckResponse>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> RpcResult<HealthCheckResponse> {
        match self.health(&request.get_ref().service).await {
            ServingStatus::ServiceUnknown => Err(Status::not_found("there is no such service")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> RpcResult<Self::WatchStream> {
        let start = (self.clone(), request.into_inner().service, None);
        let changes = stream::unfold(start, |(this, service, last)| async move {
            loop {
                let status = this.health(&service).await;
                if last != Some(status) {
                    let response = HealthCheckResponse { status: status.into() };
                    return Some((Ok(response), (this, service, Some(status))));
                }
                this.node.stopping().run_until_cancelled(sleep(Duration::from_secs(1))).await?;
            }
        });
        Ok(Response::new(changes.boxed()))
    }
}
