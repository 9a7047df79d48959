//! The HTTP port: probes, which are open to all, and metrics, which need the right to them.

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{FutureExt, Stream, StreamExt};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nxkv_machine::Denied;
use tokio::sync::watch;

use crate::{access::bearer_token, limits::HANDSHAKE, listener::Accepted, node::Node, tls::Tls};

#[derive(Clone)]
pub struct Pages {
    pub node: Node,
    pub tls: Option<watch::Receiver<Tls>>,
}

pub async fn serve(
    pages: Pages,
    connections: impl Stream<Item = Accepted> + Send + 'static,
) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(pages);
    // Without a timeout, idle connections could use up the port's room and keep the probes out.
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HANDSHAKE);
    let serve = |connection| {
        let service = TowerToHyperService::new(routes.clone());
        http.serve_connection(TokioIo::new(connection), service).map(drop)
    };
    connections.for_each_concurrent(None, serve).await;
    Ok(())
}

async fn ready(State(Pages { node, .. }): State<Pages>) -> Response {
    match node.probe().await {
        Ok(()) => "ok\n".into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response(),
    }
}

/// The answer to a caller who does not have the metrics right.
async fn refusal(node: &Node, headers: &HeaderMap) -> Option<Response> {
    let token = bearer_token(headers).unwrap_or_default().as_bytes();
    if let Err(error) = node.catch_up_for(token, Node::deadline()).await {
        return Some((StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response());
    }
    let Some(principal) = node.access().principal(token) else {
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        let why = format!("{}\n", node.access().why_unknown(headers));
        return Some((StatusCode::UNAUTHORIZED, challenge, why).into_response());
    };
    let forbidden = || (StatusCode::FORBIDDEN, format!("{}\n", Denied::Metrics)).into_response();
    (!principal.rights.metrics).then(forbidden)
}

async fn metrics(State(pages): State<Pages>, headers: HeaderMap) -> Response {
    if let Some(refusal) = refusal(&pages.node, &headers).await {
        return refusal;
    }
    let mut gauges = pages.node.gauges();
    let expiry_unix_s = pages.tls.and_then(|tls| tls.borrow().expiry_unix_s);
    gauges.extend(expiry_unix_s.map(|unix_s| {
        ("certificate_expiry_timestamp_seconds", "When this node's certificate expires", unix_s)
    }));
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, format)], pages.node.metrics().render(&gauges)).into_response()
}
