//! The HTTP port: probes, which are open to all, and metrics, which need a token if there are any.

use std::{io, pin::Pin};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{Stream, StreamExt};

use crate::{
    access::{Access, why_no_role},
    listener::Connection,
    node::Node,
};

#[derive(Clone)]
pub struct Pages {
    pub node: Node,
    pub access: Access,
    pub certificate_expiry_unix_s: Option<u64>,
}

pub async fn serve(
    pages: Pages,
    connections: impl Stream<Item = Connection> + Send + 'static,
) -> io::Result<()> {
    let routes = Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(pages);
    axum::serve(Incoming(Box::pin(connections)), routes).await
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

struct Incoming(Pin<Box<dyn Stream<Item = Connection> + Send>>);

impl axum::serve::Listener for Incoming {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        (self.0.next().await.expect("a listener accepts for ever"), ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}
