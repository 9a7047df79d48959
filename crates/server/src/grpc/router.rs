//! Which service a call is for.

use std::convert::Infallible;

use anyhow::Result;
use axum::http;
use nxkv_proto::v1::{
    DESCRIPTORS, cluster_server::ClusterServer, insight_server::InsightServer, kv_server::KvServer,
    lock_server::LockServer, users_server::UsersServer,
};
use tonic::{body::Body, codegen::BoxFuture, service::Routes};
use tonic_health::pb::health_server::HealthServer;
use tower::Service;

use super::{GrpcService, watch};
use crate::limits::REQUEST_BYTES_MAX;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

/// The services, which are all always ready.
pub struct Router {
    /// Nearly every call is for this one, so it skips tonic's routes.
    kv: KvServer<GrpcService>,
    others: Routes,
}

impl Router {
    pub fn new(service: &GrpcService) -> Result<Self> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        };
        let generated = Routes::new(LockServer::new(service.clone()))
            .add_service(ClusterServer::new(service.clone()))
            .add_service(InsightServer::new(service.clone()))
            .add_service(UsersServer::new(service.clone()))
            .add_service(HealthServer::new(service.clone()))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        let watch = axum::routing::post(watch::serve).with_state(service.clone());
        let others = Routes::from(generated.into_axum_router().route(watch::PATH, watch)).prepare();
        let kv = KvServer::new(service.clone()).max_decoding_message_size(REQUEST_BYTES_MAX);
        Ok(Self { kv, others })
    }

    pub fn run(&self, request: Request) -> BoxFuture<Response, Infallible> {
        match request.uri().path().starts_with("/nxkv.v1.Kv/") {
            true => self.kv.clone().call(request),
            false => Box::pin(self.others.clone().call(request)),
        }
    }
}
