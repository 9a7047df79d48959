//! What every gRPC call passes through: its access token and its cluster are checked before its body is read.

use std::{convert::Infallible, sync::Arc};

use axum::http::{Extensions, HeaderMap, HeaderValue};
use nxkv_machine::{Denied, Principal};
use tokio::time::Instant;
use tonic::{Code, Status, body::Body};

use super::{
    GrpcService,
    ending::{UntilEnded, dropped_when_ended, token_ended},
    router::{Request, Response, Router},
    time_limit,
};
use crate::{
    access::bearer_token,
    audit::Caller,
    error::{Error, Reason},
    node::Node,
};

/// The cluster id, in hexadecimal, that the caller saw when it chose this node.
const CLUSTER_HEADER: &str = "nxkv-cluster";

/// Load balancers have no access token, and learn nothing here that /readyz would not tell them.
fn is_open_to_all(path: &str) -> bool {
    matches!(path, "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch")
}

/// The calls whose responses hold something for as long as they go unread.
fn is_stream(path: &str) -> bool {
    matches!(path, "/nxkv.v1.Watch/Watch" | "/nxkv.v1.Cluster/Backup" | "/nxkv.v1.Kv/Pipeline")
}

/// What is not named here needs the admin token. Which keys a call may reach is the node's to check.
fn check_method(principal: &Principal, path: &str) -> Result<(), Denied> {
    let (allowed, denied) = match path.trim_start_matches('/').split_once('/').unwrap_or_default() {
        ("nxkv.v1.Kv" | "nxkv.v1.Lock" | "nxkv.v1.Watch", _) => return principal.check_has_data(),
        ("nxkv.v1.Insight", "Locks") => return principal.check_has_data(),
        ("nxkv.v1.Insight", "Clients") => (principal.rights.metrics, Denied::Metrics),
        // Every client greets a node with Describe.
        ("nxkv.v1.Cluster", "Describe") | (_, "ServerReflectionInfo") => return Ok(()),
        ("nxkv.v1.Cluster", "Status") => (principal.sees_totals(), Denied::Metrics),
        ("nxkv.v1.Cluster", "Backup") => (principal.rights.backup, Denied::Backup),
        _ => (principal.rights.admin, Denied::Admin),
    };
    if allowed { Ok(()) } else { Err(denied) }
}

/// On a call that waited for its login: when it arrived. Its wait limit does not begin again.
#[derive(Clone, Copy)]
pub struct WaitedSince(pub Instant);

async fn log_in(
    node: &Node,
    headers: &HeaderMap,
    extensions: &mut Extensions,
) -> Result<Arc<Principal>, Error> {
    let token = bearer_token(headers).unwrap_or_default().as_bytes();
    if let Some(principal) = node.access().principal(token) {
        return Ok(principal);
    }
    let arrival = node.arrival();
    extensions.insert(WaitedSince(arrival));
    // Boxed, as this wait is rare and would enlarge every call's future.
    Box::pin(node.catch_up_for(token, arrival + time_limit(headers))).await?;
    let unknown =
        || Error::not_applied(Reason::Unauthenticated, node.access().why_unknown(headers));
    node.access().principal(token).ok_or_else(unknown)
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

/// The services, and the checks before them.
pub struct Gate {
    service: GrpcService,
    router: Router,
}

impl Gate {
    pub fn new(service: GrpcService) -> anyhow::Result<Self> {
        Ok(Self { router: Router::new(&service)?, service })
    }

    pub async fn admit(self: Arc<Self>, request: Request) -> Result<Response, Infallible> {
        let response = match is_open_to_all(request.uri().path()) {
            true => self.run(request).await,
            false => self.run_logged_in(request).await,
        };
        Ok(response.unwrap_or_else(|error| Status::from(error).into_http()))
    }

    async fn run_logged_in(&self, request: Request) -> Result<Response, Error> {
        let (mut head, body) = request.into_parts();
        let address = *head.extensions.get().expect("tonic passes on the connection's address");
        let (service, headers, path) = (&self.service, &head.headers, head.uri.path());
        let principal = log_in(&service.node, headers, &mut head.extensions).await;
        // A caller that is refused again and again is worth finding too.
        service.tally(principal.as_ref().map_or("", |it| &it.name), address, headers).add(1);
        let principal = principal?;
        check_method(&principal, path)?;
        let (ended, is_stream) = (service.node.access().ended(&principal), is_stream(path));
        head.extensions.insert(Caller { principal, address });

        let response = tokio::select! {
            biased;
            () = ended.cancelled() => return Err(token_ended()),
            response = self.run(Request::from_parts(head, body)) => response?,
        };
        Ok(response.map(|body| match is_stream {
            true => dropped_when_ended(body, ended),
            false => Body::new(UntilEnded::new(body, ended)),
        }))
    }

    async fn run(&self, request: Request) -> Result<Response, Error> {
        let GrpcService { node, admission, .. } = &self.service;
        check_cluster(node, &request)?;
        let mut response = admission.run(request, &self.router).await?;
        // Our own failures have details. One without them is tonic's, for a request that it could not read.
        match Status::from_header_map(response.headers()).filter(|it| it.details().is_empty()) {
            Some(status) if status.code() == Code::OutOfRange => {
                return Err(Error::invalid("the request is over the limit of 4 MiB"));
            }
            Some(status) if status.code() == Code::Internal => {
                let why = format!("the request is malformed: {}", status.message());
                return Err(Error::invalid(why));
            }
            _ => {}
        }
        if !node.is_leader() {
            response.headers_mut().insert("nxkv-follower", HeaderValue::from_static("1"));
        }
        Ok(response)
    }
}
