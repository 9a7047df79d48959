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

/// The names that may be asked about. The empty one stands for the node as a whole.
const SERVICES: [&str; 7] = [
    "",
    "nxkv.v1.Kv",
    "nxkv.v1.Lock",
    "nxkv.v1.Watch",
    "nxkv.v1.Cluster",
    "nxkv.v1.Users",
    "nxkv.v1.Insight",
];

/// It takes the request, so that a watch does not keep a name of any length.
fn is_known(request: Request<HealthCheckRequest>) -> bool {
    SERVICES.contains(&&*request.get_ref().service)
}

impl GrpcService {
    async fn health(&self, is_known: bool) -> ServingStatus {
        match is_known {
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
        match self.health(is_known(request)).await {
            ServingStatus::ServiceUnknown => Err(Status::not_found("there is no such service")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> RpcResult<Self::WatchStream> {
        let start = (self.clone(), is_known(request), None);
        let changes = stream::unfold(start, |(this, is_known, last)| async move {
            loop {
                let status = this.health(is_known).await;
                if last != Some(status) {
                    let response = HealthCheckResponse { status: status.into() };
                    return Some((Ok(response), (this, is_known, Some(status))));
                }
                this.node.stopping().run_until_cancelled(sleep(Duration::from_secs(1))).await?;
            }
        });
        Ok(Response::new(changes.boxed()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use nxkv_proto::v1::DESCRIPTORS;
    use prost::Message;

    use super::SERVICES;

    /// As much of protobuf's `FileDescriptorSet` as names the services.
    #[derive(Message)]
    struct Files {
        #[prost(message, repeated, tag = 1)]
        files: Vec<File>,
    }

    #[derive(Message)]
    struct File {
        #[prost(string, tag = 2)]
        package: String,
        #[prost(message, repeated, tag = 6)]
        services: Vec<Service>,
    }

    #[derive(Message)]
    struct Service {
        #[prost(string, tag = 1)]
        name: String,
    }

    #[test]
    fn every_service_of_the_api_can_be_asked_about() {
        let mut names = BTreeSet::from([String::new()]);
        for File { package, services } in Files::decode(DESCRIPTORS).unwrap().files {
            names.extend(services.iter().map(|service| format!("{package}.{}", service.name)));
        }
        assert_eq!(names, BTreeSet::from(SERVICES.map(String::from)));
    }
}
