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

use crate::{access::Access, listener::Connection, node::Node};

pub const REFUSAL: &[u8] = b"HTTP/1.1 503 Too many connections\r\ncontent-length: 0\r\n\r\n";

pub async fn serve(
    node: Node,
    access: Access,
    connections: impl Stream<Item = Connection> + Send + 'static,
) -> io::Result<()> {
    let routes = Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state((node, access));
    axum::serve(Incoming(Box::pin(connections)), routes).await
}

async fn ready(State((node, _)): State<(Node, Access)>) -> Response {
    match node.probe().await {
        Ok(()) => "ok\n".into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response(),
    }
}

async fn metrics(State((node, access)): State<(Node, Access)>, headers: HeaderMap) -> Response {
    if access.bearer(&headers).is_none() {
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        return (StatusCode::UNAUTHORIZED, challenge, "the token is missing or wrong\n")
            .into_response();
    }
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, format)], node.metrics().render(&node.gauges())).into_response()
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
