//! One HTTP/2 connection to one node.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::OnceCell;
use tonic::{
    Request, Response, Status,
    metadata::AsciiMetadataValue,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri},
};

use crate::{
    Error, Outcome, Result,
    pipeline::Pipeline,
    proto::{
        DescribeRequest, NodeStatus, cluster_client::ClusterClient, kv_client::KvClient,
        lock_client::LockClient, watch_client::WatchClient,
    },
    router::Router,
};

/// For connecting and hearing a node describe itself.
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
/// A frozen node is noticed within the sum of these, soon enough for a lock's waiter to keep its
/// place by coming back on another node.
const PING_INTERVAL: Duration = Duration::from_millis(400);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// HTTP/2's largest. Each stream's own window bounds memory, and a small shared one would let a few
/// unread watches stall every other call. h2 also closes a connection whose unread small messages
/// come to half of this, counting each as 256 bytes.
const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;

/// A node's address, and what is needed to talk to it.
pub struct Target {
    pub address: String,
    endpoint: Endpoint,
    authorization: Option<AsciiMetadataValue>,
}

/// Closed once the last call that uses it has ended.
pub struct Connection {
    pub target: Arc<Target>,
    /// As the node gave it in its greeting. Every later call names it.
    pub cluster_id: u64,
    cluster_header: Option<AsciiMetadataValue>,
    channel: Channel,
    router: Weak<Router>,
    pipeline: OnceCell<Result<Pipeline>>,
}

impl Target {
    pub fn new(address: &str, tls_ca: Option<&[u8]>, token: Option<&str>) -> Result<Self> {
        let malformed = || Error::invalid(format!("the endpoint {address:?} is not HOST:PORT"));
        let scheme = if tls_ca.is_some() { "https" } else { "http" };
        let uri: Uri = format!("{scheme}://{address}").parse().map_err(|_| malformed())?;
        let host = uri.host().unwrap_or_default();
        let port = uri.port_u16().ok_or_else(malformed)?;
        if host.is_empty() || format!("{host}:{port}") != address {
            return Err(malformed());
        }

        let mut endpoint = Endpoint::from(uri.clone())
            .connect_timeout(GREETING_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            // Late answers to cancelled calls count as errors, and by default 1,024 end the connection.
            .http2_max_local_error_reset_streams(None)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        if let Some(pem) = tls_ca {
            if !String::from_utf8_lossy(pem).contains("-----BEGIN CERTIFICATE-----") {
                return Err(Error::invalid("the TLS CA holds no PEM certificate"));
            }
            let tls = ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(pem))
                .domain_name(host.trim_matches(['[', ']']));
            endpoint = endpoint
                .tls_config(tls)
                .map_err(|error| Error::invalid(Error::from_connect(address, &error).message()))?;
        }
        let authorization = token.map(authorization).transpose()?;
        Ok(Self { address: address.to_owned(), endpoint, authorization })
    }

    /// The error for a node that was asked something and has not answered.
    pub fn silent(&self) -> Error {
        Error::unavailable(Outcome::Unknown, format!("{} did not answer in time", self.address))
    }

    /// The next message of a stream that the node should not have ended.
    pub fn message<T>(&self, message: Result<Option<T>, Status>) -> Result<T> {
        message.map_err(|status| Error::from_status(&self.address, &status))?.ok_or_else(|| {
            Error::unavailable(Outcome::Unknown, format!("{} ended the stream", self.address))
        })
    }
}

fn authorization(token: &str) -> Result<AsciiMetadataValue> {
    let token = token.trim();
    let mut value = AsciiMetadataValue::try_from(format!("Bearer {token}"))
        .ok()
        .filter(|_| !token.is_empty() && token.is_ascii())
        .ok_or_else(|| Error::invalid("a token must be one line of printable ASCII"))?;
    value.set_sensitive(true);
    Ok(value)
}

impl Connection {
    /// Connects, and asks the node what it is. A frozen node accepts connections, so only an answer
    /// shows that it is alive.
    pub async fn open(
        target: Arc<Target>,
        router: Weak<Router>,
    ) -> Result<(Arc<Self>, NodeStatus)> {
        let address = &target.address;
        let greet = async {
            let channel = target.endpoint.connect().await;
            let channel = channel.map_err(|error| Error::from_connect(address, &error))?;
            let mut this = Self {
                target: target.clone(),
                cluster_id: 0,
                cluster_header: None,
                channel,
                router,
                pipeline: OnceCell::new(),
            };
            let status = this.cluster().describe(this.request(DescribeRequest {})).await;
            let status = status.map_err(|status| this.stranger(&status))?.into_inner();
            this.cluster_id = status.cluster_id;
            let header = format!("{:016x}", status.cluster_id).parse();
            this.cluster_header = Some(header.expect("hexadecimal digits are ASCII"));
            Ok((Arc::new(this), status))
        };
        let greeted = tokio::time::timeout(GREETING_TIMEOUT, greet).await;
        greeted
            .unwrap_or_else(|_| Err(target.silent()))
            .map_err(|error| error.with_outcome(Outcome::NotApplied))
    }

    pub fn kv(&self) -> KvClient<Channel> {
        KvClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn lock(&self) -> LockClient<Channel> {
        LockClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn watch(&self) -> WatchClient<Channel> {
        WatchClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn cluster(&self) -> ClusterClient<Channel> {
        ClusterClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    /// The connection's one pipeline. If it cannot be opened, the connection is of no further use.
    pub async fn pipeline(&self) -> Result<&Pipeline> {
        let open = || Box::pin(Pipeline::open(self, self.router.clone()));
        let pipeline = self.pipeline.get_or_init(open).await;
        pipeline.as_ref().map_err(|error| {
            if let Some(router) = self.router.upgrade() {
                router.abandon(self);
            }
            error.clone()
        })
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(authorization) = &self.target.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        if let Some(cluster) = &self.cluster_header {
            request.metadata_mut().insert("nxkv-cluster", cluster.clone());
        }
        request
    }

    /// Unwraps a response, and looks for the leader if it did not come from there.
    pub fn reply<T>(&self, response: Result<Response<T>, Status>) -> Result<T> {
        let response = response.map_err(|status| self.error(&status))?;
        if response.metadata().contains_key("nxkv-follower")
            && let Some(router) = self.router.upgrade()
        {
            router.seek_leader();
        }
        Ok(response.into_inner())
    }

    /// Something took the connection, and then did not describe itself.
    fn stranger(&self, status: &Status) -> Error {
        let error = self.error(status);
        if !status.details().is_empty() {
            return error;
        }
        let tls = self.target.endpoint.uri().scheme_str() == Some("https");
        let hint = if tls { "" } else { ", and does it need TLS" };
        let message = format!("{}; is that a node's gRPC port{hint}?", error.message());
        Error::unavailable(Outcome::NotApplied, message)
    }

    fn error(&self, status: &Status) -> Error {
        Error::from_status(&self.target.address, status)
    }
}
