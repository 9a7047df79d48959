//! A worker's connection. It is made before a request is sent and again after any failure, so that a
//! node that is plainly down adds no unknown outcomes to the history.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use nxkv_client::Client;
use nxkv_proto::v1::DescribeRequest;
use parking_lot::Mutex;
use redis::{Pipeline, Value, aio::MultiplexedConnection};
use tokio::time::{error::Elapsed, timeout};

use crate::{
    Node, client_of, connect_redis,
    harness::{
        cluster::Roster,
        grpc::{Admin, Channel},
    },
    history::{Key, Outcome, Request, Via},
};

/// A little more than a node holds a request.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Redis,
    Client,
}

pub struct Dialer {
    roster: Roster,
    /// The Rust client that workers share, and its endpoints.
    client: Mutex<Option<(Vec<SocketAddr>, Client)>>,
}

pub struct Line {
    pub protocol: Protocol,
    seat: usize,
    dialer: Arc<Dialer>,
    connection: Option<(Via, Connection)>,
}

enum Connection {
    Grpc(Channel),
    Redis(MultiplexedConnection),
    Client(Client),
}

/// The node at a seat. Seats go round the roster, so every seat has one whatever its length.
pub fn seated(roster: &Roster, seat: usize) -> Node {
    let nodes = roster.lock();
    nodes[seat % nodes.len()].clone()
}

impl Dialer {
    pub fn new(roster: Roster) -> Self {
        Self { roster, client: Mutex::default() }
    }

    pub fn line(self: &Arc<Self>, protocol: Protocol, seat: usize) -> Line {
        Line { protocol, seat, dialer: self.clone(), connection: None }
    }

    /// It calls through the nodes' proxies, where its replies can be dropped.
    fn client(&self) -> Client {
        let nodes = self.roster.lock().clone();
        let endpoints: Vec<_> = nodes.iter().map(|node| node.grpc_proxy().address()).collect();
        let mut shared = self.client.lock();
        shared.take_if(|(known, _)| *known != endpoints);
        shared.get_or_insert_with(|| (endpoints.clone(), client_of(&endpoints))).1.clone()
    }
}

impl Line {
    /// Tells where the next request will go, or `None` if there is no connection to be had.
    pub async fn connect(&mut self) -> Option<Via> {
        let node = seated(&self.dialer.roster, self.seat);
        let via = match self.protocol {
            Protocol::Grpc => Via::Grpc(node.number()),
            Protocol::Redis => Via::Redis(node.number()),
            Protocol::Client => Via::Client,
        };
        self.connection.take_if(|(old, _)| *old != via || via == Via::Client);
        if self.connection.is_none() {
            self.connection = Some((via, timeout(CALL_TIMEOUT, self.open(&node)).await.ok()??));
        }
        Some(via)
    }

    async fn open(&self, node: &Node) -> Option<Connection> {
        if self.protocol == Protocol::Client {
            return Some(Connection::Client(self.dialer.client()));
        }
        let channel = node.channel();
        let status = Admin::new(channel.clone()).describe(DescribeRequest {}).await.ok()?;
        match self.protocol {
            _ if status.get_ref().cluster_id == 0 => None,
            Protocol::Redis => {
                connect_redis(node.redis_address()).await.ok().map(Connection::Redis)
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
            Connection::Redis(connection) => {
                timeout(CALL_TIMEOUT, super::redis::perform(connection, key, request)).await
            }
            Connection::Client(client) => Ok(super::grpc::perform_with(client, key, request).await),
        };
        self.settle(result).unwrap_or_else(|failure| failure)
    }

    /// Sends commands over a Redis line, and gives the last reply.
    pub async fn exchange(&mut self, pipe: &Pipeline) -> Result<Value, Outcome> {
        let Some((_, Connection::Redis(connection))) = &mut self.connection else {
            panic!("the line is not connected to a Redis port");
        };
        let result = timeout(CALL_TIMEOUT, super::redis::exchange(connection, pipe)).await;
        self.settle(result)
    }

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
