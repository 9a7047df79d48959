//! A worker's connection. It is made before a request is sent and again after any failure, so that a
//! node that is plainly down adds no unknown outcomes to the history.

use std::{sync::Arc, time::Duration};

use nxkv_client::Client;
use nxkv_proto::v1::DescribeRequest;
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Pipeline, RedisConnectionInfo, Value, aio::MultiplexedConnection,
};
use tokio::time::{error::Elapsed, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::nodes::{Ports, SharedNodes};
use crate::{
    harness::grpc::{Admin, Channel},
    history::{Key, Outcome, Request, Via},
};

/// A little more than a node holds a request.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Redis,
    /// gRPC by way of the Rust client, which picks nodes and retries by itself.
    Client,
}

/// Makes the lines of one set of clients.
pub struct Dialer {
    nodes: SharedNodes,
    /// The Rust client that workers share, and the numbers of its nodes.
    client: Mutex<Option<(Vec<usize>, Client)>>,
}

/// One client's way to the node at its seat. It outlasts its connections.
pub struct Line {
    pub protocol: Protocol,
    seat: usize,
    dialer: Arc<Dialer>,
    connection: Option<(Via, Connection)>,
}

enum Connection {
    Grpc(Channel),
    /// With the task that drives it.
    Redis(
        MultiplexedConnection,
        #[expect(dead_code, reason = "it is only dropped")] AbortOnDropHandle<()>,
    ),
    Client(Client),
}

impl Dialer {
    pub fn new(nodes: SharedNodes) -> Self {
        Self { nodes, client: Mutex::default() }
    }

    pub fn line(self: &Arc<Self>, protocol: Protocol, seat: usize) -> Line {
        Line { protocol, seat, dialer: self.clone(), connection: None }
    }

    fn client(&self) -> Client {
        let numbers: Vec<_> = self.nodes.all().iter().map(|node| node.number()).collect();
        let mut shared = self.client.lock();
        shared.take_if(|(known, _)| *known != numbers);
        shared.get_or_insert_with(|| (numbers, self.nodes.client())).1.clone()
    }
}

impl Line {
    pub fn to(nodes: SharedNodes, protocol: Protocol, seat: usize) -> Self {
        Arc::new(Dialer::new(nodes)).line(protocol, seat)
    }

    /// Tells where the next request will go, or `None` if there is no connection to be had.
    pub async fn connect(&mut self) -> Option<Via> {
        let node = self.dialer.nodes.seated(self.seat);
        let via = match self.protocol {
            Protocol::Grpc => Via::Grpc(node.number()),
            Protocol::Redis => Via::Redis(node.number()),
            Protocol::Client => Via::Client,
        };
        self.connection.take_if(|(old, _)| *old != via || via == Via::Client);
        if self.connection.is_none() {
            self.connection = Some((via, timeout(CALL_TIMEOUT, self.open(&*node)).await.ok()??));
        }
        Some(via)
    }

    async fn open(&self, node: &dyn Ports) -> Option<Connection> {
        if self.protocol == Protocol::Client {
            return Some(Connection::Client(self.dialer.client()));
        }
        let channel = node.grpc();
        let status = Admin::new(channel.clone()).describe(DescribeRequest {}).await.ok()?;
        match self.protocol {
            _ if status.get_ref().cluster_id == 0 => None,
            Protocol::Redis => {
                let (info, socket) = (RedisConnectionInfo::default(), node.redis().await.ok()?);
                let config = AsyncConnectionConfig::new().set_response_timeout(None);
                let opened = MultiplexedConnection::new_with_config(&info, socket, config);
                let (connection, driver) = opened.await.ok()?;
                Some(Connection::Redis(connection, AbortOnDropHandle::new(tokio::spawn(driver))))
            }
            _ => Some(Connection::Grpc(channel)),
        }
    }

    pub async fn perform(&mut self, key: Key, request: Request) -> Outcome {
        let (_, connection) = self.connection.as_mut().expect("the line is connected");
        let result = match connection {
            Connection::Grpc(channel) => {
                timeout(CALL_TIMEOUT, super::grpc::perform_raw(channel, key, request)).await
            }
            Connection::Redis(connection, _) => {
                timeout(CALL_TIMEOUT, super::redis::perform(connection, key, request)).await
            }
            Connection::Client(client) => Ok(super::grpc::perform_with(client, key, request).await),
        };
        self.settle(result).unwrap_or_else(|failure| failure)
    }

    /// Sends commands over a Redis line, and gives the last reply.
    pub async fn exchange(&mut self, pipe: &Pipeline) -> Result<Value, Outcome> {
        let Some((_, Connection::Redis(connection, _))) = &mut self.connection else {
            panic!("the line is not connected to a Redis port");
        };
        let result = timeout(CALL_TIMEOUT, super::redis::exchange(connection, pipe)).await;
        self.settle(result)
    }

    /// A call that timed out has an unknown outcome, and any that failed costs the connection.
    fn settle<T>(&mut self, result: Result<Result<T, Outcome>, Elapsed>) -> Result<T, Outcome> {
        let result = result.unwrap_or_else(|_| Err(Outcome::Unknown("no answer".to_owned())));
        result.inspect_err(|_| self.connection = None)
    }
}

/// Reads a stored integer.
pub fn integer(bytes: &[u8]) -> Result<i64, Outcome> {
    let parsed = str::from_utf8(bytes).ok().and_then(|text| text.parse().ok());
    parsed.ok_or_else(|| Outcome::Nonsense(format!("nobody wrote \"{}\"", bytes.escape_ascii())))
}
