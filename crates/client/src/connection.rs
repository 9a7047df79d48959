//! One HTTP/2 connection to one node.
//!
//! It opens with a *greeting*: a `Describe` call, whose answer gives the node's cluster and role.

use std::sync::{Arc, Weak};

use tokio::sync::OnceCell;
use tonic::{Request, Response, Status, metadata::AsciiMetadataValue, transport::Channel};

use crate::{
    Error, Outcome, Result,
    affinity::NO_CLUSTER,
    limits::GREETING_TIMEOUT,
    pipeline::{self, Pipeline},
    proto::{
        DescribeRequest, NodeStatus, cluster_client::ClusterClient, insight_client::InsightClient,
        kv_client::KvClient, lock_client::LockClient, users_client::UsersClient,
        watch_client::WatchClient,
    },
    target::Target,
};

/// Hears when another node would be a better choice than a connection's.
pub trait ConnectionObserver: Send + Sync {
    /// The node answered, but is not the leader.
    fn follower_answered(self: Arc<Self>);

    /// The connection is of no further use.
    fn failed(&self, connection: &Connection);
}

/// Closed once the last call that uses it has ended.
pub struct Connection {
    pub target: Arc<Target>,
    /// As the node gave it in its greeting. Every later call names it.
    pub cluster_id: u64,
    cluster_header: Option<AsciiMetadataValue>,
    channel: Channel,
    observer: Weak<dyn ConnectionObserver>,
    pipeline: OnceCell<Result<Pipeline>>,
}

impl Connection {
    /// Connects, and asks the node what it is. A frozen node accepts connections, so only an answer
    /// shows that it is alive.
    pub async fn open(
        target: Arc<Target>,
        observer: Weak<dyn ConnectionObserver>,
    ) -> Result<(Arc<Self>, NodeStatus)> {
        let address = &target.address;
        let greet = async {
            let channel = (target.connector)(target.endpoint.clone()).await;
            let channel = channel.map_err(|error| Error::from_connect(address, &error))?;
            let mut this = Self {
                target: target.clone(),
                cluster_id: NO_CLUSTER,
                cluster_header: None,
                channel,
                observer,
                pipeline: OnceCell::new(),
            };
            let status = this.cluster().describe(this.request(DescribeRequest {})).await;
            let status = status.map_err(|status| this.greeting_error(&status))?.into_inner();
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

    pub fn insight(&self) -> InsightClient<Channel> {
        InsightClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn users(&self) -> UsersClient<Channel> {
        UsersClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    /// The connection's one pipeline. If it cannot be opened, the connection is of no further use.
    pub async fn pipeline(&self) -> Result<&Pipeline> {
        let open = || Box::pin(self.open_pipeline());
        let pipeline = self.pipeline.get_or_init(open).await;
        pipeline.as_ref().map_err(|error| {
            if let Some(observer) = self.observer.upgrade() {
                observer.failed(self);
            }
            error.clone()
        })
    }

    /// Returns once the node has accepted the stream, so a failure here has sent no call.
    async fn open_pipeline(&self) -> Result<Pipeline> {
        let (queue, requests) = pipeline::queue();
        let response = self.kv().pipeline(self.request(requests)).await;
        let answers =
            self.reply(response).map_err(|error| error.with_outcome(Outcome::NotApplied))?;
        let observer = self.observer.clone();
        Ok(Pipeline::start(queue, answers, self.target.clone(), move || report_follower(&observer)))
    }

    /// Wraps a message with the access token and the cluster id.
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
        if response.metadata().contains_key("nxkv-follower") {
            report_follower(&self.observer);
        }
        Ok(response.into_inner())
    }

    /// Something accepted the connection, and then did not describe itself. Unless it is a node that gave
    /// its reason, it is likely the wrong port.
    fn greeting_error(&self, status: &Status) -> Error {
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

fn report_follower(observer: &Weak<dyn ConnectionObserver>) {
    if let Some(observer) = observer.upgrade() {
        observer.follower_answered();
    }
}
