//! What every gRPC call passes through: its token is checked before its body is read.

use axum::{
    extract::{Request, State},
    http::HeaderValue,
    middleware::Next,
    response::Response,
};
use tonic::{Code, Status};

use super::Service;
use crate::{
    access::{Access, Role, why_no_role},
    error::{Error, Reason},
};

fn role_needed(path: &str) -> Option<Role> {
    match path {
        // Load balancers have no token, and learn nothing here that /readyz would not tell them.
        "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch" => None,
        "/nxkv.v1.Cluster/Describe" | "/nxkv.v1.Cluster/Status" => Some(Role::Client),
        _ if path.starts_with("/nxkv.v1.Cluster/") => Some(Role::Admin),
        _ => Some(Role::Client),
    }
}

pub async fn admit(
    State((Service { node, memory }, access)): State<(Service, Access)>,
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

    let mut response = match memory.run(request, next).await {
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
