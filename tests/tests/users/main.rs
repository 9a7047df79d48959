//! Users on real nodes: what they may do, what they can see of each other, and how their tokens end.

mod audit;
mod commands;
mod endings;
mod insight;
mod lifecycle;
mod methods;
mod neighbours;
#[expect(dead_code, reason = "the Redis port's tests use the rest")]
#[path = "../../../crates/redis/tests/redis/scenario.rs"]
mod scenario;
#[expect(dead_code, reason = "the Redis port's tests use the rest")]
#[path = "../redis/wire.rs"]
mod wire;

use nxkv_tests::{
    Cluster, Finished, Node, assert_says,
    harness::grpc::{Access, Channel},
    run,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{scenario::Subject, wire::Wire};

const CLIENT_TOKEN: &str = "the-client-token";
const ADMIN_TOKEN: &str = "the-admin-token";

async fn cluster_with_tokens(size: usize) -> Cluster {
    let cluster = Cluster::plan(size, &[]).await;
    cluster.nodes().iter().for_each(give_tokens);
    cluster.start_all().await;
    cluster.init().await;
    cluster
}

fn give_tokens(node: &Node) {
    node.set_env("NXKV_TOKEN", CLIENT_TOKEN);
    node.set_env("NXKV_ADMIN_TOKEN", ADMIN_TOKEN);
    node.set_access(Access { tls: None, token: Some(ADMIN_TOKEN.into()) });
}

/// Runs `nxkv` with a token, and with arguments that are split as a shell would.
async fn cli(node: &Node, token: &str, args: &str) -> Finished {
    let mut command = node.cli_command();
    command.env("NXKV_TOKEN", token).env("NXKV_TIMEOUT", "60s");
    run(command.args(shell_words::split(args).unwrap())).await
}

/// Runs `nxkv user ARGS`, and returns what it prints.
async fn user(node: &Node, args: &str) -> String {
    cli(node, ADMIN_TOKEN, &format!("user {args}")).await.success().trim_end().to_owned()
}

fn logged_in(node: &Node, token: &str) -> Wire {
    let mut wire = Wire::to(node.redis_address());
    assert_eq!(wire.send(&["AUTH", token]), "OK");
    wire
}

fn channel(node: &Node, token: &str) -> Channel {
    Access { tls: None, token: Some(token.into()) }.channel(node.grpc_address())
}

async fn metrics(node: &Node, token: &str) -> String {
    let (mut stream, mut answer) =
        (TcpStream::connect(node.http_address()).await.unwrap(), String::new());
    let request = format!("GET /metrics HTTP/1.0\r\nauthorization: Bearer {token}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}
