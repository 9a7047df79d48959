//! Talking to one node over each of its ports. Every stub and connection is a new one.

use std::{net::SocketAddr, time::Duration};

use nxkv_client::Client;
use nxkv_proto::v1::{DescribeRequest, NodeStatus};
use redis::{AsyncConnectionConfig, RedisResult, aio::MultiplexedConnection};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
    time::timeout,
};

use super::{
    grpc::{Admin, Channel, Kv, Locks, Watches},
    node::Node,
    program::{Finished, nxkv, run},
    wait::{PATIENCE, eventually, eventually_some, within},
};

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

impl Node {
    pub fn channel(&self) -> Channel {
        self.access().channel(self.grpc_address())
    }

    pub fn kv(&self) -> Kv {
        Kv::new(self.channel()).max_decoding_message_size(usize::MAX)
    }

    pub fn locks(&self) -> Locks {
        Locks::new(self.channel())
    }

    pub fn watches(&self) -> Watches {
        Watches::new(self.channel()).max_decoding_message_size(usize::MAX)
    }

    pub fn admin(&self) -> Admin {
        Admin::new(self.channel())
    }

    /// A new Rust client that knows only this node.
    pub fn client(&self) -> Client {
        client_of(&[self.grpc_address()])
    }

    /// A plain connection to the Redis port, which does not reconnect.
    pub async fn redis(&self) -> MultiplexedConnection {
        let connection = connect_redis(self.redis_address()).await;
        connection.unwrap_or_else(|error| panic!("cannot reach {self}'s Redis port: {error}"))
    }

    /// A command that runs `nxkv` against this node alone.
    pub fn cli_command(&self) -> Command {
        let mut command = nxkv();
        command.env("NXKV_ENDPOINTS", self.grpc_address().to_string());
        command
    }

    /// Runs `nxkv` against this node alone.
    pub async fn cli(&self, args: &[&str]) -> Finished {
        run(self.cli_command().args(args)).await
    }

    /// What the node says of itself, or `None` if it does not answer.
    pub async fn describe(&self) -> Option<NodeStatus> {
        let answer = timeout(DESCRIBE_TIMEOUT, self.admin().describe(DescribeRequest {})).await;
        Some(answer.ok()?.ok()?.into_inner())
    }

    /// What the node says of itself, once it answers.
    pub async fn status(&self) -> NodeStatus {
        eventually_some(&format!("{self} to answer"), async || {
            self.assert_alive();
            self.describe().await
        })
        .await
    }

    pub async fn is_ready(&self) -> bool {
        self.describe().await.is_some_and(|status| status.ready)
    }

    /// Waits until the node can serve.
    pub async fn ready(&self) {
        eventually(&format!("{self} to be ready"), async || self.status().await.ready).await;
    }

    /// The status code and body of a GET from the HTTP port.
    pub async fn http_get(&self, path: &str) -> (u16, String) {
        let (code, _, body) = http_get(self.http_address(), path, "").await.expect("it answers");
        (code, body)
    }

    /// The sum of a metric's samples. `name` may end in labels, exactly as they are printed.
    pub async fn metric(&self, name: &str) -> f64 {
        let (_, page) = self.http_get("/metrics").await;
        page.lines()
            .filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{'])))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .reduce(|sum, sample| sum + sample)
            .unwrap_or_else(|| panic!("{self} has no metric {name}:\n{page}"))
    }
}

/// A Rust client of these endpoints, with a timeout that a busy machine does not meet.
pub fn client_of(endpoints: &[impl ToString]) -> Client {
    let endpoints: Vec<_> = endpoints.iter().map(ToString::to_string).collect();
    Client::builder(endpoints.join(",")).timeout(PATIENCE).build().expect("the endpoints are valid")
}

/// Connects to a Redis port, with time limits that a busy machine does not meet.
pub async fn connect_redis(address: SocketAddr) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(PATIENCE))
        .set_response_timeout(Some(PATIENCE));
    let client = redis::Client::open(format!("redis://{address}"))?;
    client.get_multiplexed_async_connection_with_config(&config).await
}

/// The status code, head and body of a GET. Each of `headers` ends in CRLF.
pub async fn http_get(
    address: SocketAddr,
    path: &str,
    headers: &str,
) -> std::io::Result<(u16, String, String)> {
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).await?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await.map(|_| response)
    };
    let response = within(path, exchange).await?;
    let (head, body) = response.split_once("\r\n\r\n").expect("a response has a head");
    let code = head.split(' ').nth(1).and_then(|code| code.parse().ok());
    Ok((code.expect("a response has a status"), head.to_owned(), body.to_owned()))
}
