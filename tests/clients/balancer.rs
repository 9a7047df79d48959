//! `deploy/haproxy.cfg`, unchanged, in front of three nodes.

use std::{fs, net::SocketAddr, process::Stdio, time::Instant};

use nxkv_tests::{Cluster, Finished, Node, command, eventually, eventually_some, run, within};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::{
    checkout, read,
    secrets::{Secrets, certs_sh},
};

/// No node's certificate has this name but by `--balancer`.
const NAME: &str = "kv.example";

struct Balancer {
    address: SocketAddr,
    log: std::path::PathBuf,
    _process: Child,
}

/// A connection through the balancer, by a client that checks the name and has no timeout of its own.
struct Session {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Balancer {
    fn start(cluster: &Cluster, ca: &str) -> Self {
        let (node, log) = (cluster.node(1), cluster.dir().join("haproxy.log"));
        let address = SocketAddr::from((node.ip(), 6379));
        let mut haproxy = command("haproxy");
        haproxy
            .arg("-f")
            .arg(checkout("deploy/haproxy.cfg"))
            .stderr(fs::File::create(&log).unwrap());
        haproxy.env("NXKV_BALANCER", address.to_string()).env("NXKV_CA", ca);
        haproxy.env("NXKV_REDIS_PORT", node.redis_address().port().to_string());
        haproxy.env("NXKV_HTTP_PORT", node.http_address().port().to_string());
        for node in cluster.nodes() {
            haproxy.env(format!("NXKV_HOST_{}", node.number()), node.ip().to_string());
        }
        Self { address, log, _process: haproxy.spawn().unwrap() }
    }

    fn openssl(&self, secrets: &Secrets) -> Command {
        let mut client = command("openssl");
        client.args(["s_client", "-quiet", "-verify_return_error", "-verify_hostname", NAME]);
        client
            .arg("-CAfile")
            .arg(secrets.path("ca.pem"))
            .args(["-connect", &self.address.to_string()]);
        client
    }

    /// A session that has reached some node, and that node's id.
    async fn session(&self, secrets: &Secrets) -> (Session, u64) {
        eventually_some("a session", async || {
            let mut client = self.openssl(secrets);
            client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
            let mut process = client.spawn().unwrap();
            let replies = BufReader::new(process.stdout.take().unwrap()).lines();
            let mut session = Session { process, replies };
            let mut line =
                session.ask(&format!("AUTH {}\r\nINFO raft", secrets.client_token())).await?;
            while !line.starts_with("raft_node_id:") {
                line = session.line().await?;
            }
            let id = line.split_once(':')?.1.parse().unwrap();
            line = session.ask("PING").await?;
            while line != "+PONG" {
                line = session.line().await?;
            }
            Some((session, id))
        })
        .await
    }

    async fn session_with(&self, node: &Node, secrets: &Secrets) -> Session {
        let wanted = node.status().await.id;
        eventually_some(&format!("a session with {node}"), async || {
            let (session, id) = self.session(secrets).await;
            (id == wanted).then_some(session)
        })
        .await
    }
}

impl Session {
    /// `None` if the connection closes.
    async fn ask(&mut self, request: &str) -> Option<String> {
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(format!("{request}\r\n").as_bytes()).await.ok()?;
        self.line().await
    }

    async fn line(&mut self) -> Option<String> {
        within("a reply, or the end of the connection", self.replies.next_line()).await.ok()?
    }
}

#[tokio::test]
async fn clients_go_on_over_tls_when_their_node_is_killed_or_frozen() {
    let cluster = Cluster::plan(3, &[]).await;
    let secrets = Secrets::make(&cluster.nodes()).await;
    let mut args = vec!["--balancer".to_owned(), NAME.to_owned()];
    for node in cluster.nodes() {
        [secrets.cert(&node), secrets.key(&node)]
            .iter()
            .for_each(|old| fs::remove_file(old).unwrap());
        args.push(node.ip().to_string());
        secrets.give_all(&node);
    }
    certs_sh(&secrets.path(""), &args).await.success();
    cluster.start_all().await;
    cluster.init().await;
    let balancer = Balancer::start(&cluster, secrets.path("ca.pem").to_str().unwrap());

    for fault in ["kill", "freeze"] {
        let leader = cluster.leader().await;
        let mut session = balancer.session_with(&leader, &secrets).await;
        assert_eq!(session.ask(&format!("SETNX {fault} first")).await.unwrap(), ":1");
        let start = Instant::now();
        if fault == "kill" {
            leader.kill()
        } else {
            leader.pause()
        }
        // Nothing but the balancer can end this wait when the node is frozen.
        assert_eq!(session.ask("PING").await, None, "{}", read(&balancer.log));

        let second = eventually_some("an answer", async || {
            let reply =
                balancer.session(&secrets).await.0.ask(&format!("SETNX {fault} second")).await;
            reply.filter(|reply| reply.starts_with(':'))
        });
        assert_eq!(second.await, ":0");
        println!("after a {fault} the client paused for {:.2?}", start.elapsed());
        if fault == "kill" {
            leader.start().await
        } else {
            leader.resume()
        }
        cluster.ready().await;
        balancer.session_with(&leader, &secrets).await;
    }
    print!("{}", read(&balancer.log));
}

#[tokio::test]
async fn without_tls_a_node_that_is_not_ready_gets_no_clients() {
    let cluster = Cluster::plan(3, &[]).await;
    cluster.start_all().await;
    let balancer = Balancer::start(&cluster, "none");
    let waiting = async || read(&balancer.log).contains("has no server available");
    eventually("nodes without a cluster to be marked down", waiting).await;
    cluster.init().await;
    eventually("a claim", async || {
        let mut client = command("redis-cli");
        let url = format!("redis://{}", balancer.address);
        let Finished { stdout, .. } = run(client.args(["-u", &url, "SET", "k", "v"])).await;
        stdout == "OK\n"
    })
    .await;
}
