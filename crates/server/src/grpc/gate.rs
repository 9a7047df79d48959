//! What every gRPC call passes through: its access token and its cluster are checked before its body is read.

use axum::{
    extract::{Request, State},
    http::HeaderValue,
    middleware::Next,
    response::Response,
};
use tonic::{Code, Status};

use super::GrpcService;
use crate::{
    access::{PortAccess, Role, why_no_role},
    error::{Error, Reason},
    node::Node,
};

/// The cluster id, in hexadecimal, that the caller saw when it chose this node.
const CLUSTER_HEADER: &str = "nxkv-cluster";

fn role_needed(path: &str) -> Option<Role> {
    match path {
        // Load balancers have no access token, and learn nothing here that /readyz would not tell them.
        "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch" => None,
        "/nxkv.v1.Cluster/Describe" | "/nxkv.v1.Cluster/Status" => Some(Role::Client),
        _ if path.starts_with("/nxkv.v1.Cluster/") => Some(Role::Admin),
        _ => Some(Role::Client),
    }
}

/// gRPC libraries reconnect by themselves, so only the node can tell a caller that another cluster has
/// taken over its address.
fn check_cluster(node: &Node, request: &Request) -> Result<(), Error> {
    let Some(header) = request.headers().get(CLUSTER_HEADER) else { return Ok(()) };
    let expected = header.to_str().ok().and_then(|hex| u64::from_str_radix(hex, 16).ok());
    let expected = expected.ok_or_else(|| {
        Error::invalid(format!("the header {CLUSTER_HEADER} must be a cluster id in hexadecimal"))
    })?;
    match node.cluster_id() {
        Ok(cluster_id) if cluster_id == expected => Ok(()),
        Ok(cluster_id) => Err(Error::unavailable(format!(
            "this node is in cluster {cluster_id:016x}, and the call is for cluster {expected:016x}"
        ))),
        // No other call is let in, as a stream could last until the node is in some cluster.
        Err(_) if expected == 0 && request.uri().path().starts_with("/nxkv.v1.Cluster/") => Ok(()),
        Err(in_no_cluster) => Err(in_no_cluster),
    }
}

pub async fn admit(
    State((GrpcService { node, admission }, access)): State<(GrpcService, PortAccess)>,
    request: Request,
    next: Next,
) -> Response {
    let refuse = |error: Error| Status::from(error).into_http();
    match access.bearer(request.headers()) {
        role if role >= role_needed(request.uri().path()) => {}
        Some(_) => {
            return refuse(Error::not_applied(Reason::Forbidden, "this needs the admin token"));
        }
        None => {
            return refuse(Error::not_applied(
                Reason::Unauthenticated,
                why_no_role(request.headers()),
            ));
        }
    }

    if let Err(error) = check_cluster(&node, &request) {
        return refuse(error);
    }

    let mut response = match admission.run(request, next).await {
        Ok(response) => response,
        Err(error) => return refuse(error),
    };
    // Our own failures have details. One without them is tonic's, for a request that it could not read.
    match Status::from_header_map(response.headers()).filter(|status| status.details().is_empty()) {
        Some(status) if status.code() == Code::OutOfRange => {
            return refuse(Error::invalid("the request is over the limit of 4 MiB"));
        }
        Some(status) if status.code() == Code::Internal => {
            return refuse(Error::invalid(format!(
                "the request is malformed: {}",
                status.message()
            )));
        }
        _ => {}
    }
    if !node.is_leader() {
        response.headers_mut().insert("nxkv-follower", HeaderValue::from_static("1"));
    }
    response
}
