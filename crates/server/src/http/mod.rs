//! The HTTP port: probes, which are open to all, and the metrics and status page, which need the metrics right.
//!
//! For the status page, `report` gathers the facts, and `page` lays them out with `plot` and `text`.

mod page;
mod plot;
mod report;
mod text;

use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header, uri::Authority},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{FutureExt, Stream, StreamExt};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nxkv_machine::{Denied, Principal};
use tokio::sync::watch;

use crate::{access::bearer_token, limits::HANDSHAKE, listener::Accepted, node::Node, tls::Tls};

/// The page has no script, and loads only its style sheet. So even markup that escaped would do nothing.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; base-uri 'none'; \
                              form-action 'none'; frame-ancestors 'none'";

/// What the port answers from.
#[derive(Clone)]
pub struct Pages {
    pub node: Node,
    /// For the metric of the certificate's expiry.
    pub tls: Option<watch::Receiver<Tls>>,
}

pub async fn serve(
    pages: Pages,
    connections: impl Stream<Item = Accepted> + Send + 'static,
) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/", get(status))
        .route("/status.css", get(style))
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

/// The password of an `authorization: Basic` header, which is how a browser sends a token.
fn basic_password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| pair[colon + 1..].to_vec())
}

/// The caller if it has the metrics right, or else the refusal. `challenge` tells it how to log in.
async fn admit(
    node: &Node,
    headers: &HeaderMap,
    challenge: &'static str,
) -> Result<Arc<Principal>, Box<Response>> {
    let password = basic_password(headers);
    let token =
        password.as_deref().or(bearer_token(headers).map(str::as_bytes)).unwrap_or_default();
    let refusal = |code, why: &str| {
        let mut response = (code, format!("{why}\n")).into_response();
        if code == StatusCode::UNAUTHORIZED {
            let challenge = header::HeaderValue::from_static(challenge);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        Err(Box::new(response))
    };
    if let Err(error) = node.catch_up_for(token, Node::deadline()).await {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, &error.to_string());
    }
    match node.access().principal(token) {
        Some(principal) if principal.rights.metrics => Ok(principal),
        Some(_) => refusal(StatusCode::FORBIDDEN, &Denied::Metrics.to_string()),
        None if password.is_some() => {
            refusal(StatusCode::UNAUTHORIZED, "the password is not a token of this node")
        }
        None => refusal(StatusCode::UNAUTHORIZED, node.access().why_unknown(headers)),
    }
}

/// Whether the request calls this node by a name that a stranger could own. A page from there, once the
/// name has been pointed at this machine, could read whatever needs no token.
fn has_foreign_host(headers: &HeaderMap) -> bool {
    let is_own = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    let authority = headers.get(header::HOST).map(|host| Authority::try_from(host.as_bytes()));
    authority.is_some_and(|authority| !authority.is_ok_and(|it| is_own(it.host())))
}

async fn status(State(Pages { node, .. }): State<Pages>, headers: HeaderMap) -> Response {
    if node.access().is_open() && has_foreign_host(&headers) {
        let why = "this node has no tokens, so it shows this page only at an IP address or at localhost\n";
        return (StatusCode::FORBIDDEN, why).into_response();
    }
    let challenge = r#"Basic realm="nxkv: any name, and a token as the password""#;
    let viewer = match admit(&node, &headers, challenge).await {
        Ok(viewer) => viewer,
        Err(refusal) => return *refusal,
    };
    let page = page::render(&report::gather(&node, &viewer).await);
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, Html(page.into_string())).into_response()
}

async fn style() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/css; charset=utf-8")], include_str!("status.css"))
}

async fn metrics(State(pages): State<Pages>, headers: HeaderMap) -> Response {
    if let Err(refusal) = admit(&pages.node, &headers, "Bearer").await {
        return *refusal;
    }
    let mut gauges = pages.node.gauges();
    let expiry_unix_s = pages.tls.and_then(|tls| tls.borrow().expiry_unix_s);
    gauges.extend(expiry_unix_s.map(|unix_s| {
        ("certificate_expiry_timestamp_seconds", "When this node's certificate expires", unix_s)
    }));
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let page = pages.node.metrics().render(&gauges, &pages.node.counters());
    ([(header::CONTENT_TYPE, format)], page).into_response()
}
