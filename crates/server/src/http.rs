//! The HTTP port: probes, which are open to all, and metrics, which need a token if there are any.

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

use crate::{
    access::{PortAccess, why_no_role},
    limits::HANDSHAKE,
    listener::Accepted,
    node::Node,
};

#[derive(Clone)]
pub struct Pages {
    pub node: Node,
    pub access: PortAccess,
    pub certificate_expiry_unix_s: Option<u64>,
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

async fn metrics(State(pages): State<Pages>, headers: HeaderMap) -> Response {
    if pages.access.bearer(&headers).is_none() {
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        let why = format!("{}\n", why_no_role(&headers));
        return (StatusCode::UNAUTHORIZED, challenge, why).into_response();
    }
    let mut gauges = pages.node.gauges();
    gauges.extend(pages.certificate_expiry_unix_s.map(|unix_s| {
        ("certificate_expiry_timestamp_seconds", "When this node's certificate expires", unix_s)
    }));
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, format)], pages.node.metrics().render(&gauges)).into_response()
}
